"""The accuracy and calibration of the best of several replies, beside the greedy one and the majority's."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from rapcal_hf.benchmark.pools import draw_pool, locate_set
from rapcal_hf.benchmark.results import Record, markdown_table, write_results
from rapcal_hf.benchmark.settings import Count, Name, Settings
from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.modeling.opening import head_of
from rapcal_hf.scoring.best_of import TEMPERATURE, Candidates
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks.task import DEFAULT_TASK
from rapcal_hf.workflows import answer, calibrate, fit
from studies._cached_model import CachedModel
from studies._paired import ece_of, mean_difference

_GREEDY, _MAJORITY = "greedy", "majority"


class _Settings(Settings):
    """Heads are fitted on the first `train_rows` of each set. `min_confidence` is for the rows that stop early."""

    model: Name
    model_options: dict[str, Any] = Field(default={})
    sets: dict[str, Name]
    best_of: Count = 8
    min_confidence: float
    train_rows: Count = 1200
    test_rows: Count = 800


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study."""
    settings = _Settings.read(config)
    records, lines = list(_records(settings, data_dir, cache_dir)), []
    ways = {way: [r for r in records if r["way"] == way] for way in dict.fromkeys(r["way"] for r in records)}
    labels = {way: [record["correct"] for record in own] for way, own in ways.items()}
    for way, own in ways.items():
        cells = [
            f"{100 * np.mean(r['correct']):.1f}" + (f" / {100 * r['ece']:.1f}" if "ece" in r else "") for r in own
        ]
        gain = "" if way == _MAJORITY else mean_difference(labels[way], labels[_MAJORITY])
        lines.append([way, *cells, gain, f"{np.mean([record['replies'] for record in own]):.1f}"])
    table = markdown_table(["answer", *settings.sets, "mean accuracy, less the majority's", "replies"], lines)
    gains = [
        [way, *(mean_difference([own], [greedy]) for own, greedy in zip(labels[way], labels[_GREEDY], strict=True))]
        for way in ways
        if way != _GREEDY
    ]
    against_greedy = markdown_table(["accuracy, less the greedy answer's", *settings.sets], gains)
    return write_results(out, records, f"Accuracy / ECE in percent.\n\n{table}\n\n{against_greedy}", {})


def _records(settings: _Settings, data_dir: Path, cache_dir: Path) -> Iterator[Record]:
    model, n = CachedModel(settings.model, DEFAULT_TASK, cache_dir, settings.model_options), settings.best_of
    bundled = model.scorer(head_of(calibrate(model=model.scorer())))
    for name, file in settings.sets.items():
        table = read_table(locate_set(file, data_dir))
        pool = [table[index] for index in draw_pool(table, settings.train_rows + settings.test_rows)]
        train, test = pool[: -settings.test_rows], pool[-settings.test_rows :]
        samples = answer(train, model=model.scorer(), samples=n, temperature=TEMPERATURE)
        heads = {"no data": bundled}
        for kind, rows in ("greedy answers", train), ("samples", samples):
            heads[kind] = model.scorer(head_of(fit(rows, model=model.scorer(), held_out=0, disable_tqdm=True)))
        greedy = answer(test, model=model.scorer())
        ways = {_GREEDY: greedy, _MAJORITY: _majority(test, greedy, model.scorer(), n)}
        for kind, scorer in heads.items():
            ways[f"best, head from {kind}"] = answer(test, model=scorer, best_of=n)
            ways[f"early, head from {kind}"] = answer(
                test, model=scorer, best_of=n, min_confidence=settings.min_confidence
            )
        for way, rows in ways.items():
            correct, replies = [bool(row["correct"]) for row in rows], np.mean([row.get("best_of", 1) for row in rows])
            calibration = {"ece": ece_of(rows)} if "confidence" in rows[0] else {}
            yield {"set": name, "way": way, "correct": correct, "replies": float(replies), **calibration}


def _majority(rows: Sequence[Row], greedy: Sequence[Row], scorer: HeadScorer, n: int) -> list[Row]:
    """The commonest answer among the very replies that `best_of` chooses from. A tie goes to the greedy one."""
    numbered = Table({**row, "sample": number} for row in rows for number in range(1, n))
    samples, chosen = list(answer(numbered, model=scorer, temperature=TEMPERATURE)), []
    for index, first in enumerate(greedy):
        replies = [first, *samples[index * (n - 1) : (index + 1) * (n - 1)]]
        votes = Candidates(scorer.task, replies).votes(range(n))
        chosen.append({**replies[max(votes, key=votes.__getitem__, default=0)], "best_of": n})
    return chosen
