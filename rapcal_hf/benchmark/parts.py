"""The finished parts of a run, each kept under the data, the settings and the code that made it."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from rapcal_hf.baselines.fingerprints import fingerprint, installation, values_digest
from rapcal_hf.benchmark.out_folder import STORED_FILES
from rapcal_hf.benchmark.results import Record
from rapcal_hf.data.journal import Journal


class Parts:
    """Keeps figures for the next run into `out`, for as long as `code` and all that it uses stay the same.

    A user's code may also read files or the environment, so what it made serves only to finish a stopped run.
    """

    def __init__(self, out: Path, *code: object) -> None:
        self._folder, self._code, self._installation = out / "cells", code, installation()
        self._fingerprint = fingerprint(*code)
        self._found: dict[str, list[Record]] = {}
        if self._fingerprint.has_user_code:
            self._folder /= "unfinished"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None and self._fingerprint.has_user_code:
            for file in self._folder.glob(STORED_FILES):
                file.unlink()
            with suppress(OSError):
                self._folder.rmdir()
        elif error is not None and (now := fingerprint(*self._code)) != self._fingerprint:
            # What the run itself changed, such as a helper's memo, must not make this process start again.
            self._fingerprint = now
            for key, records in self._found.items():
                self._journal(key).put(0, [], records)

    def get(self, inputs: object, compute: Callable[[], list[Record]]) -> list[Record]:
        """What `compute` gives. `inputs` is all that shapes it besides the code: rows, models and settings."""
        journal = self._journal(key := values_digest(inputs))
        if (records := journal.get(0, [])) is None:
            journal.put(0, [], records := compute())
        self._found[key] = records
        return records

    def _journal(self, key: str) -> Journal:
        return Journal(None, repr([self._installation, self._fingerprint.digest, key]), folder=self._folder)
