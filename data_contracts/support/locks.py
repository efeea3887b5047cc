"""Keeps writers apart, and tells a writer whether anyone is reading.

Linux passes a `flock` on to an NFS server only for a regular file, which must be open for writing
to be locked exclusively. Some other mounts have no such locks at all.
"""

import errno
import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from gdfm.data_contracts.support.errors import BusyError

READERS = ".readers"
SOFT_LOCK = ".gdfm-lock"
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def lock_writers_out(marker: Path, wait_s: float) -> BaseFileLock:
    """Makes `marker`. Without `flock`, another file is the lock for as long as it exists."""
    folder, soft = marker.parent, marker.with_name(SOFT_LOCK)
    lock: BaseFileLock = FileLock(marker, fallback_to_soft=False)
    try:
        try:
            lock.acquire(wait_s)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            marker.touch()
            lock = SoftFileLock(soft)
            lock.acquire(wait_s)
    except Timeout:
        if_dead = f" If its machine has died, delete {soft}." if soft.exists() else ""
        raise BusyError(
            f"Another gdfm process is writing {folder}. Wait for it to finish.{if_dead}"
        ) from None
    return lock


class Reading:
    """While one exists, writers leave the files of earlier versions in `folder` alone."""

    def __init__(self, folder: Path) -> None:
        for path in (folder, folder / READERS):  # format 1 has only the first
            with suppress(OSError):  # a missing folder is reported by whoever reads it
                handle = os.open(path, os.O_RDONLY)
                weakref.finalize(self, os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_SH)


@contextmanager
def without_readers(folder: Path) -> Iterator[bool | None]:
    """Whether nobody is `Reading`, and so nobody starts before the block ends. None if unknown."""
    with ExitStack() as stack:
        answers: list[bool] = []
        for path, mode in ((folder, os.O_RDONLY), (folder / READERS, os.O_RDWR)):
            try:
                handle = os.open(path, mode)
                stack.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                answers.append(True)
            except BlockingIOError:
                answers.append(False)
            except OSError:
                continue
        yield all(answers) if answers else None
