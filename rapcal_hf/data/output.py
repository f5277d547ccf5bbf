"""Check where a result will go, before the work that makes it."""

import os
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from rapcal_hf.data.formats import format_of
from rapcal_hf.data.journal import Journal
from rapcal_hf.data.table import Table
from rapcal_hf.errors import InputError

__all__ = ["Journal", "check_output"]


def check_output(
    out: str | os.PathLike[str] | None,
    *,
    inputs: object = (),
    force: bool = False,
    suffixes: Collection[str] | None = None,
) -> None:
    """Refuse, before any work is done, a result file that could not or should not be written.

    Its folder is created. An earlier result may be replaced, and an input only with `force`.

    Args:
        out: The file to write, or None where nothing is written.
        inputs: The data that is read, or a list of such. Data in memory is passed over.
        force: Whether `out` may be one of the inputs.
        suffixes: The suffixes allowed, for a file that is not a table.
    """
    if out is None:
        return
    path = Path(os.path.expanduser(out))
    if path.exists() and not path.is_file():
        raise InputError(f"{out} is a folder or a device. Give the name of a file to write.")
    if suffixes is None:
        format_of(path)
    elif path.suffix.lower() not in suffixes:
        raise InputError(f"{out}: expected a name that ends in {' or '.join(suffixes)}.")
    if path.exists():
        if not force and any(file.exists() and path.samefile(file) for file in _files_of(inputs)):
            raise InputError(
                f"{out} is also the input. Write to another file, or replace it with --force (in Python, force=True)."
            )
        if not os.access(path, os.W_OK):
            raise InputError(f"{out} is read-only. Write to another file.")
    folder = path.resolve().parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "a file stands in the folder's place" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"{out} cannot be written in {folder}: {cause}. Choose another place.") from error


def _files_of(inputs: object) -> Iterator[Path]:
    if isinstance(inputs, str | os.PathLike):
        yield Path(os.path.expanduser(inputs))
    elif isinstance(inputs, Table):
        yield from _files_of(inputs.sources)
    elif isinstance(inputs, list | tuple | set):
        for item in inputs:
            yield from _files_of(item)
