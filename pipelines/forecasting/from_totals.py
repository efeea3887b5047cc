"""Turns the pulls of a report into cohorts. What a figure gains or loses is an event.

Times here are dates as if in UTC, since the report's own days are all that there is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import pairwise

import numpy as np
import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed, plain_name, suggestion
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.forecasting.backlogs import unusual_reports
from gdfm.pipelines.forecasting.cohorts import Cohorts, check_cell_count, check_segment_count
from gdfm.pipelines.forecasting.periods import Calendar
from gdfm.pipelines.forecasting.triangle import Integers
from gdfm.pipelines.totals.store import Totals

_FINISHED_SHARE, _ROWS_IN_A_PIECE = 0.95, 200_000
_CELL = ("segment", "day")
_FIGURES = ("conversions", "clicks", "value", "cost")


@dataclass(frozen=True)
class Pulls:
    """A report's figures, summed up to the segments of a forecast."""

    totals: Totals
    segments: pl.DataFrame
    rows: pl.DataFrame
    """`day`, `segment`, `pulled`, `reported_s` and the figures. Days are numbers. The rows of one
    day and segment are together, in the order of their pulls."""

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
        least = max(0, rows.select(lag.min()).item())
        size = next((n for n in ("clicks", "cost") if rows[n].sum() > 0), None)
        if size is None or least >= days:
            return least
        rows = rows.select(
            lag, size, final=pl.col(size).last().over(_CELL), over=lag.max().over(_CELL)
        )
        shares = rows.filter(pl.col("over") >= days, pl.col("lag") == days - 1)
        is_whole = shares[size].sum() >= _FINISHED_SHARE * float(shares["final"].sum()) > 0
        return days - int(is_whole)


def group_pulls(totals: Totals, by: list[str] | None) -> Pulls:
    """Sum a report up to these of its segments' columns, or keep them all."""
    known = {plain_name(name): name for name in totals.segments}
    for name in by or []:
        if plain_name(name) not in known:
            raise GdfmError(
                f"--by takes the spec's `segments`: {listed(totals.segments, 20) or 'it has none'}."
                f"{suggestion(name, totals.segments)}"
            )
    by = totals.segments if by is None else [known[plain_name(name)] for name in by]
    finest = pl.DataFrame({name: totals.names.list.get(totals.segments.index(name)) for name in by})
    segments = finest.unique().sort(pl.all(), nulls_last=True) if by else finest
    check_segment_count(len(segments))
    numbers = {row: number for number, row in enumerate(segments.iter_rows())}
    number = pl.Series(
        [numbers[row] for row in finest.iter_rows()] or [0] * len(totals.names), dtype=pl.Int32
    )
    rows = totals.numbered.select(
        "reported_s",
        *_FIGURES,
        finest="segment",
        segment=number.gather(totals.numbered["segment"]),
        day=pl.col("period").to_physical(),
        pulled=pl.col("reported_on").to_physical(),
    )
    if len(totals.names) > max(1, len(segments)):
        rows = pl.concat(map(_summed, _in_pieces(rows)))
    # Only what describes the report is kept, since its rows can be many.
    return Pulls(replace(totals, numbered=pl.DataFrame()), segments, rows.drop("finest"))


