"""Nothing is lost: not the input, not an earlier result, not the finished part of a killed run."""

import os
import subprocess
import sys

import pytest

from rapcal_hf.core.files import atomic_file
from rapcal_hf.data import read_table, write_table
from rapcal_hf.data.output import check_output
from rapcal_hf.errors import InputError

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals, links and resource limits")


def run(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def names(folder):
    return sorted(entry.name for entry in folder.iterdir())


@posix_only
def test_an_input_is_not_overwritten_under_any_name(tmp_path):
    data = tmp_path / "a.csv"
    data.write_text("question\nWhy?\n")
    (tmp_path / "link.csv").symlink_to(data)
    for inputs in (data, [str(data)], [[{"id": 1}], read_table(data)]):
        with pytest.raises(InputError, match=r"also the input.*--force"):
            check_output(tmp_path / "link.csv", inputs=inputs)
    check_output(data, inputs=[data], force=True)
    check_output(data, inputs=["owner/quiz", tmp_path / "other.csv"])


def test_a_bad_place_is_rejected_and_a_missing_folder_is_made(tmp_path):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    for name, cause in [
        ("a.txt", "suffix .txt"),
        ("folder.csv", "is a folder"),
        ("file/a.csv", "cannot be written"),
    ]:
        with pytest.raises(InputError, match=cause):
            check_output(tmp_path / name)
    with pytest.raises(InputError, match=r"ends in \.html"):
        check_output(tmp_path / "a.csv", suffixes=[".html"])
    check_output(tmp_path / "new" / "deep" / "a.csv")
    assert names(tmp_path / "new" / "deep") == []


@posix_only
def test_a_replaced_file_keeps_its_link_and_its_permissions(tmp_path):
    (tmp_path / "real.txt").touch(mode=0o600)
    (tmp_path / "link.txt").symlink_to("real.txt")
    with atomic_file(tmp_path / "link.txt") as draft:
        draft.write_text(draft.suffix)
    assert (tmp_path / "real.txt").read_text() == ".txt"
    assert (tmp_path / "real.txt").stat().st_mode & 0o777 == 0o600


@posix_only
def test_a_full_disk_leaves_the_earlier_result(tmp_path):
    out = tmp_path / "out.jsonl"
    write_table([{"id": "earlier"}], out)
    code = """
import resource, sys
from rapcal_hf.data import write_table
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
write_table([{"id": "later"}] * 5000, sys.argv[1])
"""
    assert f"File too large: '{out}'" in run(code, out).stderr
    assert (read_table(out).rows, names(tmp_path)) == ([{"id": "earlier"}], ["out.jsonl"])
