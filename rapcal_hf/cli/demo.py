"""`rapcal demo`."""

import shlex
from collections.abc import Sequence

from rapcal_hf import workflows
from rapcal_hf.cli._flags import add_force_flag, command_parser, positive_int
from rapcal_hf.cli._printing import metrics_table

_SHOWN_ANSWERS = 8


def run(argv: Sequence[str]) -> None:
    """Run the demo, and print the three scores side by side and a few answers."""
    parser = command_parser(
        "demo",
        "Run `rapcal calibrate` with no data, then on unlabelled culture questions, and evaluate both heads on "
        "held-out ones. The questions are bundled and model-written; nothing is precomputed.",
    )
    parser.add_argument("--out", default="rapcal-demo", metavar="DIR", help="the folder for the heads and report")
    parser.add_argument("--model", metavar="NAME", help="the backbone (default: SmolLM2-135M-Instruct)")
    parser.add_argument("--limit", type=positive_int, metavar="N", help="use N bundled questions, and N about culture")
    add_force_flag(parser)
    args = parser.parse_args(argv)
    result = workflows.demo(**vars(args))
    accuracy = result.figures["likelihood"]["accuracy"]
    print(f"\n{len(result.rows)} held-out culture questions, {accuracy:.0%} answered correctly.")
    print("Metrics are in percent. Lower is better for ECE and Brier score, and higher for AUROC.\n")
    print(metrics_table(result.figures), end="\n\n")
    ranked = sorted(result.rows, key=lambda row: -row["confidence"])
    print("Sample answers, from the most confident to the least:")
    for index in sorted({step * (len(ranked) - 1) // (_SHOWN_ANSWERS - 1) for step in range(_SHOWN_ANSWERS)}):
        row = ranked[index]
        label = "correct" if row["correct"] else "wrong"
        print(f"  {row['confidence']:.2f}  {label:<7}  {row['question']}  ->  {row['prediction']}")
    print(f"\nThe report is in {result.report}. For a head on your own questions:\n")
    head = shlex.quote(str(result.report.with_name("source-head")))
    print(f"  rapcal calibrate --model {head} --data questions.csv --out my-head")
