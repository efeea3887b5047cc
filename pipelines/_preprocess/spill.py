"""Regroups more rows than fit in memory: written in any order, read back by ranges of a key."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray


@dataclass(frozen=True)
class Run:
    """One Arrow file, sorted by key."""

    path: Path
    keys: NDArray[np.int64]
    """Its distinct keys, ascending."""
    starts: NDArray[np.int64]
    """The row at which each key starts, and then the number of rows."""


@dataclass(frozen=True)
class KeyRange:
    first: int
    last: int
    rows: int


def fresh_folder(folder: Path) -> Path:
    """An empty folder, so that a step which is tried again starts clean."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def write_run(path: Path, rows: pl.DataFrame, key: pl.Expr) -> Run:
    keys = rows.select(key).to_series()
    if not keys.is_sorted():
        order = keys.arg_sort()
        rows, keys = rows[order], keys.gather(order)
    rows.write_ipc(path, compat_level=pl.CompatLevel.oldest())
    lengths, values = keys.rle().struct.unnest()
    starts = np.concatenate([[0], np.cumsum(lengths.to_numpy(), dtype=np.int64)])
    return Run(path, values.to_numpy().astype(np.int64), starts)


def plan_ranges(
    runs: Sequence[Run], most_rows: int, page: Callable[[int], object] = lambda _: None
) -> list[KeyRange]:
    """Cover the keys with ranges of at most `most_rows`, unless one key alone has more.

    The keys of a range share their `page`.
    """
    if not runs:
        return []
    keys, inverse = np.unique(np.concatenate([run.keys for run in runs]), return_inverse=True)
    sizes = np.bincount(inverse, np.concatenate([np.diff(run.starts) for run in runs]))
    ranges: list[KeyRange] = []
    for key, rows in zip(keys.tolist(), sizes.astype(np.int64).tolist(), strict=True):
        last = ranges[-1] if ranges else None
        if last and page(last.first) == page(key) and last.rows + rows <= most_rows:
            ranges[-1] = KeyRange(last.first, key, last.rows + rows)
        else:
            ranges.append(KeyRange(key, key, rows))
    return ranges


def read_range(
    runs: Sequence[Run], keys: KeyRange, columns: list[str] | None = None
) -> pl.DataFrame:
    """The rows of a range, run by run. Files are mapped, so only those rows are read."""
    pieces = []
    for run in runs:
        start, end = run.starts[np.searchsorted(run.keys, [keys.first, keys.last + 1])]
        if end > start:
            pieces.append(_read_rows(run.path, start, end, columns))
    if not pieces:
        with pa.memory_map(str(runs[0].path)) as file:
            empty = pl.DataFrame(pa.ipc.open_file(file).schema.empty_table())
        return empty.select(columns) if columns else empty
    return pl.DataFrame(pa.concat_batches(pieces))


def _read_rows(path: Path, start: int, end: int, columns: list[str] | None) -> pa.RecordBatch:
    with pa.memory_map(str(path)) as file:
        rows = pa.ipc.open_file(file).read_all().slice(start, end - start)
    # A copy, so that the file is unmapped: the system maps megabytes around each byte touched.
    return pa.concat_batches((rows.select(columns) if columns else rows).to_batches())
