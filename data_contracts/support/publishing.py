"""Puts finished files in place, so that a reader sees all of the old ones or all of the new."""

import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_SWAP = ".swap"
_SYNCING_THREADS = 8


def publish_file(source: Path, target: Path) -> None:
    """Put a file in place in one step, once its bytes are on the disk."""
    sync(source)
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
    sync(target.parent)


def publish_files(source: Path, target: Path, names: Sequence[str]) -> None:
    """`publish_file` for many paths below two folders. The disk takes them faster together."""
    folders = {(target / name).parent for name in names}
    with ThreadPoolExecutor(_SYNCING_THREADS) as pool:
        list(pool.map(sync, (source / name for name in names)))
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (source / name).replace(target / name)
        list(pool.map(sync, folders | {folder.parent for folder in folders}))


def publish_folder(source: Path, target: Path) -> None:
    """Swap a folder in. What it replaces is left beside `source`, in the scratch folder."""
    if target.exists():
        target.rename(source.with_name(f"old-{source.name}"))
    source.rename(target)


def publish_together(source: Path, target: Path, names: Sequence[str]) -> None:
    """Move several files from one folder to another, as one step.

    For a moment each name is a symbolic link through one more link, which points first at the old
    files and then at the new. Afterwards they are plain files again.
    """
    finish_publishing(target)
    swap = target / _SWAP
    for folder in ("old", "new"):
        (swap / folder).mkdir(parents=True)
    for name in names:
        publish_file(source / name, swap / "new" / name)
    try:
        for name in names:
            if (target / name).exists():
                os.link(target / name, swap / "old" / name)
        _link(swap / "current", "old", swap)
    except OSError:  # a file system without links can only do it one file at a time
        for name in names:
            (swap / "new" / name).replace(target / name)
    else:
        for name in names:
            _link(target / name, f"{_SWAP}/current/{name}", swap)
        sync(target)
        _link(swap / "current", "new", swap)
        sync(swap)
    finish_publishing(target)


def finish_publishing(folder: Path) -> None:
    """Turn the links of `publish_together` into files, also after a writer was killed."""
    swap = folder / _SWAP
    if not swap.exists():
        return
    for path in folder.iterdir():
        if path.is_symlink() and path.readlink().parts[0] == _SWAP:
            if path.exists():
                (swap / "current" / path.name).replace(path)
            else:
                path.unlink()
    sync(folder)
    shutil.rmtree(swap)


def _link(path: Path, to: str, swap: Path) -> None:
    (swap / "link").symlink_to(to)
    (swap / "link").replace(path)


def sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
