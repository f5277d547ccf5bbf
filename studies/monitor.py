"""How often `rapcal monitor` raises an alarm, and how often its interval holds the accuracy.

For each set and seed, a head is fitted on the training rows. Logs are drawn from the test rows of that set, where an
alarm is false, and from those of each other set. A second head is adapted to the next set, without its labels.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from pydantic import Field

from rapcal_hf.benchmark.parts import Parts
from rapcal_hf.benchmark.pools import AnsweredPools, split_pool
from rapcal_hf.benchmark.recipe import Recipe
from rapcal_hf.benchmark.results import Record, markdown_table, write_results
from rapcal_hf.benchmark.settings import Count, Name, Seed, Settings, Some
from rapcal_hf.data import Row, Table
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.prediction_powered import prediction_powered_accuracy
from rapcal_hf.evaluation.timeline import detect_drift
from rapcal_hf.evaluation.traffic import Profile
from rapcal_hf.heads.records import recorded_traffic
from rapcal_hf.workflows import adapt, fit
from studies._cached_model import CachedModel

_LABEL_DRAWS = 50


class _Settings(Settings):
    model: Name
    sets: dict[str, Name] = Field(min_length=2)
    seeds: Some[Seed] = Field(default=[0])
    train_rows: Count = 1200
    test_rows: Count = 800
    log_rows: Count = 500
    n_logs: Count = 8
    labels: Some[Count] = Field(default=[64])
    prompt: dict[str, object] = Field(default={})


def _draw(rows: Sequence[Row], size: int, rng: np.random.Generator) -> list[Row]:
    if len(rows) < size:
        raise InputError(f"A log of {size} rows needs as many test rows, and a set has {len(rows)}. Lower `log_rows`.")
    return [rows[index] for index in rng.permutation(len(rows))[:size]]


def _logs(
    own: Sequence[Row], others: Sequence[Sequence[Row]], settings: _Settings, rng: np.random.Generator
) -> Iterator[tuple[str, list[Row]]]:
    size, fifth = settings.log_rows, settings.log_rows // 5
    popularity = 1 / np.arange(1, len(own) + 1)
    for _ in range(settings.n_logs):
        yield "the same domain", _draw(own, size, rng)
        asked = rng.choice(len(own), size, p=rng.permutation(popularity) / popularity.sum())
        yield "the same, with repeats by Zipf's law", [own[index] for index in asked]
    for other in others:
        yield "another domain", (log := _draw(other, size, rng))
        yield (
            "another, logged without any text",
            [{key: row[key] for key in ("confidence", "likelihood")} for row in log],
        )
        yield "the last fifth from another", (log := _draw(own, size - fifth, rng) + _draw(other, fifth, rng))
        yield "a fifth from another, throughout", _draw(log, size, rng)


def _alarms(
    profiles: Sequence[Profile], home: str, scored: Mapping[str, Sequence[Row]], settings: _Settings, seed: int
) -> Iterator[Record]:
    others = [rows for name, rows in scored.items() if name != home]
    for kind, log in _logs(scored[home], others, settings, np.random.default_rng(seed)):
        yield {
            "home": home,
            "log": kind,
            "alarm": detect_drift(log, profiles, times=list(map(str, range(len(log))))).drifted,
        }


def _intervals(home: str, scored: Mapping[str, Sequence[Row]], settings: _Settings, seed: int) -> Iterator[Record]:
    """The test rows are the traffic. A log is drawn from them with replacement, and its first rows are labelled."""
    rng = np.random.default_rng(seed)
    for name, rows in scored.items():
        confidence, correct = (np.array([row[key] for row in rows], dtype=float) for key in ("confidence", "correct"))
        for count in settings.labels:
            logs = rng.integers(len(rows), size=(_LABEL_DRAWS, settings.log_rows))
            found = [
                prediction_powered_accuracy(confidence[i[:count]], correct[i[:count]], confidence[i]) for i in logs
            ]
            record: Record = {"labels": count, "traffic": "the same domain" if name == home else "another domain"}
            for method, bounds in (
                ("prediction-powered", [one["interval"] for one in found]),
                ("labels alone", [one["labels_alone"] for one in found]),
            ):
                low, high = np.array(bounds).T
                holds = (low <= correct.mean()) & (correct.mean() <= high)
                yield {**record, "method": method, "coverage": holds.mean(), "width": (high - low).mean()}


def _trials(model: CachedModel, pools: Mapping[str, Table], settings: _Settings, home: str, seed: int) -> list[Record]:
    share, names = settings.train_rows / (settings.train_rows + settings.test_rows), list(pools)
    training, test = (
        {name: pool.select(split_pool(len(pool), share, seed)[part]) for name, pool in pools.items()}
        for part in (0, 1)
    )
    neighbour, fitted, adapted = names[(names.index(home) + 1) % len(names)], model.scorer(), model.scorer()
    fit(training[home], model=fitted, seed=seed, save_strategy="no", disable_tqdm=True)
    adapt(training[neighbour], model=adapted, source=fitted, seed=seed, save_strategy="no", disable_tqdm=True)
    records: list[Record] = []
    for stage, scorer, own in ("fit", fitted, home), ("adapt", adapted, neighbour):
        scored = {name: scorer.score_rows(rows) for name, rows in test.items()}
        alarms = _alarms(recorded_traffic(scorer.head.config), own, scored, settings, seed)
        records += [{"head": stage, **record} for record in alarms]
        if stage == "fit":
            records += _intervals(own, scored, settings, seed)
    return records


def _markdown(records: Sequence[Record], settings: _Settings) -> str:
    alarms: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    intervals: dict[tuple[str, int], dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        if "alarm" in record:
            for column in f"by {record['head']}", f"of {record['home']}":
                alarms[record["log"]][column].append(record["alarm"])
        else:
            intervals[record["traffic"], record["labels"]][record["method"]].append(record)
    columns = ["by fit", "by adapt", *(f"of {name}" for name in settings.sets)]
    counts = [[log, *(f"{sum(found[c])} of {len(found[c])}" for c in columns)] for log, found in alarms.items()]
    metrics = [
        [
            traffic,
            str(labels),
            *(
                f"{100 * np.mean([r[key] for r in found]):.1f}"
                for found in methods.values()
                for key in ("coverage", "width")
            ),
        ]
        for (traffic, labels), methods in intervals.items()
    ]
    parts = [
        f"Alarms in logs of {settings.log_rows} rows. A head's logs share rows, so they are not independent.",
        markdown_table(["log", *(f"heads {column}" for column in columns)], counts),
        "The 95% interval of the accuracy, in percent.",
        markdown_table(["traffic", "labels", "coverage", "width", "coverage, labels alone", "its width"], metrics),
    ]
    return "\n\n".join(parts)


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study. A stopped run resumes from the heads that it finished."""
    settings = _Settings.read(config)
    names, keys = list(settings.sets), settings.model_dump(include={"sets", "train_rows", "test_rows", "prompt"})
    recipe = Recipe.read({"models": [settings.model], "sources": names, "targets": names, **keys})
    answered = AnsweredPools(recipe, data_dir, cache_dir)
    pools = {name: answered.labelled_rows(name, settings.model)[0] for name in names}
    model = CachedModel(settings.model, "short", cache_dir, None, **settings.prompt)
    model.backend = answered.backend(settings.model)  # It wrote the answers, and so reads them without a pass.
    records: list[Record] = []
    shared = [settings.model_dump(exclude={"seeds"}), model.backend.digest(), [pool.rows for pool in pools.values()]]
    with Parts(out, _trials, CachedModel) as parts:
        for seed, home in product(settings.seeds, pools):
            records += parts.get([shared, home, seed], partial(_trials, model, pools, settings, home, seed))
    return write_results(out, records, _markdown(records, settings), {})
