"""Figures for probabilities over options: log loss, and for a classifier its classes and confusions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from rapcal_hf.core.rows import Row
from rapcal_hf.data.gold import choices_of
from rapcal_hf.data.labels import structure_of
from rapcal_hf.data.plain import BadValue
from rapcal_hf.data.values import PARSERS

# A gold option with a probability of zero would make the mean infinite.
_FLOOR = 1e-12


class Choice(NamedTuple):
    """One row's options with their probabilities, its choice, and those options that are right, if it says."""

    probabilities: dict[str, float]
    chosen: str
    right: list[str]

    @classmethod
    def of(cls, row: Row) -> "Choice | None":
        """Read a row that has `choices` and `choice_probs`.

        >>> Choice.of({"choices": ["yes", "no"], "choice_probs": "[0.2, 0.8]", "answers": ["Yes"]})
        Choice(probabilities={'yes': 0.2, 'no': 0.8}, chosen='no', right=['yes'])
        """
        options = list(choices_of(row).values())
        if not options or (given := structure_of(row, "choice_probs")) is None:
            return None
        try:
            numbers = np.array(PARSERS["token_probs"](given), dtype=float)
        except BadValue as error:
            raise BadValue(f"`choice_probs` {error}") from None
        if len(numbers) != len(options):
            raise BadValue(f"`choice_probs` has {len(numbers)} probabilities for {len(options)} `choices`")
        chosen = row["prediction"] if row.get("prediction") in options else options[numbers.argmax()]
        gold = row.get("answers") or ()
        folded = {answer.strip().casefold() for answer in gold}
        right = [one for one in options if one in gold] or [one for one in options if one.strip().casefold() in folded]
        return cls(dict(zip(options, numbers.tolist(), strict=True)), chosen, right)

    @property
    def gold(self) -> str:
        return self.chosen if self.chosen in self.right else self.right[0]


class ClassFigures(TypedDict):
    """`n` rows belong to the class, and it is `chosen` in so many, with this `mean_confidence` and `precision`."""

    n: int
    chosen: int
    recall: float | None
    precision: float | None
    f1: float
    mean_confidence: float | None


class ChoiceSummary(TypedDict):
    """The figures of the rows that have a gold option. Where the rows' options differ, there are no classes.

    Attributes:
        log_loss: The mean of -ln(the probability of the gold options).
        constant_log_loss: That of the classes' shares in these rows or, without classes, of equal probabilities.
        confusion: For each gold class, how often each class was chosen. Zeros are left out.
    """

    n: int
    log_loss: float
    constant_log_loss: float
    macro_f1: float | None
    by_class: dict[str, ClassFigures]
    confusion: dict[str, dict[str, int]]


def summarize_choices(choices: Sequence[Choice]) -> ChoiceSummary:
    """Measure choices that each have a right option.

    >>> summary = summarize_choices([Choice({"a": 0.5, "b": 0.5}, "a", [gold]) for gold in "ab"])
    >>> round(summary["log_loss"], 3), summary["confusion"]
    (0.693, {'a': {'a': 1}, 'b': {'a': 1}})
    """
    given = [sum(choice.probabilities[option] for option in choice.right) for choice in choices]
    summary: ChoiceSummary = {
        "n": len(choices),
        "log_loss": _log_loss(given),
        "constant_log_loss": _log_loss([len(choice.right) / len(choice.probabilities) for choice in choices]),
        "macro_f1": None,
        "by_class": {},
        "confusion": {},
    }
    classes = sorted({option for choice in choices for option in choice.probabilities})
    if len(classes) >= 2 * max(len(choice.probabilities) for choice in choices):
        return summary  # Exam questions, each with options of its own.
    confusion, confidences = {name: Counter[str]() for name in classes}, defaultdict(list)
    for choice in choices:
        confusion[choice.gold][choice.chosen] += 1
        confidences[choice.chosen].append(choice.probabilities[choice.chosen])
    by_class = {
        name: _class_figures(confusion[name].total(), confusion[name][name], confidences[name])
        for name in classes
        if confusion[name] or confidences[name]
    }
    return {
        **summary,
        "constant_log_loss": _log_loss([by_class[choice.gold]["n"] / len(choices) for choice in choices]),
        "macro_f1": float(np.mean([figures["f1"] for figures in by_class.values()])),
        "by_class": by_class,
        "confusion": {name: dict(sorted(confusion[name].items())) for name in by_class},
    }


def _log_loss(probabilities: Sequence[float]) -> float:
    return abs(float(np.log(np.clip(sorted(probabilities), _FLOOR, 1)).mean()))


def _class_figures(n: int, hits: int, confidences: Sequence[float]) -> ClassFigures:
    chosen = len(confidences)
    return {
        "n": n,
        "chosen": chosen,
        "recall": hits / n if n else None,
        "precision": hits / chosen if chosen else None,
        "f1": 2 * hits / (n + chosen),
        "mean_confidence": float(np.mean(sorted(confidences))) if chosen else None,
    }
