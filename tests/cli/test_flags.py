import importlib
from unittest.mock import create_autospec

import pytest

from rapcal_hf import workflows
from rapcal_hf.cli import main
from rapcal_hf.cli._flags import add_data_flags, add_output_flags, command_parser, keywords
from rapcal_hf.data import ReadOptions


def parser(repeat=False):
    command = command_parser("grade", "Grade.")
    add_data_flags(command, repeat=repeat)
    add_output_flags(command, required=False)
    command.add_argument("--batch-size")
    return command


def test_input_flags_become_options_and_the_others_keep_their_names():
    line = "--data a.csv --limit 5 --dataset-config rc --split dev --raw-confidence-column=my_score --batch-size 2"
    options = ReadOptions(5, "rc", "dev", {"raw_confidence": "my_score"})
    expected = {"data": "a.csv", "batch_size": "2", "out": None, "force": False, "options": options}
    assert keywords(parser().parse_args(line.split())) == expected


@pytest.mark.parametrize("command", ["fit", "grade"])
def test_a_spelling_that_help_does_not_show_is_rejected(capsys, command):
    with pytest.raises(SystemExit, match="2"):
        main([command, "--data", "a.csv", "--out", "b", "--question_column", "q"])
    assert "unrecognized arguments: --question_column" in capsys.readouterr().err


class Called(Exception):
    pass


@pytest.mark.parametrize(
    ("line", "name", "expected"),
    [
        ("answer --data d --out o --top-p 0.5 --timeout 3", "answer", {"top_p": 0.5, "api_options": {"timeout": 3}}),
        ("calibrate --out o --teacher nli --task chat", "calibrate", {"model_options": {"task": "chat"}}),
        ("demo --limit 3", "demo", {"limit": 3}),
        ("evaluate --data d --json --task chat", "evaluate", {"task": "chat"}),
        ("grade --data d --out o --choices a b", "grade", {"choices": ["a", "b"]}),
        ("monitor --data d --model m --labels l", "monitor", {"labels": "l"}),
        ("pick --data d --out o --exclude a b", "pick", {"exclude": ["a", "b"]}),
        ("push --model m --repo r --public", "push", {"repo_id": "r", "private": False}),
        ("recalibrate --data a --data b --model m --out o", "recalibrate", {"data": ["a", "b"]}),
        ("score --data d --model m --out o --dtype auto", "score", {"model_options": {"dtype": "auto"}}),
        ("serve --model m --max-rows 3", "serve", {"max_rows": 3, "host": "127.0.0.1"}),
        ("sets --data d --labels l --out o", "choice_sets", {"coverage": 0.9}),
        ("threshold --data d --max-error 0.1 --spans", "threshold", {"max_error": 0.1, "spans": True}),
        ("threshold --data d --escalate-to e --costs 1 2", "cascade_threshold", {"costs": (1, 2)}),
    ],
)
def test_a_commands_flags_fit_its_workflows_signature(monkeypatch, line, name, expected):
    command = importlib.import_module(f"rapcal_hf.cli.{line.split()[0]}")
    workflow = create_autospec(getattr(workflows, name), side_effect=Called)
    monkeypatch.setattr(command if hasattr(command, name) else workflows, name, workflow)
    with pytest.raises(Called):
        main(line.split())
    assert {key: workflow.call_args.kwargs[key] for key in expected} == expected


def test_data_repeats_only_where_the_command_allows_it():
    assert parser(repeat=True).parse_args(["--data", "a", "--data", "b"]).data == ["a", "b"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data b", "given twice"),
        ("--lim 5", "unrecognized"),
        ("--limit 0", "1 or more"),
        ("--limit x", "whole"),
    ],
)
def test_mistakes_end_with_status_2(capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        parser().parse_args(["--data", "a", *flags.split()])
    assert message in capsys.readouterr().err
