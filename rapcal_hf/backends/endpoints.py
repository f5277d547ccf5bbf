"""What the clients and the server share: addresses, keys, and the error of a failed request."""

import os
from typing import NamedTuple
from urllib.parse import urlsplit

from rapcal_hf.errors import InputError, RapcalError

SERVER_KEY_VARIABLE = "RAPCAL_API_KEY"
_LONGEST_REASON = 400


class RequestError(RapcalError):
    """A server gave no usable reply. It is `fatal` if no other request would fare better."""

    def __init__(self, message: str, *, fatal: bool = False) -> None:
        super().__init__(message)
        self.fatal = fatal


class FlagNames(NamedTuple):
    """What the user gave a server's settings as, for messages."""

    url: str = "--base-url"
    model: str = "--api-model"
    key: str = "--api-key-env"
    timeout: str = "--timeout"


def is_url(name: object) -> bool:
    return isinstance(name, str) and name.lower().startswith(("http://", "https://"))


def checked_url(url: str, flag: str, example: str) -> str:
    """Return `url` without a closing slash, if it is an address that is safe to print."""
    if any(mark in url for mark in "@?#"):
        raise InputError(f"{flag} must have no password, query or fragment. Put a key in an environment variable.")
    try:
        parts = urlsplit(url)
        is_whole = is_url(url) and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_whole = False
    if not is_whole or not url.isprintable() or " " in url:
        raise InputError(f"Expected {flag} to be an address such as {example}, found {url!r}.")
    return url.rstrip("/")


def key_from_environment(variable: str | None, default: str, flag: str = "--api-key-env") -> str | None:
    """The key in `variable`, which must be set, or else the one in `default`, if any."""
    key = os.environ.get(variable or default, "").strip()
    # Neither message names the variable: a key that was given in its place would reach the log.
    if variable is not None and not key:
        raise InputError(f"{flag} takes the name of an environment variable, and that one is not set.")
    if not (key.isascii() and key.isprintable()):
        raise InputError("The API key has a line break or a character outside ASCII. Copy it again.")
    return key or None


def quotable(reason: object, key: str | None) -> str:
    """A server's own words as one short line, without the key, which some servers repeat."""
    text = str(reason).replace(key, "[key]") if key else str(reason)
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: 10 * _LONGEST_REASON]).split())
    return line.rstrip(".") if len(line) <= _LONGEST_REASON else f"{line[:_LONGEST_REASON]} (cut)"
