"""The task `choice` with no labels and with some, on sets of classes and of questions with their own options."""

import hashlib
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import Field
from scipy.special import softmax

from rapcal_hf import CalibrationHead, EMCalibrationConfig, RankPushConfig
from rapcal_hf.benchmark.models import cached_backend
from rapcal_hf.benchmark.results import Record, markdown_table, write_results
from rapcal_hf.benchmark.settings import Count, Fraction, Name, Settings
from rapcal_hf.calibration import conformal_sets
from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.data.sample import mixed_sample
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation import bootstrap_intervals
from rapcal_hf.evaluation.summary import with_interval
from rapcal_hf.scoring.choice import ChoiceScorer, OptionRows
from rapcal_hf.tasks.choice.report import summarize_choices
from rapcal_hf.tasks.choice.task import MultipleChoice
from rapcal_hf.tasks.options import CALIBRATOR_NAMES, Choice
from rapcal_hf.training.option_estimator import OptionEstimator
from rapcal_hf.training.supervision import Supervision
from studies._cached_model import CachedModel
from studies._task_heads import metrics_of

# From the rows to learn on and those to score, the latter with their probabilities.
Method = Callable[[OptionRows, OptionRows], list[Row]]
_SET_LABELS, _SET_DRAWS = 100, 100
_WITH_SETS = {("none", "calibrate"), ("own", "default")}


class _Set(Settings):
    """A sample of a file's rows.

    Attributes:
        skip: How many rows of the draw to pass over, because another set has them.
        classes: For a file of texts with a `label`, the name of each label.
        columns: The columns of the text and of its class's name, for a file that does not list the classes.
        commonest: With `columns`, keep only the rows of this many classes.
        lettered: The options are lines of the question, and the gold one is a `prediction` that is `correct`.
        learn_from: Replaces the recipe's, for a small set.
        mostly: A class that is to be common: of the others' rows one in five is kept.
        source: Another set with the same classes, whose labels stand in for this one's in a further table.
    """

    file: Name
    rows: Count
    skip: int = Field(0, ge=0)
    classes: list[str] | None = None
    columns: tuple[str, str] | None = None
    commonest: Count | None = None
    lettered: bool = False
    learn_from: Count | None = None
    mostly: str | None = None
    source: str | None = None


class _Settings(Settings):
    model: Name
    dtype: str | None = None
    sets: dict[str, _Set] = Field(min_length=1)
    learn_from: Count = 200
    coverage: Fraction = 0.9
    calibrators: list[str] = Field(default_factory=lambda: list(CALIBRATOR_NAMES))


class _Heads:
    """Makes the study's heads. All share one pass over each row."""

    def __init__(self, model: CachedModel, folder: Path) -> None:
        self._model, self._folder = model, folder
        self.bundled, self._args = self.new(), EMCalibrationConfig(str(folder))
        rows = self.read(mixed_sample(MultipleChoice.sources))
        OptionEstimator(self.bundled, folder).fit(rows, EMCalibrationConfig(str(folder), expect_shift=True))

    def new(self, calibrator: str = "default") -> ChoiceScorer:
        config = self._model.scorer().head.config
        config.task_settings = {"calibrator": calibrator}
        return ChoiceScorer(CalibrationHead(config), self._model.backend)

    def read(self, rows: Table) -> OptionRows:
        scorer = self.new()
        return scorer.with_views(OptionRows(rows, scorer.read_options(rows)), (), scorer.read_lifts)

    def fitted(self, calibrator: str, rows: OptionRows) -> ChoiceScorer:
        OptionEstimator(scorer := self.new(calibrator), self._folder).fit(rows, self._args)
        return scorer

    def plain(self, _: OptionRows, test: OptionRows) -> list[Row]:
        return self.new().scored(test)

    def without_data(self, _: OptionRows, test: OptionRows) -> list[Row]:
        return self.bundled.scored(test)

    def batch_calibration(self, rows: OptionRows, test: OptionRows) -> list[Row]:
        """As published: each class's mean log-probability is taken from its own."""
        bias = np.mean([row.log_probs for row in rows.scores], axis=0)
        return self.new().scored(test, [softmax(row.log_probs - bias) for row in test.scores])

    def without_labels(self, source: ChoiceScorer | None, rows: OptionRows, test: OptionRows) -> list[Row]:
        estimator = OptionEstimator(scorer := self.new(), self._folder)
        estimator.adapt(rows, RankPushConfig(str(self._folder)), Supervision(source))
        return scorer.scored(test)

    def with_labels(self, calibrator: str, rows: OptionRows, test: OptionRows) -> list[Row]:
        return self.fitted(calibrator, rows).scored(test)


