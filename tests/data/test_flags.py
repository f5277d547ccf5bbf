import argparse

import pytest

from rapcal_hf.cli._flags import add_data_flags, add_output_flags, command_parser, read_options
from rapcal_hf.data import ReadOptions


def parser(repeat=False):
    command = command_parser("grade", "Grade.")
    add_data_flags(command, repeat=repeat)
    add_output_flags(command, required=False)
    command.add_argument("--batch-size")
    return command


def test_flags_become_options_in_either_spelling():
    line = "--data a.csv --limit 5 --dataset_config rc --split dev --raw_confidence-column=my_score"
    args = parser().parse_args([*line.split(), "--batch_size", "2"])
    assert (args.data, args.batch_size, args.force) == ("a.csv", "2", False)
    assert read_options(args) == ReadOptions(5, "rc", "dev", {"raw_confidence": "my_score"})


@pytest.mark.parametrize("flag", ["--question-column", "--question_column"])
def test_another_librarys_parser_gets_both_spellings(flag):
    foreign = argparse.ArgumentParser()
    add_data_flags(foreign)
    assert read_options(foreign.parse_args(["--data", "a", flag, "q"])).columns == {"question": "q"}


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