def _in_pieces(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the rows of a few whole days at a time, so that a large report takes little memory."""
    starts = rows["day"].search_sorted(rows["day"][::_ROWS_IN_A_PIECE], "left").unique().sort()
    for start, end in pairwise([0, *starts[1:], len(rows)]):
        yield rows[start:end]


def _summed(rows: pl.DataFrame) -> pl.DataFrame:
    """Add rows up by segment. One that is missing from a pull counts with its last figures."""
    figures, known = pl.col(_FIGURES), {f"has_{n}": pl.col(n).is_not_null() for n in _FIGURES}
    before = figures.shift().over("finest", "day").fill_null(0)
    steps = rows.with_columns(figures.fill_null(0) - before, **known).group_by(*_CELL, "pulled")
    sums = steps.agg(figures.sum(), pl.col(*known).any(), pl.max("reported_s", "finest"))
    sums = sums.sort("day", "segment", "pulled").with_columns(
        figures.cum_sum().over(_CELL).round(6)
    )
    return sums.with_columns(pl.when(f"has_{name}").then(name) for name in _FIGURES).drop(known)


def cohorts_of_totals(pulls: Pulls) -> tuple[Cohorts, list[str]]:
    """Return the cohorts, and notes on the pulls that stalled or brought a backlog."""
    finish, days = pulls.finished_after(), pulls.rows["pulled"].unique().sort().to_numpy()
    if len(days) < 2:
        raise GdfmError(
            f"{pulls.totals.folder} has {len(days)} pull(s) of its report by then, and a forecast "
            "learns from how the figures grow between pulls.\nExport the same report again on a "
            "later day, and add it with `gdfm append`. Two pulls give a first forecast, and two "
            "weeks of daily ones a good one."
        )
    cohorts, notes = _cohorts(pulls, finish, days), []
    stalled, backlogs = _unusual_days(cohorts, days[-1])
    if len(stalled):
        # What a stalled pull lacks comes with a later one, as it does after a day without a pull.
        good_days = np.setdiff1d(days, stalled)
        cohorts = _cohorts(pulls, finish, good_days)
        backlogs = _unusual_days(cohorts, good_days[-1])[1]
    stalled, backlogs = (its[its > days[-1] - cohorts.lags] for its in (stalled, backlogs))
    if len(stalled):
        notes.append(
            f"Far less than usual was added by the pull(s) of {_dates(stalled)}. What they lack is "
            "taken to be late, and not lost."
        )
    if len(backlogs):
        notes.append(
            f"The pull(s) of {_dates(backlogs)} brought a backlog. It counts, but one that comes "
            "only once is not expected again."
        )
    return cohorts, notes


def _unusual_days(cohorts: Cohorts, last_day: int) -> list[Integers]:
    triangle = cohorts.conversions_triangle()
    return [triangle.reports[its] - triangle.now + last_day for its in unusual_reports(triangle)]


def _dates(days: Integers) -> str:
    return listed([str(date(1970, 1, 1) + timedelta(int(day))) for day in days[::-1]])


def _cohorts(pulls: Pulls, finish: int, good_days: Integers) -> Cohorts:
    """`finish` is the day of a period on which its lag is 0. Only pulls of `good_days` teach."""
    totals, now = pulls.totals, int(good_days[-1])
    present, lag = pulls.rows["segment"].unique().sort(), pl.col("pulled") - pl.col("day") - finish
    rows = pulls.rows.with_columns(lag=lag, teaches=(lag >= 0) & pl.col("pulled").is_in(good_days))
    table = _table(totals, rows, finish, now)
    cohorts = table.select(_CELL).with_row_index("cohort")
    cohorts = cohorts.join(rows.group_by("segment").agg(first_pull=pl.min("pulled")), "segment")
    # A pull in the morning has what was booked up to the day before.
    behind = int(finish >= totals.period_days)
    window_days = -(-totals.label_window_s // DAY_S)
    first_day = date(1970, 1, 1) + timedelta(rows["day"][0])
    events, standing = [], []
    for piece in (its.join(cohorts, _CELL, maintain_order="left") for its in _in_pieces(rows)):
        events.append(_steps(piece))
        standing.append(_standing(piece, behind, totals.has_value))
    return Cohorts(
        pulls.segments[present] if pulls.segments.width else pulls.segments,
        table.drop("day").with_columns(
            segment=present.search_sorted(table["segment"]).cast(pl.Int64)
        ),
        _events(pl.concat(events)),
        pl.concat(standing),
        Calendar(week_start=first_day.weekday() if totals.period_days > 1 else None),
        (now + 1 - behind) * DAY_S - 1,
        (rows.select(pl.max("pulled")).item() + 1 - behind) * DAY_S - 1,
        DAY_S,
        max(1, window_days + totals.period_days + behind - finish),
        good_days.astype(np.int64) - now,
    )


def _table(totals: Totals, rows: pl.DataFrame, finish: int, now: int) -> pl.DataFrame:
    watched = pl.col("lag").filter("teaches").max().fill_null(-1)
    last = pl.last(*_FIGURES, "pulled")
    cells = pl.concat(its.group_by(_CELL).agg(last, watched=watched) for its in _in_pieces(rows))
    cells = cells.sort(_CELL)
    conversions, day = pl.col("conversions").clip(lower_bound=0), pl.col("day").cast(pl.Int64)
    if cells["clicks"].sum() > 0:  # a conversion after a mere view has no click
        exposure = pl.max_horizontal("clicks", conversions)
    elif cells["cost"].sum() > 0:
        each = float(cells["cost"].sum()) / max(1, float(cells["conversions"].sum()))
        exposure = pl.max_horizontal("cost", conversions * each / 10)
    else:
        cells, exposure = _with_empty_cells(cells), conversions.mean().over("segment") + 0.01
    size = pl.col("clicks").fill_null(0) if totals.has_clicks else pl.lit(1.0)
    return cells.with_columns(
        exposure=exposure, costed=pl.col("cost").is_not_null() * size, early=1.0, p=0.0, room=np.inf
    ).select(
        *_CELL,
        *("exposure", "early", "p", "room"),
        *([pl.col("clicks").fill_null(0)] if totals.has_clicks else []),
        *([pl.col("cost", "costed").fill_null(0)] if totals.has_cost else []),
        watched=pl.col("watched").cast(pl.Int64),
        open_exposure="exposure",
        time_s=day * DAY_S,
        slot=day + finish - now,
    )


def _with_empty_cells(cells: pl.DataFrame) -> pl.DataFrame:
    """Add the rows that a report leaves out for having no conversion, while a segment is in it."""
    days = cells.group_by("day").agg(pl.max("watched", "pulled"))
    spans = cells.group_by("segment").agg(first=pl.min("day"), last=pl.max("pulled"))
    check_cell_count(len(days) * len(spans))
    empty = spans.join(days, how="cross").filter(
        pl.col("day") > pl.col("first"), pl.col("pulled") <= pl.col("last")
    )
    empty = empty.join(cells, _CELL, "anti").select(*_CELL, "watched", conversions=0.0)
    return pl.concat([cells, empty], how="diagonal").sort(_CELL)


def _step(name: str) -> pl.Expr:
    """Return what a figure gained since its cohort's row before."""
    figure = pl.col(name)
    return (
        pl.when(pl.col("cohort") == pl.col("cohort").shift()).then(figure.diff()).otherwise(figure)
    )


def _steps(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each change of a figure, and the lags between which it came."""
    is_last = pl.col("cohort").ne_missing(pl.col("cohort").shift(-1))
    # A row that was left out of a pull was 0 then, unless its whole segment is new.
    covering = rows.filter("teaches").select("day", "lag").unique().sort("day", "lag")
    covering = covering.with_columns(covered=pl.col("lag").shift().over("day"))
    was_there = pl.col("pulled") > pl.col("first_pull")
    rows = rows.filter(pl.col("teaches") | is_last)
    rows = rows.join(covering, ["day", "lag"], "left", maintain_order="left")
    after = pl.when(pl.col("cohort") == pl.col("cohort").shift()).then(pl.col("lag").shift())
    steps = rows.with_columns(filled=pl.col("value").fill_null(0)).select(
        "cohort",
        after=pl.coalesce(after, pl.when(was_there).then("covered"), -1).cast(pl.Int64),
        lag=pl.col("lag").clip(lower_bound=0).cast(pl.Int64),
        count=_step("conversions").round(6),
        value=pl.when(pl.col("value").is_not_null()).then(_step("filled").round(6)),
    )
    return steps.filter((pl.col("count") != 0) | (pl.col("value") != 0))


def _events(steps: pl.DataFrame) -> dict[str, pl.DataFrame]:
    count, value = pl.col("count"), pl.col("value")
    found = {"conversions": steps.filter(count > 0).with_columns(value.clip(lower_bound=0))}
    if len(further := steps.filter(count <= 0, value > 0)):
        found["further_orders"] = further.with_columns(count=0.0)
    if len(falls := steps.filter((count < 0) | (value < 0))):
        found["withdrawals"] = falls.with_columns((-pl.col("count", "value")).clip(lower_bound=0))
    return found


def _standing(rows: pl.DataFrame, behind: int, has_value: bool) -> pl.DataFrame:
    conversions, value = pl.col("conversions"), pl.col("value")
    figures = {"seen": conversions}
    if has_value:
        figures |= {"seen_value": value.fill_null(0), "blanks": conversions * value.is_null()}
    booked_s = (pl.col("pulled").cast(pl.Int64) - behind) * DAY_S
    steps = rows.select("cohort", time_s=booked_s, **figures).with_columns(map(_step, figures))
    return steps.filter(pl.any_horizontal(pl.col(*figures) != 0))
