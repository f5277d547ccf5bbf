import pytest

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
