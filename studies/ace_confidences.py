"""ACE on one confidence an answer, between files that have `question`, `confidence` and `correct`."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rapcal_hf.data import read_table
from rapcal_hf.data.splits import question_key
from studies._ace_report import ACE_PLOTS, Columns, run_ace_study
from studies._ace_trials import AceSettings, ScoredSet

PLOTS = ACE_PLOTS


def _read(path: Path) -> ScoredSet:
    table = read_table(path)
    table.require("question", "confidence", "correct", hint="This study needs scored and graded answers.")
    confidence, correct = (np.array([row[name] for row in table], float) for name in ("confidence", "correct"))
    return ScoredSet(confidence, correct, [question_key(row) for row in table])


def _columns(sets: Mapping[str, ScoredSet], settings: AceSettings) -> Columns:
    """Part the shifts by ACE's own view of them: its poster tested only targets that look harder."""
    pairs = list(itertools.product(settings.sources or sets, sets))
    shifts = [(source, target) for source, target in pairs if source != target]
    harder = [(s, t) for s, t in shifts if sets[t].confidence.mean() < sets[s].confidence.mean()]
    columns = {
        "in distribution": [pair for pair in pairs if pair not in shifts],
        "all shifts": shifts,
        "to lower confidence": harder,
        "to higher confidence": [pair for pair in shifts if pair not in harder],
    }
    return {f"{title} ({len(members)})": members for title, members in columns.items() if members}


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study. It loads no model, so it caches nothing."""
    settings = AceSettings.read(config)
    sets = {name: _read(data_dir / str(file)) for name, file in settings.sets.items()}
    return run_ace_study(sets, _columns(sets, settings), settings, out)
