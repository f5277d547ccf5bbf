"""The scorer of an option head: every option is read after one prompt, and the head's rules weigh them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from statistics import fmean
from typing import cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE, Backend, Decoding
from rapcal_hf.calibration.option_rules import Classes, OptionRules, OptionScores
from rapcal_hf.core.answer import Answer
from rapcal_hf.core.checks import Floats
from rapcal_hf.core.keys import digest_of
from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.core.span import span_column
from rapcal_hf.core.trace import LOG_PROB, STOP, Trace
from rapcal_hf.data import Row, Table
from rapcal_hf.data.table import without_columns
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.grading.graders import question_text
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.scope import UNFAMILIAR_REPLY
from rapcal_hf.scoring.head import GREEDY, HeadScorer, Model, Reply, require_finite
from rapcal_hf.tasks.options import NOT_AN_OPTION, OptionTask, one_line, option_meant

# Options whose traces are held in memory together.
_OPTIONS_AT_ONCE = 2048
# More options than these are nearly always classes, which need no state and no views of their own.
_MOST_CONTRASTED = 10
# A question that says nothing, after which an option's log-probability is its prior.
_BLANK = {"question": "N/A"}


@dataclass
class OptionRows:
    """Rows with the model's scores of their options. They suit any head on that model and prompt."""

    table: Table
    scores: Sequence[OptionScores]

    def __len__(self) -> int:
        return len(self.table)

    @property
    def owners(self) -> np.ndarray:
        """The row of each span. A chosen option is one span."""
        return np.arange(len(self))

    def select(self, indices: Sequence[int]) -> "OptionRows":
        return OptionRows(self.table.select(indices), [self.scores[index] for index in indices])

    def with_rows(self, rows: Iterable[Row]) -> "OptionRows":
        return OptionRows(self.table.with_rows(rows), self.scores)


class ChoiceScorer(HeadScorer):
    """A `HeadScorer` whose replies are options. What its head has learned is in `rules`, not in its weights."""

    generates = False

    def __init__(self, head: CalibrationHead, backend: Backend, model: Model | None = None) -> None:
        super().__init__(head, backend, model)
        if self.reads_a_column:
            raise InputError(
                f"The task `{head.task.name}` has a model read every option, and `{backend.name}` describes only the "
                "reply. Give --model, or use the default task for a confidence without `choice_probs`."
            )

    @property
    def task(self) -> OptionTask:
        return cast(OptionTask, self.head.task)

    @property
    def rules(self) -> OptionRules:
        """What turns the model's scores into probabilities. Setting it changes the head."""
        try:
            return OptionRules.from_dict(self.head.config.options)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise HeadError(
                f"The `options` in this head's config are damaged ({error!r}). Copy or download the head again."
            ) from error

    @rules.setter
    def rules(self, rules: OptionRules) -> None:
        self.head.config.options = rules.to_dict()

    def read_options(
        self, rows: Table, batch_size: int = DEFAULT_BATCH_SIZE, advance: Advance = silent
    ) -> list[OptionScores]:
        """Read each option of each row as a reply. The backend runs what they have in common once."""
        options = list(map(self.task.options, rows))
        return list(map(_scores_of, options, self._traces(self.task.shown_rows(rows), options, batch_size, advance)))

    def read_lifts(self, rows: Table, batch_size: int = DEFAULT_BATCH_SIZE, advance: Advance = silent) -> list[Row]:
        """For `with_views`: each option's log-probability after the row's cloze, minus that after a blank one."""
        options, task = list(map(self.task.options, rows)), self.task
        asked, blank = (
            rows.with_rows(cast(Row, task.cloze(row)) for row in own) for own in (rows, [_BLANK] * len(rows))
        )
        priors = map(_log_probs, self._traces(blank, options, batch_size, silent))
        return [
            {"lifts": _log_probs(traces) - prior, "length": fmean(len(trace.statistics) - 1 for trace in traces)}
            for traces, prior in zip(self._traces(asked, options, batch_size, advance), priors, strict=True)
        ]

    def with_views(
        self, read: OptionRows, classes: Collection[Classes], read_lifts: Callable[[Table], Iterable[Row]]
    ) -> OptionRows:
        """Add the `views` of the rows whose options are none of these lists of `classes`."""
        scores = list(read.scores)
        places = [i for i, own in enumerate(scores) if own.views is None and own.classes not in classes]
        places = [i for i in places if len(scores[i].options) <= _MOST_CONTRASTED and self.task.cloze(read.table[i])]
        for place, found in zip(places, read_lifts(read.table.select(places)) if places else (), strict=True):
            views = np.column_stack([scores[place].log_probs, found["lifts"]]) / np.sqrt(max(1, found["length"]))
            scores[place] = scores[place]._replace(views=views - views.mean(axis=0))
        return OptionRows(read.table, scores)

    def replies(self, rows: Table, decoding: Decoding = GREEDY, advance: Advance = silent) -> list[Reply]:
        """Each row's prediction or, where it has none, the option that the head chooses."""
        read, rules = OptionRows(rows, self.read_options(rows, decoding.batch_size, advance)), self.rules
        if len(rules.view_weights):
            read = self.with_views(read, rules.by_classes, partial(self.read_lifts, batch_size=decoding.batch_size))
        return self._replies(read, decoding, rules.probabilities(read.scores))

    def replies_of(self, rows: Table, traces: Sequence[Trace]) -> list[Reply]:
        """A reply that was generated elsewhere says nothing of the other options, so all are read."""
        pairs = zip(rows, traces, strict=True)
        return self.replies(rows.with_rows({**row, "prediction": trace.text} for row, trace in pairs))

    def scored(self, read: OptionRows, probabilities: Sequence[Floats] | None = None) -> list[Row]:
        """The rows as `score_rows` gives them, without the model. `probabilities` replace the head's own."""
        return self.score_replies(read.table, self._replies(read, GREEDY, probabilities)) if len(read) else []

    def answers(self, rows: Sequence[Row], replies: Sequence[Reply]) -> list[Answer]:
        answers = super().answers(list(map(self.task.with_options, rows)), replies)
        return [replace(answer, **reply["columns"]) for answer, reply in zip(answers, replies, strict=True)]

    def with_reply(self, row: Row, reply: Reply) -> Row:
        # A likelihood is a share among the options, which may have changed since the row got it.
        stale = ["choice_set"] if row.get("choice_probs") is None else ["choice_set", "likelihood"]
        return super().with_reply(without_columns(self.task.with_options(row), stale), reply)

    def _traces(
        self, shown: Table, options: Sequence[Sequence[str]], batch_size: int, advance: Advance
    ) -> Iterator[list[Trace]]:
        """For each row, the traces of its options."""
        for part in _parts(list(map(len, options))):
            pairs = [(index, one_line(option)) for index in part for option in options[index]]
            asked = shown.select(index for index, _ in pairs)
            asked = asked.with_rows({**shown[index], "prediction": option} for index, option in pairs)
            traces = iter(self.backend.read(asked, self.task, batch_size))
            advance(len(part))
            for index in part:
                own = list(islice(traces, len(options[index])))
                require_finite(shown, index, _log_probs(own), _states(own))
                yield own

    def _scope_flags(self, row: Row, reply: Reply) -> list[str]:
        """What a head has learned of its classes is lost on a list in which one was renamed, added or dropped."""
        config = self.head.config
        known = [entry["classes"] for entry in config.options.get("by_classes", ())]
        # An older head did not record whether its rows had options of their own, but then it has weights for them.
        has_weights = config.training.get("bundled") or any(map(config.options.get, ("direction", "calibrator")))
        is_new = known and sorted(reply["columns"]["choices"]) not in known
        is_unfamiliar = is_new and not config.training.get("own_options", has_weights)
        return [*super()._scope_flags(row, reply), *([UNFAMILIAR_REPLY] if is_unfamiliar else [])]

    def _span_confidences(self, rows: Sequence[Row], replies: Sequence[Reply]) -> list[list[float]]:
        return [[span["confidence"] for span in reply["spans"]] for reply in replies]

    def _replies(
        self, read: OptionRows, decoding: Decoding, probabilities: Sequence[Floats] | None = None
    ) -> list[Reply]:
        found = self.rules.probabilities(read.scores) if probabilities is None else probabilities
        return [self._choose(*each, decoding) for each in zip(read.table, read.scores, found, strict=True)]

    def _choose(self, row: Row, scores: OptionScores, probabilities: Floats, decoding: Decoding) -> Reply:
        text = row.get("prediction")
        if text is None:
            drawn_for = [question_text(row), row.get("context"), scores.options, row.get("sample") or 0]
            text = scores.options[_drawn(probabilities, decoding, drawn_for)]
        meant = option_meant(text, scores.options, question_text(row))
        confidence = 0.0 if meant is None else float(probabilities[meant])
        return {
            "text": text,
            "likelihood": 0.0 if meant is None else float(softmax(scores.log_probs)[meant]),
            "flags": [NOT_AN_OPTION] if meant is None else [],
            "spans": span_column(replace(span, confidence=confidence) for span in self.task.spans(row, text)),
            "columns": {"choices": list(scores.options), "choice_probs": probabilities.tolist()},
            "lengths": [1],
            "features": np.empty((1, 0), np.float32),
        }


