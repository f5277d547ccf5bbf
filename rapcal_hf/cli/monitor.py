"""`rapcal monitor`."""

import json
import logging
from collections.abc import Sequence

from rapcal_hf.cli._flags import add_data_flags, add_force_flag, command_parser, read_options
from rapcal_hf.cli._printing import aligned
from rapcal_hf.evaluation.drift import describe
from rapcal_hf.evaluation.summary import percent
from rapcal_hf.evaluation.timeline import short_time
from rapcal_hf.workflows._monitor import Monitoring, monitor

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> int:
    """Print how a log compares with a head's training rows. Return 1 if it has drifted."""
    parser = command_parser(
        "monitor",
        "Compare a log with the profile that a head stored in training, and estimate its accuracy over time. The "
        "status is 0 if the traffic is like what the head learned from, 1 if it has drifted, and 2 on an error.",
    )
    parser.add_argument("--model", required=True, metavar="HEAD", help="the head's folder or Hub id; it is not loaded")
    parser.add_argument(
        "--labels", metavar="FILE", help="marked rows of `rapcal pick`, or `id` and `correct`, for a measured accuracy"
    )
    parser.add_argument("--reference", metavar="FILE", help="compare with these rows, not with the head's profile")
    parser.add_argument("--json", action="store_true", help="print one JSON object, with figures as fractions")
    parser.add_argument("--report", metavar="FILE.html", help="write a self-contained page with a plot")
    add_force_flag(parser)
    add_data_flags(parser)
    args = parser.parse_args(argv)
    result = monitor(
        args.data,
        model=args.model,
        labels=args.labels,
        reference=args.reference,
        report=args.report,
        force=args.force,
        options=read_options(args),
    )
    print(json.dumps(result, allow_nan=False) if args.json else format_monitoring(result))
    if args.report:
        logger.info("Wrote %s", args.report)
    return int(result["drifted"])


def format_monitoring(result: Monitoring) -> str:
    """Lay out the result of `workflows.monitor`."""
    signals = [
        [name.replace("_", " "), f"{signal['distance']:.2f}", "drifted" * signal["drifted"], describe(signal)]
        for name, signal in result["signals"].items()
    ]
    periods = [
        [
            short_time(period["start"]),
            f"{period['n']:,}",
            percent(period["estimated_accuracy"]),
            f"{period['distance']:.2f}",
            "drifted" * period["drifted"],
        ]
        for period in result["periods"]
    ]
    parts = [aligned([["Signal", "Distance", "", ""], *signals])]
    if len(periods) > 1:
        parts.append(aligned([["From", "Rows", "Estimated accuracy", "Distance", ""], *periods]))
    parts.append("\n".join(result["summary"]))
    if result["repair"]:
        parts.append(f"To make a head for this traffic:\n  {result['repair']}")
    return "\n\n".join(parts)
