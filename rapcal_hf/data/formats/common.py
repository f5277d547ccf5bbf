"""What the writers share."""

import json
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO

from rapcal_hf.core.json_values import to_json
from rapcal_hf.core.rows import Row
from rapcal_hf.errors import InputError

_CHUNK_ROWS = 2048


json_text = json.JSONEncoder(ensure_ascii=False, default=to_json).encode


def unwritable(name: str, row: int | str, cause: Exception | str) -> InputError:
    if isinstance(cause, UnicodeEncodeError):
        cause = f"it holds half of a character ({cause.object[cause.start]!a}). Write .jsonl instead"
    return InputError(f"{name}: row {row} of the data cannot be written: {cause}.")


class Spool:
    """Rows parked on disk. A header or a schema comes first in a file, yet depends on the last row."""

    def __init__(self, rows: Iterable[Row], file: IO[bytes]) -> None:
        self._file = file
        self._n_chunks = 0
        columns: dict[str, None] = {}
        remaining = iter(rows)
        while chunk := list(islice(remaining, _CHUNK_ROWS)):
            columns |= dict.fromkeys(chain.from_iterable(chunk))
            pickle.dump(chunk, file)  # The file has no name, so only this process can have written it.
            self._n_chunks += 1
        self.columns = list(columns)

    def chunks(self) -> Iterator[list[Row]]:
        self._file.seek(0)
        for _ in range(self._n_chunks):
            yield pickle.load(self._file)

    def __iter__(self) -> Iterator[Row]:
        return chain.from_iterable(self.chunks())


@contextmanager
def spooled(rows: Iterable[Row], beside: Path) -> Iterator[Spool]:
    # Beside the result, because the system's temporary folder is often held in memory.
    with tempfile.TemporaryFile(dir=beside.parent) as file:
        yield Spool(rows, file)
