"""File checksums."""

import hashlib
from pathlib import Path


def file_checksum(path: Path) -> str:
    """The file's SHA-256, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
