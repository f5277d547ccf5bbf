"""Answer the questions of a table."""

import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

from rapcal_hf._checks import check_fraction
from rapcal_hf.data import Data, ReadOptions, Row, Table, iter_tables, read_table
from rapcal_hf.data.output import check_output
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.grading.rows import grade_rows
from rapcal_hf.workflows._api_run import Job, answer_by_api
from rapcal_hf.workflows._grade import resolve_grader
from rapcal_hf.workflows._unanswered import ready_to_answer, require_answerable

logger = logging.getLogger(__name__)


def answer(
    data: Data,
    *,
    model: Any = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    min_confidence: float | None = None,
    grader: GraderSpec = "default",
    batch_size: int = 64,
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
        model: A head or a plain backbone, by name or loaded. With `base_url` it is optional, and only scores.
        out: The file to write. A run that was stopped goes on from its last finished chunk.
        overwrite: Replace given predictions, and drop every column derived from them. Otherwise they are kept.
        min_confidence: Adds `abstain`, true below this confidence.
        grader: Decides `correct`, as in `grade`.
        batch_size: How many rows are decoded at once.
        model_options: For `CalibratedCausalLM.from_pretrained`, such as `dtype`, `backbone` or `template`.
            With `base_url`, those that are fields of `PromptConfig` shape the server's prompt instead.
        base_url: An OpenAI-compatible server that answers in place of `model`. It adds `token_probs` too.
        api_model: The name of the model on that server.
        api_options: Any of `api_key_env`, `concurrency`, `max_retries`, `timeout` and `extra_body`.
        skip_failed: Let a row whose request failed through, flagged `failed`. Otherwise it is an error.
        options: How to read `data`.
        force: Whether `out` may be the input.
    """
    if (base_url is None) != (api_model is None):
        raise InputError("--base-url and --api-model go together: the server's address, and the model's name there.")
    if base_url is None and model is None:
        raise InputError("Give --model, or --base-url and --api-model.")
    if base_url is None and (api_options or skip_failed):
        raise InputError(f"{', '.join(api_options or ['skip_failed'])}: only for a server. Give --base-url too.")
    check_output(out, inputs=data, force=force)
    if min_confidence is not None:
        check_fraction(min_confidence, "min_confidence")
    decide = resolve_grader(grader)
    is_file = isinstance(data, str | os.PathLike) and os.path.isfile(data)
    rows, options = (data, options) if is_file else (read_table(data, options), None)
    total = _checked_count(rows, options, overwrite)
    job = Job(rows, options, total, data, out, overwrite, min_confidence, decide, batch_size)
    if base_url is None or api_model is None:
        return _answer_locally(job, model, model_options)
    return answer_by_api(job, base_url, api_model, api_options or {}, model, model_options or {}, skip_failed)


def _checked_count(rows: Data, options: ReadOptions | None, overwrite: bool) -> int:
    """Go through the rows once, so that a bad one stops the run before a model is loaded or a request is paid."""
    total = given = 0
    for chunk in iter_tables(rows, options):
        require_answerable(chunk, overwrite)
        total += len(chunk)
        given += sum(row.get("prediction") is not None for row in chunk)
    if given and not overwrite:
        logger.warning("Keeping the given predictions of %d rows. To replace them, add --overwrite.", given)
    return total


def _answer_locally(job: Job, model: Any, model_options: Mapping[str, Any] | None) -> Any:
    # Imported here, so that answering through a server starts without torch.
    from rapcal_hf.modeling.answers import with_answer
    from rapcal_hf.modeling.model import CalibratedCausalLM
    from rapcal_hf.workflows._models import open_model
    from rapcal_hf.workflows._score import score_chunk
    from rapcal_hf.workflows._streaming import stream

    loaded = open_model(model, model_options, merge=True)
    if not isinstance(loaded, CalibratedCausalLM):
        raise InputError(
            "This head has no backbone to answer with. Add --base-url and --api-model, or use `rapcal score`."
        )
    if job.min_confidence is not None and not loaded.head.is_trained:
        raise InputError("--min-confidence needs a head, and this is a plain backbone. Train one with `rapcal fit`.")

    def step(chunk: Table, advance: Callable[[int], Any]) -> list[Row]:
        chunk = ready_to_answer(chunk, job.overwrite)
        if loaded.head.is_trained:
            answered = score_chunk(loaded, chunk, job.batch_size, advance, job.min_confidence)
        else:
            found = loaded.assess(chunk, batch_size=job.batch_size, advance=advance).answers
            answered = [with_answer(row, one) for row, one in zip(chunk, found, strict=True)]
        return grade_rows(chunk.with_rows(answered), job.grader)

    key = repr((loaded.digest(), job.overwrite, job.min_confidence, job.grader.name))
    return stream(job.rows, job.options, step, total=job.total, title="Answering", out=job.out, key=key, like=job.like)
