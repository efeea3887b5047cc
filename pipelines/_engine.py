"""DuckDB, a scratch folder and worker threads, all within one memory limit."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import duckdb
import polars as pl

from gdfm.data_contracts._errors import GdfmError
from gdfm.data_contracts._spec import Spec
from gdfm.sql._loader import open_duckdb, render, run

Item = TypeVar("Item")
Result = TypeVar("Result")

_LEAST_MEMORY_BYTES = 100 * 10**6
_BYTES_PER_WORKER = 750 * 10**6
_BYTES_PER_ROW = 400


@dataclass(frozen=True)
class Engine:
    database: duckdb.DuckDBPyConnection
    scratch: Path
    memory_bytes: int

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
        self, name: str, spec: Spec, frames: dict[str, pl.DataFrame], /, **values: object
    ) -> pl.DataFrame:
        """Run `sql/<name>.sql` over `frames`."""
        with self.cursor(**frames) as cursor:
            rows: pl.DataFrame = run(cursor, render(name, spec), spec, **values).pl()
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


@contextmanager
def open_engine(scratch: Path, memory_limit: str = "2GB") -> Iterator[Engine]:
    memory_bytes = _parse_size(memory_limit)
    # The other half is for the rows that Polars holds and for the libraries themselves.
    with open_duckdb(scratch / "duckdb", memory_limit=f"{memory_bytes // 2}B") as database:
        try:
            yield Engine(database, scratch, memory_bytes)
        except duckdb.OutOfMemoryException as error:
            raise GdfmError(
                f"--memory-limit {memory_limit} is too small for this log. Raise it."
            ) from error


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)\s*([mgt])(i?)b?", text.strip().lower())
    if not match:
        raise GdfmError(f"--memory-limit {text!r} is not a size. Write one like 500MB or 2GB.")
    size = int(float(match[1]) * (1024 if match[3] else 1000) ** (2 + "mgt".index(match[2])))
    if size < _LEAST_MEMORY_BYTES:
        raise GdfmError(f"--memory-limit {text} is too small to work in. Give at least 100MB.")
    return size
