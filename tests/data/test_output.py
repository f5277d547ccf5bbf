"""Nothing is lost: not the input, not an earlier result, not the finished part of a killed run."""

import datetime
import os
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import pytest

from rapcal_hf.core.atomic import atomic_file
from rapcal_hf.data import iter_tables, read_table, write_table
from rapcal_hf.data.formats import common
from rapcal_hf.data.journal import Journal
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


def test_a_bad_place_is_refused_and_a_missing_folder_is_made(tmp_path):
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


def test_a_journal_leaves_the_files_of_a_folder_that_has_its_name(tmp_path):
    journal = Journal(tmp_path / "out.jsonl", "key")
    journal.put(0, [{"id": "a"}], [{"id": "a"}])
    (journal.folder / "notes.json").write_text("mine")
    journal.finish(1)
    assert (names(journal.folder), read_table(tmp_path / "out.jsonl").rows) == (["notes.json"], [{"id": "a"}])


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


KILLED_RUN = """
import os, signal, sys
from rapcal_hf.data import iter_tables
from rapcal_hf.data.journal import Journal

out, kill_at = sys.argv[1], int(sys.argv[2])
replace, calls = os.replace, []
def replace_or_die(*paths):
    if len(calls) == kill_at:
        os.kill(os.getpid(), signal.SIGKILL)
    calls.append(replace(*paths))
os.replace = replace_or_die

journal = Journal(out, "key")
for index, chunk in enumerate(iter_tables([{"id": n} for n in range(5)], rows=2)):
    if journal.get(index, chunk) is None:
        print(index, end="")
        journal.put(index, chunk, [row | {"confidence": row["id"] / 4} for row in chunk])
journal.finish(index + 1)
"""


@posix_only
@pytest.mark.parametrize(("kill_at", "redone"), [(0, "012"), (1, "12"), (2, "2"), (3, "")])
def test_a_killed_run_goes_on_from_where_it_stopped(tmp_path, kill_at, redone):
    out = tmp_path / "out.jsonl"
    write_table([{"id": "earlier"}], out)
    assert run(KILLED_RUN, out, kill_at).returncode == -9
    assert read_table(out).rows == [{"id": "earlier"}]
    assert run(KILLED_RUN, out, -1).stdout == redone
    assert read_table(out).rows == [{"id": n, "confidence": n / 4} for n in range(5)]
    assert names(tmp_path) == ["out.jsonl"]


def test_a_chunk_is_reused_only_for_the_same_key_and_rows(tmp_path):
    out, rows = tmp_path / "out.parquet", [{"id": 1}]
    done = [{"id": 1, "at": datetime.datetime(2024, 2, 1, 9), "cost": Decimal("1.50"), "raw": b"\xff"}]
    Journal(out, "a").put(0, rows, done)
    assert Journal(out, "a").get(0, rows) == done
    assert Journal(out, "a").get(0, [{"id": 2}]) is None
    assert Journal(out, "a").get(1, rows) is None
    assert Journal(out, "b").get(0, rows) is None
    with pytest.raises(InputError, match="missing or damaged"):
        Journal(out, "b").finish(1)
    Journal(out, "a").finish(1)
    assert read_table(out).rows == done


def test_chunks_put_out_of_order_by_several_writers_come_out_in_order(tmp_path):
    out = tmp_path / "out.csv"
    for index in (3, 1, 0, 2):
        Journal(out, "key").put(index, [], [{"id": f"row {index}"}])
    Journal(out, "key").finish(3)
    assert out.read_text() == "id\nrow 0\nrow 1\nrow 2\n"


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(common, "_CHUNK_ROWS", 64)

    def peak(n_rows):
        source = tmp_path / f"in.{suffix}"
        write_table(({"question": f"{index:0>4000}"} for index in range(n_rows)), source)
        journal = Journal(tmp_path / f"out.{suffix}", "key")
        tracemalloc.start()
        try:
            for index, chunk in enumerate(iter_tables(source, rows=128)):
                journal.put(index, chunk, chunk)
            journal.finish(n_rows // 128)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1536) < 1.2 * peak(768)
