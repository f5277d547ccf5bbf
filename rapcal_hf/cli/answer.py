"""`rapcal answer`."""

import argparse
import json
from collections.abc import Sequence

from rapcal_hf import workflows
from rapcal_hf.cli._flags import add_data_flags, add_output_flags, command_parser, positive_int, read_options
from rapcal_hf.cli._model_flags import (
    add_min_confidence_flag,
    add_model_flags,
    add_prompt_flags,
    model_options,
)
from rapcal_hf.cli._printing import print_written
from rapcal_hf.cli.grade import add_grader_flag

_API_OPTIONS = ("api_key_env", "concurrency", "max_retries", "timeout", "extra_body", "top_logprobs")


def run(argv: Sequence[str]) -> None:
    """Answer a table's questions."""
    parser = command_parser(
        "answer",
        "Answer each question, greedily unless --temperature is set. Adds `prediction`, `likelihood` and `flags`, "
        "`correct` where there are gold `answers`, and `confidence` if the model is a head. With --base-url a "
        "server answers, and adds `token_probs`. A stopped run goes on when it is repeated.",
    )
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace given predictions, and drop what was derived from them",
    )
    add_min_confidence_flag(parser)
    add_grader_flag(parser)
    _add_sampling_flags(parser)
    add_model_flags(parser, "a head, or a plain backbone: a folder or a Hub id", required=False)
    _add_api_flags(parser)
    add_data_flags(parser)
    add_output_flags(parser)
    add_prompt_flags(parser)
    args = parser.parse_args(argv)
    workflows.answer(
        args.data,
        model=args.model,
        out=args.out,
        overwrite=args.overwrite,
        min_confidence=args.min_confidence,
        scored_by=args.scored_by,
        temperature=args.temperature,
        top_p=args.top_p,
        seed=args.seed,
        samples=args.samples,
        grader=args.grader,
        batch_size=args.batch_size,
        model_options=model_options(args),
        base_url=args.base_url,
        api_model=args.api_model,
        api_options={name: value for name in _API_OPTIONS if (value := getattr(args, name)) is not None},
        skip_failed=args.skip_failed,
        options=read_options(args),
        force=args.force,
    )
    print_written(args.out)


def _add_sampling_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sampling", "A row's draw depends only on the seed and the row.").add_argument
    add("--temperature", type=float, default=0.0, metavar="T", help="above 0, draw tokens (default: 0, greedy)")
    add("--top-p", type=float, default=1.0, metavar="P", help="draw among the likeliest that reach P (default: 1)")
    add("--seed", type=int, default=0, metavar="N", help="seed of the draws (default: 0)")
    add("--samples", type=positive_int, default=1, metavar="N", help="write N rows for each question (default: 1)")


def _add_api_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "OpenAI-compatible server", "The server answers, and --model, if given, is a head that scores."
    ).add_argument
    add("--base-url", metavar="URL", help="such as http://127.0.0.1:8000/v1")
    add("--api-model", metavar="NAME", help="the model's name on that server")
    add("--api-key-env", metavar="NAME", help="the environment variable with the key (default: OPENAI_API_KEY)")
    add("--concurrency", type=positive_int, metavar="N", help="requests in flight (default: 8)")
    add("--max-retries", type=int, metavar="N", help="further tries of a failed request (default: 4)")
    add("--timeout", type=float, metavar="SECONDS", help="for one try (default: 120)")
    add("--extra-body", type=_json_object, metavar="JSON", help="more fields for each request; null removes one")
    add("--top-logprobs", action="store_true", default=None, help="add `top_probs` too, which give a better head")
    add("--skip-failed", action="store_true", help="write rows whose request failed, flagged `failed`")


def _json_object(text: str) -> dict[str, object]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("""expected a JSON object such as '{"seed": 1}'""")
    return value
