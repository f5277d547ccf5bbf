"""The user's code by name, as in `--teacher package.module:function`."""

import os
import pkgutil
import sys

from rapcal_hf.backends.endpoints import quotable
from rapcal_hf.errors import InputError


def import_named(name: str, role: str) -> object:
    """What `package.module:name` names. As under `python -m`, the current folder is searched."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"Could not import the {role} `{name}`: {described(error)}.") from error


def described(error: BaseException) -> str:
    """An error of the user's code, for a message."""
    return quotable(f"{type(error).__name__}: {error}", None)
