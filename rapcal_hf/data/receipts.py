"""Records of what a command wrote, to tell its unedited result from a file that someone has worked on.

Receipts are stored in the user's cache, and hold no rows. Without one, a file is judged by its content alone.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import constants

from rapcal_hf.core.atomic import atomic_file
from rapcal_hf.core.checksums import file_checksum


class Receipt(NamedTuple):
    """How one file was produced.

    Attributes:
        command: A digest of the command and its inputs' names.
        sources: The files that its rows came from.
    """

    command: str
    sources: Sequence[str]

    def issue(self, path: Path) -> None:
        """Record the file's current checksum."""
        with suppress(OSError), atomic_file(_receipt_file(path), umask=0o077) as file:  # The cache may be read-only.
            file.write_text(json.dumps({"sha256": file_checksum(path), **self._asdict()}))


def receipt_of(path: Path) -> Receipt | None:
    """The file's receipt, unless it has none or has changed since."""
    with suppress(OSError, ValueError, KeyError):
        stored = json.loads(_receipt_file(path).read_bytes())
        if stored["sha256"] == file_checksum(path):
            return Receipt(stored["command"], stored["sources"])
    return None


def _receipt_file(path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return Path(constants.HF_ASSETS_CACHE, "rapcal_hf", "receipts", name[:2], name)