def _rows_of(spec: _Set, data_dir: Path) -> Table:
    table = read_table(data_dir / spec.file)
    if classes := spec.classes:
        table.require("text", "label", hint="A set with `classes` needs texts, each with the number of its class.")
        table = table.with_rows(
            {"question": row["text"], "choices": classes, "answers": [classes[int(row["label"])]]} for row in table
        )
    elif spec.columns:
        table.require(*spec.columns)
        table = Table(_with_classes(table, *spec.columns, spec.commonest), table.source)
    elif spec.lettered:
        table = Table((_with_options(row) for row in table if row["correct"]), table.source)
    table.require("question", "answers")
    # A few rows of public sets list an option twice, which the task rejects.
    usable = {row["question"]: index for index, row in enumerate(table) if _has_distinct_options(row)}
    drawn = sorted(usable, key=lambda question: hashlib.sha256(question.encode()).digest())[spec.skip :][: spec.rows]
    table = table.select(map(usable.__getitem__, drawn))
    MultipleChoice().check(table)
    return table.select(i for i, row in enumerate(table) if not i % 5 or spec.mostly in (None, *row["answers"]))


def _with_classes(table: Table, text: str, label: str, most: int | None) -> list[Row]:
    names = [row[label][0] if label == "answers" else row[label] for row in table]
    classes = sorted(name for name, _ in Counter(names).most_common(most))
    pairs = zip(table, names, strict=True)
    return [{"question": row[text], "choices": classes, "answers": [name]} for row, name in pairs if name in classes]


def _with_options(row: Row) -> Row:
    question, *options = re.split(r"\n[A-D]: ", row["question"])
    return {"question": question, "choices": options, "answers": [options["ABCD".index(row["prediction"])]]}


def _has_distinct_options(row: Row) -> bool:
    return len({option.strip() for option in row["choices"]}) == len(row["choices"])


def _scored_once(method: Method, read: OptionRows, learn_from: int) -> list[Row]:
    """Each row as scored by a head that learned from the `learn_from` rows after its block, counting round."""
    count, scored = len(read), []
    if count <= learn_from:
        raise InputError(f"{read.table.source}: {count} rows leave none to test on. Lower `learn_from`.")
    for start in range(0, count, count - learn_from):
        end = min(count, start + count - learn_from)
        rows = read.select([(end + step) % count for step in range(learn_from)])
        scored += method(rows, read.select(range(start, end)))
    return scored


def _methods(
    heads: _Heads, read: OptionRows, source: OptionRows | None, calibrators: Sequence[str]
) -> Iterator[tuple[str, str, Method]]:
    """Each method with the labels that it has: `none`, the set's `own`, or the `source`'s."""
    yield "none", "plain reading", heads.plain
    if len({tuple(row.options) for row in read.scores}) == 1:
        yield "none", "Batch Calibration", heads.batch_calibration
    yield "none", "bundled head", heads.without_data
    yield "none", "adapt", partial(heads.without_labels, None)
    yield "none", "calibrate", partial(heads.without_labels, heads.bundled)
    for name in calibrators:
        if not name.startswith("ace-"):  # With no shift, ACE is the calibrator that it wraps.
            yield "own", name, partial(heads.with_labels, name)
        if source is not None:
            yield "source", name, partial(heads.without_labels, heads.fitted(name, source))


