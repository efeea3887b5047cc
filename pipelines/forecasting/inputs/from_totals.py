"""Turns the pulls of a report into cohorts. What a figure gains or loses is an event.

Say that Monday's row reads 3 on Tuesday morning, and 8 in Friday's pull. Tuesday is the first pull
that has all of Monday's clicks, so it is lag 0, and Friday is lag 3. That makes two events: 3 at
lag 0, and 5 after lag 0 and up to lag 3. A pull on Monday itself counts as seen, but teaches
nothing. Times here are dates as if in UTC, since the report's own days are all that there is.
"""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.forecasting.cohorts import Cohorts, check_cell_count
from gdfm.pipelines.forecasting.inputs.pulls import CELL, Pulls, broken_pulls, cleaned_pieces
from gdfm.pipelines.forecasting.nowcasting.backlogs import unusual_reports
from gdfm.pipelines.forecasting.nowcasting.triangle import Integers
from gdfm.pipelines.forecasting.periods import Calendar

_EPOCH = date(1970, 1, 1)
_OFTEN_NONE = 5
"""A series with fewer conversions in a period would often have a row of 0."""
_IS_SAME_COHORT = pl.col("cohort") == pl.col("cohort").shift()


@dataclass(frozen=True)
class _Clock:
    finish: int
    """The days from a period's start to its lag 0."""
    period_days: int
    good_days: Integers
    """The days of the pulls that teach. A stalled one does not."""

    @property
    def now(self) -> int:
        return int(self.good_days[-1])

    @property
    def behind(self) -> int:
        """1 where pulls are made in the morning, and have what was booked up to the day before."""
        return int(self.finish >= self.period_days)

    def lag(self, pulled: str = "pulled") -> pl.Expr:
        return (pl.col(pulled) - pl.col("day") - self.finish).cast(pl.Int64)

    @property
    def teaches(self) -> pl.Expr:
        return (self.lag() >= 0) & pl.col("pulled").is_in(self.good_days) & ~pl.col("is_broken")


def cohorts_of_totals(pulls: Pulls) -> tuple[Cohorts, list[str]]:
    """Return the cohorts, and notes on the pulls that broke, stalled or brought a backlog."""
    days = pulls.rows["pulled"].unique().sort().to_numpy()
    if not pulls.rows.select(
        (pl.col("pulled").max() > pl.col("pulled").min()).over("day").any()
    ).item():
        raise GdfmError(
            f"{pulls.totals.folder} has {len(days):,} pull(s) of its report by then, and no period "
            "is in two. A forecast learns from how a period's figures grow between pulls.\nExport "
            "the same report again on a later day, with all the periods of the label window, and "
            "add it with `gdfm append`. Two pulls give a first forecast, and two weeks of daily "
            "ones a good one."
        )
    finish, period_days = pulls.finished_after(), pulls.totals.period_days
    broken = broken_pulls(pulls.rows)
    cohorts = _cohorts(pulls, broken, _Clock(finish, period_days, days))
    stalled, backlogs = _unusual_days(cohorts, days[-1])
    if len(stalled):
        # What a stalled pull lacks comes with a later one, as it does after a day without a pull.
        clock = _Clock(finish, period_days, np.setdiff1d(days, stalled))
        cohorts = _cohorts(pulls, broken, clock)
        backlogs = _unusual_days(cohorts, clock.now)[1]
    findings = {
        "In the pull(s) of {}, a segment has lost all its conversions. That is taken for a "
        "fault of the export, and its earlier figures stay.": np.unique(broken["pulled"]),
        "Far less than usual was added by the pull(s) of {}. What they lack is taken to be late, "
        "and not lost.": stalled,
        "The pull(s) of {} brought a backlog. It counts, but one that comes only once is not "
        "expected again.": backlogs,
    }
    notes = []
    for note, found in findings.items():
        if len(recent := found[found > days[-1] - cohorts.lags]):
            notes.append(
                note.format(listed([str(_EPOCH + timedelta(int(d))) for d in recent[::-1]]))
            )
    return cohorts, notes


def _unusual_days(cohorts: Cohorts, last_day: int) -> list[Integers]:
    triangle = cohorts.conversions_triangle()
    return [triangle.reports[its] - triangle.now + last_day for its in unusual_reports(triangle)]


def _cohorts(pulls: Pulls, broken: pl.DataFrame, clock: _Clock) -> Cohorts:
    totals, rows = pulls.totals, pulls.rows
    table = _table(pulls, broken, clock)
    cohorts = table.select(CELL).with_row_index("cohort")
    cohorts = cohorts.join(rows.group_by("series").agg(first_pull=pl.min("pulled")), "series")
    before = (
        rows.filter(pl.col("pulled").is_in(clock.good_days)).group_by("pulled").agg(pl.min("day"))
    )
    before = before.sort("pulled").select(
        "pulled", last_pull=pl.col("pulled").shift(), oldest_day=pl.col("day").cum_min().shift()
    )
    steps, standing = [], []
    for piece in cleaned_pieces(rows, broken):
        numbered = piece.join(cohorts, CELL, maintain_order="left")
        steps.append(_steps(numbered.join(before, "pulled", "left", maintain_order="left"), clock))
        standing.append(_standing(numbered, clock, totals.has_value))

    # Only the series and segments that are in the report by now get a number.
    segment = pulls.segment_of.gather(table["series"])
    dense = {
        name: its.rank("dense").cast(pl.Int64) - 1
        for name, its in (("series", table["series"]), ("segment", segment))
    }
    week_start = (_EPOCH + timedelta(rows["day"][0])).weekday() if clock.period_days > 1 else None
    return Cohorts(
        pulls.segments[segment.unique().sort()] if pulls.segments.width else pulls.segments,
        table.drop("day").with_columns(**dense),
        _events(pl.concat(steps)),
        pl.concat(standing),
        Calendar(week_start=week_start),
        watermark_s=(clock.now + 1 - clock.behind) * DAY_S - 1,
        now_s=(rows.select(pl.max("pulled")).item() + 1 - clock.behind) * DAY_S - 1,
        slot_s=DAY_S,
        lags=_lags(table, totals.label_window_s, clock),
        reports=clock.good_days.astype(np.int64) - clock.now,
    )


