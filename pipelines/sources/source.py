"""One file of a log, wherever it lies."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from urllib.parse import unquote

import polars as pl

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Source:
    name: str
    size: int
    stamp: str
    """It changes whenever the content does."""
    open: Callable[[], io.BufferedReader]
    path: Path | None = None
    """Of a file on this machine."""
    constants: Mapping[str, str | None] = field(default_factory=dict)
    """Columns that the file may lack, since all its rows have one value: its partition's."""
    live_rows: pl.Series | None = None
    """False for each row that its table has deleted. It may end before the file does."""
    table: str = ""
    """The absolute name of its Delta table, if it is in one."""

    @property
    def is_pipe(self) -> bool:
        """Whether it can be read only once."""
        return self.path is not None and not self.path.is_file()

    @property
    def full_name(self) -> str:
        return str(self.path.absolute()) if self.path else self.name

    @property
    def location(self) -> str:
        """It is the same however the file's folder is named."""
        return str(self.path.parent.resolve() / self.path.name) if self.path else self.name


def local_source(path: Path) -> Source:
    status = path.stat()
    stamp = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    partitions = partitions_in(str(path.absolute()))
    return Source(str(path), status.st_size, stamp, lambda: path.open("rb"), path, partitions)


def partitions_in(name: str) -> dict[str, str | None]:
    """The values that folders such as `country=DE` give to a file."""
    pairs = (folder.partition("=") for folder in PurePath(name).parent.parts)
    return {
        unquote(key): None if value == _NULL_PARTITION else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }
