"""What a head records about its training rows, and its metrics on the held-out ones."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rapcal_hf.core.files import atomic_file, umask_of_file
from rapcal_hf.data import Row, Table, read_table, write_table
from rapcal_hf.data.plain import has_flag
from rapcal_hf.data.splits import (
    SEEN,
    TRAINING_ROW,
    AnyRow,
    groups_of,
    occurrence_id,
    prompt_key,
    question_key,
    user_turns_key,
)
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.evaluation.drift import compare_with_any, has_drifted
from rapcal_hf.evaluation.intervals import Intervals, constant_metrics, resample
from rapcal_hf.evaluation.metrics import Metrics, as_metrics
from rapcal_hf.evaluation.summary import constant_sentence, percent
from rapcal_hf.evaluation.traffic import FEWEST_QUESTIONS, Profile, Traffic
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.scope import scripts_of
from rapcal_hf.heads.storage import HELD_OUT_FILE, SEEN_FILE

# Marks the hash of a whole row. One without it is of the user turns alone, and a file may hold both kinds.
_WHOLE_ROW = "row:"
_OCCURRENCE = "asking:"
# A profile of fewer rows is too noisy to compare traffic with.
_FEWEST_IN_A_DOMAIN = 100
_MOST_DOMAINS = 16


@dataclass
class TrainingRecord:
    """Hashes of the questions whose labels shaped the head, and the scored rows that were held out.

    Its files stay beside the head and are never uploaded. They lack the permissions in `umask`, which is that of
    the rows. `columns` are the task's own input columns, which tell questions apart too.

    >>> record = TrainingRecord()
    >>> record.add_seen([{"question": "What is the total?", "context": "Tea: 3"}])
    >>> [record.has_seen({"question": "what is the total", "context": bill}) for bill in ("Tea: 3", "Tea: 4")]
    [True, False]
    """

    seen: set[str] = field(default_factory=set)
    held_out: list[Row] = field(default_factory=list)
    umask: int = 0
    columns: Sequence[str] = ()

    def add_seen(self, rows: Iterable[AnyRow]) -> None:
        """Record the rows' questions and, of a `Table`, which occurrences of them they are."""
        self.seen.update(map(self._question_key, rows))
        if isinstance(rows, Table):
            self.seen.update(map(self._occurrence_key, rows, rows.numbers))

    @property
    def n_questions(self) -> int:
        return sum(not key.startswith(_OCCURRENCE) for key in self.seen)

    @cached_property
    def scripts(self) -> list[str]:
        """Those of the held-out rows that it was read with."""
        return scripts_of(self.held_out)

    @property
    def knows_occurrences(self) -> bool:
        """A head from before format 4 recorded its questions alone."""
        return any(key.startswith(_OCCURRENCE) for key in self.seen)

    def with_training_flag(self, scored: Table) -> Table:
        """Flag the scored rows that are training rows themselves, and not later occurrences of their questions."""
        return scored.with_rows(
            {**row, "flags": [*row["flags"], TRAINING_ROW]}
            if has_flag(row, SEEN) and self._occurrence_key(row, number) in self.seen
            else row
            for row, number in zip(scored, scored.numbers, strict=True)
        )

    def has_seen(self, row: AnyRow) -> bool:
        # Two rows with nothing but a `raw_confidence` are alike by chance, not because they are one.
        if not self.seen or not (row.get("id") or row.get("token_probs") or prompt_key(row, self.columns)):
            return False
        return self._question_key(row) in self.seen or _digest(user_turns_key(row)) in self.seen

    def write(self, folder: Path) -> None:
        if self.seen:
            with atomic_file(folder / SEEN_FILE, self.umask) as draft:
                draft.write_text(json.dumps(sorted(self.seen)))
        if self.held_out:
            write_table(self.held_out, folder / HELD_OUT_FILE, umask=self.umask)

    @classmethod
    def read(cls, folder: Path, n_held_out: int | None = None, columns: Sequence[str] = ()) -> "TrainingRecord":
        """Read the files that `folder` has. `n_held_out`, from the config, shows a cut at the end of a line."""
        record = cls(columns=columns)
        # They may be private to whoever trained the head, and it scores the same without them.
        readable = [path for path in (folder / SEEN_FILE, folder / HELD_OUT_FILE) if os.access(path, os.R_OK)]
        for path in readable:
            record.umask |= umask_of_file(path)
        if (path := folder / SEEN_FILE) in readable:
            try:
                record.seen = set(json.loads(path.read_bytes()))
            except (ValueError, TypeError) as error:
                raise HeadError(f"{path} is damaged ({error}). Restore or delete it.") from error
        if (path := folder / HELD_OUT_FILE) in readable:
            remedy = "Copy the head again, or delete this file: the head scores the same without it."
            try:
                table = read_table(path)
                table.require("confidence", "correct", hint="Every held-out row is scored and labelled.")
            except InputError as error:
                raise HeadError(f"{path} is damaged. {remedy} Cause: {error}") from error
            if n_held_out is not None and len(table) < n_held_out:
                raise HeadError(f"{path} is cut short: it has {len(table):,} of its {n_held_out:,} rows. {remedy}")
            record.held_out = table.rows
        return record

    def _question_key(self, row: AnyRow) -> str:
        return _WHOLE_ROW + _digest(question_key(row, self.columns))

    def _occurrence_key(self, row: AnyRow, number: int) -> str:
        """An occurrence is known by its `id` and `time` or, without those, by its position in the table."""
        return _OCCURRENCE + _digest(json.dumps([question_key(row, self.columns), occurrence_id(row) or number]))


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:16]


