"""The pulls of a report, made ready for a forecast: blanks are filled, and glitches passed over."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed, plain_name, suggestion
from gdfm.pipelines.forecasting.cohorts import check_segment_count
from gdfm.pipelines.totals.store import Totals

CELL = ("series", "day")
_FINISHED_SHARE = 0.95
_ROWS_IN_A_PIECE = 200_000
_FEWEST_TO_TELL = 10


@dataclass(frozen=True)
class Pulls:
    """A series is one of the report's own segments. A forecast's segment may have several."""

    totals: Totals
    segments: pl.DataFrame
    segment_of: pl.Series
    """The segment of each series. They are numbered so that it never falls."""
    rows: pl.DataFrame
    """`day`, `series`, `pulled`, `reported_s` and the figures. Days are numbers. The rows are in
    the order of their days, and those of one day and series in the order of their pulls."""

    def until(self, moment_s: int) -> "Pulls":
        return replace(self, rows=self.rows.filter(pl.col("reported_s") <= moment_s))

    def describe(self) -> str:
        dates = self.rows["pulled"].unique().sort().cast(pl.Date)
        return f"The report was pulled on {len(dates):,} days, from {dates[0]} to {dates[-1]}."

    def finished_after(self) -> int:
        """Return the days from a period's start to the first pull that has all its clicks.

        A pull dated today may hold all of today, or only its morning. The clicks tell which.
        """
        rows, days = self.rows, self.totals.period_days
        lag = (pl.col("pulled") - pl.col("day")).alias("lag")
        newest = rows.group_by("pulled").agg(lag.min())["lag"].clip(lower_bound=0).to_numpy()
        if (newest < days).mean() <= 0.5:  # as a rule, a pull has only periods that are over
            return max(days, int(newest.min()))
        size = next((n for n in ("clicks", "cost") if rows[n].sum() > 0), None)
        if size is None:
            return int(newest.min())
        last = {"final": pl.col(size).last().over(CELL), "last_lag": lag.max().over(CELL)}
        rows = rows.filter(lag.is_between(days - 1, days + 7)).select(lag, size, **last)
        shares = rows.filter(pl.col("last_lag") >= days, pl.col("lag") == days - 1)
        is_whole = shares[size].sum() >= _FINISHED_SHARE * float(shares["final"].sum()) > 0
        return days - int(is_whole)


def group_pulls(totals: Totals, by: list[str] | None) -> Pulls:
    """Group a report's series by these of its segments' columns, or by all."""
    known = {plain_name(name): name for name in totals.segments}
    for name in by or []:
        if plain_name(name) not in known:
            raise GdfmError(
                f"--by takes the spec's `segments`: {listed(totals.segments, 20) or 'it has none'}."
                f"{suggestion(name, totals.segments)}"
            )
    check_segment_count(len(totals.names), "The spec's `segments` give")
    by = totals.segments if by is None else [known[plain_name(name)] for name in by]
    values = pl.DataFrame({name: totals.names.list.get(totals.segments.index(name)) for name in by})
    segments = values.unique().sort(pl.all(), nulls_last=True) if by else values
    numbers = {row: number for number, row in enumerate(segments.iter_rows())}
    segment = pl.Series([numbers[row] for row in values.iter_rows()] or [0] * len(totals.names))
    rows = totals.numbered.select(
        *("reported_s", "conversions", "clicks", "value", "cost"),
        series=(segment.rank("ordinal") - 1).cast(pl.Int32).gather(totals.numbered["segment"]),
        day=pl.col("period").to_physical(),
        pulled=pl.col("reported_on").to_physical(),
    )
    # Only what describes the report is kept, since its rows can be many.
    return Pulls(replace(totals, numbered=pl.DataFrame()), segments, segment.sort(), rows)


def broken_pulls(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each `series` and `pulled` that reads 0 throughout, where earlier pulls had more."""
    count = pl.col("conversions")
    before = count.cum_max().shift().over(CELL)
    sums = pl.concat(
        piece.select("series", "pulled", before=before, now=count)
        .drop_nulls()
        .group_by("series", "pulled")
        .sum()
        for piece in _in_pieces(rows)
    )
    sums = sums.group_by("series", "pulled").sum()
    is_broken = pl.col("now") == 0
    return sums.filter(is_broken, pl.col("before") >= _FEWEST_TO_TELL).select("series", "pulled")


def cleaned_pieces(rows: pl.DataFrame, broken: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the rows of a few days at a time, in which a blank figure keeps its last value.

    `blanks` are the conversions that have come since the last pull with a value. A row that
    `is_broken` counts as blank.
    """
    count, has_value = pl.col("conversions"), pl.col("value").is_not_null()
    valued = pl.when(has_value).then(count).forward_fill().over(CELL).fill_null(0)
    marks, is_broken = broken.with_columns(is_broken=True), pl.col("is_broken").fill_null(False)
    for piece in _in_pieces(rows):
        marked = piece.join(marks, ["series", "pulled"], "left", maintain_order="left")
        kept = pl.when(~is_broken).then(pl.col("conversions", "value"))
        yield (
            marked.with_columns(kept, is_broken)
            .with_columns(count.forward_fill().over(CELL).fill_null(0))
            .with_columns(
                pl.col("clicks", "cost", "value").forward_fill().over(CELL),
                blanks=(count - valued).clip(lower_bound=0),
            )
        )


def _in_pieces(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the rows of a few whole days at a time, so that a large report takes little memory."""
    starts = rows["day"].search_sorted(rows["day"][::_ROWS_IN_A_PIECE], "left").unique().sort()
    for start, end in pairwise([0, *starts[1:], len(rows)]):
        yield rows[start:end]
