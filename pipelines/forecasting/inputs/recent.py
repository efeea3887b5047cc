"""The recent clicks of a dataset as plain arrays, and as they were known at any time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from gdfm.data_contracts.likely_delays import SHORTEST_DELAY, likely_delays_s
from gdfm.data_contracts.manifest import Part, files_of
from gdfm.data_contracts.spec.model import CONVERSION, COST, VALUE, RawColumn, Spec
from gdfm.data_contracts.store import Version
from gdfm.data_contracts.watermarks import Watermarks
from gdfm.data_contracts.withdrawals import WITHDRAWAL_MEMORY_S
from gdfm.pipelines.engine.tables import hashes_as_text
from gdfm.pipelines.forecasting.cohorts import check_segment_count
from gdfm.pipelines.forecasting.nowcasting.triangle import Floats, Integers

NO_ORDERS = pl.DataFrame(
    schema={"place": pl.Int64, "delay_s": pl.Int64, "value": pl.Float64, "known_s": pl.Int64}
)

_OUTCOMES = pl.Schema(
    {
        "conversion_delay_s": pl.Int64(),
        SHORTEST_DELAY: pl.Int64(),
        "click_id": pl.Int64(),
        VALUE: pl.Float64(),
        "conversion_known_time_s": pl.Int64(),
        "conversion_withdrawn_time_s": pl.Int64(),
        "withdrawn_delay_s": pl.Int64(),
        "withdrawn_value": pl.Float64(),
        "lost_delay_s": pl.Int64(),
    }
)
_REFUNDS = pl.Schema(
    {
        "click_id": pl.Int64(),
        "refund_time_s": pl.Int64(),
        "logged_time_s": pl.Int64(),
        "value": pl.Float64(),
        "is_whole": pl.Boolean(),
        "fate": pl.String(),
    }
)


@dataclass(frozen=True)
class Recent:
    """Consecutive clicks in time order, with what was known of them at `now_s`.

    A click's `place` is its index in these arrays. A sale is a conversion that is not withdrawn.
    """

    spec: Spec
    now_s: int
    watermark_s: int
    """Conversions were complete up to this time. Later clicks have not been watched at all."""
    watermarks: Watermarks
    click_id: Integers
    time_s: Integers
    segment: Integers
    """Each click's row in `segments`."""
    segments: pl.DataFrame
    conversions: pl.DataFrame
    """`place`, `delay_s`, `value`, `known_s` and any `withdrawn_s`, in the order of the clicks."""
    orders: pl.DataFrame
    """`place`, `delay_s`, `value` and `known_s` of the clicks that have several, by `known_s`."""
    refunds: pl.DataFrame
    """`place`, `refund_time_s`, `logged_time_s`, `value` and `is_whole`, for each refund."""
    cost: Floats | None
    lost_s: Floats | None = None
    """When each lead was lost, or NaN."""
    p: Floats | None = None
    """The model's score of each click, or NaN where it gave none."""
    losses: pl.DataFrame | None = None
    restatements: pl.DataFrame | None = None
    """For `as_of`, by `click_id`: when each loss became known, and each change of an amount."""

    def __len__(self) -> int:
        return len(self.time_s)

    @cached_property
    def age_s(self) -> Integers:
        """How long each click has been watched. It is negative past the watermark."""
        return self.watermark_s - self.time_s

    @property
    def open(self) -> Integers:
        """The places of the clicks that may yet have their first conversion."""
        is_open = self.age_s < self.spec.label_window_s
        is_open[self.conversions["place"].to_numpy()] = False
        if self.lost_s is not None:
            is_open &= ~(self.lost_s <= self.now_s)
        return np.flatnonzero(is_open)

    def as_of(self, now_s: int) -> "Recent":
        """Return the clicks up to this past time, with all as it had been reported by then."""
        if now_s >= self.now_s:  # at present, all that is stored is known
            return self
        end, withdrawn_s = int(self.time_s.searchsorted(now_s, "right")), pl.col("withdrawn_s")
        is_known = (pl.col("place") < end) & (pl.col("known_s") <= now_s)
        orders, conversions = self.orders.filter(is_known), self.conversions.filter(is_known)
        conversions = conversions.with_columns(pl.when(withdrawn_s <= now_s).then(withdrawn_s))
        lost_s = self.lost_s
        if lost_s is not None and self.losses is not None:
            unheard = self.losses.filter(pl.col("known_s") > now_s)["click_id"]
            lost_s = np.where(np.isin(self.click_id, unheard), np.nan, lost_s)
        return replace(
            self,
            now_s=now_s,
            watermark_s=min(self.watermark_s, self.watermarks.at(now_s)),
            click_id=self.click_id[:end],
            time_s=self.time_s[:end],
            segment=self.segment[:end],
            conversions=self._before_restatements(_worth(conversions, orders), now_s),
            orders=orders,
            refunds=self.refunds.filter(pl.col("place") < end, pl.col("refund_time_s") <= now_s),
            cost=None if self.cost is None else self.cost[:end],
            lost_s=None if lost_s is None else lost_s[:end],
            p=None if self.p is None else self.p[:end],
        )

    def _before_restatements(self, conversions: pl.DataFrame, now_s: int) -> pl.DataFrame:
        """Undo the later changes of amounts. An order whose first amount came later is blank."""
        if self.restatements is None:
            return conversions
        later = self.restatements.filter(pl.col("known_s") > now_s, pl.col("order_s") <= now_s)
        changes = later.group_by("click_id").agg(pl.sum("change"))
        ids = conversions.with_columns(click_id=self.click_id[conversions["place"].to_numpy()])
        value = (pl.col("value") - pl.col("change")).round(6)
        then = pl.when(pl.col("change").is_null()).then("value").when(value > 0).then(value)
        joined = ids.join(changes, "click_id", "left", maintain_order="left")
        return joined.with_columns(then).select(conversions.columns)

    def before_further_orders(self) -> pl.DataFrame:
        """Return the conversions with the value of only their first order."""
        return _worth(self.conversions, self.orders.filter(pl.col("place").is_first_distinct()))


