"""A benchmark's output folder: `results.json`, `tables.md` and plots, under the rule of `data/output.py`."""

import hashlib
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from matplotlib.figure import Figure

from rapcal_hf.core.files import atomic_file, file_checksum
from rapcal_hf.core.lock import LOCK_FILE, claim
from rapcal_hf.data.output import check_output, prepare_folder
from rapcal_hf.errors import InputError, WouldReplaceError

# One object of `results.json`.
Record: TypeAlias = dict[str, Any]
_RESULTS_FILE, _TABLES_FILE = "results.json", "tables.md"
# For each file, the checksums of what benchmarks wrote there. A name alone does not tell a result from a user's file.
_MANIFEST_FILE = ".rapcal-benchmark.json"
# Version 0.1 wrote no manifest. These are the names of its stored work.
_V1_FILES = f"{'[0-9a-f]' * 16}-{'[0-9a-f]' * 32}.json"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table of cells that are text already.

    >>> print(markdown_table(["method", "ECE"], [["platt", "3.1"]]))
    | method | ECE |
    | --- | --- |
    | platt | 3.1 |
    """
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


@contextmanager
def results_folder(
    out: Path, cache_dir: Path, plots: Iterable[str], inputs: Sequence[Path], *, force: bool
) -> Iterator[None]:
    """Claim `out` for one run, or reject it before any work is done."""
    files = [out / name for name in (_RESULTS_FILE, _TABLES_FILE, *plots)]
    for file in files:
        check_output(file, inputs=inputs, force=force, suffixes=[file.suffix])
    with claim(out):
        manifest = _manifest(out)
        if manifest is None and all(map(_looks_like_a_result, files[:2])):
            manifest = {file.name: [file_checksum(file)] for file in files if _looks_like_a_result(file)}
        for file in filter(Path.exists, files):
            if not force and file_checksum(file) not in (manifest or {}).get(file.name, ()):
                loss = f"its {file.stat().st_size:,} bytes would be lost"
                raise WouldReplaceError.of(file, f"is not as a benchmark wrote it, and {loss}")
        if manifest is None and not force:
            _require_unused(out, cache_dir)
        prepare_folder(cache_dir)
        # From here on the folder is a benchmark's, so a stopped run can be repeated without --force.
        _write(out / _MANIFEST_FILE, json.dumps(manifest or {}).encode())
        yield


def write_results(out: Path, records: list[Record], markdown: str, plots: Mapping[str, Figure]) -> str:
    """Write `results.json`, `tables.md` and each plot under its file name, and return the Markdown."""
    contents = {
        _RESULTS_FILE: f"{json.dumps(records, allow_nan=False)}\n".encode(),
        _TABLES_FILE: f"{markdown}\n".encode(),
    }
    for name, figure in plots.items():
        figure.savefig(image := io.BytesIO(), format="png", dpi=80)
        contents[name] = image.getvalue()
    manifest = _manifest(out) or {}
    for name, content in contents.items():
        manifest[name] = sorted({*manifest.get(name, ()), hashlib.sha256(content).hexdigest()})
    # The manifest goes first and keeps the old checksums, so that it knows every file wherever a kill comes.
    for name, content in {_MANIFEST_FILE: json.dumps(manifest).encode(), **contents}.items():
        _write(out / name, content)
    return markdown


def _require_unused(out: Path, cache_dir: Path) -> None:
    if any(any(out.glob(f"{folder}/{_V1_FILES}")) for folder in ("cells", "parts", "cache/*")):
        return
    for entry in sorted(out.iterdir()):
        is_empty_folder = entry.is_dir() and not any(entry.iterdir())
        if not (is_empty_folder or entry.name == LOCK_FILE or entry.resolve() == cache_dir.resolve()):
            raise InputError(
                f"{out} is not empty and holds no benchmark: it has {entry.name}. Choose another --out, or write "
                "among its files with --force (in Python, force=True)."
            )


def _looks_like_a_result(file: Path) -> bool:
    content = file.read_bytes() if file.is_file() else b""
    if file.name != _RESULTS_FILE:
        return (b"\n| --- |" if file.name == _TABLES_FILE else b"Matplotlib") in content
    with suppress(ValueError):
        if isinstance(records := json.loads(content), list) and content.strip() == json.dumps(records).encode():
            data_columns = {"question", "prediction", "text"}
            return all(isinstance(record, dict) and data_columns.isdisjoint(record) for record in records)
    return False


def _manifest(out: Path) -> dict[str, list[str]] | None:
    with suppress(FileNotFoundError, ValueError):
        if isinstance(manifest := json.loads((out / _MANIFEST_FILE).read_bytes()), dict):
            return manifest
    return None


def _write(path: Path, content: bytes) -> None:
    with atomic_file(path) as draft:
        draft.write_bytes(content)
