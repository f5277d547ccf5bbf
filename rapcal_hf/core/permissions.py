"""File permissions: a copy of a user's text is as private as the file that it came from."""

import os
import stat
from pathlib import Path

_GROUP, _OTHERS = 0o070, 0o007


def umask_of_file(path: Path) -> int:
    """The permissions that a copy of this file must not have: those of anyone who cannot read it."""
    if os.name != "posix":
        return 0
    status = path.stat()
    others = 0 if status.st_mode & stat.S_IROTH else _OTHERS
    # A copy belongs to the user's own group, whose members count as others for a file of another group.
    group_reads = status.st_mode & stat.S_IRGRP if status.st_gid == os.getegid() else not others
    return others | (0 if group_reads else _GROUP)


def create(path: Path, umask: int, mode: int | None = None) -> None:
    """Make sure that the file exists, with its own or the usual permissions, or else `mode`, less `umask`."""
    path.touch(0o666 & ~umask)
    status = path.stat()
    if umask and status.st_gid != os.getegid():  # The group was inherited from a setgid folder.
        umask |= _GROUP
    if (wanted := (stat.S_IMODE(status.st_mode) if mode is None else mode) & ~umask) != stat.S_IMODE(status.st_mode):
        path.chmod(wanted)
