"""Answer the questions of a table."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from rapcal_hf.backends.api import ApiBackend
from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE, Decoding
from rapcal_hf.core.answer import check_threshold
from rapcal_hf.core.checks import check_count
from rapcal_hf.core.keys import Key
from rapcal_hf.core.keys_v1 import scorer_key
from rapcal_hf.core.prompt_config import PROMPT_FIELDS
from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.core.store import ALONE, Processes, Store
from rapcal_hf.data import Data, ReadOptions, Table
from rapcal_hf.data.failures import can_skip_failed
from rapcal_hf.data.plain import has_flag
from rapcal_hf.data.scores import with_abstention
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GraderSpec, NamedGrader
from rapcal_hf.heads.task_of import task_of
from rapcal_hf.scoring.best_of import BestOf
from rapcal_hf.tasks.choosing import warn_of_another_task, with_task
from rapcal_hf.tasks.labelling import with_labels
from rapcal_hf.tasks.task import Task
from rapcal_hf.tasks.unanswered import ready_to_answer, with_samples
from rapcal_hf.workflows._api_run import ApiRun
from rapcal_hf.workflows._table_runs import TableRun, scored

# What needs torch is imported where it is used, so that answering through a server starts without it.
if TYPE_CHECKING:
    from rapcal_hf.modeling.opening import ModelLike
    from rapcal_hf.scoring.head import HeadScorer

logger = logging.getLogger(__name__)


@can_skip_failed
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
    best_of: int = 1,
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

    Returns the rows in the same type of table as `data`, or None if they were streamed to `out`.

    Args:
        data: A file, a Hub id, a list of dictionaries, a DataFrame or a Dataset.
        model: A head or a plain backbone, by name or loaded, or a `Backend`.
            With `base_url` it is optional, and only scores.
        out: The file to write. A stopped run resumes from its last finished chunk.
        overwrite: Replace given predictions, and drop every column derived from them. Otherwise they are kept.
        min_confidence: Adds `abstain`, true below this confidence.
        scored_by: The fingerprint of the head that this threshold was found for. Another head is rejected.
        task: The task of a plain backbone or a server; by default `short`. A head has its own.
        choices: The options of rows that have none of their own, for the task `choice`.
        schema: The schema of rows that have none, for the task `json`: a JSON Schema, its file, or a pydantic class.
        temperature: 0 decodes greedily. Above it, tokens are sampled.
        top_p: Sample only among the likeliest tokens that together reach this probability.
        seed: The random seed. A sample depends only on it, the row's prompt and its `sample` column.
        samples: The number of answers to sample for each question, each in a row of its own, numbered by `sample`.
        best_of: Give each question the best of its greedy answer and `best_of - 1` samples, by default at temperature
            0.8. Unless `scored_by` is given, sampling stops once the best reaches `min_confidence`.
        grader: Decides `correct`, as in `grade`.
        batch_size: How many rows are decoded together.
        model_options: Options of `CalibratedCausalLM.from_pretrained`, such as `dtype`, `backbone` or `template`.
            With `base_url`, those that are fields of `PromptConfig` shape the server's prompt instead.
        base_url: An OpenAI-compatible server that answers in place of `model`. It adds `token_probs` too.
        api_model: The name of the model on that server.
        api_options: Any of `api_key_env`, `concurrency`, `max_retries`, `timeout`, `extra_body` and `top_logprobs`.
        skip_failed: Keep a row that cannot be used, or whose request failed, and flag it `failed`. Otherwise it is
            an error.
        options: How to read `data`.
        force: Overwrite `out` even if it is an input, or has labels that the input lacks.
    """
    if (base_url is None) != (api_model is None):
        raise InputError("--base-url and --api-model go together: the server's address, and the model's name there.")
    if base_url is None and model is None:
        raise InputError("Give --model, or --base-url and --api-model.")
    if base_url is None and api_options:
        raise InputError(f"{', '.join(api_options)}: only for a server. Give --base-url too.")
    if base_url is not None and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("Each process would ask every question. Run one, and raise --concurrency.")
    check_count(samples, "samples")
    choosing = BestOf.of(best_of, min_confidence, scored_by)
    if samples > 1 and best_of > 1:
        raise InputError("--samples writes every sample, and --best-of only the best. Give one of them.")
    if samples > 1 and not temperature:
        raise InputError("Greedy answers are all the same. Give --samples a --temperature above 0.")
    check_threshold(min_confidence, scored_by)
    decoding = Decoding(None, temperature, top_p, seed, batch_size)
    settings = with_task(model_options, task, choices=choices, schema=schema)
    asked = task_of(model, settings)
    judge = asked.grader_for(grader)
    prepare = partial(ready_to_answer, overwrite=overwrite, task=asked)
    run = TableRun(data, options, out, prepare, partial(with_samples, count=samples))
    grade = partial(with_labels, task=asked, grader=judge)
    with run.writing(f"answer {overwrite}", grade, force=force, others=schema):
        run.check()
        warn_of_another_task(run.first_rows(), asked)
        if run.answered:
            logger.warning("Keeping the given predictions of %d rows. To replace them, add --overwrite.", run.answered)
        scorer, processes = (None, ALONE) if model is None else _open(model, settings, run, base_url is None)
        if not (scorer and scorer.head.is_trained) and (min_confidence is not None or scored_by):
            raise InputError("--min-confidence needs a head. Give one with --model; `rapcal fit` trains one.")
        check_threshold(min_confidence, scored_by, scorer.head.fingerprint if scorer else None)
        if scorer and skip_failed:
            run.check(scorer.check_lengths)

        def step(chunk: Table, advance: Advance, server: Mapping[Decoding, ApiRun] | None = None) -> Table:
            draw = partial(_with_replies, scorer=scorer, server=server)
            reply = draw if best_of == 1 else partial(choosing.answer, task=asked, draw=draw)
            rows = reply(chunk, decoding, advance)
            return grade(chunk.with_rows(with_abstention(row, min_confidence) for row in rows))

        ways = choosing.decodings(decoding)
        drawing = ways[-1].digest() + (repr(choosing) if best_of > 1 else "")
        work = Store(run.work_folder, _key(scorer, asked, judge, (drawing, min_confidence)), processes)
        if base_url is None or api_model is None:
            return run.complete(run.chunks(), step, work, "Answering")
        with closing(_api(base_url, api_model, api_options or {}, scorer, asked, settings)) as api:
            requests = {way: ApiRun(run, api, asked, way, skip_failed) for way in ways}
            if best_of > 1:
                result = run.complete(run.chunks(), partial(step, server=requests), work, "Answering")
            else:  # All requests come first, so that a fault in scoring or grading stops none of them.
                requests[decoding].ask()
                result = run.complete(requests[decoding].answered_chunks(), step, work, "Scoring" if scorer else None)
        for paid in requests.values():
            paid.store.remove()
        return result


