"""`calibrate` on the bundled rows, and a test of its heads."""

import copy
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from rapcal_hf.data import Row, read_table
from rapcal_hf.data.labels import without_labels
from rapcal_hf.data.output import Origin, TableOutput
from rapcal_hf.data.sample import SOURCE_ROWS, mixed_sample, sample_path
from rapcal_hf.data.splits import split_by_question
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation import calibration_metrics
from rapcal_hf.evaluation.metrics import Metrics
from rapcal_hf.grading.rows import grade_rows
from rapcal_hf.heads.storage import HELD_OUT_FILE, SCORED_FILE
from rapcal_hf.modeling.opening import ModelLike, head_of, scorer_of
from rapcal_hf.tasks.task import DEFAULT_TASK, Task
from rapcal_hf.training.span_estimator import SpanEstimator
from rapcal_hf.workflows._calibrate import calibrate
from rapcal_hf.workflows._evaluate import evaluate
from rapcal_hf.workflows._head_folder import head_folder, require_replaceable
from rapcal_hf.workflows._head_runs import origin_of
from rapcal_hf.workflows._reports import claim_report

logger = logging.getLogger(__name__)
DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TARGET = "culture"
_SCORES = {"likelihood": "likelihood", "source head": "source_confidence", "adapted head": "confidence"}


@dataclass(frozen=True)
class DemoResult:
    """The held-out target rows, the metrics of each score on them, and the report's path."""

    rows: list[Row]
    figures: dict[str, Metrics]
    report: Path


def demo(
    *,
    out: str | os.PathLike[str] = "rapcal-demo",
    model: ModelLike | None = None,
    limit: int | None = None,
    force: bool = False,
) -> DemoResult:
    """Run `calibrate` with no data, then on unlabelled culture questions, and measure both heads on others of those.

    Args:
        out: Receives both heads, `answers.jsonl` and `report.html`.
        model: The backbone, by default SmolLM2-135M-Instruct.
        limit: The maximum number of bundled questions, and of culture questions.
        force: Write to `out` even if it holds other files or edits.
    """
    folder = Path(out).expanduser()
    if (
        not force
        and folder.exists()
        and (folder.is_file() or (any(folder.iterdir()) and not (folder / "source-head").is_dir()))
    ):
        raise InputError(f"{folder} is not empty and holds no earlier demo. Choose another --out, or add --force.")
    size, task = limit or SOURCE_ROWS, Task.named(DEFAULT_TASK)
    bundled = {row["id"] for row in mixed_sample(task.sources, size)}
    target = read_table(sample_path(_TARGET))
    target = target.select(index for index, row in enumerate(target) if row["id"] not in bundled)[:limit]
    unlabelled, held_out = (target.select(part) for part in split_by_question(target, 0.5))

    # Whatever would be rejected later is rejected before the model loads.
    answers, report, heads = folder / "answers.jsonl", folder / "report.html", ("source-head", "adapted-head")
    output = TableOutput(answers, Origin("demo", held_out, lambda: [held_out], grade_rows), force=force)
    with claim_report(report, (), force=force):
        for head in (folder / name for name in heads if (folder / name).is_dir() and not force):
            require_replaceable(head, origin_of("demo", unlabelled, task), (), None, (HELD_OUT_FILE, SCORED_FILE))

    logger.info("1/3 Calibrating with no data, on %d bundled questions.", len(bundled))
    loaded = calibrate(
        model=DEMO_MODEL if model is None else model, out=folder / heads[0], bundled_rows=size, force=force
    )
    source = copy.deepcopy(head_of(loaded))
    logger.info("2/3 Calibrating on %d other questions, about %s, without their answers.", len(unlabelled), _TARGET)
    calibrate(unlabelled.with_rows(map(without_labels, unlabelled)), model=loaded, out=folder / heads[1], force=force)
    logger.info("3/3 Answering %d more of those.", len(held_out))
    with head_folder(None, force=False) as scratch:
        adapted = SpanEstimator(scorer_of(loaded), scratch)
        examples = adapted.read(held_out, title="Answering")

    # Both heads read the same features of the same backbone, so one pass serves the two.
    pairs = zip(adapted.predict(examples), examples.scored(source), strict=True)
    rows = [{**row, "source_confidence": before["confidence"]} for row, before in pairs]
    output.write(rows)
    evaluate(answers, report=report, compare=["source_confidence"], force=force)
    correct = [row["correct"] for row in rows]
    figures = {name: calibration_metrics([row[column] for row in rows], correct) for name, column in _SCORES.items()}
    figures["a constant"] = calibration_metrics([figures["likelihood"]["accuracy"]] * len(rows), correct)
    return DemoResult(rows, figures, report)
