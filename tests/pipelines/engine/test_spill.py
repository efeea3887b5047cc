"""Sorting and regrouping against Python's own sort."""

import random

import polars as pl
import pytest

from gdfm.pipelines.engine.ordering import sort_order
from gdfm.pipelines.engine.spill import KeyRange, read_range, write_run

EDGES = [-(2**63), -(2**31) - 1, -(2**31), -1, 0, 1, 2**31 - 1, 2**31, 2**63 - 1]


@pytest.mark.parametrize("seed", range(30))
def test_the_order_is_that_of_a_stable_sort(seed):
    rng = random.Random(seed)
    pools = [
        rng.choice([EDGES, [5], [rng.getrandbits(rng.randint(1, 62)) for _ in range(6)]])
        for _ in range(rng.randint(1, 4))
    ]
    rows = [tuple(map(rng.choice, pools)) for _ in range(rng.choice([0, 1, 2, 64, 500]))]
    keys = pl.DataFrame(rows, {f"k{n}": pl.Int64 for n in range(len(pools))}, orient="row")
    assert sort_order(keys).to_list() == sorted(range(len(rows)), key=rows.__getitem__)


def test_integers_come_back_whole_whether_or_not_a_file_narrowed_them(tmp_path):
    def run(name, values):
        rows = pl.DataFrame({"value": values}, {"value": pl.Int64}).with_columns(key=7)
        return write_run(tmp_path / name, rows, pl.col("key"))

    runs = [run(str(value), [value, None]) for value in EDGES] + [run("none", [])]
    for chosen in (runs, runs[2:7], runs[:1]):
        values = read_range(chosen, KeyRange(7, 7, 0))["value"]
        assert values.dtype == pl.Int64
        assert values.drop_nulls().to_list() == [int(r.path.name) for r in chosen if len(r.keys)]
    assert read_range(runs, KeyRange(8, 9, 0)).schema["value"] == pl.Int64
