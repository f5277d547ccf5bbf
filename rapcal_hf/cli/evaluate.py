"""`rapcal evaluate`."""

import json
import logging
from collections.abc import Sequence
from typing import cast

from rapcal_hf.cli._flags import add_data_flags, add_force_flag, command_parser, positive_int, read_options
from rapcal_hf.cli._printing import aligned
from rapcal_hf.cli.grade import add_grader_flag
from rapcal_hf.evaluation.summary import (
    FIGURE_TITLES,
    Summary,
    by_score,
    comparisons,
    constant_sentence,
    percent,
    with_interval,
)
from rapcal_hf.workflows._evaluate import Evaluation, Unmeasured, evaluate

logger = logging.getLogger(__name__)
_MOST_LINES = 10


def run(argv: Sequence[str]) -> None:
    """Print the figures of a table's confidences."""
    parser = command_parser(
        "evaluate",
        "Measure `confidence` against `correct`: ECE, Brier score and AUROC with 95% intervals, beside a constant and "
        "the `likelihood` if there is one. Without any `correct`, it grades from `answers` first. "
        "Labelled `spans` and `choice_probs` get figures of their own.",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, with figures as fractions")
    parser.add_argument(
        "--report",
        metavar="FILE.html",
        help="write a self-contained page with plots and shaded replies; needs no labels",
    )
    parser.add_argument(
        "--compare",
        action="extend",
        nargs="+",
        default=[],
        metavar="COLUMN",
        help="other columns of probabilities to set beside `confidence`",
    )
    parser.add_argument("--n-bins", type=positive_int, default=10, metavar="N", help="ECE's bins (default: 10)")
    parser.add_argument(
        "--n-resamples",
        type=positive_int,
        metavar="N",
        help="bootstrap resamples (default: 1000, and fewer past 100,000 rows)",
    )
    parser.add_argument("--seed", type=int, default=0, help="seed of the resamples (default: 0)")
    add_grader_flag(parser)
    parser.add_argument("--task", help="grade as this task does (default: as the one that scored the rows)")
    add_force_flag(parser)
    add_data_flags(parser)
    args = parser.parse_args(argv)
    summary = evaluate(
        args.data,
        report=args.report,
        force=args.force,
        compare=args.compare,
        grader=args.grader,
        task=args.task,
        n_bins=args.n_bins,
        n_resamples=args.n_resamples,
        seed=args.seed,
        options=read_options(args),
    )
    print(json.dumps(summary, allow_nan=False) if args.json else format_summary(summary))
    if args.report:
        logger.info("Wrote %s", args.report)


def format_summary(summary: Evaluation | Unmeasured) -> str:
    """Lay out the result of `workflows.evaluate` as tables with a column for each score."""
    subject = f"Head {summary['scored_by']}" if summary["scored_by"] else "This score"
    if "brier" in summary:
        measured = cast(Evaluation, summary)
        groups = f", in {measured['n_groups']:,} groups" if measured["n_groups"] < measured["n"] else ""
        parts = _figures(measured, f"Labelled rows: {measured['n']:,}{groups}", subject, "answer")
    else:
        parts = [
            f"No whole reply has a label. The mean confidence, {percent(summary['mean_confidence'])}%, estimates the "
            "accuracy; to measure it, mark the rows of `rapcal pick`."
        ]
    if spans := summary.get("spans"):
        parts += _figures(spans, f"Labelled spans: {spans['n']:,}, of {spans['n_replies']:,} replies", subject, "span")
        grid = [
            [name, f"{field['labelled']:,}", *(percent(field[key]) for key in ("mean_confidence", "accuracy"))]
            for name, field in spans["by_name"].items()
        ]
        parts += _first_lines(["Least sure fields", "Labelled", "Confidence", "Accuracy"], grid)
    if choices := summary.get("choices"):
        f1 = f" Mean F1 of the classes: {percent(choices['macro_f1'])}." if choices["by_class"] else ""
        parts.append(f"Log loss: {choices['log_loss']:.3f} (a constant: {choices['constant_log_loss']:.3f}).{f1}")
        grid = [
            [name, f"{one['n']:,}", *(percent(one[key]) for key in ("recall", "precision", "mean_confidence"))]
            for name, one in sorted(choices["by_class"].items(), key=lambda item: item[1]["f1"])
        ]
        parts += _first_lines(["Weakest classes", "Rows", "Recall", "Precision", "Confidence"], grid)
    return "\n\n".join(parts)


def _first_lines(header: list[str], grid: list[list[str]]) -> list[str]:
    more = f"\nand {len(grid) - _MOST_LINES:,} more: see --json or --report" * (len(grid) > _MOST_LINES)
    return [aligned([header, *grid[:_MOST_LINES]]) + more] if grid else []


def _figures(summary: Summary, counted: str, subject: str, unit: str) -> list[str]:
    names, scores = zip(*by_score(summary), strict=True)
    grid = [["", *names]]
    for figure, title in FIGURE_TITLES.items():
        grid.append([title, *(with_interval(each[figure], each["intervals"][figure]) for each in scores)])
    floors = [each["ece_noise_floor"] for each in scores]
    grid.append(["ECE if perfect", *(f"{percent(f['mean'])} (up to {percent(f['p95'])})" for f in floors)])
    accuracy = with_interval(summary["accuracy"], summary["intervals"]["accuracy"])
    parts = [f"{counted}. Accuracy: {accuracy}. In per cent, with 95% intervals."]
    parts.append(aligned(grid))
    for name, differences in comparisons(summary):
        lines = [
            [FIGURE_TITLES[figure], with_interval(paired["difference"], paired["interval"], signed=True), word]
            for figure, (paired, word) in differences.items()
        ]
        if lines:
            parts.append(f"{summary['score']} minus {name}, on the same resamples:\n{aligned(lines)}")
    parts.append(constant_sentence(subject, summary, summary["constant"]["differences"], unit))
    return parts
