"""The folder of a benchmark's results: what may be replaced there, and a record of what a benchmark wrote."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from rapcal_hf.core.atomic import atomic_file
from rapcal_hf.data.journal import LOCK_FILE, claim
from rapcal_hf.errors import InputError

RESULTS_FILE, TABLES_FILE = "results.json", "tables.md"
# For each file, the digests of what benchmarks wrote there. A name alone does not tell a result from a user's file.
_RECORD_FILE = ".rapcal-benchmark.json"
_FORCE = "--force (in Python, force=True)"
# How a `Journal` names its files in a shared folder.
STORED_FILES = f"{'[0-9a-f]' * 16}-{'[0-9a-f]' * 32}.json"


@contextmanager
def results_folder(
    out: Path, cache_dir: Path, plots: Sequence[str], inputs: Iterable[Path], *, force: bool
) -> Iterator[None]:
    """Claim `out` for one run, or refuse it before any work is done."""
    for folder, flag in (out, "--out"), (cache_dir, "--cache-dir"):
        _check_writable(folder, flag)
    files = [out / name for name in (RESULTS_FILE, TABLES_FILE, *plots)]
    for file in files:
        if file.exists() and not (file.is_file() and os.access(file, os.W_OK)):
            raise InputError(f"{file} is a folder or is read-only, and a result goes there. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    with claim(out):
        written = _recorded(out)
        if written is None and _holds_unrecorded_results(out):
            written = {file.name: [_digest(file.read_bytes())] for file in files if _looks_like_ours(file)}
        if not force:
            _check_files(files, written or {}, [path for path in inputs if os.path.isfile(path)])
            if written is None:
                _check_unused(out, cache_dir)
        # From here on the folder is a benchmark's, so a stopped run can be repeated as it is.
        _record(out, written or {})
        yield


def write_files(out: Path, contents: Mapping[str, bytes]) -> None:
    """Write each file in one step. The record comes first and knows old and new, so a kill leaves no stranger."""
    written = _recorded(out) or {}
    new = {name: [_digest(content)] for name, content in contents.items()}
    _record(out, written | {name: [*written.get(name, ()), *digests] for name, digests in new.items()})
    for name, content in contents.items():
        with atomic_file(out / name) as draft:
            draft.write_bytes(content)
    _record(out, written | new)


def _check_writable(folder: Path, flag: str) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, and {flag} needs a folder there. Choose another {flag}.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}. Choose another {flag}.") from error


def _check_files(files: Sequence[Path], written: Mapping[str, list[str]], inputs: Sequence[Path]) -> None:
    remedy = f"Choose another --out, or replace it with {_FORCE}."
    for file in filter(Path.exists, files):
        if any(map(file.samefile, inputs)):
            raise InputError(f"{file} is also an input, which would be lost under the results. {remedy}")
        if _digest(content := file.read_bytes()) not in written.get(file.name, ()):
            raise InputError(
                f"{file} is not as a benchmark wrote it, and its {len(content):,} bytes would be lost under the "
                f"results. {remedy}"
            )


def _check_unused(out: Path, cache_dir: Path) -> None:
    # A run of an earlier version that was stopped left no record, but its parts or its passes.
    if any(any(out.glob(f"{folder}/{STORED_FILES}")) for folder in ("cells", "parts", "cache/*")):
        return
    entries = (entry for entry in sorted(out.iterdir()) if entry.resolve() != cache_dir.resolve())
    if others := [entry.name for entry in entries if entry.name != LOCK_FILE and not _is_empty_folder(entry)]:
        raise InputError(
            f"{out} is not empty and holds no benchmark: it has {others[0]}. Choose another --out, or write among "
            f"its files with {_FORCE}."
        )


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def _holds_unrecorded_results(out: Path) -> bool:
    """Whether it has the results of a version that kept no record."""
    return _looks_like_ours(out / RESULTS_FILE) and _looks_like_ours(out / TABLES_FILE)


def _looks_like_ours(file: Path) -> bool:
    content = file.read_bytes() if file.is_file() else b""
    if file.name == TABLES_FILE:
        return b"\n| --- |" in content
    if file.name != RESULTS_FILE:
        return b"Matplotlib" in content
    try:
        records = json.loads(content)
    except ValueError:
        return False
    if not isinstance(records, list) or content.strip() != json.dumps(records).encode():
        return False
    # Figures, and not rows of data.
    return all(isinstance(one, dict) and one.keys().isdisjoint(("question", "prediction", "text")) for one in records)


def _recorded(out: Path) -> dict[str, list[str]] | None:
    try:
        written = json.loads((out / _RECORD_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return written if isinstance(written, dict) else None


def _record(out: Path, written: Mapping[str, list[str]]) -> None:
    with atomic_file(out / _RECORD_FILE) as draft:
        draft.write_text(json.dumps(written), "ascii")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
