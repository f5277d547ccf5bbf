"""Taking a table through an OpenAI-compatible server, so that no answer is paid for twice."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, fields, replace
from typing import Any

from tqdm.auto import tqdm

from rapcal_hf.backends.api import ApiModel
from rapcal_hf.backends.api_replies import PROBABILITY_FLOOR
from rapcal_hf.backends.endpoints import RequestError
from rapcal_hf.data import Data, ReadOptions, Row, Table, iter_tables, like_input
from rapcal_hf.data.output import Journal
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import NamedGrader
from rapcal_hf.grading.rows import grade_rows
from rapcal_hf.tasks.prompt_config import PromptConfig
from rapcal_hf.workflows._unanswered import ready_to_answer

logger = logging.getLogger(__name__)
_CHUNK_ROWS = 512
_SECONDS_BETWEEN_SAVES = 2.0
# After this many failures in a row, the fault lies with the server and not with the rows.
_MOST_FAILURES_IN_A_ROW = 20
_ERROR = "error"
Scorer = Callable[[Table, Callable[[int], Any]], list[Row]]


@dataclass(frozen=True)
class Job:
    """The checked rows of one call of `answer`, and what is to become of them."""

    rows: Data
    options: ReadOptions | None
    total: int
    like: Data
    out: str | os.PathLike[str] | None
    overwrite: bool
    min_confidence: float | None
    grader: NamedGrader
    batch_size: int

    def chunks(self) -> Iterator[Table]:
        for chunk in iter_tables(self.rows, self.options, rows=_CHUNK_ROWS):
            yield ready_to_answer(chunk, self.overwrite)


def answer_by_api(
    job: Job,
    base_url: str,
    name: str,
    api_options: Mapping[str, Any],
    model: Any,
    model_options: Mapping[str, Any],
    skip_failed: bool,
) -> Any:
    """Gather all answers first. Scoring and grading follow, so that a fault in those loses none of them."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("Each process would ask every question. Run one, and raise --concurrency.")
    if model is None and job.min_confidence is not None:
        raise InputError("--min-confidence needs a head. Give one with --model.")
    prompt_fields = {entry.name for entry in fields(PromptConfig)}
    changes = {key: value for key, value in model_options.items() if key in prompt_fields}
    loading = {key: value for key, value in model_options.items() if key not in prompt_fields}
    score, prompt = (None, None) if model is None else _open_scorer(job, model, loading)
    with closing(ApiModel(base_url, name, replace(prompt or PromptConfig(), **changes), **api_options)) as api:
        run = _Run(job, api)
        run.ask(skip_failed)
    with tqdm(total=job.total, desc="Scoring", unit="row", disable=score is None) as bar:
        finished = (_finish(chunk, score, job.grader, bar.update) for chunk in run.answered_chunks())
        if job.out is None:
            return like_input(Table.concat(finished), job.like)
        # It shares a folder with the journal of the answers, and finishing removes both.
        results = Journal(job.out, "results")
        for index, chunk in enumerate(finished):
            results.put(index, (), chunk)
    results.finish(index + 1)
    return None


def _open_scorer(job: Job, model: Any, options: Mapping[str, Any]) -> tuple[Scorer, PromptConfig | None]:
    """A function that scores rows with the head, and the prompt that the head was trained with."""
    # Imported here, so that a run without a head starts without torch.
    from rapcal_hf.training.examples import head_of
    from rapcal_hf.workflows._score import open_head, require_scorable, score_chunk

    loaded = open_head(model, options)
    config = head_of(loaded).config
    if config.reads == "raw_confidence":
        raise InputError("This head reads `raw_confidence`, and a server gives `token_probs`. Fit one on those.")
    for chunk in job.chunks():
        require_scorable(_with_predictions(chunk), loaded)

    def score(chunk: Table, advance: Callable[[int], Any]) -> list[Row]:
        return score_chunk(loaded, chunk, job.batch_size, advance, job.min_confidence)

    return score, config.prompt


def _with_predictions(chunk: Table) -> Table:
    return chunk.select(index for index, row in enumerate(chunk) if row.get("prediction") is not None)


def _finish(chunk: Table, score: Scorer | None, grader: NamedGrader, advance: Callable[[int], Any]) -> Table:
    if score is not None and (answered := _with_predictions(chunk)):
        scored = iter(score(answered, advance))
        chunk = chunk.with_rows(row if row.get("prediction") is None else next(scored) for row in chunk)
    return chunk.with_rows(grade_rows(chunk, grader))


