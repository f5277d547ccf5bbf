"""Experiments that stand apart from the comparison of methods. A recipe names one in its `study` key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from rapcal_hf.benchmark.studies import ace_classifier, ace_confidences, rank_flips, speed

__all__ = ["STUDIES", "Study"]


class Study(Protocol):
    """Runs a recipe, writes `results.json`, `tables.md` and plots to `out`, and returns the Markdown."""

    def __call__(self, config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str: ...


STUDIES: dict[str, Study] = {
    "ace_classifier": ace_classifier.run,
    "ace_confidences": ace_confidences.run,
    "rank_flips": rank_flips.run,
    "speed": speed.run,
}