def _log_probs(traces: Sequence[Trace]) -> Floats:
    # The chance of stopping there tells an option from a longer one that begins alike.
    return np.array([own.statistics[:-1, LOG_PROB].sum(dtype=float) + own.statistics[-1, STOP] for own in traces])


def _states(traces: Sequence[Trace]) -> NDArray[np.float32]:
    return np.array([() if trace.states is None else trace.states[0, :1].ravel() for trace in traces], np.float32)


def _scores_of(options: Sequence[str], traces: Sequence[Trace]) -> OptionScores:
    states = _states(traces)
    state = states.mean(axis=0)
    contrasts = states - state if len(options) <= _MOST_CONTRASTED else np.empty((len(options), 0), np.float32)
    return OptionScores(options, _log_probs(traces), state, contrasts)


def _parts(counts: Sequence[int]) -> Iterator[range]:
    """Runs of rows that have a bounded number of options together."""
    start = total = 0
    for index, count in enumerate(counts):
        if total + count > _OPTIONS_AT_ONCE:
            yield range(start, index)
            start, total = index, 0
        total += count
    yield range(start, len(counts))


def _drawn(probabilities: Floats, decoding: Decoding, row: object) -> int:
    """The likeliest option or, at a temperature above 0, a sample that depends only on the row and the seed."""
    if not decoding.temperature:
        return int(probabilities.argmax())
    tempered = (probabilities / probabilities.max()) ** (1 / decoding.temperature)
    ranked = np.argsort(-tempered, kind="stable")
    nucleus = ranked[: 1 + (np.cumsum(tempered[ranked])[:-1] < decoding.top_p * tempered.sum()).sum()]
    rng = np.random.default_rng(int(digest_of([int(decoding.seed), row]), 16))
    return int(rng.choice(nucleus, p=tempered[nucleus] / tempered[nucleus].sum()))