def record_traffic(config: HeadConfig, replies: Table) -> None:
    """Store in `config.training` what the rows that a head learned from are like, for `rapcal monitor`.

    `traffic` is a list of profiles: that of all the rows, then one for each of several domains. If the head has a
    profile of more rows already, and these are like them, it keeps that one.

    Args:
        config: The head's.
        replies: One row a reply, with the head's own `confidence`.

    >>> config = HeadConfig()
    >>> record_traffic(config, Table({"question": f"What is {n} + 1?", "confidence": n / 50} for n in range(50)))
    >>> list(config.training["traffic"][0]["numbers"])
    ['confidence', 'question_length', 'context_length']
    """
    traffic = Traffic(replies)
    # An earlier head's confidences say nothing about this one's.
    earlier = [_without_confidence(profile) for profile in config.training.pop("traffic", [])]
    is_too_few = len(traffic.rows) < FEWEST_QUESTIONS
    if (
        earlier
        and earlier[0]["n"] > len(traffic.rows)
        and (is_too_few or not has_drifted(compare_with_any(traffic, earlier)))
    ):
        config.training["traffic"] = earlier
        return
    if is_too_few:
        return
    profiles = [traffic.profile()]
    if 1 < len(replies.sources) <= _MOST_DOMAINS:
        domains = defaultdict(list)
        for index, row in enumerate(replies):
            domains[replies.select([index]).sources[0]].append(row)
        profiles += [
            part.profile() for part in map(Traffic, domains.values()) if len(part.rows) >= _FEWEST_IN_A_DOMAIN
        ]
    for profile in profiles:
        if "confidence" in profile["numbers"]:
            profile["numbers"]["confidence"]["in_sample"] = True
    config.training["traffic"] = profiles


def recorded_traffic(config: HeadConfig) -> list[Profile]:
    """Return the profiles that a head stores, with the confidences of held-out rows where it had enough."""
    profiles = list(config.training.get("traffic", []))
    has_own_lora = config.has_adapter and not (config.backbone or {}).get("is_fine_tuned")
    if has_own_lora or config.kind != "linear":  # Such a head can memorise its rows.
        profiles = list(map(_without_confidence, profiles))
    if profiles and (held_out := config.training.get("held_out_confidence")):
        profiles[0] = {**profiles[0], "numbers": {**profiles[0]["numbers"], "confidence": held_out}}
    return profiles


def _without_confidence(profile: Profile) -> Profile:
    numbers = {name: one for name, one in profile["numbers"].items() if name != "confidence"}
    return {**profile, "numbers": numbers, "estimated_accuracy": None}


def held_out_metrics(rows: Sequence[AnyRow], n_bins: int = 10, before: ArrayLike | None = None) -> dict[str, object]:
    """Measure a head on rows that it was not fitted on, and return the entries for its `config.training`.

    Args:
        rows: Each has `confidence` and `correct`, and optionally `likelihood` and `group`.
        n_bins: The number of bins for ECE.
        before: The rows' confidences before a correction of the head.

    >>> metrics = held_out_metrics([{"confidence": 0.9, "correct": label} for label in (True, False)])
    >>> list(metrics)
    ['held_out', 'held_out_intervals', 'held_out_minus_constant']
    """
    scores: dict[str, ArrayLike] = {"held_out": [row["confidence"] for row in rows]}
    if before is not None:
        scores["held_out_before"] = before
    if all(row.get("likelihood") is not None for row in rows):
        scores["held_out_likelihood"] = [row["likelihood"] for row in rows]
    measured = resample(scores, [row["correct"] for row in rows], n_bins, groups=groups_of(rows))
    head = measured["held_out"]
    intervals = {key: score.intervals() for key, score in {**measured, "constant": head.constant()}.items()}
    entries: dict[str, object] = {
        **{key: score.metrics() for key, score in measured.items()},
        "held_out_intervals": intervals,
        "held_out_minus_constant": head.minus(head.constant()),
    }
    if spread := Traffic(rows).spread("confidence"):
        entries["held_out_confidence"] = spread
    return json.loads(json.dumps(entries))  # As they will be once saved and loaded.


class HeldOutScore(NamedTuple):
    """One score's metrics on the held-out rows. A head saved without intervals has none."""

    metrics: Metrics
    intervals: Intervals


def held_out_scores(training: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, HeldOutScore]:
    """Return the scores in a head's `config.training` under the `names` of their keys, and then the constant."""
    head, intervals = training["held_out"], training.get("held_out_intervals", {})
    constant = {key: float(value) for key, value in constant_metrics(np.array(head["accuracy"])).items()}
    scores = {
        name: HeldOutScore(training[key], intervals.get(key, {})) for key, name in names.items() if key in training
    }
    return {**scores, "a constant": HeldOutScore(as_metrics(head["n"], constant), intervals.get("constant", {}))}


def held_out_verdict(training: Mapping[str, Any]) -> str:
    """Say in a sentence whether the head of this `config.training` did better than a constant."""
    return constant_sentence("This head", training["held_out"], training.get("held_out_minus_constant"))


def correction_report(training: Mapping[str, Any]) -> tuple[str, bool]:
    """Say how much of its last correction a head has kept, and whether its labels speak against that correction."""
    share, before = training["correction_share"], training.get("held_out_before")
    if is_doubtful := share < 0.45:
        report = f"Out of fold the full correction did worse than none, so only {share:.0%} of it was applied."
    elif share < 1:
        report = f"After a trial out of fold, {share:.0%} of the correction was applied."
    else:
        report = "The correction was applied in full."
    if before is not None and (after := training["held_out"])["brier"] >= before["brier"]:
        is_doubtful = True
        report += (
            f" On these rows the head is no better than before: its Brier score is {percent(after['brier'])}%, and "
            f"was {percent(before['brier'])}%. Label more rows, or keep the earlier head."
        )
    return report, is_doubtful
