"""Experiments that stand apart from the comparison of methods. A recipe names one in its `study` key.

Each module here whose name has no leading underscore is a study, and its `run` is a `Study`. If it draws plots, it
names their files in `PLOTS`.
"""

import importlib
import pkgutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Protocol

__all__ = ["STUDIES", "Study"]


class Study(Protocol):
    """Runs a recipe, writes `results.json`, `tables.md` and plots to `out`, and returns the Markdown."""

    def __call__(self, config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str: ...


def plot_names_of(name: str) -> tuple[str, ...]:
    """The plots that a study will write."""
    return getattr(importlib.import_module(f"{__name__}.{name}"), "PLOTS", ())


def _run(name: str, config: Mapping[str, object], **places: Path) -> str:
    # Imported only now, since some studies need torch and others start at once without it.
    return importlib.import_module(f"{__name__}.{name}").run(config, **places)


STUDIES: dict[str, Study] = {
    module.name: partial(_run, module.name) for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"
}
