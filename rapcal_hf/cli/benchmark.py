"""`rapcal benchmark`."""

import argparse
from collections.abc import Sequence
from typing import Any

import yaml

from rapcal_hf.cli._flags import command_parser, given, positive_int

_OWN_FLAGS = ("out", "data_dir", "cache_dir", "force")


def run(argv: Sequence[str]) -> None:
    """Run a recipe, or a comparison given by flags, and print its tables."""
    parser = command_parser(
        "benchmark",
        "Compare confidence methods across models and domains. Writes results.json, tables.md and plots. Give a "
        "recipe, or --models, --source and --target; flags override the recipe. Repeat the command to resume an "
        "interrupted run.",
    )
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    parser.add_argument("--config", metavar="FILE", help="a YAML recipe; see recipes/benchmarks")
    parser.add_argument("--models", metavar="NAME", help="backbones", **several)
    for flag, role in (("source", "labelled datasets to fit on"), ("target", "datasets to adapt to and test on")):
        text = f"{role}: files, Hub ids, or the bundled science, culture, places and works"
        parser.add_argument(f"--{flag}", dest=f"{flag}s", metavar="DATA", help=text, **several)
    text = "built-in names, or module:Class for your own; the first is the reference (default: all)"
    parser.add_argument("--methods", metavar="NAME", help=text, **several)
    parser.add_argument("--seeds", type=int, metavar="N", help="one split per seed (default: 0)", **several)
    parser.add_argument("--limit", type=positive_int, metavar="N", help="use the first N rows of each dataset")
    text = "override any key of the recipe with a YAML value, as in threads=2 'parts=[chat, samples]'"
    parser.add_argument("--set", type=_setting, default=[], metavar="KEY=VALUE", help=text, **several)
    parser.add_argument("--data-dir", default=".", metavar="DIR", help="the folder of the recipe's data files")
    parser.add_argument("--cache-dir", metavar="DIR", help="caches answers and features (default: OUT/cache)")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the results")
    text = "allow other files in --out, and overwrite an input or a file that no benchmark wrote"
    parser.add_argument("--force", action="store_true", help=text)
    args = parser.parse_args(argv)
    if args.config is None and not (args.models and args.sources and args.targets):
        parser.error("give --config, or all of --models, --source and --target")
    args.methods = args.methods and [name for word in args.methods for name in word.split(",")]
    changes = dict(args.set) | given(args, ("models", "sources", "targets", "methods", "seeds", "limit"))

    from rapcal_hf.benchmark import run_benchmark

    print(run_benchmark(args.config, **given(args, _OWN_FLAGS), **changes))


def _setting(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    if not equals or key in ("config", *_OWN_FLAGS):
        raise argparse.ArgumentTypeError(f"expected a key of the recipe and a value, as in threads=2; found {text!r}")
    try:
        return key, yaml.safe_load(value)
    except yaml.YAMLError as error:
        raise argparse.ArgumentTypeError(f"the value of {key} is not valid YAML: {error}") from error