def _api(
    url: str,
    name: str,
    options: Mapping[str, Any],
    scorer: "HeadScorer | None",
    task: Task,
    settings: Mapping[str, Any],
) -> ApiBackend:
    """The server, with the head's prompt, and asked for what the head reads."""
    prompt = (scorer and scorer.head.config.prompt) or task.prompt
    prompt = replace(prompt, **{name: value for name, value in settings.items() if name in PROMPT_FIELDS})
    if scorer and scorer.backend.name == "top_probs":
        options = {**options, "top_logprobs": True}
    if scorer and (scorer.head.has_only_readers or not scorer.reads_a_column):
        options = {**options, "needs_probabilities": False}
    return ApiBackend(url, name, prompt, **options)


def _open(
    model: "ModelLike", settings: Mapping[str, Any], run: TableRun, generates: bool
) -> tuple["HeadScorer", Processes]:
    """Open the model, which `generates` the answers or only scores a server's, and check the rows against it."""
    from rapcal_hf.modeling.opening import open_head, open_model, processes

    if generates:
        scorer = open_model(model, settings, merge=True)
        run.check(lambda rows: scorer.backend.check(scorer.task.shown_rows(rows), writing=True))
        return scorer, processes()
    scorer = open_head(model, {name: value for name, value in settings.items() if name not in PROMPT_FIELDS})
    if scorer.backend.name == "raw_confidence":
        raise InputError("This head reads `raw_confidence`, and a server gives `token_probs`. Fit one on those.")
    run.check(lambda rows: scorer.check(rows.select(i for i, r in enumerate(rows) if r.get("prediction") is not None)))
    return scorer, ALONE


def _key(scorer: "HeadScorer | None", task: Task, grader: NamedGrader, settings: tuple[str, float | None]) -> Key:
    v1 = repr((scorer_key(scorer) if scorer else (task.name, task.settings), *settings, grader.name))
    parts = [scorer and scorer.digest(), task.name, task.settings, settings, [grader.name, grader.code]]
    return Key("answers", parts, v1)


def _with_replies(
    chunk: Table,
    decoding: Decoding,
    advance: Advance = silent,
    *,
    scorer: "HeadScorer | None",
    server: Mapping[Decoding, ApiRun] | None,
) -> Table:
    """The rows with the server's or the model's answers where they have none, and with a head's confidences."""
    chunk = server[decoding].answer(chunk) if server else chunk
    # A row whose request failed has nothing to score, and the local model must not answer it instead.
    usable = [i for i, row in enumerate(chunk) if row.get("prediction") is not None or not has_flag(row, "failed")]
    if not (scorer and (rows := chunk.select(usable))):
        return chunk
    if scorer.head.is_trained:
        rows = scored(rows, scorer, decoding, None, advance)
    else:
        rows = rows.with_rows(map(scorer.with_reply, rows, scorer.replies(rows, decoding, advance)))
    found = dict(zip(usable, rows, strict=True))
    return chunk.with_rows(found.get(index, row) for index, row in enumerate(chunk))
