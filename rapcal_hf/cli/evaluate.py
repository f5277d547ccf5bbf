"""`rapcal evaluate`."""

import json
import logging
from collections.abc import Sequence

from rapcal_hf.cli._flags import add_data_flags, command_parser, positive_int, read_options
from rapcal_hf.cli._printing import aligned
from rapcal_hf.cli.grade import add_grader_flag
from rapcal_hf.evaluation.summary import (
    FIGURE_TITLES,
    by_score,
    comparisons,
    constant_sentence,
    percent,
    with_interval,
)
from rapcal_hf.workflows._evaluate import Evaluation, evaluate

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> None:
    """Print the figures of a table's confidences."""
    parser = command_parser(
        "evaluate",
        "Measure `confidence` against `correct`: ECE, Brier score and AUROC with 95% intervals, beside a constant and "
        "the `likelihood` if there is one. Without any `correct`, it grades from `answers` first.",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, with figures as fractions")
    parser.add_argument("--report", metavar="FILE.html", help="write a self-contained page with plots")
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
    add_data_flags(parser)
    args = parser.parse_args(argv)
    summary = evaluate(
        args.data,
        report=args.report,
        compare=args.compare,
        grader=args.grader,
        n_bins=args.n_bins,
        n_resamples=args.n_resamples,
        seed=args.seed,
        options=read_options(args),
    )
    print(json.dumps(summary, allow_nan=False) if args.json else format_summary(summary))
    if args.report:
        logger.info("Wrote %s", args.report)


def format_summary(summary: Evaluation) -> str:
    """Lay out the result of `workflows.evaluate` as a table with a column for each score."""
    names, scores = zip(*by_score(summary), strict=True)
    grid = [["", *names]]
    for figure, title in FIGURE_TITLES.items():
        grid.append([title, *(with_interval(each[figure], each["intervals"][figure]) for each in scores)])
    floors = [each["ece_noise_floor"] for each in scores]
    grid.append(["ECE if perfect", *(f"{percent(f['mean'])} (up to {percent(f['p95'])})" for f in floors)])
    groups = f", in {summary['n_groups']:,} groups" if summary["n_groups"] < summary["n"] else ""
    accuracy = with_interval(summary["accuracy"], summary["intervals"]["accuracy"])
    parts = [f"Labelled rows: {summary['n']:,}{groups}. Accuracy: {accuracy}. In per cent, with 95% intervals."]
    parts.append(aligned(grid))
    for name, differences in comparisons(summary):
        lines = [
            [FIGURE_TITLES[figure], with_interval(paired["difference"], paired["interval"], signed=True), word]
            for figure, (paired, word) in differences.items()
        ]
        if lines:
            parts.append(f"{summary['score']} minus {name}, on the same resamples:\n{aligned(lines)}")
    subject = f"Head {summary['scored_by']}" if summary["scored_by"] else "This score"
    parts.append(constant_sentence(subject, summary, summary["constant"]["differences"]))
    return "\n\n".join(parts)
