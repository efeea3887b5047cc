"""Regroups more rows than fit in memory: written in any order, read back by ranges of a key.

Every shard reads a slice of every block, so that part of the work grows with the square of the
rows. It is a tenth of the time at 100M rows.
"""

import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.ordering import in_order, sort_order

# A file is read by whole batches. If its rows came in no order, every range has only a few.
_BATCH_ROWS, _SCATTERED_BATCH_ROWS = 65_536, 4_096
_SHARD_ROWS, _FEW_SHARDS = 160_000, 64
BUCKETS = 4093  # a prime, so that ids in steps of 2 or 10 spread evenly too
Keys = NDArray[np.int64]


@dataclass(frozen=True)
class Run:
    """One Arrow file, sorted by key."""

    path: Path
    keys: NDArray[np.int64]
    """Its distinct keys, ascending."""
    starts: NDArray[np.int64]
    """The row at which each key starts, and then the number of rows."""
    narrowed: dict[str, pl.DataType]
    """The true types of the columns that it holds in less room."""
    batch_rows: int
    text_bytes: int
    columns: list[str]

    @property
    def rows(self) -> int:
        return int(self.starts[-1])

    @property
    def span(self) -> "KeyRange":
        return KeyRange(int(self.keys[0]), int(self.keys[-1]), self.rows)

    def counts(self, within: "KeyRange") -> tuple[Keys, Keys]:
        """Return its keys within a range, and the rows of each."""
        first, end = self.keys.searchsorted((within.first, within.last + 1))
        return self.keys[first:end], np.diff(self.starts[first : end + 1])


@dataclass(frozen=True)
class KeyRange:
    first: int
    last: int
    rows: int


ALL_KEYS = KeyRange(-(2**62), 2**62, 0)


def rows_in(runs: Sequence[Run], keys: KeyRange) -> int:
    ends = (run.starts[run.keys.searchsorted((keys.first, keys.last + 1))] for run in runs)
    return sum(int(end - start) for start, end in ends)


def fresh_folder(folder: Path) -> Path:
    """An empty folder, so that a step which is tried again starts clean."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def write_run(path: Path, rows: pl.DataFrame, key: pl.Expr) -> Run:
    """Integers take half the room where they fit, and a column without values takes none."""
    keys = rows.select(key).to_series()
    narrow = [its for column in rows if (its := _narrowed(column)) is not None]
    narrowed = {column.name: rows[column.name].dtype for column in narrow}
    rows = rows.with_columns(narrow)
    batch_rows = _BATCH_ROWS
    if not keys.is_sorted():
        order = sort_order(keys.to_frame())
        rows, keys, batch_rows = rows[order], keys.gather(order), _SCATTERED_BATCH_ROWS
    table = rows.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    with pa.ipc.new_file(str(path), table.schema) as file:
        file.write_table(table, batch_rows)
    lengths, values = keys.rle().struct.unnest()
    starts = np.concatenate([[0], np.cumsum(lengths.to_numpy(), dtype=np.int64)])
    text_bytes = sum(text.str.len_bytes().sum() for text in rows if text.dtype == pl.String)
    distinct = values.to_numpy().astype(np.int64)
    return Run(path, distinct, starts, narrowed, batch_rows, int(text_bytes), rows.columns)


def delete_runs(runs: Sequence[Run], but: Sequence[Run] = ()) -> None:
    """Frees their disk. Done soon enough, it also spares the disk from ever writing them."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(Path.unlink, {run.path for run in runs} - {run.path for run in but}))


def plan_ranges(runs: Sequence[Run], most_rows: int) -> list[KeyRange]:
    return cut_ranges(*count_keys([run.counts(ALL_KEYS) for run in runs]), most_rows)


