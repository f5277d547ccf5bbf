"""`rapcal benchmark`."""

import argparse
from collections.abc import Sequence
from typing import Any

import yaml

from rapcal_hf.cli._flags import command_parser, positive_int


def run(argv: Sequence[str]) -> None:
    """Run a recipe, or a comparison given by flags, and print its tables."""
    parser = command_parser(
        "benchmark",
        "Compare confidence methods across models and domains. Writes results.json, tables.md and plots. Give a "
        "recipe, or --models, --source and --target; flags win over the recipe. A stopped run goes on when it is "
        "repeated.",
    )
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    parser.add_argument("--config", metavar="FILE", help="a YAML recipe; see recipes/benchmarks")
    parser.add_argument("--models", metavar="NAME", help="backbones", **several)
    for flag, role in (("source", "labelled sets to fit on"), ("target", "sets to adapt to and test on")):
        text = f"{role}: files, Hub ids, or the bundled science, culture, places and works"
        parser.add_argument(f"--{flag}", dest=f"{flag}s", metavar="DATA", help=text, **several)
    parser.add_argument("--methods", metavar="NAME", help="default: all; the first is the reference", **several)
    parser.add_argument("--seeds", type=int, metavar="N", help="one split each (default: 0)", **several)
    parser.add_argument("--limit", type=positive_int, metavar="N", help="use the first N rows of each set")
    text = "replace any key of the recipe by a YAML value, as in threads=2 'parts=[chat, samples]'"
    parser.add_argument("--set", type=_setting, default=[], metavar="KEY=VALUE", help=text, **several)
    parser.add_argument("--data-dir", default=".", metavar="DIR", help="where the recipe's files are")
    parser.add_argument("--cache-dir", metavar="DIR", help="for answers and features (default: OUT/cache)")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the results")
    text = "let --out hold other files, and let the results replace an input or a file that no benchmark wrote"
    parser.add_argument("--force", action="store_true", help=text)
    args = parser.parse_args(argv)
    if args.config is None and not (args.models and args.sources and args.targets):
        parser.error("give --config, or all of --models, --source and --target")
    args.methods = args.methods and [name for word in args.methods for name in word.split(",")]
    keys = ("models", "sources", "targets", "methods", "seeds", "limit")
    changes = dict(args.set) | {key: value for key in keys if (value := getattr(args, key)) is not None}

    from rapcal_hf.benchmark import run_benchmark

    places = {"out": args.out, "data_dir": args.data_dir, "cache_dir": args.cache_dir}
    print(run_benchmark(args.config, force=args.force, **places, **changes))


def _setting(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    if not equals or key in ("config", "out", "data_dir", "cache_dir", "force"):
        raise argparse.ArgumentTypeError(
            f"expected a key of the recipe and its value, as in threads=2; found {text!r}"
        )
    try:
        return key, yaml.safe_load(value)
    except yaml.YAMLError as error:
        raise argparse.ArgumentTypeError(f"the value of {key} is not valid YAML: {error}") from error
