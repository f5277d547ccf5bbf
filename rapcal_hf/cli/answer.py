"""`rapcal answer`."""

import argparse
import json
from collections.abc import Sequence

from rapcal_hf import workflows
from rapcal_hf.cli._flags import add_data_flags, add_grader_flag, add_output_flags, command_parser, given, positive_int
from rapcal_hf.cli._model_flags import add_min_confidence_flag, add_model_flags, add_prompt_flags, model_keywords
from rapcal_hf.cli._printing import print_written

_API_OPTIONS = ("api_key_env", "concurrency", "max_retries", "timeout", "extra_body", "top_logprobs")


def run(argv: Sequence[str]) -> None:
    """Answer a table's questions."""
    parser = command_parser(
        "answer",
        "Answer each question, greedily unless --temperature is set. Adds `prediction`, `likelihood` and `flags`, "
        "`correct` where there are gold `answers`, and `confidence` if the model is a head. With --base-url a "
        "server generates the answers, and `token_probs` is added. Repeat the command to resume an interrupted run.",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace existing predictions and derived columns")
    add_min_confidence_flag(parser)
    add_grader_flag(parser)
    _add_sampling_flags(parser)
    add_model_flags(parser, "a head, or a plain backbone: a folder or a Hub id", required=False)
    _add_api_flags(parser)
    add_data_flags(parser)
    add_output_flags(parser)
    add_prompt_flags(parser)
    args = parser.parse_args(argv)
    workflows.answer(**model_keywords(args, without=_API_OPTIONS), api_options=given(args, _API_OPTIONS))
    print_written(args.out)


def _add_sampling_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sampling", "A sample depends only on the seed and the row.").add_argument
    add("--temperature", type=float, default=0.0, metavar="T", help="above 0, sample tokens (default: 0, greedy)")
    add("--top-p", type=float, default=1.0, metavar="P", help="nucleus sampling's probability mass (default: 1)")
    add("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")
    add("--samples", type=positive_int, default=1, metavar="N", help="write N rows for each question (default: 1)")
    text = "write the best of the greedy answer and N - 1 samples, stopping early at --min-confidence (default: 1)"
    add("--best-of", type=positive_int, default=1, metavar="N", help=text)


def _add_api_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "OpenAI-compatible server", "The server generates, and the head in --model, if any, scores the answers."
    ).add_argument
    add("--base-url", metavar="URL", help="such as http://127.0.0.1:8000/v1")
    add("--api-model", metavar="NAME", help="the model's name on that server")
    text = "the environment variable with the API key (default: OPENAI_API_KEY, for OpenAI and this machine only)"
    add("--api-key-env", metavar="NAME", help=text)
    add("--concurrency", type=positive_int, metavar="N", help="concurrent requests (default: 8)")
    add("--max-retries", type=int, metavar="N", help="retries of a failed request (default: 4)")
    add("--timeout", type=float, metavar="SECONDS", help="per attempt (default: 120)")
    add("--extra-body", type=_json_object, metavar="JSON", help="extra fields for each request; null removes one")
    add("--top-logprobs", action="store_true", default=None, help="also add `top_probs`, for a better head")


def _json_object(text: str) -> dict[str, object]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("""expected a JSON object such as '{"seed": 1}'""")
    return value
