"""The one way from rows to confidences: a backend's traces, their spans' features, and a head."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Protocol, TypedDict

import numpy as np

from rapcal_hf._reasoning import final_answer
from rapcal_hf.backends.backend import Advance, Backend, Decoding, silent
from rapcal_hf.backends.endpoints import RequestError
from rapcal_hf.data import Row, Table
from rapcal_hf.data.table import ABOUT_AN_ANSWER, without_columns
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.grading.rows import has_no_answer
from rapcal_hf.heads.head import CalibrationHead, digest_of
from rapcal_hf.heads.trace import PROBABILITY_COLUMNS, Trace
from rapcal_hf.scoring.answer import SEEN, Answer, span_column, with_confidence
from rapcal_hf.tasks import Span

logger = logging.getLogger(__name__)
GREEDY = Decoding()


class Reply(TypedDict):
    """All that is kept of a trace once a head has taken its features. The journal can store it."""

    text: str
    likelihood: float
    flags: list[str]
    spans: list[Row]
    lengths: list[int]
    features: np.ndarray


class Model(Protocol):
    """What holds a head: a `CalibratedCausalLM`, or the head itself."""

    def reader_digest(self) -> str: ...

    def save_pretrained(self, folder: Path) -> None: ...


class HeadScorer:
    """A head with the backend that it reads. Every command, both trainers and the server go through it.

    Args:
        head: Trained or not.
        backend: It must provide what the head requires.
        model: What holds the head and is saved with it, if that is more than the head itself.
    """

    def __init__(self, head: CalibrationHead, backend: Backend, model: Model | None = None) -> None:
        if lacking := sorted(head.config.requires - backend.provides):
            raise HeadError(f"This head needs {' and '.join(lacking)}, which the backend `{backend.name}` lacks.")
        self.head, self.backend, self.task, self.model = head, backend, head.task, head if model is None else model
        self.atc_threshold = head.config.atc_threshold
        # A column says nothing of the reply but its probabilities, and the row may not even have its text.
        self.reads_a_column = backend.name in PROBABILITY_COLUMNS

    def reader_digest(self) -> str:
        """A key for caches, of all that shapes the replies and their features. Heads that share it share a pass."""
        return digest_of([self.model.reader_digest(), self.backend.digest()])

    def digest(self) -> str:
        return digest_of([self.reader_digest(), self.head.digest()])

    def check(self, rows: Table, *, answered: bool = True) -> None:
        self.backend.check(rows, writing=not answered and not self.reads_a_column)

    def score_rows(self, rows: Table, advance: Advance = silent, decoding: Decoding = GREEDY) -> list[Row]:
        """The rows with their confidences. One without a prediction is answered first."""
        replies, fingerprint = self.replies(rows, decoding, advance), self.head.fingerprint
        scored = []
        for row, reply, answer in zip(rows, replies, self.answers(rows, replies), strict=True):
            row = self.with_reply(row, {**reply, "spans": span_column(answer.spans)})
            scored.append(with_confidence(row, answer.confidence, fingerprint, seen=SEEN in answer.flags))
        return scored

    def replies(self, rows: Table, decoding: Decoding = GREEDY, advance: Advance = silent) -> list[Reply]:
        """Read each row's prediction, or write one where it has none, and take the features of its spans."""
        return self.replies_of(rows, self._traces(rows, decoding, advance))

    def replies_of(self, rows: Table, traces: Sequence[Trace]) -> list[Reply]:
        features = self.head.features_of_traces(rows, traces).numpy()
        bounds = pairwise(accumulate((len(trace.spans) for trace in traces), initial=0))
        replies = [_reply(trace, features[start:end]) for trace, (start, end) in zip(traces, bounds, strict=True)]
        for index, reply in enumerate(replies):
            if not np.isfinite(reply["features"]).all():
                raise InputError(
                    f"{rows.where(index)}: the backbone's output is not finite. If it runs in float16, load it in "
                    "bfloat16 or float32."
                )
        if not self.reads_a_column:
            self._warn_of_unfamiliar_rows(rows, replies)
        return replies

    def answers(self, rows: Sequence[Row], replies: Sequence[Reply]) -> list[Answer]:
        """The head's confidence in each reply and in its spans. A row that got no answer has none."""
        found = iter(self.head.predict(np.concatenate([reply["features"] for reply in replies])).tolist())
        answers = []
        for row, reply in zip(rows, replies, strict=True):
            text, confidences = reply["text"], list(islice(found, len(reply["spans"])))
            if row.get("prediction") is not None and has_no_answer(row):
                confidences = [0.0] * len(confidences)
            spans = tuple(
                replace(Span.of_column(span, text), confidence=confidence)
                for span, confidence in zip(reply["spans"], confidences, strict=True)
            )
            flags = (*reply["flags"], *[SEEN] * self.head.record.has_seen(row))
            answers.append(
                Answer(text, self.task.reply_confidence(confidences), reply["likelihood"], flags, spans=spans)
            )
        return answers

    def with_reply(self, row: Row, reply: Reply) -> Row:
        """The row with its reply's columns. A `likelihood` that it has stays: it may be another model's."""
        spans = {"spans": reply["spans"]} if self.task.lists_spans else {}
        if self.reads_a_column:
            return {**row, **spans}
        if row.get("prediction") is None:
            row = without_columns(row, ABOUT_AN_ANSWER)
        flags = list(dict.fromkeys([*(row.get("flags") or ()), *reply["flags"]]))
        likelihood = reply["likelihood"] if row.get("likelihood") is None else row["likelihood"]
        return {**row, "prediction": reply["text"], "likelihood": likelihood, "flags": flags, **spans}

    def _traces(self, rows: Table, decoding: Decoding, advance: Advance) -> list[Trace]:
        is_given = [self.reads_a_column or row.get("prediction") is not None for row in rows]
        given, unanswered = ([i for i, flag in enumerate(is_given) if flag is wanted] for wanted in (True, False))
        traces: dict[int, Trace] = {}
        if given:
            read = self.backend.read(rows.select(given), self.task, decoding.batch_size, advance)
            traces.update(zip(given, read, strict=True))
        if unanswered:
            with closing(self.backend.write(rows.select(unanswered), self.task, decoding)) as written:
                for position, trace in written:
                    if trace.error is not None:
                        raise RequestError(f"{rows.where(unanswered[position])}: {trace.error}")
                    traces[unanswered[position]] = trace
                    advance(1)
        return [traces[index] for index in range(len(rows))]

    def _warn_of_unfamiliar_rows(self, rows: Table, replies: Sequence[Reply]) -> None:
        training, lengths = self.head.config.training, [max(reply["lengths"]) for reply in replies]
        longest = training.get("longest_answer")
        if longest and (beyond := [i for i, length in enumerate(lengths) if length > max(2 * longest, 8)]):
            logger.warning(
                "%s: this answer has %d tokens, far longer than any that the head learned from (%d). Confidences of "
                "such answers are unreliable; %d of %d here are that long.",
                *(rows.where(beyond[0]), lengths[beyond[0]], longest, len(beyond), len(rows)),
            )
        if training.get("conversations") == 0 and (talks := [i for i, row in enumerate(rows) if row.get("messages")]):
            logger.warning(
                "%s is a conversation, which goes without the head's prompt, and the head learned from none. Its "
                "confidence is unreliable; fit or adapt a head on such rows.",
                rows.where(talks[0]),
            )


def _reply(trace: Trace, features: np.ndarray) -> Reply:
    return {
        "text": trace.text,
        "likelihood": trace.likelihood,
        "flags": list(dict.fromkeys([*["empty"] * (not final_answer(trace.text)), *trace.flags])),
        "spans": span_column(trace.spans),
        "lengths": [len(trace.tokens_of(span)) for span in trace.spans],
        "features": features,
    }
