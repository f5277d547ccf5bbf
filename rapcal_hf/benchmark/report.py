"""A comparison's records and Markdown tables."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import PurePath

import numpy as np

from rapcal_hf.benchmark.recipe import MethodSpec, Recipe
from rapcal_hf.benchmark.results import Record, markdown_table
from rapcal_hf.benchmark.runner import Case, Cell
from rapcal_hf.evaluation import calibration_metrics, ece_noise_floor
from rapcal_hf.evaluation.metrics import MetricName, Tally

SHOWN: dict[MetricName, str] = {"ece": "ECE", "brier": "Brier", "auroc": "AUROC"}


def model_label(case: Case) -> str:
    names = dict.fromkeys(PurePath(name).name for name in (case.source_model, case.model))
    return " to ".join(names)


def shift_label(case: Case) -> str:
    return " to ".join(PurePath(name).name for name in dict.fromkeys((case.source, case.target)))


class Results:
    """Each cell's metrics, on its rows and on resamples of them.

    A resample draws a target's questions once for all methods, models and seeds, so the interval of any mean
    difference is paired and respects that seeds share rows.
    """

    def __init__(self, recipe: Recipe, cells: Sequence[Cell]) -> None:
        self.recipe, self.cells = recipe, cells
        self._metrics = {(cell.case, cell.spec.name): self._resample(cell) for cell in cells}
        self.cases = list(dict.fromkeys(cell.case for cell in cells))

    def mean(self, cases: Sequence[Case], method: str) -> np.ndarray:
        """`(1 + resamples, 3)`, in percent: the metrics of `SHOWN`, first on the rows as they are."""
        return 100 * _mean_of_known([self._metrics[case, method] for case in cases])

    def difference(self, cases: Sequence[Case], method: str, reference: str) -> np.ndarray:
        """`(3, 3)`: for each metric, the mean difference and the ends of its 95% interval."""
        # Only on the cases where both ran, or it would not be paired.
        changes = [self._metrics[case, method] - self._metrics[case, reference] for case in cases]
        return _with_interval(100 * _mean_of_known(changes))

    def reference_of(self, spec: MethodSpec) -> str:
        return spec.against or self.recipe.specs[0].name

    def groups(self) -> dict[str, list[Case]]:
        """The cases of each of the recipe's groups of targets; by default all together."""
        named = self.recipe.groups or {"all shifts": self.recipe.targets}
        found = {name: [case for case in self.cases if case.target in targets] for name, targets in named.items()}
        return {name: cases for name, cases in found.items() if cases}

    def records(self) -> list[Record]:
        records = []
        for cell in self.cells:
            reference = self.reference_of(cell.spec)
            changes = self.difference([cell.case], cell.spec.name, reference) / 100
            intervals = {
                key: None if np.isnan(row[0]) else row.tolist() for key, row in zip(SHOWN, changes, strict=True)
            }
            metrics: Record = {**dict.fromkeys(SHOWN), "refusal": cell.error}
            if cell.confidence is not None:
                metrics = dict(calibration_metrics(cell.confidence, cell.correct))
            extra = {"failures": cell.failures, "against": reference, "differences": intervals}
            records.append({**asdict(cell.case), "method": cell.spec.name, **metrics, **extra})
        return records

    def markdown(self) -> str:
        recipe = self.recipe
        sizes = sorted({len(cell.correct) for cell in self.cells})
        parts = [
            f"Metrics are in percent, as means over seeds {', '.join(map(str, recipe.seeds))}, on "
            f"{' or '.join(f'{size:,}' for size in sizes)} test rows. Brackets hold 95% bootstrap intervals over "
            "the test rows, paired for a change."
        ]
        for name, cases in self.groups().items():
            parts += [f"## Mean over {name}", self._summary(cases)]
        for model, cases in _by(self.cases, model_label).items():
            parts += [f"## {model}", "ECE / Brier / AUROC.", self._by_shift(cases)]
        failed = {spec.name: sum(cell.failures for cell in self.cells if cell.spec is spec) for spec in recipe.specs}
        total = sum(len(cell.correct) for cell in self.cells) // len(recipe.specs)
        parts += [
            f"{name} gave no usable reply for {count:,} of {total:,} rows, which got the source's accuracy."
            for name, count in failed.items()
            if count
        ]
        errors = {(cell.spec.name, shift_label(cell.case)): cell.error for cell in self.cells if cell.error}
        parts += [
            f"{name} could not run on {shift}, so its means leave that out: {why}"
            for (name, shift), why in errors.items()
        ]
        return re.sub(r"<(?=[A-Za-z/!?])", r"\\<", "\n\n".join(parts))  # A name such as <lambda> is not a tag.

    def _summary(self, cases: Sequence[Case]) -> str:
        shifts = _by(cases, lambda case: f"{model_label(case)} {shift_label(case)}").values()
        rows = []
        for spec in self.recipe.specs:
            means = _with_interval(self.mean(cases, spec.name)).clip(0, 100)
            row, reference = [spec.name, *map(_bracketed, means)], self.reference_of(spec)
            if reference == spec.name:
                rows.append([*row, *[""] * 6])
                continue
            changes = [self.difference(shift, spec.name, reference)[1] for shift in shifts]
            lower, worse = sum(change[0] < 0 for change in changes), sum(change[1] > 0 for change in changes)
            overall = (_bracketed(change, "+") for change in self.difference(cases, spec.name, reference))
            rows.append([*row, reference, *overall, f"{lower} of {len(changes)}", str(worse)])
        changed = (f"{title} change" for title in SHOWN.values())
        header = ["method", *SHOWN.values(), "against", *changed, "Brier lower on", "clearly higher on"]
        name = next((spec.name for spec in self.recipe.specs if spec.method == "rapcal"), self.recipe.specs[0].name)
        scores = [cell.confidence for cell in self.cells if cell.case in cases and cell.spec.name == name]
        floors = [100 * ece_noise_floor(own, n_draws=100)["mean"] for own in scores if own]
        note = f"If the confidences of {name} were perfectly calibrated, sampling noise alone would give an ECE of "
        return markdown_table(header, rows) + (f"\n\n{note}{np.mean(floors):.1f}." if floors else "")

    def _by_shift(self, cases: Sequence[Case]) -> str:
        shifts = _by(cases, shift_label)
        rows = [
            [spec.name, *(" / ".join(map(_number, self.mean(own, spec.name)[0])) for own in shifts.values())]
            for spec in self.recipe.specs
        ]
        accuracy = {cell.case: 100 * cell.correct.mean() for cell in self.cells}
        rows.append(["(accuracy)", *(_number(np.mean([accuracy[case] for case in own])) for own in shifts.values())])
        return markdown_table(["method", *shifts], rows)

    def _resample(self, cell: Cell) -> np.ndarray:
        if cell.confidence is None:
            return np.full((1 + self.recipe.n_resamples, len(SHOWN)), np.nan)
        generator = np.random.default_rng(zlib.crc32(cell.case.target.encode()))
        draws = generator.poisson(size=(self.recipe.n_resamples, cell.pool_size))[:, cell.positions].astype(float)
        tally = Tally(np.array(cell.confidence), cell.correct, 10)
        found = [tally.metrics(), *(tally.metrics(weights if weights.any() else weights + 1) for weights in draws)]
        return np.array([[metrics[key] for key in SHOWN] for metrics in found])


def _by(cases: Sequence[Case], label: Callable[[Case], str]) -> dict[str, list[Case]]:
    grouped: dict[str, list[Case]] = {}
    for case in cases:
        grouped.setdefault(label(case), []).append(case)
    return grouped


def _mean_of_known(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Rows of one class have no AUROC."""
    return np.ma.masked_invalid(np.array(arrays)).mean(0).filled(np.nan)


def _with_interval(found: np.ndarray) -> np.ndarray:
    """For each column, its first value and the ends of the 95% interval that the resamples below it give."""
    low, median, high = np.quantile(np.where(np.isnan(found[1:]), found[0], found[1:]), [0.025, 0.5, 0.975], axis=0)
    # Resampling adds noise and noise raises ECE, so the percentiles are centred on the estimate.
    return np.stack([found[0], found[0] + low - median, found[0] + high - median], axis=1)


def _bracketed(values: np.ndarray, sign: str = "") -> str:
    value, low, high = (f"{number:{sign}.1f}" for number in values)
    return "-" if np.isnan(values[0]) else f"{value} [{low}, {high}]"


def _number(value: float) -> str:
    return "-" if np.isnan(value) else f"{value:.1f}"
