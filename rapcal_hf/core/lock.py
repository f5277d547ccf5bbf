"""One writer for each output."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rapcal_hf.core.keys import digest
from rapcal_hf.errors import InputError

LOCK_FILE = ".rapcal-lock"


@contextmanager
def claim(out: str | os.PathLike[str] | None) -> Iterator[None]:
    """Be the only writer of a file or an existing folder, or fail immediately.

    The system frees the lock even if its holder is killed. It is reentrant within a thread, and in a distributed run
    rank 0 holds it for all processes.
    """
    if out is None or os.environ.get("RANK", "0") != "0":
        yield
        return
    target = Path(out).expanduser().resolve()
    # Hashed, because the file's own name may be as long as a name can be.
    path = target / LOCK_FILE if target.is_dir() else target.with_name(f"{LOCK_FILE}-{digest(target.name)[:16]}")
    lock = FileLock(path, blocking=False, is_singleton=True)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing {out}. Wait for it to end, or choose another --out.") from None
    try:
        yield
    finally:
        try:
            if lock.lock_counter == 1:
                with suppress(OSError):  # Windows cannot remove an open file, and there `release` does it.
                    path.unlink()
        finally:
            lock.release()
