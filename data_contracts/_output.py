"""Exclusive, all-or-nothing writing of an output folder."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from gdfm.data_contracts._errors import GdfmError

Kind = Literal["dataset", "run", "comparison", "report"]

_INDEXES = {"dataset": ("manifest.json", "version_id"), "run": ("metrics.json", "pr_auc")}


def is_ours(folder: Path, kind: Kind) -> bool:
    """Whether gdfm made `folder` for this kind of output."""
    if (folder / _marker(kind)).exists():
        return True
    try:  # copying with a shell glob leaves the hidden marker behind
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
            f"Another gdfm process is writing {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        shutil.rmtree(scratch, ignore_errors=True)  # left by a writer that was killed
        scratch.mkdir()
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if list(folder.iterdir()) == [marker]:
            marker.unlink()
            if not existed:
                folder.rmdir()
        lock.release()


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def publish_file(source: Path, target: Path) -> None:
    """Put a file in place in one step, once its bytes are on the disk."""
    with source.open("rb+") as file:
        os.fsync(file.fileno())
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def publish_folder(source: Path, target: Path) -> None:
    """Swap a folder in. What it replaces is left beside `source`, in the scratch folder."""
    if target.exists():
        target.rename(source.with_name(f"old-{source.name}"))
    source.rename(target)


def _marker(kind: str) -> str:
    return f".gdfm-{kind}"
