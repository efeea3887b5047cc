"""Gives every cohort a cost: the log's or a spend file's, or an estimate where it is blank."""

from dataclasses import replace

import numpy as np
import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed
from gdfm.pipelines.forecasting.cohorts import Cohorts
from gdfm.pipelines.forecasting.outlook import Outlook
from gdfm.pipelines.ingest.categories import canonical
from gdfm.pipelines.ingest.table import printable
from gdfm.pipelines.reports.formats import format_amount


def with_costs(
    outlook: Outlook, cohorts: Cohorts, spend: pl.DataFrame | None, since_s: int
) -> tuple[Outlook, pl.DataFrame, list[str]]:
    """Return the outlook with its costs, its segments with any that only spent, and notes."""
    unclicked, notes = pl.DataFrame(), list[str]()
    if spend is not None:
        cohorts, unclicked, notes = _with_spend(cohorts, spend, since_s)
    if "cost" not in cohorts.table:
        return outlook, cohorts.segments, notes
    cost, blanks = _with_blanks_filled(cohorts, since_s)
    if blanks:
        notes.append(
            f"{blanks:,} {'click' if 'clicks' in cohorts.table else 'row'}(s) have no cost. Each "
            "counts at the mean of its segment, and a segment with none has no cost."
        )
    outlook = replace(outlook, entries=outlook.entries.with_columns(cost))
    return outlook.with_entries(unclicked), cohorts.segments, notes


def _with_spend(
    cohorts: Cohorts, spend: pl.DataFrame, since_s: int
) -> tuple[Cohorts, pl.DataFrame, list[str]]:
    """Share each day's spend among its segment's cohorts, by their clicks.

    Also returns the spend that has no clicks, as `segment`, `time_s` and `cost`, and notes on it.
    """
    time_s, names = cohorts["time_s"], cohorts.segments.columns
    days = cohorts.calendar.periods("day", min(since_s, int(time_s.min())), int(time_s.max()))
    last_day = days.names[-1]
    day = days.names.search_sorted(spend["period"], "right").cast(pl.Int64) - 1
    is_later = (spend["period"] - last_day).dt.total_days() >= cohorts.calendar.shortest_days
    spend = spend.with_columns(day=day).filter(day >= 0, ~is_later)
    if spend.is_empty():
        raise GdfmError(f"--spend has no row from {days.names[0]} to {last_day}.")

    # A segment that only the spend has goes after the others, whose numbers stay.
    ours = cohorts.segments.cast(pl.String)
    theirs = pl.DataFrame({n: spend["segment"].list.get(i) for i, n in enumerate(names)})
    keys = pl.concat([_keys(ours), _keys(theirs)]) if names else pl.Series([""] * (len(spend) + 1))
    numbers = keys.replace_strict(unique := keys.unique(maintain_order=True), range(len(unique)))
    spend = spend.with_columns(segment=numbers[cohorts.segment_count :])
    new = theirs.filter(keys.is_first_distinct()[cohorts.segment_count :]) if names else theirs
    segments = pl.concat([ours, new]) if len(new) else cohorts.segments

    spend = spend.group_by("segment", "day").agg(pl.sum("cost")).sort("segment", "day")
    table = cohorts.table.drop("^cost(ed)?$").with_columns(day=days.of(time_s))
    table = table.join(spend, ["segment", "day"], "left", maintain_order="left")
    size = _size(table).clip(lower_bound=1e-9)
    table = table.with_columns(
        cost=(pl.col("cost") * size / size.sum().over("segment", "day")).fill_null(0),
        costed=pl.col("cost").is_not_null() * size,
    )
    unclicked = spend.join(table, ["segment", "day"], "anti").filter(pl.col("cost") != 0)
    unclicked = unclicked.with_columns(time_s=days.edges_s[unclicked["day"].to_numpy()])
    unclicked = unclicked.filter(pl.col("time_s") >= since_s)
    notes = []
    if len(unclicked):
        largest = unclicked.sort("cost", descending=True).select("segment", "day").rows()
        named = [f"{_name(segments, s)} on {days.names[day]}" for s, day in largest[:3]]
        notes.append(
            f"{len(unclicked):,} row(s) of the spend have no clicks: "
            f"{listed(named + [''] * (len(largest) - 3))}. Their cost of "
            f"{format_amount(float(unclicked['cost'].sum()))} counts, and brings nothing."
        )
    if is_later.any():
        notes.append(
            f"{is_later.sum():,} row(s) of the spend are after the last click, and left out."
        )
    cohorts = replace(cohorts, table=table.drop("day"), segments=segments)
    return cohorts, unclicked.drop("day"), notes


def _keys(segments: pl.DataFrame) -> pl.Series:
    values = pl.DataFrame([canonical(column.str.strip_chars()) for column in segments])
    return values.to_struct().struct.json_encode()


def _name(segments: pl.DataFrame, segment: int) -> str:
    values = segments.row(segment) if segments.width else ["all"]
    return printable(" / ".join("(blank)" if value is None else str(value) for value in values))


def _size(table: pl.DataFrame) -> pl.Expr:
    return pl.col("clicks") if "clicks" in table else pl.col("exposure") * 0 + 1


def _with_blanks_filled(cohorts: Cohorts, since_s: int) -> tuple[pl.Series, int]:
    """Take a blank cost for the mean of its day and segment, or of its segment, and count those."""
    time_s, cost, costed = cohorts["time_s"], pl.col("cost"), pl.col("costed")
    days = cohorts.calendar.periods("day", int(time_s.min()), int(time_s.max()))
    means = [
        pl.when(costed.sum().over(keys) > 0).then(cost.sum().over(keys) / costed.sum().over(keys))
        for keys in (["series", "day"], ["series"], ["segment"])
    ]
    table = cohorts.table.with_columns(day=days.of(time_s), blank=_size(cohorts.table) - costed)
    estimate = pl.col("blank") * pl.coalesce(*means, np.nan)
    table = table.with_columns(cost + pl.when(pl.col("blank") > 1e-6).then(estimate).otherwise(0))
    return table["cost"], round(table.filter(time_s >= since_s)["blank"].sum())
