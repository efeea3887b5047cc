"""Tells a simulated log from a real one, by a hidden note beside it."""

from pathlib import Path


def mark_simulated(log: Path) -> None:
    _note(log).write_text(_stamp(log))


def is_simulated(log: Path) -> bool:
    """False too if the file has been replaced since, as by a download of the same name."""
    return _note(log).is_file() and _note(log).read_text() == _stamp(log)


def _note(log: Path) -> Path:
    return log.with_name(f".{log.name}.simulated")


def _stamp(log: Path) -> str:
    status = log.stat()
    return f"{status.st_size} {status.st_mtime_ns}\n"
