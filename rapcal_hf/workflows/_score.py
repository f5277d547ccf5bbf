"""Give a confidence to the predictions of a table."""

import os
from typing import Any

from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE, Advance, Decoding
from rapcal_hf.data import Data, ReadOptions, Row, Table
from rapcal_hf.data.journal import claim
from rapcal_hf.data.output import check_output
from rapcal_hf.scoring.answer import check_threshold, with_abstention
from rapcal_hf.training.start import ModelLike
from rapcal_hf.workflows._models import ModelOptions, open_head, processes
from rapcal_hf.workflows._table_runs import TableRun


def score(
    data: Data,
    *,
    model: ModelLike,
    out: str | os.PathLike[str] | None = None,
    min_confidence: float | None = None,
    scored_by: str | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    model_options: ModelOptions | None = None,
    options: ReadOptions | None = None,
    force: bool = False,
) -> Any:
    """Set `confidence` and `scored_by` for each row's `prediction`, wherever that came from.

    The arguments are `answer`'s. Returns the rows in the kind of table that came in, or None if they went to `out`.

    >>> from rapcal_hf.workflows import fit
    >>> marked = [{"raw_confidence": n / 100, "correct": n % 10 < n / 10} for n in range(100)]
    >>> head = fit(marked, disable_tqdm=True)
    >>> [row["abstain"] for row in score([marked[5], marked[95]], model=head, min_confidence=0.5)]
    [True, False]
    """
    check_output(out, inputs=data, force=force)
    check_threshold(min_confidence, scored_by)
    decoding = Decoding(batch_size=batch_size)
    with claim(out):
        scorer, run = open_head(model, model_options), TableRun(data, options, out)
        check_threshold(min_confidence, scored_by, scorer.head.fingerprint)
        run.check(scorer.check)

        def process(chunk: Table, advance: Advance) -> list[Row]:
            return [with_abstention(row, min_confidence) for row in scorer.score_rows(chunk, advance, decoding)]

        return run.complete(process, repr((scorer.digest(), min_confidence)), "Scoring", processes())
