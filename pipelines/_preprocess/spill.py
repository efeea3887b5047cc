"""Regroups more rows than fit in memory: written in any order, read back by ranges of a key."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from gdfm.pipelines._preprocess.ordering import in_order, sort_order


@dataclass(frozen=True)
class Run:
    """One Arrow file, sorted by key."""

    path: Path
    keys: NDArray[np.int64]
    """Its distinct keys, ascending."""
    starts: NDArray[np.int64]
    """The row at which each key starts, and then the number of rows."""
    narrowed: frozenset[str]
    """The 64-bit columns that it holds in 32."""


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
    """Integers take half the room on disk where they fit, which most do."""
    keys = rows.select(key).to_series()
    narrowed = frozenset(column.name for column in rows.iter_columns() if _fits_32_bits(column))
    rows = rows.cast(dict.fromkeys(narrowed, pl.Int32))
    if not keys.is_sorted():
        order = sort_order(keys.to_frame())
        rows, keys = rows[order], keys.gather(order)
    rows.write_ipc(path, compat_level=pl.CompatLevel.oldest(), record_batch_size=max(1, len(rows)))
    lengths, values = keys.rle().struct.unnest()
    starts = np.concatenate([[0], np.cumsum(lengths.to_numpy(), dtype=np.int64)])
    return Run(path, values.to_numpy().astype(np.int64), starts, narrowed)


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
    runs: Sequence[Run],
    keys: KeyRange,
    columns: list[str] | None = None,
    order: Sequence[str] = (),
) -> pl.DataFrame:
    """The rows of a range, run by run or in `order`. Files are mapped, so only those are read."""
    pieces, narrowed = list[pa.Table](), set[str]()
    for run in runs:
        start, end = run.starts[run.keys.searchsorted((keys.first, keys.last + 1))]
        if end > start or (run is runs[-1] and not pieces):
            pieces.append(_read_rows(run.path, start, end, columns))
            narrowed |= run.narrowed
    joined = pa.concat_tables(pieces, promote_options="permissive").combine_chunks()
    rows = pl.DataFrame(joined)
    rows = in_order(rows, rows.select(order))
    return rows.cast(dict.fromkeys(narrowed.intersection(rows.columns), pl.Int64))


def _fits_32_bits(column: pl.Series) -> bool:
    if column.dtype != pl.Int64:
        return False
    lowest, highest = cast(int | None, column.min()), cast(int | None, column.max())
    return (lowest or 0) >= -(2**31) and (highest or 0) < 2**31


def _read_rows(path: Path, start: int, end: int, columns: list[str] | None) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        rows = pa.ipc.open_file(file).read_all().slice(start, end - start)
    rows = rows.select(columns) if columns else rows
    if end == start:
        return rows.schema.empty_table()
    # A copy, so that the file is unmapped: the system maps megabytes around each byte touched.
    return pa.table(pa.concat_batches(rows.to_batches()))