def read_columns(version: Version, parts: list[Part], table: str, names: list[str]) -> pl.DataFrame:
    return scan_files(version, [part.files[table] for part in parts]).select(names).collect()


def read_withdrawal_lags_s(version: Version, from_s: int) -> Integers:
    """Return how long each withdrawn conversion had stood, in the parts from this time on."""
    parts = [part for part in version.manifest.parts if part.last_time_s >= from_s]
    outcomes = scan_files(version, [part.files["outcomes"] for part in parts], _OUTCOMES)
    withdrawn_s = pl.col("conversion_withdrawn_time_s")
    lags_s = outcomes.filter(withdrawn_s.is_not_null()).select(
        withdrawn_s - pl.col("conversion_known_time_s")
    )
    return lags_s.collect().to_series().to_numpy().clip(0, WITHDRAWAL_MEMORY_S)


def read_conversions(version: Version, part: Part, click_time_s: pl.Series) -> pl.DataFrame:
    """Read one part's conversions, in the form of `Recent.conversions`."""
    return _conversions(scan_files(version, [part.files["outcomes"]], _OUTCOMES), click_time_s)


def read_recent(version: Version, by: list[RawColumn], from_s: int) -> Recent:
    """Read the clicks from this time on, in segments by the values of these columns."""
    manifest, spec = version.manifest, version.manifest.spec
    parts = [part for part in manifest.parts if part.last_time_s >= from_s]
    names = ["click_id", "click_time_s", *(column.name for column in by)]
    if spec.has_cost:
        names.append(COST)
    clicks = read_columns(version, parts, "clicks", names)
    skipped = clicks["click_time_s"].search_sorted(from_s)
    clicks = clicks.slice(skipped)
    outcomes = scan_files(version, [part.files["outcomes"] for part in parts], _OUTCOMES).slice(
        skipped
    )
    conversions = _conversions(outcomes, clicks["click_time_s"])
    places = conversions["place"]
    converted = pl.DataFrame({"place": places, "click_id": clicks["click_id"].gather(places)})
    return Recent(
        spec,
        manifest.end_s,
        manifest.complete_until,
        Watermarks(manifest.loads),
        clicks["click_id"].to_numpy(),
        clicks["click_time_s"].to_numpy(),
        *_segments(clicks, by),
        conversions,
        _orders(version, parts, converted),
        _refunds(version, from_s, converted),
        clicks[COST].to_numpy() if spec.has_cost else None,
        _lost_s(outcomes, clicks["click_time_s"]) if spec.has_lost else None,
    )


def scan_files(version: Version, files: list[str], schema: pl.Schema | None = None) -> pl.LazyFrame:
    """Scan stored files in order. A column that a file lacks is null there."""
    return pl.scan_parquet(
        [version.path(name) for name in files],
        glob=False,
        hive_partitioning=False,
        schema=schema,
        missing_columns="insert",
        extra_columns="ignore",
    )


