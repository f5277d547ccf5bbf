"""The base class of tasks."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rapcal_hf.core.field import Field
from rapcal_hf.core.passages import EMPTY_CONTEXT
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.core.reasoning import final_answer_span
from rapcal_hf.core.span import Span, WholeSpan
from rapcal_hf.data import Row, Table
from rapcal_hf.data.labels import (
    answerable_of,
    check_answerable,
    error_spans_of,
    for_each_row,
    spans_of,
    without_labels,
)
from rapcal_hf.data.table import ABOUT_AN_ANSWER, without_columns
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GraderSpec, NamedGrader, get_grader, question_text
from rapcal_hf.grading.non_answers import refuses
from rapcal_hf.grading.readings import Locate
from rapcal_hf.grading.refusal_phrases import is_in_unread_language, refusal_label
from rapcal_hf.grading.refusals import is_refusal
from rapcal_hf.grading.rows import awaits_label, grade_rows, has_no_answer, warn_of_unreadable
from rapcal_hf.grading.text import plain_tokens
from rapcal_hf.tasks import registry
from rapcal_hf.tasks.report import TaskReport

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedTokenizerBase

    from rapcal_hf.core.trace import Trace

# Given the tokens of a reply so far, a vocabulary mask of those that may follow; None allows all.
TokenMask: TypeAlias = Callable[[Sequence[int]], "torch.Tensor | NDArray[np.bool_] | None"]
# A feature of a span, from the row's question and the span's text.
TextStatistic: TypeAlias = Callable[[str, str], float]
DEFAULT_TASK = "short"
UNREAD_LANGUAGE = "unread_language"
_IDLE_WORDS = frozenset({"it", "is", "was", "answer"})


class TraceStatistic(NamedTuple):
    """A feature that needs more than a span's own tokens and words.

    Attributes:
        compute: One number for each span of a trace, from the row as it was `shown`.
        needs: What the backend must provide: `token_probs`, `distributions` or `contrast`.
    """

    compute: Callable[[Row, "Trace"], ArrayLike]
    needs: str = "token_probs"


class Task:
    """What is asked of a model, and what is judged in its reply.

    A subclass sets the attributes and overrides methods as needed. Defining it registers it: its `name` then works
    as `task=`, and heads that were trained on it can be loaded. `constraint`, `spans` and `contrast` receive the
    result of `shown`, without labels. The other methods receive the user's original row.

    >>> Task.named("short").spans({}, "<think>Cusco? No.</think> Lima")[0].text
    'Lima'

    Attributes:
        name: What `--task` takes, and what a head stores.
        head_type: The kind of head that scores its replies: `span`, or `option` for an `OptionTask`.
        input_columns: The columns that it reads from a row besides `question`, `context` and `messages`. Rows that
            differ in one are different inputs to caches and splits, and servers pass them on.
        setting_names: The keywords that it takes as `settings`.
        prompt: The default prompt, including where a reply stops.
        stop: Stop sequences for a local model. They are not included in the reply.
        grader: Decides `correct` from gold answers, unless the user names another grader.
        locate: Extracts the part of a reply to grade. By default, everything after its reasoning tokens.
        statistics: The token statistics that a new head reads. Training starts from the first feature alone.
        text_statistics: Features computed from text alone. Saved heads refer to them by name, so never redefine one.
        weighted_by_likelihood: Those of `text_statistics` that are multiplied by the span's likelihood.
        trace_statistics: Features that need the whole row or trace. Never redefine these either.
        ready_head: The name of a shipped head that needs no model. A new head holds a copy of it, and starts from it.
        retired_statistics: Text or trace statistics that are kept only for older heads.
        readers: Extra readers for a new head, each `{"type": NAME, "config": {...}}`. See `rapcal_hf.readers`.
        portable_statistics: Features that mean the same in any domain. If set, a head falls back to them and the
            likelihood on out-of-distribution rows.
        void_flags: A reply with one of these flags gets a confidence of 0, and is excluded from training.
        reply_columns: Extra columns that describe a row's reply, and are dropped when it is replaced.
        fits_window: Whether a passage that exceeds the context window is truncated and flagged, and the reply is
            limited to the remaining tokens. Otherwise such a row is rejected.
        spans_depend: Whether a head learns how correlated the errors of a reply's spans are, instead of using
            `reply_confidence`.
        report: How its scored rows are recognised, measured and shown.
        sources: The bundled labelled sets that `calibrate` learns from.
        labelling_advice: How `calibrate` tells the user to label rows.
        settings: Defaults, such as `choices` or `schema`, for rows that lack that column. A head stores them.
        instruction: That of the head's prompt, if a head holds this task. It may offer options.
    """

    name: ClassVar[str]
    head_type: ClassVar[str] = "span"
    input_columns: ClassVar[Sequence[str]] = ()
    setting_names: ClassVar[Sequence[str]] = ()
    prompt: ClassVar[PromptConfig] = PromptConfig()
    stop: ClassVar[Sequence[str]] = ()
    grader: ClassVar[GraderSpec] = "default"
    locate: ClassVar[Locate] = str
    statistics: ClassVar[Sequence[str]] = ("joint_logit",)
    text_statistics: ClassVar[Mapping[str, TextStatistic]] = {}
    weighted_by_likelihood: ClassVar[Sequence[str]] = ()
    trace_statistics: ClassVar[Mapping[str, TraceStatistic]] = {}
    readers: ClassVar[Sequence[Mapping[str, object]]] = ()
    ready_head: ClassVar[str | None] = None
    retired_statistics: ClassVar[Sequence[str]] = ()
    portable_statistics: ClassVar[Sequence[str] | None] = None
    void_flags: ClassVar[frozenset[str]] = frozenset({"refused"})
    reply_columns: ClassVar[Sequence[str]] = ()
    fits_window: ClassVar[bool] = False
    spans_depend: ClassVar[bool] = False
    report: ClassVar[TaskReport] = TaskReport()
    sources: ClassVar[Sequence[str]] = ()
    labelling_advice: ClassVar[str] = "label each answer true or false in the column `correct`"
    settings: Mapping[str, object] = {}
    instruction: str = ""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            registry.register(cls)

    @staticmethod
    def named(name: str, **settings: object) -> "Task":
        """The task called `name`: a bundled one, a subclass defined anywhere, or one from an installed package."""
        task = registry.task_class(name)()
        task.settings = {key: task.stored_setting(key, value) for key, value in settings.items() if value is not None}
        return task

    @staticmethod
    def names() -> list[str]:
        """The names of all tasks."""
        return registry.task_names()

    @property
    def lists_spans(self) -> bool:
        """Whether the task splits replies in its own way, so that its rows get the column `spans`."""
        return type(self).spans is not Task.spans

    # ---- What is asked

    def stored_setting(self, name: str, value: object) -> object:
        """Validate a setting, and return the JSON value that a head stores."""
        if name in self.setting_names:
            return value
        advice = f" It is for --task {owner}." if (owner := registry.task_settings().get(name)) else ""
        raise InputError(f"The task `{self.name}` takes no `{name}`.{advice}")

    @classmethod
    def migrated_settings(cls, settings: Mapping[str, object]) -> dict[str, object]:
        """The settings that a head of any release stored, in a form that `stored_setting` accepts."""
        return dict(settings)

    def check(self, rows: Table) -> None:
        """Raise `InputError` if a column that the task reads is bad in some row. It runs before the model loads."""
        check_answerable(rows)
        if self.lists_spans:
            for_each_row(rows, spans_of)
            for_each_row(rows, error_spans_of)

    def check_training(self, grader: GraderSpec = "default", *, lora: bool = False) -> None:
        """Raise `InputError` if a head of this task cannot be trained with this grader, or with LoRA."""
        if lora and (self.lists_spans or self.head_type != Task.head_type):
            raise InputError(
                f"LoRA learns from whole replies, and `{self.name}` judges spans or options. Train without it."
            )
        if lora and (self.trace_statistics or self.readers):
            raise InputError(f"LoRA cannot learn through the features of `{self.name}`. Train without it.")

    def looks_like(self, row: Row) -> bool:
        """Whether the row seems meant for this task. If so, running another task on it logs a warning."""
        return False

    def unanswered(self, row: Row) -> Row:
        """The row without its reply, and without the columns that describe it."""
        of_spans = ("spans", "error_spans") if self.lists_spans else ()
        kept = without_columns(row, ("prediction", "correct", *ABOUT_AN_ANSWER, *self.reply_columns, *of_spans))
        if {"prediction", "flags"} <= set(takewhile(lambda column: column != "best_of", row)):
            kept.pop("best_of", None)  # It follows the reply's columns, whereas a user's own precedes them.
        if row.get("messages") and row["messages"][-1]["role"] == "assistant":
            kept["messages"] = row["messages"][:-1]
        return kept

    def shown(self, row: Row) -> Row:
        """The row as a backend receives it: its `question` or `messages` hold everything the model is told."""
        return row

    def shown_rows(self, rows: Table) -> Table:
        """All rows as they are `shown`, without their labels."""
        return rows.with_rows(for_each_row(rows, lambda row: self.shown(without_labels(row))))

    def constraint(self, row: Row, tokenizer: "PreTrainedTokenizerBase") -> TokenMask | None:
        """A token mask for constrained decoding, or None. It is called once per reply, so it may keep state."""
        return None

    def reply_schema(self, row: Row) -> Row | None:
        """The JSON Schema that a reply to this row must fit. A model behind an API gets it as `response_format`."""
        return None

    def contrast(self, row: Row) -> Row | None:
        """A second input under which the same reply is scored, such as this row without its passage."""
        return None

    # ---- What a reply says

    def spans(self, row: Row, reply: str) -> list[Span]:
        """The judged parts of a reply, in order and at least one. By default, all text after the reasoning."""
        return [WholeSpan.of(reply, *final_answer_span(reply))]

    def spans_in(self, row: Row) -> list[Span]:
        """The spans of a row's `prediction`, with the confidences and labels that the row has for them.

        >>> Task.named("short").spans_in({"prediction": "Lima", "correct": True})[0].correct
        True
        """
        reply = row.get("prediction") or ""
        if not self.lists_spans:
            (span,) = self.spans(row, reply)
            return [replace(span, confidence=row.get("confidence"), correct=row.get("correct"))]
        if row.get("spans"):
            return [Span.of_column(entry, reply) for entry in row["spans"]]
        return self.spans(self.shown(without_labels(row)), reply)

    def spans_column(self, entries: Sequence[Row], row: Row | None = None) -> Row:
        """The column `spans` with these entries. It is omitted if the reply is judged as a whole.

        Each entry keeps the label, and any other key, that the `spans` of `row` have for the same offsets or name.
        """
        if not self.lists_spans:
            return {}
        given = {(span["start"], span["end"], span.get("name")): span for span in spans_of(row or {}) or ()}
        named = {name: span for (*_, name), span in given.items() if name is not None}

        def given_for(span: Row) -> Row:
            place, name = (span["start"], span["end"]), span.get("name")
            return given.get((*place, name)) or given.get((*place, None)) or named.get(name, {})

        return {"spans": [{**given_for(span), **span} for span in entries]}

    def fields(self, row: Row, reply: str) -> Sequence[Field]:
        """The typed values that the spans of a structured reply stand for, one for each span. Others have none."""
        return ()

    def flags(self, row: Row, reply: str) -> list[str]:
        """The flags that follow from a reply's text, such as `refused`."""
        if refuses(row, reply, self.instruction):
            return ["refused"]
        return [UNREAD_LANGUAGE] if is_in_unread_language(reply, question_text(row)) else []

    def standing_flags(self, row: Row) -> list[str]:
        """A row's flags without those that scoring recomputes, since its text or its head may have changed."""
        # `truncated` comes from the backend that generated the reply, and so does a `refused` that the text lacks.
        given = {"truncated"} if is_refusal(row.get("prediction") or "") else {"truncated", "refused"}
        of_head = ("unscored", "weak_head", "unread_image", "unfamiliar_prompt", "unfamiliar_reply")
        recomputed = {"no_claim", UNREAD_LANGUAGE, EMPTY_CONTEXT, *of_head, *self.void_flags} - given
        return [flag for flag in row.get("flags") or () if flag not in recomputed]

    def columns(self, row: Row, reply: str) -> Row:
        """Extra output columns derived from a reply."""
        return {}

    def value(self, row: Row, reply: str) -> object:
        """The reply as a Python value, such as parsed JSON. None if it is only text."""
        return None

    def agree(self, row: Row, spans: Sequence[Span], other: str) -> Sequence[float | None]:
        """For each span of the row's `prediction`, how much the reply `other` agrees with it, from 0 to 1.

        None where the task's rules cannot tell. A teacher then has an NLI encoder compare the two.
        """
        decide, question = self.grader_for("default"), question_text(row)
        theirs = other[slice(*final_answer_span(other))]

        def agrees(ours: str) -> float | None:
            if not (ours and theirs and (decide(ours, [theirs], question) or decide(theirs, [ours], question))):
                return 0.0
            # A grader allows for other words, so it also passes "before 1990" for "1990". Synonyms share none.
            one, two = ([word for word in plain_tokens(text) if word not in _IDLE_WORDS] for text in (ours, theirs))
            return 1.0 if one == two or set(one).isdisjoint(two) else None

        return [agrees(span.text) for span in spans]

    def reply_confidence(self, confidences: Sequence[float]) -> float:
        """The probability that the whole reply is correct, from those of its spans."""
        return math.prod(confidences)

    def is_void(self, row: Row) -> bool:
        """Whether the row is flagged as having no valid answer, so that its confidence is 0."""
        return has_no_answer(row) or not self.void_flags.isdisjoint(row.get("flags") or ())

    def without_invalid(self, row: Row, confidences: Sequence[float]) -> list[float]:
        """The confidences of the spans of a row with its `prediction` and `flags`, with 0 for each that is invalid."""
        return [0.0] * len(confidences) if self.is_void(row) else list(confidences)

    # ---- Whether it is correct

    def grader_for(self, chosen: GraderSpec) -> NamedGrader:
        """The user's grader or, if that is `default`, the task's."""
        return get_grader(type(self).grader if chosen == "default" else chosen)

    def has_gold(self, row: Row) -> bool:
        """Whether the row has gold or annotations from which a label can be derived."""
        return bool(row.get("answers")) or answerable_of(row) is False

    def graded(self, rows: Table, grader: GraderSpec = "default") -> Table:
        """Copies of the rows with `correct` wherever it can be derived. Existing labels are kept.

        Where `answerable` is false, a refusal is correct and an answer is wrong.
        """

        def is_unanswerable(row: Row) -> bool:
            return awaits_label(row) and answerable_of(row) is False

        labels = {
            index: refusal_label(row["prediction"], question_text(row), str(row.get("context") or ""))
            for index, (row, needs_label) in enumerate(zip(rows, for_each_row(rows, is_unanswerable), strict=True))
            if needs_label
        }
        unread = [index for index, label in labels.items() if label is None]
        warn_of_unreadable(rows, unread, "they are not `answerable`, and the reply may be a refusal in its language")
        others = rows.with_rows({} if index in labels else row for index, row in enumerate(rows))
        found = grade_rows(
            others, self.grader_for(grader), long_replies=not self.prompt.stop_at_newline, locate=type(self).locate
        )
        return rows.with_rows(
            {**rows[index], "correct": labels[index]} if index in labels else row for index, row in enumerate(found)
        )

    def span_labels(self, row: Row, spans: Sequence[Span]) -> list[bool | None]:
        """Whether each span of a graded row is correct: from its own label, or else from the reply's."""
        whole = row.get("correct")
        implied = whole if whole or len(spans) == 1 else None
        if whole is not None and (len(spans) == 1 or all(span.correct for span in spans)):
            return [implied] * len(spans)  # The spans' labels may derive from an outdated reply label.
        return [implied if span.correct is None else span.correct for span in spans]
