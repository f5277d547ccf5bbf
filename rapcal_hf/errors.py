"""The errors that a user can fix. The command line prints them without a traceback."""

import importlib
from types import ModuleType


class RapcalError(Exception):
    """Base of every error whose message says what was expected, what was found and what to do."""


class InputError(RapcalError, ValueError):
    """A file, row, array or setting cannot be used as it is."""


class WouldReplaceError(InputError):
    """Writing would lose something of the user's, and `force` was not given.

    Attributes:
        loss: The sentence that names the file, and what it is or holds.
    """

    loss = ""

    @classmethod
    def of(cls, place: object, what: str, other_way: str = "") -> "WouldReplaceError":
        remedy = "Choose another place to write to, or replace it with --force (in Python, force=True)."
        error = cls(f"{place} {what}. {remedy} {other_way}".rstrip())
        error.loss = f"{place} {what}."
        return error


class HeadError(RapcalError):
    """A saved head is damaged, too new, or does not belong to this backbone.

    It is no ValueError or OSError: `transformers.pipeline` swallows those and loads the plain backbone.
    """


class MissingExtraError(RapcalError, ImportError):
    """An optional dependency is not installed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs the package `{module}`, which could not be imported ({error}). "
            f'In a clone of rapcal_hf, run: pip install ".[{extra}]"'
        ) from error