def count_keys(counts: Sequence[tuple[Keys, Keys]]) -> tuple[Keys, Keys]:
    """Add up several counts by key, and leave out the keys that come to none."""
    all_keys, all_sizes = (
        np.concatenate([np.zeros(0, np.int64), *(pair[n] for pair in counts)]) for n in (0, 1)
    )
    keys, inverse = np.unique(all_keys, return_inverse=True)
    sizes = np.bincount(inverse, all_sizes).astype(np.int64)
    return keys[sizes > 0], sizes[sizes > 0]


def cut_ranges(
    keys: Keys, sizes: Keys, most_rows: int, pages: Callable[[Keys], Keys] = np.zeros_like
) -> list[KeyRange]:
    """Cover the keys with ranges of at most `most_rows`, unless one key alone has more.

    `pages` gives each key a number that never falls, and the keys of a range share theirs.
    """
    rows_before, page = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]), pages(keys)
    ranges, start = [], 0
    while start < len(keys):
        fitting_end = rows_before.searchsorted(rows_before[start] + most_rows, "right") - 1
        end = max(start + 1, int(min(fitting_end, page.searchsorted(page[start], "right"))))
        rows = int(rows_before[end] - rows_before[start])
        ranges.append(KeyRange(int(keys[start]), int(keys[end - 1]), rows))
        start = end
    return ranges


def plan_shards(
    engine: Engine, runs: Sequence[Run], what: str, rows_in_one: int = 1
) -> list[KeyRange]:
    """Ranges of buckets, of a size that several threads can each hold.

    Small shards are quicker to sort. But every part reads from every shard, so there are few.
    `rows_in_one` of narrow rows take the memory of a usual one.
    """
    wanted = max(_SHARD_ROWS, sum(run.rows for run in runs) // _FEW_SHARDS)
    shards = plan_ranges(runs, min(wanted, engine.most_rows_in_memory // 4))
    engine.check_fit(max((shard.rows for shard in shards), default=0), what, rows_in_one)
    return shards


def read_run(run: Run, columns: list[str] | None = None) -> pl.DataFrame:
    return read_range([run], ALL_KEYS, columns)


def read_range(
    runs: Sequence[Run],
    keys: KeyRange,
    columns: list[str] | None = None,
    order: Sequence[str] = (),
) -> pl.DataFrame:
    """The rows of a range, run by run or in `order`."""
    pieces, narrowed = list[pa.Table](), dict[str, pl.DataType]()
    for run in runs:
        start, end = run.starts[run.keys.searchsorted((keys.first, keys.last + 1))]
        if end > start or (run is runs[-1] and not pieces):
            pieces.append(_read_rows(run, int(start), int(end), columns))
            narrowed |= run.narrowed
    joined = pa.concat_tables(pieces, promote_options="permissive").combine_chunks()
    pieces.clear()
    rows = pl.DataFrame(joined)
    rows = in_order(rows, rows.select(order))
    return rows.cast({name: kind for name, kind in narrowed.items() if name in rows})


def _narrowed(column: pl.Series) -> pl.Series | None:
    if column.null_count() == len(column) > 0 and column.dtype != pl.Null:
        return pl.repeat(None, len(column), eager=True).alias(column.name)
    if column.dtype != pl.Int64:
        return None
    lowest, highest = cast(int | None, column.min()), cast(int | None, column.max())
    fits = (lowest or 0) >= -(2**31) and (highest or 0) < 2**31
    return column.cast(pl.Int32) if fits else None


def _read_rows(run: Run, start: int, end: int, columns: list[str] | None) -> pa.Table:
    numbers = range(start // run.batch_rows, -(-end // run.batch_rows)) if end > start else ()
    fields = [run.columns.index(name) for name in columns or ()]
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields or None)
    with pa.OSFile(str(run.path)) as file:
        reader = pa.ipc.open_file(file, options=options)
        batches = [reader.get_batch(number) for number in numbers]
    rows = pa.Table.from_batches(batches, reader.schema).slice(start % run.batch_rows, end - start)
    return rows.select(columns) if columns else rows
