"""Stored work is found again by its content, whoever wrote it and however the run ended."""

import datetime
import json
import os
import subprocess
import sys
import tracemalloc
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pytest

from rapcal_hf.core import store
from rapcal_hf.core.keys import Key, digest
from rapcal_hf.core.store import ERROR, PAID, Store
from rapcal_hf.data import Table, iter_tables, read_table, write_table
from rapcal_hf.data.formats import common
from rapcal_hf.errors import InputError

KEY, ROWS = Key("copies", "a"), Table([{"id": n} for n in range(5)])
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and permissions")


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(store, "CHUNK_ROWS", 2)


def copies(rows, _):
    return rows


def computed(kept, rows=ROWS):
    """The ids of the rows that a run has to compute."""
    seen = []
    assert list(kept.map(rows, lambda chunk, _: seen.extend(chunk) or chunk)) == rows.rows
    return [row["id"] for row in seen]


def test_a_chunk_is_reused_only_for_the_same_key_and_rows(tmp_path):
    assert computed(Store(tmp_path, KEY)) == [0, 1, 2, 3, 4]
    assert computed(Store(tmp_path, KEY)) == []
    assert computed(Store(tmp_path, KEY), ROWS.select([2, 3, 0, 4])) == [0, 4]
    assert computed(Store(tmp_path, Key("copies", "b"))) == [0, 1, 2, 3, 4]


def test_values_keep_their_types(tmp_path):
    value = {"at": datetime.datetime(2024, 2, 1, 9), "cost": Decimal("1.50"), "raw": b"\xff"}
    Store(tmp_path, KEY).put("row", [value, np.eye(2, dtype=np.float16)])
    found, array = Store(tmp_path, KEY)["row"]
    assert (found, array.dtype, array.tolist()) == (value, np.float16, [[1, 0], [0, 1]])


def test_a_value_that_cannot_be_stored_is_named_by_its_row(tmp_path):
    with pytest.raises(InputError, match=r"a\.csv, row 2 cannot be written: a value of type set"):
        Store(tmp_path, KEY).map(Table([{"id": 1}, {"id": {2}}], "a.csv"), copies)


def test_a_line_that_was_cut_short_loses_only_its_own_chunk(tmp_path):
    computed(Store(tmp_path, KEY))
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-3])
    assert [computed(Store(tmp_path, KEY)) for _ in range(2)] == [[4], []]


def test_slow_work_is_flushed_to_disk_and_quick_work_is_not_slowed(tmp_path, monkeypatch):
    clock, synced = SimpleNamespace(monotonic=lambda: 0), []
    monkeypatch.setattr(store, "time", clock)
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_size))
    kept = Store(tmp_path, KEY)
    kept.put("quick", 1)
    clock.monotonic = lambda: 60
    kept.put("slow", 2)
    size = next(tmp_path.iterdir()).stat().st_size
    kept.put("quick again", 3)
    assert synced == [size]


def test_a_failure_never_hides_another_writers_result(tmp_path):
    first, second = Store(tmp_path, KEY), Store(tmp_path, KEY)
    for key, failing, succeeding in [("a", first, second), ("b", second, first)]:
        failing.put(key, {ERROR: "no"})
        succeeding.put(key, {"reply": key})
    assert dict(Store(tmp_path, KEY)) == {"a": {"reply": "a"}, "b": {"reply": "b"}}


def test_processes_share_out_the_chunks_and_get_all_rows_in_order(tmp_path):
    def process(rank):
        return Store(tmp_path, KEY, SimpleNamespace(process_index=rank, num_processes=2, wait_for_everyone=int))

    first, second = process(0), process(1)
    with pytest.raises(InputError, match=r"Chunk 1 .* missing or damaged"):
        list(second.map(ROWS, copies))
    assert computed(first) == [0, 1, 4]


def test_removing_spares_paid_work_and_the_users_files(tmp_path):
    for kind in ("copies", "scores", PAID):
        Store(tmp_path, Key(kind, "a")).put("row", 1)
    (tmp_path / "notes.json").write_text("mine")
    Store(tmp_path, KEY).remove()
    assert (Store(tmp_path, Key(PAID, "a"))["row"], len(os.listdir(tmp_path))) == (1, 2)
    Store(tmp_path, Key(PAID, "a")).remove()
    assert os.listdir(tmp_path) == ["notes.json"]


@posix_only
def test_private_rows_do_not_share_a_file_with_public_ones(tmp_path):
    kept, usual = Store(tmp_path, KEY), os.umask(0o022)
    try:
        kept.put("a", "public")
        kept.put("b", "private", umask=0o077)
    finally:
        os.umask(usual)
    modes = {json.loads(path.read_bytes())["outcome"]: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {"public": 0o644, "private": 0o600}


@pytest.mark.parametrize("prefix", [KEY.name, digest("old key")[:16]])
def test_the_files_of_earlier_versions_are_read(tmp_path, prefix):
    cached = {"a" * 24: 0.25, "b" * 24: 0.5}
    files = {"000001": (ROWS[2:4], ROWS.rows[2:4]), "c" * 32: ([{"part": 0}], [cached]), "d" * 32: ([], [{"n": 7}])}
    for name, (rows, results) in files.items():
        (tmp_path / f"{prefix}-{name}.json").write_text(json.dumps({"input": digest(*rows), "rows": results}))
    kept = Store(tmp_path, KEY._replace(v1="old key"))
    assert (computed(kept), kept.once(list), [kept[key] for key in cached]) == ([0, 1, 4], [{"n": 7}], [0.25, 0.5])
    kept.remove()
    assert not tmp_path.exists()


KILLED_RUN = """
import os, signal, sys
from pathlib import Path
from rapcal_hf.core.keys import Key
from rapcal_hf.core.store import Store
from rapcal_hf.data import iter_tables, write_table

out, kill_at = sys.argv[1], int(sys.argv[2])
def step(rows, _):
    if rows[0]["id"] // 2 == kill_at:
        os.kill(os.getpid(), signal.SIGKILL)
    print(rows[0]["id"] // 2, end="")
    return [row | {"confidence": row["id"] / 4} for row in rows]
if kill_at == 3:
    os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)

store = Store(Path(out + ".partial"), Key("scores", []))
write_table(store.map_chunks(iter_tables([{"id": n} for n in range(5)], rows=2), step), out)
store.remove()
"""


@posix_only
@pytest.mark.parametrize(("kill_at", "redone"), [(0, "012"), (1, "12"), (2, "2"), (3, "")])
def test_a_killed_run_resumes_where_it_stopped(tmp_path, kill_at, redone):
    def run(kill_at):
        return subprocess.run([sys.executable, "-c", KILLED_RUN, out, str(kill_at)], capture_output=True, text=True)

    write_table([{"id": "earlier"}], out := tmp_path / "out.jsonl")
    assert run(kill_at).returncode == -9
    assert read_table(out).rows == [{"id": "earlier"}]
    assert run(-1).stdout == redone
    assert read_table(out).rows == [{"id": n, "confidence": n / 4} for n in range(5)]
    assert os.listdir(tmp_path) == ["out.jsonl"]


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(common, "_CHUNK_ROWS", 64)

    def peak(n_rows):
        source = tmp_path / f"in.{suffix}"
        write_table(({"question": f"{index:0>4000}"} for index in range(n_rows)), source)
        tracemalloc.start()
        try:
            results = Store(tmp_path / str(n_rows), KEY).map_chunks(iter_tables(source, rows=128), copies)
            write_table(results, tmp_path / f"out.{suffix}")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1536) < 1.2 * peak(768)
