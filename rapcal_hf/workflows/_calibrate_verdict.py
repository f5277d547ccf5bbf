"""The summary that `calibrate` prints: what it did, what was measured, and what to do next."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.core.flags import outcome_of
from rapcal_hf.data import Row, Table
from rapcal_hf.evaluation import calibration_metrics
from rapcal_hf.evaluation.summary import percent
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.records import correction_report, held_out_verdict
from rapcal_hf.heads.storage import HELD_OUT_FILE, SCORED_FILE
from rapcal_hf.heads.verdict import HEAD, Verdict
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.labelling import span_labels
from rapcal_hf.training.fallback import FEW_OF_A_CLASS, can_fall_back
from rapcal_hf.training.supervision import span_confidences
from rapcal_hf.workflows._calibrate_plan import FEWEST_ROWS, Plan
from rapcal_hf.workflows._samples import seen_in_training

_TO_LABEL = 64
# With this many labels, certifying a threshold helps more than labelling further rows.
_AMPLE_LABELS = 500


@dataclass
class History:
    """What happened in one run.

    Attributes:
        starts_from_head: Whether the model came with a head, which was the source.
        bundled: The bundled rows that were answered and graded.
        learned_from_bundled: How many of them a head was fitted on. 0 if their answers had only one class.
        scored: The user's rows, with the confidences of the finished head.
        labels: How many of them had a label that it learned from.
        fitted_brier: The cross-validated score of a head that is fitted on those labels alone, if one was tried.
        corrected_brier: The same for the head that is corrected on them.
        is_held_out: Whether the head's metrics are of rows of the user's that it never learned from.
        ready_head: The ready head that the finished one holds a copy of, if any.
    """

    task: Task
    plan: Plan
    decoding: Decoding
    has_teachers: bool
    starts_from_head: bool = False
    bundled: Table = field(default_factory=lambda: Table([]))
    learned_from_bundled: int = 0
    scored: Table = field(default_factory=lambda: Table([]))
    labels: int = 0
    fitted_brier: float | None = None
    corrected_brier: float | None = None
    is_held_out: bool = False
    ready_head: str | None = None

    @property
    def fit_wins(self) -> bool:
        """Whether the head is the one that is fitted on the user's labels alone."""
        fitted, corrected = self.fitted_brier, self.corrected_brier
        return fitted is not None and (corrected is None or fitted < corrected)

    @property
    def unlabelled(self) -> list[Row]:
        """The user's rows that the head could judge, and that have no label."""
        return [row for row in self.scored if row.get("correct") is None and outcome_of(row) != "unjudged"]

    @property
    def untrained(self) -> str:
        """What a head gives before it has learned anything."""
        return "the ready head's judgement" if self.ready_head else "the model's own probability"

    @property
    def has_source(self) -> bool:
        return self.starts_from_head or self.learned_from_bundled > 0


def verdict_of(history: History, head: CalibrationHead) -> Verdict:
    """The verdict on a finished head."""
    training = head.config.training
    parts = _learned(history, head), _measured(history, head), _estimated(history, head)
    learned, measured, estimated = map(list, parts)
    return Verdict(learned, measured, estimated, *_next_step(history, training))


def _learned(history: History, head: CalibrationHead) -> Iterator[str]:
    labels, plan, training = _count(history.labels, "label"), history.plan, head.config.training
    if history.ready_head:
        yield f"Where a row has context, it builds on {history.ready_head}."
    if history.fit_wins:
        yield f"Your {labels}{'' if history.ready_head else ' alone'}."
        if history.corrected_brier is not None:
            yield f"Correcting {_other_head(history)} on them did worse {_in_cross_validation(history)}."
        return
    right = sum(row.get("correct") is True for row in history.bundled)
    if history.starts_from_head:
        yield "The head that it was given."
    elif history.learned_from_bundled:
        yield f"{history.learned_from_bundled:,} bundled, model-written rows of the task `{history.task.name}`."
        share = right / len(history.bundled)
        if can_fall_back(head) and min(share, 1 - share) < FEW_OF_A_CLASS:
            rare = "wrong" if share > 0.5 else "correct"
            yield f"The model got {share:.0%} of them correct. With so few {rare} answers, the head is cautious."
    elif history.bundled:
        yield (
            f"None of the bundled rows: the model got {right:,} of {len(history.bundled):,} correct, and a head needs "
            "some correct answers and some wrong ones."
        )
    if is_adapted := bool(plan.adapting) and "adaptation" in training:
        yield f"It was adapted to {len(plan.adapting):,} of your rows, without labels."
    elif not history.has_source:
        yield f"It {'starts from' if history.labels else 'only gives'} {history.untrained} of its answer."
    elif history.scored and not plan.adapting:
        count = sum(outcome_of(row) != "unjudged" for row in history.scored)
        yield f"Your {_count(count, 'row')} fell short of the {plan.fewest} that adapting needs."
    if history.labels:
        yield f"It was {'then corrected' if is_adapted else 'corrected'} on your {labels}."
        yield correction_report(training)[0]
    if history.fitted_brier is not None:
        yield f"A head fitted on those alone did no better {_in_cross_validation(history)}."


