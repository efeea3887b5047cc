"""Exclusive, all-or-nothing writing of an output folder."""

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, get_args

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import read_json
from gdfm.data_contracts.support.locks import SOFT_LOCK, lock_writers_out
from gdfm.data_contracts.support.publishing import finish_publishing

Kind = Literal["dataset", "run", "comparison", "report", "export", "models", "rebuild"]

_INDEXES = {
    "dataset": ("manifest.json", "version_id"),
    "run": ("metrics.json", "pr_auc"),
    "models": ("published.json", "versions"),
}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DENIED = (errno.EACCES, errno.EPERM, errno.EROFS)
_FULL_DISK_BYTES = 2**20


def is_ours(folder: Path, kind: Kind) -> bool:
    """Whether gdfm made `folder` for this kind of output."""
    if (folder / _marker(kind)).exists():
        return True
    try:  # copying with a shell glob leaves the hidden marker behind
        if any((folder / _marker(other)).exists() for other in get_args(Kind)):
            return False
        name, key = _INDEXES[kind]
        return {"format_version", key} <= set(read_json(folder / name))
    except (KeyError, OSError, ValueError, TypeError):
        return False


def check_is_local(path: Path) -> None:
    """Refuse a URL, which as a path would name a folder such as `s3:`."""
    if url := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):(?:/|$)(.*)", path.as_posix()):
        raise GdfmError(
            f"{url[1]}://{url[2]} is a URL, and gdfm writes only to a local or mounted disk.\n"
            "Give a path, and copy the result from there."
        )


@contextmanager
def claim_output(folder: Path, kind: Kind, wait_s: float = 0) -> Iterator[Path]:
    """Lock `folder` and yield a scratch folder on the same disk, from which files can be renamed.

    A folder that was made here and got no output is removed again.
    """
    check_is_local(folder)
    with _naming_denials(folder), _claim(folder, kind, wait_s) as scratch:
        yield scratch


@contextmanager
def scratch_beside(file: Path) -> Iterator[Path]:
    """A folder from which files can be renamed to that one's."""
    check_is_local(file)
    with _naming_denials(file.parent.absolute()):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{file.name}.", dir=file.parent) as scratch:
            yield Path(scratch)


@contextmanager
def _naming_denials(folder: Path) -> Iterator[None]:
    """While `folder` is being written."""
    try:
        yield
    except OSError as error:
        path = Path(error.filename if isinstance(error.filename, str) else folder).resolve()
        is_its = path.is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(path)
        if error.errno not in _DENIED or not is_its:
            raise
        raise GdfmError(
            f"{folder} cannot be written ({error.strerror}). Make it writable, or use another."
        ) from error


@contextmanager
def _claim(folder: Path, kind: Kind, wait_s: float) -> Iterator[Path]:
    existed = folder.exists()
    if existed and not folder.is_dir():
        raise GdfmError(f"{folder} is a file. Name a new or empty folder.")
    if existed and any(folder.iterdir()) and not is_ours(folder, kind):
        raise GdfmError(
            f"{folder} holds files and is not a gdfm {kind}, so it is left alone.\n"
            "Name a new or empty folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    marker, scratch = folder / _marker(kind), folder / ".scratch"
    lock = lock_writers_out(marker, wait_s)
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
        if is_empty := {path.name for path in folder.iterdir()} <= {marker.name, SOFT_LOCK}:
            marker.unlink(missing_ok=True)
        lock.release()  # NFS keeps a deleted file under another name until it is closed
        if is_empty and not existed:
            with suppress(OSError):
                folder.rmdir()


def _is_out_of_space(error: BaseException | None, folder: Path) -> bool:
    """Each library has its own way to say so, and some clear up before we can look."""
    while error and not isinstance(error, GdfmError):
        if any(os.strerror(code) in str(error) for code in _NO_ROOM):
            return True
        error = error.__cause__ or error.__context__
    return error is None and shutil.disk_usage(folder).free < _FULL_DISK_BYTES


def _marker(kind: str) -> str:
    return f".gdfm-{kind}"