class _Run:
    """Keeps one outcome for each row: its new columns, its error, or nothing if it was not asked."""

    def __init__(self, job: Job, api: ApiModel) -> None:
        self._job, self._api = job, api
        self._journal = None if job.out is None else Journal(job.out, api.digest())
        self._in_memory: dict[int, list[Row]] = {}
        self._counts: Counter[str] = Counter()
        self._failures_in_a_row = 0
        self._first_failure = ""

    def ask(self, skip_failed: bool) -> None:
        """Ask for every row that has no answer yet."""
        with tqdm(total=self._job.total, desc="Answering", unit="row") as bar:
            for index, chunk in enumerate(self._job.chunks()):
                self._count(chunk, self._ask_chunk(index, chunk, bar.update))
        counts = self._counts
        if counts["failed"]:
            summary = f"{counts['failed']:,} of {self._job.total:,} rows got no answer. {self._first_failure}"
            if not counts["answered"]:
                raise RequestError(summary)
            if not skip_failed:
                raise RequestError(f"{summary}{self._how_to_go_on()} To go without them, add --skip-failed.")
            logger.warning("%s They are flagged `failed`.", summary)
        if counts["censored"]:
            message = (
                "%d answers have a token without a log-probability. It counts as %g; they are flagged `censored`."
            )
            logger.warning(message, counts["censored"], PROBABILITY_FLOOR)
        if counts["certain"] > 1 and counts["certain"] == counts["answered"] - counts["empty"]:
            logger.warning(
                "Every token has probability 1, so the answers cannot be ranked. The server probably reports "
                "probabilities after greedy sampling: set it to report the raw ones."
            )

    def answered_chunks(self) -> Iterator[Table]:
        for index, chunk in enumerate(self._job.chunks()):
            columns = ({"flags": ["failed"]} if _ERROR in one else one for one in self._outcomes(index, chunk))
            yield chunk.with_rows({**row, **new} for row, new in zip(chunk, columns, strict=True))

    def _ask_chunk(self, index: int, chunk: Table, advance: Callable[[int], Any]) -> list[Row]:
        outcomes = self._outcomes(index, chunk)
        todo = [i for i, row in enumerate(chunk) if row.get("prediction") is None and "prediction" not in outcomes[i]]
        advance(len(chunk) - len(todo))
        saved_at = time.monotonic()
        try:
            with closing(self._api.answer_each(chunk.select(todo))) as replies:
                for position, reply in replies:
                    row, failed_before = todo[position], _ERROR in outcomes[todo[position]]
                    if isinstance(reply, RequestError):
                        if reply.fatal:
                            raise RequestError(f"{reply}{self._how_to_go_on(outcomes)}")
                        outcomes[row] = {_ERROR: str(reply)}
                        # Rows that are known to fail must not keep a rerun from reaching the others.
                        self._failures_in_a_row += not failed_before
                    else:
                        outcomes[row], self._failures_in_a_row = reply, 0
                    if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
                        raise RequestError(
                            f"Stopped after {self._failures_in_a_row} failures in a row. "
                            f"{chunk.where(row)}: {reply}{self._how_to_go_on(outcomes)}"
                        )
                    advance(1)
                    if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                        self._save(index, chunk, outcomes)
                        saved_at = time.monotonic()
        finally:
            self._save(index, chunk, outcomes)
        return outcomes

    def _count(self, chunk: Table, outcomes: list[Row]) -> None:
        for position, outcome in enumerate(outcomes):
            if _ERROR in outcome:
                self._counts["failed"] += 1
                self._first_failure = self._first_failure or f"{chunk.where(position)}: {outcome[_ERROR]}"
            else:
                self._counts.update(["answered", *outcome.get("flags", ())])
                self._counts["certain"] += outcome.get("likelihood") == 1

    def _how_to_go_on(self, pending: list[Row] | None = None) -> str:
        has_answers = self._counts["answered"] or any("prediction" in outcome for outcome in pending or ())
        if self._journal is None or not has_answers:
            return ""
        return f" The answers so far are kept in {self._journal.folder}: repeat the command to ask for the rest."

    def _outcomes(self, index: int, chunk: Table) -> list[Row]:
        stored = self._in_memory.get(index) if self._journal is None else self._journal.get(index, chunk)
        return stored or [{} for _ in chunk]

    def _save(self, index: int, chunk: Table, outcomes: list[Row]) -> None:
        if self._journal is None:
            self._in_memory[index] = outcomes
        elif any(outcomes):
            self._journal.put(index, chunk, outcomes)
