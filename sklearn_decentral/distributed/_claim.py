"""Which file an unseeded fit gets. Such fits are alike in all else, and must still differ.

They are numbered. A number is taken while a fit holds its lock, which the system drops in a crash,
and from the fit's end until the end of its script. The next run thus finds the same numbers free.
"""

import errno
import hashlib
import multiprocessing
import os
import platform
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO


class Claim:
    """The first free one of ``series``, ``series-1``, ``series-2`` and so on, as ``name``."""

    def __init__(self, directory: Path, series: str) -> None:
        for number in count():
            self.name = f"{series}-{number}" if number else series
            self._file = (directory / f".{self.name}.claim").open("a+b", buffering=0)
            if not _lock(self._file):
                self._file.close()
            elif any(map(_is_running, self._file.read().decode(errors="replace").splitlines())):
                self.release()
            else:
                return

    def keep(self) -> None:
        """Hold the name for as long as the script runs, though a worker may end sooner."""
        parent = multiprocessing.parent_process()
        pid = parent.pid if parent else os.getpid()
        self._file.write(f"{_script_id()} {pid} {_birth(str(pid))}\n".encode())

    def release(self) -> None:
        """Drop the lock. Closing alone would leave it with any child forked meanwhile."""
        with self._file:
            _lock(self._file, release=True)


def _script_id() -> str:
    """Name this run: multiprocessing draws a key at its start, which all its workers inherit."""
    return hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:16]


def _birth(pid: str) -> str | None:
    """Tell a live process from any other with its number, where the system has /proc."""
    with suppress(OSError):
        state, *fields = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
        if state != b"Z":
            return f"{int(fields[18])}@{platform.node()}"
    return None


def _is_running(keeper: str) -> bool:
    match keeper.split(" ", 2):
        case [script, pid, birth] if pid.isdecimal():
            return script == _script_id() or birth == _birth(pid)
    return False


def _lock(file: IO[bytes], *, release: bool = False) -> bool:
    """Return False if another thread or process has the lock."""
    file.seek(0)
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK if release else msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_UN if release else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # Any other error comes from a file system without locks.
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True
