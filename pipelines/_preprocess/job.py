"""What every step of one preprocessing run shares: its checked options and its resources."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import duckdb
import polars as pl

from gdfm.data_contracts._errors import GdfmError
from gdfm.data_contracts._spec import Spec, parse_duration
from gdfm.sql._loader import open_duckdb, render, run

Item = TypeVar("Item")
Result = TypeVar("Result")

FOREVER_S = 2**62
_LEAST_MEMORY_BYTES = 100 * 10**6
_BYTES_PER_WORKER = 750 * 10**6
_BYTES_PER_ROW = 400


@dataclass(frozen=True)
class Job:
    spec: Spec
    protocol: str
    sources: list[Path]
    out: Path
    scratch: Path
    until_s: int
    memory_bytes: int
    max_bad_share: float
    version_id: str
    database: duckdb.DuckDBPyConnection

    @property
    def built(self) -> Path:
        """Where the dataset is put together, to be validated there before it is published."""
        return self.scratch / "dataset"

    @property
    def workers(self) -> int:
        return max(1, min(os.cpu_count() or 1, self.memory_bytes // _BYTES_PER_WORKER))

    @property
    def most_rows_in_memory(self) -> int:
        return self.memory_bytes // _BYTES_PER_ROW

    @contextmanager
    def cursor(self, **frames: pl.DataFrame) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection for one thread, on which each frame is a table of that name."""
        with self.database.cursor() as cursor:
            for name, frame in frames.items():
                cursor.register(name, frame.to_arrow())
            yield cursor

    def query(
        self, name: str, frames: dict[str, pl.DataFrame], /, **values: object
    ) -> pl.DataFrame:
        """Run `sql/<name>.sql` over `frames`."""
        values |= {"is_strict": self.protocol == "strict", "until_s": self.until_s}
        with self.cursor(**frames) as cursor:
            rows: pl.DataFrame = run(cursor, render(name, self.spec), self.spec, **values).pl()
        return rows

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Results in order, from threads. Unlike `Executor.map`, it reads few items ahead."""
        with ThreadPoolExecutor(self.workers) as pool:
            running: deque[Future[Result]] = deque()
            for item in items:
                running.append(pool.submit(work, item))
                if len(running) > self.workers:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()


def open_database(scratch: Path, memory_bytes: int) -> duckdb.DuckDBPyConnection:
    # The other half is for the rows that Polars holds and for the libraries themselves.
    return open_duckdb(scratch / "duckdb", memory_limit=f"{memory_bytes // 2}B")


def parse_memory_limit(text: str) -> int:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)\s*([mgt])(i?)b?", text.strip().lower())
    if not match:
        raise GdfmError(f"--memory-limit {text!r} is not a size. Write one like 500MB or 2GB.")
    size = int(float(match[1]) * (1024 if match[3] else 1000) ** (2 + "mgt".index(match[2])))
    if size < _LEAST_MEMORY_BYTES:
        raise GdfmError(f"--memory-limit {text} is too small to work in. Give at least 100MB.")
    return size


def parse_until(until: int | str | None, spec: Spec) -> int:
    """A time on the log's clock, from seconds, a duration since its start, or ISO 8601."""
    if until is None:
        return FOREVER_S
    text = str(until).strip()
    if re.fullmatch(r"-?[0-9]{1,18}", text):
        until_s = int(text)
    elif re.fullmatch(r"[0-9]{1,9}\s*[a-zA-Z]+", text):
        until_s = spec.valid_from_s + parse_duration(text)
    else:
        until_s = _parse_date(text, spec)
    if until_s < spec.valid_from_s:
        raise GdfmError(f"--until {text} is before the log starts, at {spec.valid_from_s}.")
    return until_s


def _parse_date(text: str, spec: Spec) -> int:
    if spec.valid_from_s == 0:
        raise GdfmError(
            f"--until {text!r}: this log counts seconds from 0 and has no dates.\n"
            "Give whole seconds, or a duration such as 45d."
        )
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise GdfmError(
            f"--until {text!r} is not a time with a zone. Give Unix seconds, a duration since the "
            "log's start such as 5d, or a time such as 2017-11-30T00:00+08:00."
        )
    return int(moment.timestamp())
