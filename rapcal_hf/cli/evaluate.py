"""`rapcal evaluate`."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from rapcal_hf.cli._flags import add_data_flags, command_parser, positive_int, read_options
from rapcal_hf.cli.grade import add_grader_flag
from rapcal_hf.evaluation.summary import FIGURE_TITLES, by_score, percent, verdict
from rapcal_hf.workflows._evaluate import evaluate

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> None:
    """Print the figures of a table's confidences."""
    parser = command_parser(
        "evaluate",
        "Measure `confidence` against `correct`: ECE, Brier score and AUROC with 95% intervals, beside the "
        "`likelihood` baseline if there is one. Without any `correct`, it grades from `answers` first.",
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


def format_summary(summary: Mapping[str, Any]) -> str:
    """Lay out the result of `workflows.evaluate` as a table with a column for each score."""
    scores = by_score(summary)
    grid = [["", *scores]]
    for figure, title in FIGURE_TITLES.items():
        grid.append([title, *(_cell(each[figure], each["intervals"][figure]) for each in scores.values())])
    floors = [each["ece_noise_floor"] for each in scores.values()]
    grid.append(["ECE if perfect", *(f"{percent(f['mean']):>5} (up to {percent(f['p95'])})" for f in floors)])
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    accuracy = _cell(summary["accuracy"], summary["intervals"]["accuracy"]).strip()
    lines = [f"Labelled rows: {summary['n']:,}. Accuracy: {accuracy}. In per cent, with 95% intervals.", ""]
    lines += ["   ".join(map(str.ljust, cells, widths)).rstrip() for cells in grid]
    for name, baseline in summary["baselines"].items():
        lines += ["", f"{summary['score']} minus {name}, on the same resamples:"]
        for figure, title in FIGURE_TITLES.items():
            if paired := baseline["differences"][figure]:
                cell = _cell(paired["difference"], paired["interval"], signed=True)
                lines.append(f"{title:<{widths[0]}}   {cell:<22}  {verdict(figure, paired)}".rstrip())
    return "\n".join(lines)


def _cell(value: float | None, interval: Sequence[float] | None, signed: bool = False) -> str:
    bounds = f" ({percent(interval[0], signed)} to {percent(interval[1], signed)})" if interval else ""
    return f"{percent(value, signed):>5}{bounds}"
