"""Oversized input is refused by row, in a process whose memory is capped."""

import json
import subprocess
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rapcal_hf.data import read_table, write_table
from rapcal_hf.data.limits import MAX_FIELD_CHARACTERS, MAX_NESTING
from rapcal_hf.errors import InputError

READ_UNDER_CAP = """
import resource, sys
import openpyxl
from rapcal_hf.data import read_table
from rapcal_hf.errors import InputError

in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 200_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in sys.argv[1:]:
    try:
        print(read_table(path))
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_files_larger_than_the_memory_are_rejected(tmp_path):
    starts = {"a.jsonl": '{"question": "', "a.json": '[{"question": "', "a.csv": 'id,question\n1,"'}
    for name, start in starts.items():
        with (tmp_path / name).open("w") as file:
            file.write(start + "x" * 5000)
            file.truncate(250_000_000)  # Sparse, so it takes no room on disk.
    archive = zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED)
    with archive:
        archive.writestr("xl/sharedStrings.xml", " " * 20_000_000)
    command = [sys.executable, "-c", READ_UNDER_CAP, *(tmp_path / name for name in [*starts, "a.xlsx"])]
    *text_files, workbook = subprocess.check_output(command, text=True).splitlines()
    assert ["longer than the limit of 16,000,000" in message for message in text_files] == [True] * 3
    assert "unpacks to 20,000,000 bytes" in workbook


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "parquet"])
def test_a_field_may_reach_the_limit_and_not_pass_it(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    write_table([{"context": "x" * MAX_FIELD_CHARACTERS}], path)
    assert len(read_table(path)[0]["context"]) == MAX_FIELD_CHARACTERS
    write_table([{"context": "x" * (MAX_FIELD_CHARACTERS + 1)}], path)
    with pytest.raises(InputError, match=r"row \d: `context` has 4,000,001 characters"):
        read_table(path)


def test_an_oversized_parquet_row_is_rejected_before_it_is_unpacked(tmp_path):
    table = pa.table({"context": ["x" * 65_000_000]})
    pq.write_table(table, tmp_path / "a.parquet", use_dictionary=False, write_statistics=False)
    with pytest.raises(InputError, match="from row 1: the row is longer"):
        read_table(tmp_path / "a.parquet")


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 50_000])
@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.jsonl", '{"x": %s}'),
        ("a.json", '[{"x": %s}]'),
        ("a.csv", "answers\n%s"),
        ("b.csv", "messages\n%s"),
    ],
)
def test_deep_nesting_is_rejected(tmp_path, name, template, depth):
    (tmp_path / name).write_text(template % ("[" * depth + "]" * depth))
    with pytest.raises(InputError, match=r"row \d.* nested deeper than the limit of 32"):
        read_table(tmp_path / name)


def test_nesting_up_to_the_limit_is_read():
    value = json.loads("[" * MAX_NESTING + "]" * MAX_NESTING)
    assert read_table([{"x": value}]).rows == [{"x": value}]
