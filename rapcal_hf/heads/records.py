"""What a head remembers of its training rows. These files stay beside the head and are never uploaded."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rapcal_hf.data import Row, read_table, write_table
from rapcal_hf.data.splits import question_key
from rapcal_hf.errors import HeadError
from rapcal_hf.heads.storage import HELD_OUT_FILE, SEEN_FILE


@dataclass
class TrainingRecord:
    """Hashes of the questions whose labels shaped the head, and the scored rows that were held out."""

    seen: set[str] = field(default_factory=set)
    held_out: list[Row] = field(default_factory=list)

    def add_seen(self, rows: Iterable[Mapping[str, Any]]) -> None:
        self.seen.update(map(_digest, rows))

    def has_seen(self, row: Mapping[str, Any]) -> bool:
        # Two rows with nothing but a `raw_confidence` are alike by chance, not because they are one.
        is_distinctive = any(row.get(column) for column in ("question", "messages", "id", "token_probs"))
        return bool(self.seen) and is_distinctive and _digest(row) in self.seen

    def write(self, folder: Path) -> None:
        if self.seen:
            (folder / SEEN_FILE).write_text(json.dumps(sorted(self.seen)))
        if self.held_out:
            write_table(self.held_out, folder / HELD_OUT_FILE)

    @classmethod
    def read(cls, folder: Path) -> "TrainingRecord":
        record = cls()
        if (folder / SEEN_FILE).exists():
            try:
                record.seen = set(json.loads((folder / SEEN_FILE).read_bytes()))
            except (ValueError, TypeError) as error:
                raise HeadError(f"{folder / SEEN_FILE} is damaged ({error}). Restore or delete it.") from error
        if (folder / HELD_OUT_FILE).exists():
            record.held_out = read_table(folder / HELD_OUT_FILE).rows
        return record


def _digest(row: Mapping[str, Any]) -> str:
    return hashlib.sha256(question_key(row).encode(errors="surrogatepass")).hexdigest()[:16]
