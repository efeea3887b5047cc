"""Our sort, regrouping and row finder against DuckDB's own, in turn, on simulated rows.

The sort and the scratch files are our own because they are faster. The row finder is our own for
what it catches: with its own casts DuckDB reads `1.5` as 2 and rejects nothing, and its reject
tables give no line to a row that a later rule refuses.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from measuring import simulated_log

from gdfm.data_contracts.spec.loading import load_spec
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.engine.ordering import sort_order
from gdfm.pipelines.engine.spill import fresh_folder, plan_ranges, read_range, write_run
from gdfm.pipelines.ingest.reading import read_log
from gdfm.pipelines.sources.source import local_source

SHARD_ROWS = 500_000
Work = Callable[[], int]
"""Returns a count, on which all the ways of doing it must agree."""


def events(rows: int) -> pl.DataFrame:
    """As wide as a Taobao click with its history, and in no order."""
    rng = np.random.default_rng(0)
    keys = {"time": 9 * 86_400, "user": 10**6, "item": 5 * 10**6, "category": 10**4}
    columns = {name: rng.integers(0, most, rows) for name, most in keys.items()}
    history = {f"past_{n}": rng.integers(0, 10**4, rows, dtype=np.uint16) for n in range(15)}
    return pl.DataFrame(columns | history)


def sorting(engine: Engine, rows: int) -> dict[str, Work]:
    shards, order = events(rows).iter_slices(SHARD_ROWS), ["time", "user", "item", "category"]
    shards = [shard.rechunk() for shard in shards]

    def by_duckdb(shard: pl.DataFrame) -> pl.DataFrame:
        with engine.cursor(shard=shard) as cursor:
            return cursor.sql(f"from shard order by {', '.join(order)}").pl()

    def each(sort: Callable[[pl.DataFrame], pl.DataFrame]) -> Work:
        return lambda: sum(engine.map(lambda shard: sort(shard)["user"][:100].sum(), shards))

    return {
        "ours": each(lambda shard: shard[sort_order(shard.select(order))]),
        "DuckDB's `order by`": each(by_duckdb),
        "Polars' `sort`": each(lambda shard: shard.sort(order)),
    }


def regrouping(engine: Engine, rows: int) -> dict[str, Work]:
    """Blocks in no order are written to disk, and read back a range of time at a time."""
    table = events(rows)
    blocks, parts = list(enumerate(table.iter_slices(SHARD_ROWS))), rows // SHARD_ROWS

    def ours() -> int:
        folder, minute = fresh_folder(engine.scratch / "runs"), pl.col("time") // 60
        runs = list(engine.map(lambda b: write_run(folder / str(b[0]), b[1], minute), blocks))
        ranges = plan_ranges(runs, SHARD_ROWS)
        return sum(engine.map(lambda keys: len(read_range(runs, keys)), ranges))

    def partitioned() -> int:
        folder = fresh_folder(engine.scratch / "partitions")
        with engine.cursor(events=table) as cursor:
            cursor.execute(
                f"copy (select *, time * {parts} // {9 * 86_400} as part from events) to '{folder}'"
                " (format parquet, partition_by part, compression uncompressed)"
            )
        return sum(engine.map(lambda part: len(pl.read_parquet(part)), folder.iterdir()))

    def sorted_whole() -> int:
        with engine.cursor(events=table) as cursor:
            batches = cursor.sql("from events order by time").to_arrow_reader(SHARD_ROWS)
            return sum(len(pl.DataFrame(batch)) for batch in batches)

    return {
        "ours": ours,
        "DuckDB's `partition_by`": partitioned,
        "DuckDB's `order by`": sorted_whole,
    }


def reading(engine: Engine, rows: int) -> dict[str, Work]:
    """A Criteo log, to typed rows and the lines of its bad ones. DuckDB skips our fingerprint."""
    lines = simulated_log(engine.scratch, "criteo", rows // 4).read_text().splitlines(keepends=True)
    lines[50_000::500_000] = ["7\t8\n"] * len(lines[50_000::500_000])
    path, spec = engine.scratch / "log.txt", load_spec("criteo")
    path.write_text("".join(lines))

    def ours() -> int:
        chunks = read_log(engine, local_source(path), spec)
        return sum(engine.map(lambda c: len(c[0].typed(c[1].split(), spec).faults), chunks))

    def with_reject_tables(numbers: str, select: str) -> Work:
        columns = {f"c{n}": numbers if n < 10 else "varchar" for n in range(19)}
        hashes = ", ".join(f"try_cast('0x' || c{n} as uinteger)" for n in range(10, 19))

        def work() -> int:
            with engine.cursor() as cursor:
                relation = cursor.sql(
                    f"select {select}, {hashes} from read_csv('{path}', delim = '\t',"
                    f" header = false, columns = {columns}, auto_detect = false,"
                    " store_rejects = true)"
                )
                for _ in relation.to_arrow_reader(SHARD_ROWS):
                    pass
                return cursor.sql("select count(distinct line) from reject_errors").fetchall()[0][0]

        return work

    numbers = [f"c{n}" for n in range(10)]
    checked = (f"if(regexp_full_match({n}, '-?[0-9]+'), {n}::bigint, null)" for n in numbers)
    return {
        "ours": ours,
        "DuckDB's `store_rejects`, which reads 1.5 as 2": with_reject_tables(
            "bigint", ", ".join(numbers)
        ),
        "the same, checking each number": with_reject_tables("varchar", ", ".join(checked)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Job | Way | Seconds | Over ours |\n| --- | --- | --- | --- |")
    for job in (sorting, regrouping, reading):
        with TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
            ways = job(engine, options.rows)
            seconds: dict[str, list[float]] = {name: [] for name in ways}
            for _ in range(options.rounds):
                counts = set()
                for name, work in ways.items():
                    started = time.perf_counter()
                    counts.add(work())
                    seconds[name].append(time.perf_counter() - started)
                assert len(counts) == 1, counts
        for name, times in seconds.items():
            ratio = median(
                theirs / ours for theirs, ours in zip(times, seconds["ours"], strict=True)
            )
            print(f"| {job.__name__} | {name} | {median(times):.1f} | {ratio:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
