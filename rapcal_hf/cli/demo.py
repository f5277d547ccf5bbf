"""`rapcal demo`."""

import shlex
from collections.abc import Sequence

from rapcal_hf import workflows
from rapcal_hf.cli._flags import add_force_flag, command_parser, positive_int
from rapcal_hf.cli._printing import figure_table

_SHOWN_ANSWERS = 8


def run(argv: Sequence[str]) -> None:
    """Run the demo, and print the three scores side by side and a few answers."""
    parser = command_parser(
        "demo",
        "Run `rapcal calibrate` with no data, then on unlabelled culture questions, and measure both heads on "
        "others of those. The questions are bundled and model-written; nothing is precomputed.",
    )
    parser.add_argument("--out", default="rapcal-demo", metavar="DIR", help="for the heads and report.html")
    parser.add_argument("--model", metavar="NAME", help="the backbone (default: SmolLM2-135M-Instruct)")
    parser.add_argument("--limit", type=positive_int, metavar="N", help="use N bundled questions, and N about culture")
    add_force_flag(parser)
    args = parser.parse_args(argv)
    result = workflows.demo(out=args.out, model=args.model, limit=args.limit, force=args.force)
    accuracy = result.figures["likelihood"]["accuracy"]
    print(f"\n{len(result.rows)} held-out culture questions, {accuracy:.0%} answered correctly.")
    print("Figures are in per cent. Lower ECE and Brier are better, and higher AUROC.\n")
    print(figure_table(result.figures), end="\n\n")
    ranked = sorted(result.rows, key=lambda row: -row["confidence"])
    print("From the surest answer to the least sure, at even steps:")
    for index in sorted({step * (len(ranked) - 1) // (_SHOWN_ANSWERS - 1) for step in range(_SHOWN_ANSWERS)}):
        row = ranked[index]
        verdict = "right" if row["correct"] else "wrong"
        print(f"  {row['confidence']:.2f}  {verdict}  {row['question']}  ->  {row['prediction']}")
    print(f"\nThe report is in {result.report}. For a head on your own questions:\n")
    head = shlex.quote(str(result.report.with_name("source-head")))
    print(f"  rapcal calibrate --model {head} --data questions.csv --out my-head")
