"""Answer the questions of a table."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from rapcal_hf.backends.api import ApiBackend
from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE, Decoding
from rapcal_hf.core.answer import check_threshold
from rapcal_hf.core.checks import check_count
from rapcal_hf.core.keys import Key
from rapcal_hf.core.keys_v1 import scorer_key
from rapcal_hf.core.prompt_config import PROMPT_FIELDS
from rapcal_hf.core.rows import Advance
from rapcal_hf.data import Data, ReadOptions, Row, Table
from rapcal_hf.data.output import check_output
from rapcal_hf.data.plain import has_flag
from rapcal_hf.data.scores import with_abstention
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GraderSpec, NamedGrader
from rapcal_hf.heads.task_of import task_of
from rapcal_hf.tasks.choosing import warn_of_another_task, with_task
from rapcal_hf.tasks.labelling import with_labels
from rapcal_hf.tasks.task import Task
from rapcal_hf.workflows._api_run import ApiRun
from rapcal_hf.workflows._table_runs import TableRun
from rapcal_hf.workflows._unanswered import ready_to_answer, with_samples

# What needs torch is imported where it is used, so that answering through a server starts without it.
if TYPE_CHECKING:
    from rapcal_hf.scoring.head import HeadScorer
    from rapcal_hf.training.start import ModelLike

logger = logging.getLogger(__name__)


def answer(
    data: Data,
    *,
    model: "ModelLike | None" = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    min_confidence: float | None = None,
    scored_by: str | None = None,
    task: str | None = None,
    choices: Sequence[str] | None = None,
    schema: object = None,
    temperature: float = 0.0,
    top_p: float = 1.0,
    seed: int = 0,
    samples: int = 1,
    grader: GraderSpec = "default",
    batch_size: int = DEFAULT_BATCH_SIZE,
    model_options: Mapping[str, Any] | None = None,
    base_url: str | None = None,
    api_model: str | None = None,
    api_options: Mapping[str, Any] | None = None,
    skip_failed: bool = False,
    options: ReadOptions | None = None,
    force: bool = False,
) -> Any:
    """Add `prediction`, `likelihood` and `flags`; `correct` where there is gold; `confidence` if there is a head.

    Returns the rows in the kind of table that came in, or None if they were streamed to `out`.

    Args:
        data: A file, a Hub id, a list of dictionaries, a DataFrame or a Dataset.
        model: A head or a plain backbone, by name or loaded, or a `Backend`.
            With `base_url` it is optional, and only scores.
        out: The file to write. A run that was stopped goes on from its last finished chunk.
        overwrite: Replace given predictions, and drop every column derived from them. Otherwise they are kept.
        min_confidence: Adds `abstain`, true below this confidence.
        scored_by: The fingerprint of the head that this threshold was found for. Another head is refused.
        task: What is asked and judged, for a plain backbone or a server: by default `short`. A head has its own.
        choices: The options of rows that have none of their own, for the task `choice`.
        schema: The same for `json`: a JSON Schema, its file, or a pydantic class.
        temperature: 0 takes the likeliest token. Above it, tokens are drawn.
        top_p: Draw only among the likeliest tokens that together reach this probability.
        seed: With a row's prompt and its `sample` column, this alone decides what is drawn.
        samples: Draw so many answers to each question, each in a row of its own, numbered by `sample`.
        grader: Decides `correct`, as in `grade`.
        batch_size: How many rows are decoded at once.
        model_options: For `CalibratedCausalLM.from_pretrained`, such as `dtype`, `backbone` or `template`.
            With `base_url`, those that are fields of `PromptConfig` shape the server's prompt instead.
        base_url: An OpenAI-compatible server that answers in place of `model`. It adds `token_probs` too.
        api_model: The name of the model on that server.
        api_options: Any of `api_key_env`, `concurrency`, `max_retries`, `timeout`, `extra_body` and `top_logprobs`.
        skip_failed: Let a row whose request failed through, flagged `failed`. Otherwise it is an error.
        options: How to read `data`.
        force: Whether `out` may be an input, or hold labels that the input lacks.
    """
    if (base_url is None) != (api_model is None):
        raise InputError("--base-url and --api-model go together: the server's address, and the model's name there.")
    if base_url is None and model is None:
        raise InputError("Give --model, or --base-url and --api-model.")
    if base_url is None and (api_options or skip_failed):
        raise InputError(f"{', '.join(api_options or ['skip_failed'])}: only for a server. Give --base-url too.")
    if base_url is not None and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("Each process would ask every question. Run one, and raise --concurrency.")
    check_count(samples, "samples")
    if samples > 1 and not temperature:
        raise InputError("Greedy answers are all the same. Give --samples a --temperature above 0.")
    check_output(out, inputs=data, force=force)
    check_threshold(min_confidence, scored_by)
    decoding = Decoding(None, temperature, top_p, seed, batch_size)
    settings = with_task(model_options, task, choices=choices, schema=schema)
    asked = task_of(model, settings)
    finishing = _Finishing(min_confidence, scored_by, asked, asked.grader_for(grader), decoding)

    def prepare(chunk: Table) -> Table:
        return with_samples(ready_to_answer(chunk, overwrite, asked), samples)

    run, grade = TableRun(data, options, out, prepare), partial(with_labels, task=asked, grader=finishing.grader)
    with run.writing(f"answer {overwrite}", grade, force=force, others=schema):
        run.check()
        warn_of_another_task(next(run.chunks()), asked)
        if run.answered:
            logger.warning("Keeping the given predictions of %d rows. To replace them, add --overwrite.", run.answered)
        if base_url is not None and api_model is not None:
            return _answer_by_api(
                run, finishing, model, settings, (base_url, api_model), api_options or {}, skip_failed
            )
        from rapcal_hf.workflows._models import open_model, processes

        scorer = open_model(model, settings, merge=True)
        run.check(lambda rows: scorer.backend.check(asked.shown_rows(rows), writing=True))
        finishing.use(scorer)
        return run.complete(finishing, finishing.key(), "Answering", processes())


@dataclass
class _Finishing:
    """What becomes of each chunk: a model's answers and confidences, if there is one, and then the grades."""

    min_confidence: float | None
    scored_by: str | None
    task: Task
    grader: NamedGrader
    decoding: Decoding
    scorer: "HeadScorer | None" = None

    def use(self, scorer: "HeadScorer | None") -> None:
        has_head = scorer is not None and scorer.head.is_trained
        if not has_head and (self.min_confidence is not None or self.scored_by):
            raise InputError("--min-confidence needs a head. Give one with --model; `rapcal fit` trains one.")
        check_threshold(self.min_confidence, self.scored_by, scorer.head.fingerprint if scorer else None)
        self.scorer = scorer

    def key(self) -> Key:
        scorer, task, settings = self.scorer, self.task, (self.decoding.digest(), self.min_confidence)
        v1 = repr((scorer_key(scorer) if scorer else (task.name, task.settings), *settings, self.grader.name))
        grader = [self.grader.name, self.grader.code]
        return Key("answers", [scorer and scorer.digest(), task.name, task.settings, settings, grader], v1)

    def __call__(self, chunk: Table, advance: Advance) -> Table:
        # A row whose request failed has nothing to score, and is not for another model to answer.
        usable = chunk.select(index for index, row in enumerate(chunk) if not _has_failed(row))
        if self.scorer is None or not usable:
            return with_labels(chunk, self.task, self.grader)
        if self.scorer.head.is_trained:
            scored = usable.with_rows(self.scorer.score_rows(usable, advance, self.decoding))
            scored = self.scorer.head.record.with_training_flag(scored)
            found = (with_abstention(row, self.min_confidence) for row in scored)
        else:
            found = (
                self.scorer.with_reply(*pair)
                for pair in zip(usable, self.scorer.replies(usable, self.decoding, advance), strict=True)
            )
        answered = chunk.with_rows(row if _has_failed(row) else next(found) for row in chunk)
        return with_labels(answered, self.task, self.grader)


