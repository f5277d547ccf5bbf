"""The one rule for outputs: a command replaces its own earlier result, and anything else only with `force`."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import constants

from rapcal_hf.core.files import atomic_file, file_checksum
from rapcal_hf.core.lock import claim
from rapcal_hf.data.formats import format_of
from rapcal_hf.data.losses import Grade, loss_in, loss_in_own_result
from rapcal_hf.data.reading import local_path
from rapcal_hf.data.table import Row, Table
from rapcal_hf.data.writing import write_table
from rapcal_hf.errors import InputError, WouldReplaceError

# Files in a head's folder. A head does not load beside held-out rows that are not its own.
CONFIG_FILE, HELD_OUT_FILE = "calibration_config.json", "held_out.jsonl"


class Receipt(NamedTuple):
    """How one file was produced.

    Attributes:
        command: A digest of the command and its inputs' names.
        sources: The files that its rows came from.
    """

    command: str
    sources: Sequence[str]

    def issue(self, path: Path) -> None:
        """Record the file's current checksum."""
        with suppress(OSError), atomic_file(_receipt_file(path), umask=0o077) as file:  # The cache may be read-only.
            file.write_text(json.dumps({"sha256": file_checksum(path), **self._asdict()}))


def receipt_of(path: Path) -> Receipt | None:
    """The file's receipt, unless it has none or has changed since."""
    with suppress(OSError, ValueError, KeyError):
        stored = json.loads(_receipt_file(path).read_bytes())
        if stored["sha256"] == file_checksum(path):
            return Receipt(stored["command"], stored["sources"])
    return None


def _receipt_file(path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return Path(constants.HF_ASSETS_CACHE, "rapcal_hf", "receipts", name[:2], name)


@dataclass
class Origin:
    """The command and inputs that produce a result.

    Attributes:
        command: Its name, with the settings that choose which of the input's rows and labels it passes on.
        inputs: Everything that it reads: file names, tables, or lists of them. Other values are ignored.
        tables: Returns the input's rows, afresh on each call.
        grade: How it labels rows.
    """

    command: str
    inputs: object
    tables: Callable[[], Iterable[Table]]
    grade: Grade = lambda table: table

    @cached_property
    def receipt(self) -> Receipt:
        """The same for every run of this command on these files, whatever they hold by then."""
        files = sorted({str(file.resolve()) for file in files_of(self.inputs)})
        digest = hashlib.sha256(ascii([self.command, files]).encode())
        # Rows from memory or the Hub have no file name, so their content is hashed.
        for table in takewhile(lambda table: not all(map(local_path, table.sources)), self.tables()):
            digest.update(ascii(table.rows).encode())
        return Receipt(digest.hexdigest(), files)

    def require_replaceable(self, path: Path) -> None:
        """Reject overwriting a table that holds data which this command would not write again."""
        if not path.exists() or not path.stat().st_size:
            return
        earlier = receipt_of(path)
        if is_rerun := earlier is not None and earlier.command == self.receipt.command:
            loss = loss_in_own_result(path, self.tables())
        else:
            loss = loss_in(path, self.tables(), self.grade, is_untouched=earlier is not None)
        if loss:
            raise WouldReplaceError.of(path, f"holds {loss}")
        # The inputs may soon have the only copy of its labels, so they count as their own source from now on.
        for source in () if is_rerun else map(Path, self.receipt.sources):
            if source.name == HELD_OUT_FILE or receipt_of(source):
                Receipt("", [str(source)]).issue(source)


class TableOutput:
    """The file that a command's rows go to, checked before the work and again after it."""

    def __init__(self, out: str | os.PathLike[str], origin: Origin, *, force: bool) -> None:
        self._out, self._path, self._origin, self._force = out, Path(out).expanduser(), origin, force
        self._checked_as: tuple[int, int] | None = None
        self._check()

    def write(self, rows: Iterable[Row], umask: int = 0) -> None:
        """Replace the file, unless someone has labelled it in the meantime."""
        self._check()
        write_table(rows, self._out, umask=umask)
        self._origin.receipt.issue(self._path)

    def _check(self) -> None:
        if self._path.exists() and not self._force:
            status = self._path.stat()
            if (state := (status.st_mtime_ns, status.st_size)) != self._checked_as:
                self._origin.require_replaceable(self._path)
                self._checked_as = state


@contextmanager
def table_output(out: str | os.PathLike[str] | None, origin: Origin, *, force: bool) -> Iterator[TableOutput | None]:
    """Check `out` and lock it against other writers. Yields None if `out` is None."""
    check_output(out, inputs=origin.inputs, force=force)
    with claim(out):
        yield None if out is None else TableOutput(out, origin, force=force)


def check_output(
    out: str | os.PathLike[str] | None,
    *,
    inputs: object = (),
    force: bool = False,
    suffixes: Collection[str] | None = None,
) -> None:
    """Reject, before any work is done, a file that cannot be written or that is an input. Its folder is created.

    Args:
        out: The file to write, or None where nothing is written.
        inputs: The data that is read, or a list of such. Data in memory is ignored.
        force: Whether `out` may be one of the inputs.
        suffixes: The suffixes allowed, for a file that is not a table.
    """
    if out is None:
        return
    path = Path(os.path.expanduser(out))
    if path.exists() and not path.is_file():
        raise InputError(f"{out} is a folder or a device. Give the name of a file to write.")
    if suffixes is None:
        format_of(path)
    elif path.suffix.lower() not in suffixes:
        raise InputError(f"{out}: expected a name that ends in {' or '.join(suffixes)}.")
    if not force:
        require_no_input([path], inputs)
        if (real := path.resolve()).name == HELD_OUT_FILE and real.with_name(CONFIG_FILE).exists():
            raise WouldReplaceError.of(out, "is where the head beside it keeps the rows that it was measured on")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{out} is read-only. Write to another file.")
    prepare_folder(path.resolve().parent)


def prepare_folder(folder: Path) -> None:
    """Create a folder, and reject it if it cannot be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "a file stands in the folder's place" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"{folder} cannot be written: {cause}. Choose another place.") from error


def require_no_input(replaced: Sequence[Path], inputs: object) -> None:
    """Reject replacing one of the `inputs`, under any of its names."""
    for file in files_of(inputs):
        for path in replaced:
            if path.exists() and path.samefile(file):
                raise WouldReplaceError.of(path, "is also the input")


def files_of(inputs: object) -> Iterator[Path]:
    """The files and folders among names, tables and lists of them."""
    if isinstance(inputs, Table):
        yield from files_of(inputs.sources)
    elif isinstance(inputs, list | tuple | set):
        for item in inputs:
            yield from files_of(item)
    elif path := local_path(inputs):
        yield path