def _metrics(rows: Sequence[Row]) -> Record:
    choices = list(filter(None, map(Choice.of, rows)))
    judged = [{**row, "correct": one.chosen in one.right} for row, one in zip(rows, choices, strict=True)]
    intervals = bootstrap_intervals([row["confidence"] for row in judged], [row["correct"] for row in judged])
    return {**metrics_of(judged), "ece_interval": intervals["ece"], "log_loss": summarize_choices(choices)["log_loss"]}


def _set_metrics(rows: Sequence[Row], coverage: float) -> Record:
    """Means over draws of the rows that give the threshold."""
    probabilities = [row["choice_probs"] for row in rows]
    truth = [MultipleChoice().gold_positions(row)[0] for row in rows]
    covered: list[bool] = []
    sizes: list[int] = []
    rng = np.random.default_rng(0)
    for _ in range(_SET_DRAWS):
        labelled, others = np.split(rng.permutation(len(rows)), [min(_SET_LABELS, len(rows) // 2)])
        sets = conformal_sets(
            [probabilities[i] for i in others],
            [probabilities[i] for i in labelled],
            [truth[i] for i in labelled],
            coverage,
        )
        covered += [truth[i] in kept for i, kept in zip(others, sets, strict=True)]
        sizes += map(len, sets)
    return {"coverage": float(np.mean(covered)), "set_size": float(np.mean(sizes))}


def _table(records: Sequence[Record], cell: Callable[[Record], str]) -> str:
    methods = list(dict.fromkeys(record["method"] for record in sorted(records, key=lambda record: record["place"])))
    by_set: dict[str, dict[str, str]] = {}
    for record in records:
        by_set.setdefault(f"{record['set']} ({record['n']})", {})[record["method"]] = cell(record)
    rows = ([name, *(cells.get(method, "") for method in methods)] for name, cells in by_set.items())
    return markdown_table(["set (rows)", *methods], rows)


def _cell(record: Record) -> str:
    ece = with_interval(record["ece"], record["ece_interval"])
    return f"{100 * record['accuracy']:.1f} / {ece} / {record['log_loss']:.2f}"


def _markdown(records: Sequence[Record], settings: _Settings) -> str:
    count, parts = settings.learn_from, ["Accuracy / ECE (95% interval) in percent / log loss."]
    titles = {
        "none": f"From {count} rows without labels:",
        "own": f"From {count} labelled rows:",
        "source": f"From {count} labelled rows of the set's `source`, then adapted on {count} of its own:",
    }
    for labels, title in titles.items():
        if own := [record for record in records if record["labels"] == labels]:
            parts += [title, _table(own, _cell)]
    parts += [
        f"Sets for a coverage of {settings.coverage:.0%}, from up to {_SET_LABELS} further labels: coverage / size.",
        _table(
            [record for record in records if "coverage" in record],
            lambda record: f"{100 * record['coverage']:.1f} / {record['set_size']:.2f}",
        ),
    ]
    return "\n\n".join(parts)


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study. The logprobs of every option are cached in `cache_dir`."""
    settings = _Settings.read(config)
    if unknown := {spec.source for spec in settings.sets.values()} - {None, *settings.sets}:
        raise InputError(f"The recipe names {unknown.pop()!r} as a `source`, and has no such set.")
    tables, records = {name: _rows_of(spec, data_dir) for name, spec in settings.sets.items()}, []
    with tempfile.TemporaryDirectory() as folder:
        model = CachedModel(settings.model, MultipleChoice.name, cache_dir)
        if settings.dtype:
            model.backend = cached_backend(settings.model, model.prompt, cache_dir, {"dtype": settings.dtype})
        heads = _Heads(model, Path(folder))
        for name, spec in settings.sets.items():
            read = heads.read(tables[name])
            source = heads.read(tables[spec.source][: settings.learn_from]) if spec.source else None
            for place, (labels, title, method) in enumerate(_methods(heads, read, source, settings.calibrators)):
                rows = _scored_once(method, read, spec.learn_from or settings.learn_from)
                sets = _set_metrics(rows, settings.coverage) if (labels, title) in _WITH_SETS else {}
                records.append(
                    {"set": name, "labels": labels, "method": title, "place": place, **_metrics(rows), **sets}
                )
    return write_results(out, records, _markdown(records, settings), {})
