"""The finished parts of a run, each stored under the data, the settings and the code that made it."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

from rapcal_hf.baselines.fingerprints import fingerprint, installation, values_digest
from rapcal_hf.benchmark.results import Record
from rapcal_hf.core.keys import Key
from rapcal_hf.core.store import Store


class Parts:
    """Stores results for the next run into `out`, for as long as `code` and all that it uses stay the same.

    A user's code may also read files or the environment, so its results serve only to resume a stopped run.
    """

    def __init__(self, out: Path, *code: object) -> None:
        self._code, self._fingerprint, self._installation = code, fingerprint(*code), installation()
        self._folder = out / "cells" / "unfinished" if self._fingerprint.has_user_code else out / "cells"
        self._store = self._open(self._fingerprint.digest)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None and self._fingerprint.has_user_code:
            self._store.remove()
        elif error is not None and (now := fingerprint(*self._code)) != self._fingerprint:
            # The run itself changed some state, e.g. a helper's memo. A rerun in this process must still resume.
            store = self._open(now.digest)
            for key, records in self._store.items():
                store.put(key, records)

    def get(self, inputs: object, compute: Callable[[], list[Record]]) -> list[Record]:
        """What `compute` returns. `inputs` is all that shapes it besides the code: rows, models and settings."""
        return self._store.once(compute, values_digest(inputs))

    def _open(self, code_digest: str) -> Store:
        return Store(self._folder, Key("parts", [self._installation, code_digest]))
