"""A last line by which a card shows that nobody has edited it since it was written."""

import hashlib
import re
from typing import Literal, TypeAlias

# A card is `generated`, or is a user's own that was `uploaded` from their disk.
Seal: TypeAlias = Literal["generated", "uploaded"]
# An unused link, which Markdown does not show.
_SEAL = re.compile(r"^\[//\]: # \(rapcal_hf (\w+) ([0-9a-f]{16})\)\r?\n?", re.MULTILINE)


def sealed(text: str, seal: Seal) -> str:
    """The text with this seal in place of any other.

    >>> text = sealed("# My head", "generated")
    >>> seal_of(text), seal_of(text.replace("My", "Our"))
    ('generated', None)
    """
    text = _SEAL.sub("", text).rstrip()
    return f"{text}\n\n[//]: # (rapcal_hf {seal} {_checksum(text)})\n"


def seal_of(text: str) -> str | None:
    """The text's seal, if it is unbroken."""
    found = _SEAL.search(text)
    return found[1] if found and found[2] == _checksum(_SEAL.sub("", text).rstrip()) else None


def _checksum(text: str) -> str:
    # Git may have changed the ends of lines.
    return hashlib.sha256("\n".join(text.splitlines()).encode(errors="replace")).hexdigest()[:16]
