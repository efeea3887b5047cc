"""Opens a dataset of totals for a forecast."""

from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from gdfm.data_contracts.manifest import Input
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.forecasting.cohorts import Cohorts
from gdfm.pipelines.forecasting.inputs.from_totals import cohorts_of_totals
from gdfm.pipelines.forecasting.inputs.history import (
    SHOWN_S,
    History,
    by_names,
    moment_of,
    no_truth,
    table_start_s,
)
from gdfm.pipelines.forecasting.inputs.pulls import Pulls, group_pulls
from gdfm.pipelines.forecasting.periods import Calendar, Periods
from gdfm.pipelines.options import Forecast
from gdfm.pipelines.totals.store import open_totals, read_manifest

_NEARLY_ALL = 0.75
"""A period that was pulled for this share of the window has a truth. Little comes later."""


def history_of_totals(folder: Path, options: Forecast) -> History:
    if options.run or options.predictions or options.grain == "hour":
        scores = {"--run": options.run, "--predictions": options.predictions}
        flag = next((flag for flag, given in scores.items() if given), "--grain hour")
        raise GdfmError(f"{flag} needs a log of clicks, and {folder} holds a report's totals.")
    pulls, manifest = group_pulls(open_totals(folder), by_names(options)), read_manifest(folder)
    totals, own_clock = pulls.totals, Calendar(manifest.spec.time_zone)
    if options.as_of is not None:
        pulls = pulls.until(moment_of("--as-of", options.as_of, own_clock))
    cohorts, notes = cohorts_of_totals(pulls)
    first_s, last_s = int(cohorts["time_s"].min()), int(cohorts["time_s"].max())
    since_s = last_s - totals.label_window_s - SHOWN_S + DAY_S
    if options.since is not None:
        moment_s = moment_of("--since", options.since, own_clock)
        day = datetime.fromtimestamp(moment_s, ZoneInfo(own_clock.time_zone))
        since_s = int(day.replace(hour=0, minute=0, second=0, tzinfo=UTC).timestamp())
    since_s = table_start_s(cohorts.calendar, options, max(first_s, since_s))

    if options.date_of == "conversion":
        # The first pull does not tell on which days its conversions were booked.
        since_s = max(since_s, cohorts.watermark_s + 1 + int(cohorts.reports[0]) * DAY_S)
        if (np.diff(pulls.rows["pulled"].unique().sort()) > 1).any():
            notes.append(
                "A report shows a conversion only once it is pulled. What was booked between two "
                "pulls stands on the last day that the later one covers."
            )
    elif since_s > last_s:
        raise GdfmError(f"--since {options.since} is after the last period of {folder}.")
    elif options.grain == "month" and totals.period_days > 1:
        notes.append("The report is by week, and a week counts for the month in which it starts.")
    return History(
        folder,
        manifest.spec,
        [Input(its.source, 0, its.sha256, is_simulated=False) for its in manifest.inputs],
        totals.warnings,
        cohorts,
        since_s,
        _closed_pulls(pulls, cohorts, options.backtest) if options.backtest else [],
        lambda moment_s: cohorts_of_totals(pulls.until(moment_s))[0],
        pulls.describe(),
        notes,
        cohorts.segments.columns,
    )


def _closed_pulls(pulls: Pulls, final: Cohorts, most: int) -> list[tuple[int, Periods]]:
    """Pair each closed period with the first pull that had it whole, if that allowed a forecast."""
    last_lag, rows = final.lags - 1, pulls.rows
    is_closed = (-final["slot"] >= last_lag) & (final["watched"] >= _NEARLY_ALL * last_lag)
    closed = np.unique(final["time_s"][is_closed] // DAY_S)
    pulled, whole = pl.col("pulled"), pl.col("pulled") - pl.col("day") >= pulls.finished_after()
    by_day = rows.group_by("day").agg(
        pulled.filter(whole).min(), second=pulled.filter(pulled > pulled.min()).min()
    )
    is_recent = pl.col("day").is_in(closed[closed > closed.max(initial=0) - most])
    days = by_day.filter(is_recent, pulled >= pl.min("second"))
    if days.is_empty():
        raise no_truth(pulls.totals.folder, pulls.totals.label_window_s, " since the second pull")
    spans = days.group_by("pulled").agg(first=pl.min("day"), last=pl.max("day"))
    spans = spans.join(rows.group_by("pulled").agg(pl.max("reported_s")), "pulled")
    return [
        (moment_s, final.calendar.periods("day", first * DAY_S, last * DAY_S))
        for _, first, last, moment_s in spans.sort("pulled").iter_rows()
    ]
