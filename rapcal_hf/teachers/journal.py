"""What a teacher has said, kept row by row."""

import hashlib
import json
from pathlib import Path

from rapcal_hf.core.keys import Key
from rapcal_hf.core.permissions import create
from rapcal_hf.data import Row
from rapcal_hf.teachers.outcomes import ERROR


def key_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()[:32]


class OpinionJournal:
    """One teacher's outcomes, each written as it comes and found again by what was asked.

    `data.journal.Journal` saves every few seconds and finds whole chunks. Here a row may have been paid for, so
    neither a kill nor a table that has grown or been sorted may lose it.

    Args:
        folder: Where the files are. Without one, the outcomes stay in memory.
        key: The teacher's.
        writer: Each process of a run appends to a file of its own, and reads them all.
        umask: That of the rows which it is asked about.

    >>> journal = OpinionJournal(None, Key("opinions", "a teacher"))
    >>> journal.add(key_of("Capital of Peru?"), {"replies": ["Lima"]})
    >>> journal.has_opinion(key_of("Capital of Peru?"))
    True
    """

    def __init__(self, folder: Path | None, key: Key, writer: int = 0, umask: int = 0) -> None:
        self.folder, self._writer, self._umask = folder, writer, umask
        self._names = key.name, key_of(key.v1)
        self.outcomes: dict[str, Row] = {}
        self.catch_up()

    def has_opinion(self, key: str) -> bool:
        return key in self.outcomes and ERROR not in self.outcomes[key]

    def add(self, key: str, outcome: Row) -> None:
        self.outcomes[key] = outcome
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)
            create(path := self.folder / f"{self._names[0]}-{self._writer}.jsonl", self._umask)
            with path.open("a", encoding="ascii") as file:
                # The line break goes first, so that a line which a kill cut short spoils no other.
                file.write("\n" + json.dumps({"key": key, "outcome": outcome}))

    def catch_up(self) -> None:
        """Read what earlier runs and other processes have written."""
        if self.folder is None:
            return
        for path in sorted(path for name in self._names for path in self.folder.glob(f"{name}-*.jsonl")):
            for line in path.read_bytes().splitlines():
                try:
                    entry = json.loads(line)
                    if not self.has_opinion(entry["key"]):
                        self.outcomes[entry["key"]] = entry["outcome"]
                except (ValueError, TypeError, KeyError):
                    continue  # Its row is asked about again.