def _conversions(outcomes: pl.LazyFrame, click_time_s: pl.Series) -> pl.DataFrame:
    is_withdrawn = pl.col("conversion_withdrawn_time_s").is_not_null()
    reported = outcomes.with_row_index("place").select(
        pl.col("place").cast(pl.Int64),
        delay_s=pl.coalesce("conversion_delay_s", "withdrawn_delay_s"),
        value=pl.when(is_withdrawn).then("withdrawn_value").otherwise(VALUE),
        known_s="conversion_known_time_s",
        withdrawn_s="conversion_withdrawn_time_s",
        click_id="click_id",
        shortest_s=pl.col(SHORTEST_DELAY).fill_null(-1),
    )
    conversions = reported.drop_nulls("delay_s").collect()
    happened_s = click_time_s.gather(conversions["place"]) + conversions["delay_s"]
    delay_s = likely_delays_s(*conversions["click_id", "shortest_s", "delay_s"].to_numpy().T)
    conversions = conversions.with_columns(pl.col("known_s").fill_null(happened_s), delay_s=delay_s)
    return conversions.drop("click_id", "shortest_s")


def _lost_s(outcomes: pl.LazyFrame, click_time_s: pl.Series) -> Floats:
    delay_s = outcomes.select("lost_delay_s").collect().to_series()
    return (click_time_s + delay_s).cast(pl.Float64).to_numpy()


def _worth(conversions: pl.DataFrame, orders: pl.DataFrame) -> pl.DataFrame:
    """Give the conversions that have any of these orders the value of those alone."""
    if orders.is_empty():
        return conversions
    value = pl.col("value")
    sums = orders.group_by("place").agg(pl.when(value.count() > 0).then(value.sum()))
    return conversions.update(sums, "place", include_nulls=True)


def _orders(version: Version, parts: list[Part], converted: pl.DataFrame) -> pl.DataFrame:
    """Read the orders of those among the converted clicks that have several."""
    summary, files = version.manifest.summary, files_of(parts, "actions")
    has_several = (
        files and version.manifest.spec.has_value and summary["orders"] > summary["conversions"]
    )
    if not has_several:
        return NO_ORDERS
    counted = scan_files(version, files).filter(action=CONVERSION, fate="counted")
    orders = counted.filter(pl.col("click_id").is_duplicated()).select(
        "click_id",
        "value",
        delay_s=pl.col("reveal_time_s") - pl.col("filed_s"),
        known_s="known_time_s",
    )
    found = orders.collect().join(converted, "click_id").select(NO_ORDERS.columns)
    return found.sort("known_s", "delay_s", "place", "value")


def _refunds(version: Version, from_s: int, converted: pl.DataFrame) -> pl.DataFrame:
    """Read the refunds that count, of the converted clicks."""
    files = version.manifest.refund_files_since(from_s)
    stored = scan_files(version, files) if files else _REFUNDS.to_frame(eager=False)
    counted = stored.filter(pl.col("fate").is_in(["counted", "capped"])).select(*_REFUNDS).collect()
    return counted.join(converted, "click_id", maintain_order="left").drop("click_id", "fate")


def _segments(clicks: pl.DataFrame, by: list[RawColumn]) -> tuple[Integers, pl.DataFrame]:
    """Return each click's segment, and the segments' values in order."""
    codes = np.zeros(len(clicks), np.int64)
    if not by:
        return codes, pl.DataFrame()
    for place, column in enumerate(by):
        own_codes = _numbered(clicks[column.name])
        codes = (
            _numbered(pl.Series(codes * (own_codes.max() + 1) + own_codes)) if place else own_codes
        )
    check_segment_count(count := codes.max() + 1)
    firsts = np.maximum.accumulate(codes).searchsorted(np.arange(count))
    segments = clicks[firsts].select(column.name for column in by)
    segments = pl.DataFrame([hashes_as_text(values) for values in segments])
    order = segments.select(pl.arg_sort_by(segments.get_columns(), nulls_last=True)).to_series()
    return np.argsort(order.to_numpy())[codes], segments[order]


def _numbered(values: pl.Series) -> Integers:
    array = values.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    # Arrow's own to_numpy would import pandas.
    codes: Integers = pl.Series(array.dictionary_encode(null_encoding="encode").indices).to_numpy()
    return codes.astype(np.int64)