def _has_failed(row: Row) -> bool:
    return row.get("prediction") is None and has_flag(row, "failed")


def _answer_by_api(
    run: TableRun,
    finishing: _Finishing,
    model: "ModelLike | None",
    settings: Mapping[str, Any],
    server: tuple[str, str],
    api_options: Mapping[str, Any],
    skip_failed: bool,
) -> Data | None:
    """Gather all answers first. Scoring and grading follow, so that a fault in those loses none of them."""
    changes = {key: value for key, value in settings.items() if key in PROMPT_FIELDS}
    scorer, task = None, finishing.task
    if model is not None:
        from rapcal_hf.workflows._models import open_head

        scorer = head = open_head(model, {key: value for key, value in settings.items() if key not in PROMPT_FIELDS})
        if head.backend.name == "raw_confidence":
            raise InputError("This head reads `raw_confidence`, and a server gives `token_probs`. Fit one on those.")
        if head.backend.name == "top_probs":
            api_options = {**api_options, "top_logprobs": True}
        run.check(
            lambda rows: head.check(rows.select(i for i, row in enumerate(rows) if row.get("prediction") is not None))
        )
    finishing.use(scorer)
    prompt = replace((scorer and scorer.head.config.prompt) or task.prompt, **changes)
    with closing(ApiBackend(*server, prompt, **api_options)) as api:
        asked = ApiRun(run, api, task, finishing.decoding)
        asked.ask(skip_failed)
    result = run.complete(finishing, finishing.key(), "Scoring" if scorer else None, chunks=asked.answered_chunks)
    asked.journal.remove()
    return result