def _measured(history: History, head: CalibrationHead) -> Iterator[str]:
    training, held_out = head.config.training, Table(head.record.held_out)
    if "held_out" not in training:
        yield "Nothing: that takes labelled rows."
        return
    metrics, n = training["held_out"], training["held_out"]["n"]
    if history.is_held_out:
        rows = f"{n:,} of your rows that were held out"
    elif history.labels:
        rows = f"your {_count(n, 'labelled row')}, each scored without its own label"
    else:
        rows = _count(n, "earlier row" if history.starts_from_head else "bundled row") + " that it did not learn from"
    yield f"On {rows}, {metrics['accuracy']:.0%} of them correct: {_metrics(metrics)}."
    if "held_out_likelihood" in training:
        yield f"The answer's plain likelihood gets {_metrics(training['held_out_likelihood'])}."
    if 0 < metrics["accuracy"] < 1:  # Otherwise nothing can beat a constant.
        yield held_out_verdict(training)
    labels = span_labels(held_out, history.task)
    # Where only whole replies are labelled, the spans that have a label are not a fair sample.
    if len(labels) > n and not np.isnan(labels).any():
        found = calibration_metrics(span_confidences(held_out, history.task), labels)
        yield f"On their {len(labels):,} spans, {found['accuracy']:.0%} of them correct: {_metrics(found)}."
    if seen := seen_in_training(held_out):
        yield f"Its source had learned from {seen:,} of these rows, so the metrics are optimistic."
    if n < FEWEST_ROWS:
        yield "On so few rows these metrics are rough."


def _estimated(history: History, head: CalibrationHead) -> Iterator[str]:
    plan, scored, training = history.plan, history.scored, head.config.training
    if not scored:
        yield "Anything on your own questions."
        if head.fallback is not None:
            yield "They may differ from the bundled ones, so the head stays close to the answer's likelihood."
        return
    if not (history.labels or history.is_held_out):
        yield f"Anything on your rows, as none has a {'usable label' if plan.labelled else 'label'}."
    if unjudged := sum(outcome_of(row) == "unjudged" for row in scored):
        yield f"It cannot judge your {_count(unjudged, 'row')} without context."
    if unlabelled := [row["confidence"] for row in history.unlabelled]:
        yield (
            f"The head expects {sum(unlabelled) / len(unlabelled):.0%} of your "
            f"{_count(len(unlabelled), 'unlabelled answer')} to be correct, which is only an estimate."
        )
    if not history.labels and training.get("adaptation", {}).get("collapsed"):
        yield "Nearly all its confidences are close to one half, so they say little."
    if history.labels and not history.is_held_out:
        yield "No row was held out, so a threshold from these metrics is only approximate."
        if training.get("teachers") and not set(plan.adapting).isdisjoint(plan.labelled):
            yield "They are optimistic too, since the teachers judged the same rows."
    if training.get("teachers") and 0 < len(plan.adapting) < FEWEST_ROWS:
        yield f"A teacher can pass on little through fewer than {FEWEST_ROWS} rows."
    if history.is_held_out:
        yield "Rows of another kind than yours may get confidences that are far off."


def _next_step(history: History, training: Mapping[str, Any]) -> tuple[str, list[str]]:
    unlabelled = history.unlabelled
    can_pick = len(unlabelled) >= _TO_LABEL // 2 and all(row.get("prediction") is not None for row in unlabelled)
    if history.is_held_out and (history.labels >= _AMPLE_LABELS or not can_pick):
        advice = "Find the confidence above which at most 20% of the answers are wrong, or any other share."
        return advice, [f"rapcal threshold --model {HEAD} --data {HEAD}/{HELD_OUT_FILE} --max-error 0.2"]
    if can_pick:
        count, label = min(_TO_LABEL, len(unlabelled)), history.task.labelling_advice
        advice = f"Draw {count} of your unlabelled rows, {label}, and correct and measure the head on them."
        pick = f"rapcal pick --data {HEAD}/{SCORED_FILE} --out {HEAD}-labels.csv"
        return advice, [pick, f"rapcal recalibrate --model {HEAD} --data {HEAD}-labels.csv --out {HEAD}-corrected"]
    wanted = ", with labels" if history.labels or not training else ". Labels are optional, and even a few help"
    advice = f"Put a few hundred {'more of' if history.scored else 'of'} your own questions in rows.csv{wanted}."
    decoding, command = history.decoding, f"rapcal calibrate --model {HEAD} --data rows.csv --out {HEAD}-adapted"
    sampling = f" --sampling-temperature {decoding.temperature:g} --top-p {decoding.top_p:g}"
    return advice, [command + sampling if decoding.temperature else command]


def _other_head(history: History) -> str:
    return "an adapted head" if history.has_source or history.has_teachers else history.untrained


def _in_cross_validation(history: History) -> str:
    better, worse = sorted(filter(None, (history.fitted_brier, history.corrected_brier)))
    return f"in cross-validation (a Brier score of {percent(worse)}% against {percent(better)}%)"


def _metrics(metrics: Mapping[str, Any]) -> str:
    titles = {"ece": "ECE", "brier": "Brier", "auroc": "AUROC"}
    return ", ".join(f"{title} {percent(metrics[key])}%" for key, title in titles.items() if metrics[key] is not None)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else noun + 's'}"
