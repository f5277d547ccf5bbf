"""Keep results safe: check where they will go before the work, and keep finished chunks across a kill."""

import base64
import datetime
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from rapcal_hf._atomic import atomic_file
from rapcal_hf.data.formats import format_of
from rapcal_hf.data.formats.common import to_json, unwritable
from rapcal_hf.data.table import Row, Table
from rapcal_hf.data.writing import write_table
from rapcal_hf.errors import InputError

__all__ = ["Journal", "check_output"]

# A journal's chunks, and the drafts of chunks that a kill cut short.
_JOURNAL_FILE = re.compile(r"[0-9a-f]{16}-\d{6,}\.json|\.rapcal-.*\.tmp\.json")


def check_output(
    out: str | os.PathLike[str] | None,
    *,
    inputs: Any = (),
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


def _files_of(inputs: Any) -> Iterator[Path]:
    if isinstance(inputs, str | os.PathLike):
        yield Path(os.path.expanduser(inputs))
    elif isinstance(inputs, Table):
        yield from _files_of(inputs.sources)
    elif isinstance(inputs, list | tuple | set):
        for item in inputs:
            yield from _files_of(item)


class Journal:
    """Keeps the finished chunks of a long run in the folder `OUT.partial`, so that a rerun skips them.

        journal = Journal(out, key)
        for index, chunk in enumerate(iter_tables(data)):
            if journal.get(index, chunk) is None:
                journal.put(index, chunk, process(chunk))  # `process` must leave `chunk` unchanged
        journal.finish(index + 1)

    `key` must cover all that shapes the output besides the rows: the model, the prompt and the settings.
    Each chunk has its own file, so several processes may put different chunks. One of them finishes.
    """

    def __init__(self, out: str | os.PathLike[str], key: str) -> None:
        self._out = out
        self._key = _digest([key])[:16]
        path = Path(os.path.expanduser(out))
        self.folder = path.with_name(f"{path.name}.partial")

    def get(self, chunk_index: int, chunk_rows: Iterable[Row]) -> list[Row] | None:
        """Return the output of this chunk if it was finished with the same key and the same input rows."""
        stored = self._load(chunk_index)
        return stored["rows"] if stored and stored["input"] == _digest(chunk_rows) else None

    def put(self, chunk_index: int, chunk_rows: Iterable[Row], output_rows: Iterable[Row]) -> None:
        """Store the output of one chunk, whole or not at all."""
        lines = []
        for position, row in enumerate(output_rows):
            try:
                lines.append(json.dumps(row, default=_tagged))
            except (TypeError, ValueError) as error:
                raise unwritable(os.fspath(self._out), f"{position + 1} of chunk {chunk_index + 1}", error) from None
        with atomic_file(self._file(chunk_index)) as draft:
            draft.write_text(f'{{"input": "{_digest(chunk_rows)}", "rows": [{", ".join(lines)}]}}', "ascii")

    def finish(self, n_chunks: int) -> None:
        """Write the first `n_chunks` chunks to the result file, one at a time, and remove the journal."""
        write_table((row for index in range(n_chunks) for row in self._rows(index)), self._out)
        with suppress(OSError):  # The user may have had a folder of this name, and their files stay.
            for entry in list(self.folder.iterdir()):
                if _JOURNAL_FILE.fullmatch(entry.name):
                    entry.unlink()
            self.folder.rmdir()

    def _file(self, chunk_index: int) -> Path:
        return self.folder / f"{self._key}-{chunk_index:06d}.json"

    def _load(self, chunk_index: int) -> dict[str, Any] | None:
        try:
            return json.loads(self._file(chunk_index).read_bytes(), object_hook=_untagged)
        except (FileNotFoundError, ValueError):
            return None

    def _rows(self, chunk_index: int) -> list[Row]:
        stored = self._load(chunk_index)
        if stored is None:
            raise InputError(
                f"{self._file(chunk_index)} is missing or damaged. Run the command again to redo that chunk."
            )
        return stored["rows"]


# Types that Parquet and XLSX hold and JSON does not. Tagged, they reach the result file as they came.
_TAG = "__rapcal_type__"
_RESTORERS: dict[type, Callable[[Any], Any]] = {
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.date: datetime.date.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    Decimal: Decimal,
    bytes: base64.b64decode,
}


def _tagged(value: Any) -> Any:
    kind = next((kind for kind in _RESTORERS if isinstance(value, kind)), None)
    return to_json(value) if kind is None else {_TAG: kind.__name__, "value": to_json(value)}


def _untagged(item: dict[str, Any]) -> Any:
    if _TAG in item:
        for kind, restore in _RESTORERS.items():
            if kind.__name__ == item[_TAG]:
                return restore(item["value"])
    return item


def _digest(items: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(json.dumps(item, default=repr).encode())
    return digest.hexdigest()
