"""The recent clicks of a dataset as plain arrays, and as they were known at any time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdfm.data_contracts.manifest import Part
from gdfm.data_contracts.spec.model import COST, VALUE, RawColumn, Spec
from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import DAY_S

Floats = NDArray[np.float64]
Whole = NDArray[Any]

MEMORY_S = 28 * DAY_S
"""A forecast learns from the open clicks, and from those of so long before them."""
MOST_SEGMENTS = 100_000

_REFUNDS = pl.Schema(
    {
        "click_id": pl.Int64(),
        "refund_time_s": pl.Int64(),
        "value": pl.Float64(),
        "is_whole": pl.Boolean(),
    }
)


@dataclass(frozen=True)
class Recent:
    """Consecutive clicks in time order, with what was known of them at `now_s`."""

    spec: Spec
    now_s: int
    first_click_id: int
    time_s: Whole
    segment: Whole
    """Its row in `segments`."""
    segments: pl.DataFrame
    sales: pl.DataFrame
    """`click_id`, `delay_s` and `value` of the conversions."""
    refunds: pl.DataFrame
    cost: Floats | None
    p: Floats | None = None
    """NaN where the model gave no score."""

    def __len__(self) -> int:
        return len(self.time_s)

    @property
    def segment_count(self) -> int:
        return max(1, len(self.segments))

    @cached_property
    def age_s(self) -> Whole:
        return self.now_s - self.time_s

    @cached_property
    def sold(self) -> Whole:
        """The places of the clicks that have converted."""
        return (self.sales["click_id"] - self.first_click_id).to_numpy()

    @cached_property
    def delay_s(self) -> Whole:
        return self.sales["delay_s"].to_numpy()

    @cached_property
    def value(self) -> Floats:
        """Of each sale; NaN if unknown."""
        return self.sales["value"].to_numpy()

    @cached_property
    def open(self) -> Whole:
        """The places of the clicks that may yet convert."""
        first = self.time_s.searchsorted(self.now_s - self.spec.label_window_s, "right")
        is_open = np.ones(len(self) - first, bool)
        is_open[self.sold[self.sold >= first] - first] = False
        return np.flatnonzero(is_open) + first

    def between(self, from_s: int, now_s: int) -> "Recent":
        """The clicks of this time, without what became known after it."""
        first, end = self.time_s.searchsorted([from_s, now_s + 1]).tolist()
        is_inside = (self.sold >= first) & (self.sold < end)
        sales = self.sales.filter(is_inside & (self.time_s[self.sold] + self.delay_s <= now_s))
        first_id = self.first_click_id + first
        return replace(
            self,
            now_s=now_s,
            first_click_id=first_id,
            time_s=self.time_s[first:end],
            segment=self.segment[first:end],
            sales=sales,
            refunds=self.refunds.filter(
                pl.col("refund_time_s") <= now_s, pl.col("click_id") >= first_id
            ),
            cost=None if self.cost is None else self.cost[first:end],
            p=None if self.p is None else self.p[first:end],
        )

    def by_segment(self, places: Whole, amounts: Floats | None = None) -> Floats:
        return total(self.segment[places], amounts, self.segment_count)


def total(groups: Whole, amounts: Floats | None, size: int) -> Floats:
    """Of each group, or its count."""
    return np.bincount(groups, amounts, size).astype(np.float64, copy=False)


def learning_start_s(spec: Spec, last_click_s: int) -> int:
    return last_click_s - spec.label_window_s - MEMORY_S + 1


def read_columns(version: Version, parts: list[Part], table: str, names: list[str]) -> pl.DataFrame:
    paths = [version.path(part.files[table]) for part in parts]
    return pl.scan_parquet(paths, glob=False, hive_partitioning=False).select(names).collect()


def read_recent(version: Version, by: list[RawColumn], from_s: int) -> Recent:
    manifest, spec = version.manifest, version.manifest.spec
    parts = [part for part in manifest.parts if part.last_time_s >= from_s]
    names = ["click_time_s", *(column.name for column in by), *[COST] * spec.has_cost]
    clicks = read_columns(version, parts, "clicks", names)
    skipped = clicks["click_time_s"].search_sorted(from_s)
    clicks, first_id = clicks.slice(skipped), parts[0].first_click_id + skipped

    names = ["conversion_delay_s", *[VALUE] * spec.has_value]
    outcomes = read_columns(version, parts, "outcomes", names).slice(skipped)
    sales = outcomes.select(
        click_id=pl.int_range(first_id, first_id + len(outcomes), dtype=pl.Int64),
        delay_s="conversion_delay_s",
        value=VALUE if spec.has_value else pl.lit(None, pl.Float64),
    ).drop_nulls("delay_s")

    refunds = _REFUNDS.to_frame()
    if paths := list(map(version.path, manifest.refund_files_since(from_s))):
        stored = pl.scan_parquet(paths, glob=False, hive_partitioning=False)
        counts = pl.col("fate").is_in(["counted", "capped"]) & (pl.col("click_id") >= first_id)
        refunds = stored.filter(counts).select(*_REFUNDS).collect()
    return Recent(
        spec,
        manifest.complete_until,
        first_id,
        clicks["click_time_s"].to_numpy(),
        *_segments(clicks, by),
        sales,
        refunds,
        clicks[COST].to_numpy() if spec.has_cost else None,
    )


def _segments(clicks: pl.DataFrame, by: list[RawColumn]) -> tuple[Whole, pl.DataFrame]:
    """Numbered in the order of their first clicks."""
    codes = np.zeros(len(clicks), np.int64)
    if not by:
        return codes, pl.DataFrame()
    for place, column in enumerate(by):
        its = _numbered(clicks[column.name])
        codes = _numbered(pl.Series(codes * (its.max() + 1) + its)) if place else its
    if (count := codes.max() + 1) > MOST_SEGMENTS:
        raise GdfmError(
            f"--by gives {count:,} segments, and the limit is {MOST_SEGMENTS:,}. Group by fewer "
            "columns, or by one with fewer values."
        )
    firsts = np.maximum.accumulate(codes).searchsorted(np.arange(count))
    segments = clicks[firsts].select(column.name for column in by)
    return codes, segments.with_columns(
        pl.Series(c.name, [None if n is None else f"{n:08x}" for n in segments[c.name]], pl.String)
        for c in by
        if c.kind == "hash"
    )


def _numbered(values: pl.Series) -> Whole:
    array = values.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    codes: Whole = array.dictionary_encode(null_encoding="encode").indices.to_numpy()
    return codes.astype(np.int64)
