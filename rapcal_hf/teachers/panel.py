"""The earlier interface of `Ensemble`, for the workflows that still call it."""

from pathlib import Path
from types import SimpleNamespace

from rapcal_hf.data import Table
from rapcal_hf.teachers.ensemble import Ensemble


class Panel(Ensemble):
    def teach(self, replies: Table, folder: Path) -> SimpleNamespace:
        labels = self.pseudo_labels(replies, folder)
        found = dict(zip(labels.positions, labels.rows, strict=True))
        return SimpleNamespace(rows=[found.get(index) for index in range(len(replies))], teachers=labels.teachers)
