"""The whole flow on the bundled sample."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.data import ReadOptions, Row, read_table, write_table
from rapcal_hf.data.sample import sample_path
from rapcal_hf.data.splits import split_by_question
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation import calibration_metrics
from rapcal_hf.evaluation.metrics import Metrics
from rapcal_hf.grading.rows import grade_rows
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.training.examples import WORK_FOLDER, featurise, head_of
from rapcal_hf.training.start import ModelLike
from rapcal_hf.workflows._adapt import adapt
from rapcal_hf.workflows._evaluate import evaluate
from rapcal_hf.workflows._fit import fit
from rapcal_hf.workflows._head_folder import head_folder

logger = logging.getLogger(__name__)
DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SOURCE, _TARGET = "science", "culture"
_SCORES = {"likelihood": "likelihood", "source head": "source_confidence", "adapted head": "confidence"}


@dataclass(frozen=True)
class DemoResult:
    """The held-out target rows, the figures of each score on them, and where the report is."""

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
    """Fit on labelled science questions, adapt to unlabelled culture questions, and measure on others of those.

    Args:
        out: Receives both heads, `answers.jsonl` and `report.html`.
        model: The backbone, by default SmolLM2-135M-Instruct.
        limit: Use only so many questions of each domain.
        force: Whether `out` may be a folder with other files in it.
    """
    folder = Path(out).expanduser()
    if (
        not force
        and folder.exists()
        and (folder.is_file() or (any(folder.iterdir()) and not (folder / "source-head").is_dir()))
    ):
        raise InputError(f"{folder} is not empty and holds no earlier demo. Choose another --out, or add --force.")
    source_rows, target_rows = (read_table(sample_path(n), ReadOptions(limit=limit)) for n in (_SOURCE, _TARGET))
    unlabelled, held_out = (target_rows.select(part) for part in split_by_question(target_rows, 0.5))

    logger.info("1/3 Fitting a head on %d labelled %s questions.", len(source_rows), _SOURCE)
    loaded = fit(source_rows, model=DEMO_MODEL if model is None else model, out=folder / "source-head")
    logger.info("2/3 Adapting it to %d %s questions, without their answers.", len(unlabelled), _TARGET)
    adapt(unlabelled, model=loaded, source=loaded, out=folder / "adapted-head")
    logger.info("3/3 Answering %d other %s questions.", len(held_out), _TARGET)
    with head_folder(None, force=False) as scratch:
        examples = featurise(loaded, held_out, scratch / WORK_FOLDER, Decoding(), "Answering")

    # Both heads read the same features of the same backbone, so one pass serves the two.
    heads = {
        "source_confidence": CalibrationHead.from_pretrained(folder / "source-head"),
        "confidence": head_of(loaded),
    }
    rows = [{**row, "scored_by": head_of(loaded).fingerprint} for row in grade_rows(examples.table)]
    for column, head in heads.items():
        for row, confidence in zip(rows, head.predict(examples.features).tolist(), strict=True):
            row[column] = confidence
    write_table(rows, folder / "answers.jsonl")
    evaluate(folder / "answers.jsonl", report=folder / "report.html", compare=["source_confidence"])
    correct = [row["correct"] for row in rows]
    figures = {name: calibration_metrics([row[column] for row in rows], correct) for name, column in _SCORES.items()}
    figures["a constant"] = calibration_metrics([figures["likelihood"]["accuracy"]] * len(rows), correct)
    return DemoResult(rows, figures, folder / "report.html")