def _lags(table: pl.DataFrame, window_s: int, clock: _Clock) -> int:
    """Count the lags until a period is final."""
    lags = -(-window_s // DAY_S) + clock.period_days + clock.behind - clock.finish
    # A report of "the last 30 days" drops each day just before a window of 30 days would end.
    longest, oldest = table.select(pl.max("watched"), -pl.min("slot")).row(0)
    return max(1, lags - int(longest == lags - 2 < oldest))


def _table(pulls: Pulls, broken: pl.DataFrame, clock: _Clock) -> pl.DataFrame:
    figures = pl.last("conversions", "clicks", "cost", "pulled")
    watched = clock.lag().filter(clock.teaches).max().fill_null(-1)
    cells = pl.concat(
        piece.group_by(CELL).agg(figures, watched=watched)
        for piece in cleaned_pieces(pulls.rows, broken)
    )
    count, day = pl.col("conversions").clip(lower_bound=0), pl.col("day").cast(pl.Int64)
    exposure = count.mean().over("series") + 0.01
    if (pulls.rows["conversions"] > 0).all() and (cells["conversions"] <= 1).any():
        cells = _with_rows_of_none(cells, clock)  # its clicks are then only those that converted
    elif (name := next((n for n in ("clicks", "cost") if cells[n].sum() > 0), None)) is not None:
        size, each = pl.col(name), pl.sum(name) / count.sum().clip(lower_bound=1)
        size = pl.coalesce(size, size.mean().over("series"), exposure * each)
        exposure = pl.max_horizontal(size, count * each / 20)  # a mere view can convert too
    clicks = pl.col("clicks").fill_null(0) if pulls.totals.has_clicks else pl.lit(1.0)
    columns = {"clicks": clicks} if pulls.totals.has_clicks else {}
    if pulls.totals.has_cost:
        cost = pl.col("cost")
        columns |= {"cost": cost.fill_null(0), "costed": cost.is_not_null() * clicks}
    return cells.sort(CELL).select(
        *CELL,
        "watched",
        time_s=day * DAY_S,
        slot=day + clock.finish - clock.now,
        exposure=exposure,
        open_exposure=exposure,
        early=1.0,
        p=0.0,
        room=np.inf,
        **columns,
    )


def _with_rows_of_none(cells: pl.DataFrame, clock: _Clock) -> pl.DataFrame:
    """Add the rows that a report leaves out for having no conversion, to its small series."""
    first_day = cells.select(pl.min("day")).item()
    days = pl.int_range(first_day, clock.now - clock.finish + 1, clock.period_days, dtype=pl.Int32)
    series = cells.group_by("series").agg(pl.mean("conversions"), first_day=pl.min("day"))
    series = series.filter(pl.col("conversions") < _OFTEN_NONE)
    check_cell_count(len(series) * (clock.now - first_day))
    longest = cells.select(pl.max("watched")).item()
    watched = (clock.now - clock.finish - pl.col("day")).cast(pl.Int64).clip(upper_bound=longest)
    every = series.join(pl.select(day=days), how="cross").filter(
        pl.col("day") > pl.col("first_day")
    )
    missing = every.join(cells, CELL, "anti").select(*CELL, conversions=0.0, watched=watched)
    return pl.concat([cells, missing], how="diagonal")


def _step(figure: pl.Expr) -> pl.Expr:
    """Return what a figure gained since its cohort's row before."""
    return pl.when(_IS_SAME_COHORT).then(figure.diff()).otherwise(figure).round(6)


def _steps(rows: pl.DataFrame, clock: _Clock) -> pl.DataFrame:
    """Return each change of a figure, and the lags between which it came."""
    is_last = pl.col("cohort").ne_missing(pl.col("cohort").shift(-1))
    # A row that the pull before left out was 0 then, unless its series or its day is new.
    was_covered = (pl.col("pulled") > pl.col("first_pull")) & (
        pl.col("day") >= pl.col("oldest_day")
    )
    after = pl.when(_IS_SAME_COHORT).then(clock.lag().shift()).when(was_covered)
    is_valued = (_step(pl.col("blanks")) == 0) & pl.col("value").is_not_null()
    steps = rows.filter(clock.teaches | is_last).select(
        "cohort",
        after=after.then(clock.lag("last_pull")).fill_null(-1).clip(lower_bound=-1),
        lag=clock.lag().clip(lower_bound=0),
        count=_step(pl.col("conversions")),
        value=pl.when(is_valued).then(_step(pl.col("value").fill_null(0))),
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


def _standing(rows: pl.DataFrame, clock: _Clock, has_value: bool) -> pl.DataFrame:
    figures = {"seen": _step(pl.col("conversions"))}
    if has_value:
        figures["seen_value"] = _step(pl.col("value").fill_null(0))
        figures["blanks"] = _step(pl.col("blanks"))
    booked_s = (pl.col("pulled").cast(pl.Int64) - clock.behind) * DAY_S
    steps = rows.select("cohort", time_s=booked_s, **figures)
    return steps.filter(pl.any_horizontal(pl.col(*figures) != 0))
