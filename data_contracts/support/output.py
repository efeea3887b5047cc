"""Exclusive, all-or-nothing writing of an output folder."""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

from filelock import FileLock, Timeout

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.publishing import finish_publishing

Kind = Literal["dataset", "run", "comparison", "report", "export", "models"]

_INDEXES = {
    "dataset": ("manifest.json", "version_id"),
    "run": ("metrics.json", "pr_auc"),
    "models": ("published.json", "versions"),
}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FULL_DISK_BYTES = 2**20


def is_ours(folder: Path, kind: Kind) -> bool:
    """Whether gdfm made `folder` for this kind of output."""
    if (folder / _marker(kind)).exists():
        return True
    try:  # copying with a shell glob leaves the hidden marker behind
        if any((folder / _marker(other)).exists() for other in get_args(Kind)):
            return False
        name, key = _INDEXES[kind]
        return {"format_version", key} <= set(json.loads((folder / name).read_bytes()))
    except (KeyError, OSError, ValueError, TypeError):
        return False


@contextmanager
def claim_output(folder: Path, kind: Kind) -> Iterator[Path]:
    """Lock `folder` and yield a scratch folder on the same disk, from which files can be renamed.

    A folder that was made here and got no output is removed again.
    """
    existed = folder.exists()
    if existed and not folder.is_dir():
        raise GdfmError(f"{folder} is a file. Give --out a new or empty folder.")
    if existed and any(folder.iterdir()) and not is_ours(folder, kind):
        raise GdfmError(
            f"{folder} holds files and is not a gdfm {kind}, so it is left alone.\n"
            "Give --out a new or empty folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    marker, scratch = folder / _marker(kind), folder / ".scratch"
    lock = FileLock(marker, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise GdfmError(
            f"Another gdfm process is writing {folder}. Wait for it to finish."
        ) from None
    try:
        shutil.rmtree(scratch, ignore_errors=True)  # left by a writer that was killed
        finish_publishing(folder)
        scratch.mkdir()
        yield scratch
    except Exception as error:
        if _is_out_of_space(error, folder):
            raise GdfmError(
                f"The disk of {folder} is full. Nothing is lost: free space, and run it again."
            ) from error
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if list(folder.iterdir()) == [marker]:
            marker.unlink()
            if not existed:
                folder.rmdir()
        lock.release()


def _is_out_of_space(error: BaseException | None, folder: Path) -> bool:
    """Each library has its own way to say so, and some clear up before we can look."""
    while error and not isinstance(error, GdfmError):
        if any(os.strerror(code) in str(error) for code in _NO_ROOM):
            return True
        error = error.__cause__ or error.__context__
    return error is None and shutil.disk_usage(folder).free < _FULL_DISK_BYTES


def _marker(kind: str) -> str:
    return f".gdfm-{kind}"
