"""Opens a dataset of clicks or of totals as cohorts, at the forecast's time and before."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from gdfm.data_contracts.columns import kept_column
from gdfm.data_contracts.manifest import Input, Manifest
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import (
    DAY_S,
    HOUR_S,
    format_duration,
    format_moment,
    parse_moment,
)
from gdfm.data_contracts.watermarks import Watermarks, describe_feeds, describe_feeds_of
from gdfm.data_contracts.withdrawals import WITHDRAWAL_MEMORY_S
from gdfm.pipelines.forecasting.cohorts import Cohorts
from gdfm.pipelines.forecasting.from_clicks import calendar_of, cohorts_of_clicks, learning_start_s
from gdfm.pipelines.forecasting.from_totals import Pulls, cohorts_of_totals, group_pulls
from gdfm.pipelines.forecasting.periods import Calendar, Periods
from gdfm.pipelines.forecasting.recent import Recent, read_recent, read_withdrawal_lags_s
from gdfm.pipelines.forecasting.scores import with_scores
from gdfm.pipelines.forecasting.triangle import Integers
from gdfm.pipelines.options import Forecast
from gdfm.pipelines.totals.store import open_totals, read_manifest

_SHOWN_S = 28 * DAY_S
"""By default the table starts this long before the open clicks."""
_SETTLED_SHARE = 0.99


@dataclass(frozen=True)
class History:
    folder: Path
    spec: Spec
    inputs: list[Input]
    warnings: list[str]
    cohorts: Cohorts
    since_s: int
    replays: list[tuple[int, Periods]]
    """For the backtest: past moments, and the days that had just ended at each."""
    cohorts_then: Callable[[int], Cohorts | None]
    feeds: str
    notes: list[str]
    segment_columns: list[str]
    """What the log calls each column of the segments."""
    method: str | None = None


def by_names(options: Forecast) -> list[str]:
    return [options.by] if isinstance(options.by, str) else list(options.by or [])


def history_of_clicks(version: Version, options: Forecast) -> History:
    manifest, spec, notes = version.manifest, version.manifest.spec, []
    by = {column.name: column for column in (kept_column(spec, n) for n in by_names(options))}
    first_s, now_s = manifest.parts[0].first_time_s, manifest.end_s
    if options.as_of is not None:
        now_s = min(now_s, _moment("--as-of", options.as_of, spec.time_zone))
    is_past, last_s = now_s < manifest.end_s, min(now_s, manifest.parts[-1].last_time_s)

    def watermark_at(moment_s: int) -> int:
        if moment_s >= manifest.end_s:
            return manifest.complete_until
        return Watermarks(manifest.loads).at(moment_s) - _unrecorded_lag_s(manifest, moment_s)

    if watermark_at(now_s) < first_s:
        raise GdfmError(
            f"By {format_moment(now_s, spec.time_zone)}, the conversions of {version.folder} end "
            f"before its first click, so nothing can be forecast.\n{describe_feeds_of(manifest)}"
        )
    usual_s = min(last_s, watermark_at(now_s)) - spec.label_window_s - _SHOWN_S + 1
    since_s = max(first_s, _since_s(options, spec.time_zone, usual_s))
    since_s = _table_start_s(calendar_of(spec), options, since_s)
    lags_s = read_withdrawal_lags_s(version, usual_s - WITHDRAWAL_MEMORY_S)
    lead_s = 2 * int(lags_s.max(initial=0))
    days = (
        _closed_days(version, options.backtest, lags_s, watermark_at(now_s))
        if options.backtest
        else None
    )
    earliest_s = int(days.edges_s[0]) if days else now_s
    from_s = learning_start_s(spec, min(last_s, earliest_s), watermark_at(earliest_s)) - lead_s
    booked_s = spec.label_window_s * (options.date_of == "conversion")
    log = then = read_recent(
        version, list(by.values()), min(from_s, since_s - booked_s - 7 * DAY_S)
    )

    method = None
    if options.run:
        run = Path(options.run).expanduser()
        scored = with_scores(log, version, run, is_for_the_past=is_past or bool(days))
        log, then, method = scored.now, scored.then, scored.method
        if days and len(with_p := _scored_days(days, then)) < len(days):
            notes.append(f"The backtest has only the {len(with_p)} day(s) that the run has scored.")
            days = with_p
    moments_s = [*((days.edges_s[1:] - 1).tolist() if days else []), *[now_s] * is_past]
    if moments_s and (lag_s := _unrecorded_lag_s(manifest, moments_s[0])):
        then = _with_first_lag(then, manifest, moments_s)
        notes.append(
            "The log does not say when its older conversions were reported, so they are taken to "
            f"have come {format_duration(lag_s)} late, as the first load found."
        )

    def cohorts_then(moment_s: int) -> Cohorts | None:
        clicks = then.between(0, moment_s)
        is_watched = len(clicks) and clicks.watermark_s >= clicks.time_s[0]
        return cohorts_of_clicks(clicks, moment_s + 1) if is_watched else None

    clicks = then.between(0, now_s) if is_past else log
    if not len(clicks) or (options.date_of == "click" and since_s > clicks.time_s[-1]):
        raise GdfmError(f"--since {options.since} is after the last click of {version.folder}.")
    of_backtest, notes = notes, []
    if unwatched := int((clicks.age_s < 0).sum()):
        notes.append(
            f"The newest {unwatched:,} click(s) are later than the conversions reach. They are "
            "forecast from the recent rates, and few seen on their days is no bad sign."
        )
    if late := manifest.summary.get("late_refunds"):
        notes.append(f"{late:,} refund(s) came after the label window, and are in no net figure.")
    reach = {
        "clicks_until_s": now_s,
        "complete_until": clicks.watermark_s,
        "evidence": "as of then",
    }
    return History(
        version.folder,
        spec,
        manifest.inputs,
        manifest.warnings,
        cohorts_of_clicks(clicks, since_s, options.grain),
        since_s,
        [(moments_s[day], days.part(day, day + 1)) for day in range(len(days))] if days else [],
        cohorts_then,
        describe_feeds(reach, spec.time_zone) if is_past else describe_feeds_of(manifest),
        notes + of_backtest,
        [column.source or name for name, column in by.items()],
        method,
    )


def history_of_totals(folder: Path, options: Forecast) -> History:
    if options.run or options.grain == "hour":
        flag = "--run" if options.run else "--grain hour"
        raise GdfmError(f"{flag} needs a log of clicks, and {folder} holds a report's totals.")
    pulls, manifest = group_pulls(open_totals(folder), by_names(options)), read_manifest(folder)
    totals, zone = pulls.totals, manifest.spec.time_zone
    if options.as_of is not None:
        pulls = pulls.until(_moment("--as-of", options.as_of, zone))
    cohorts, notes = cohorts_of_totals(pulls)
    first_s, last_s = int(cohorts["time_s"].min()), int(cohorts["time_s"].max())
    since_s = last_s - totals.label_window_s - _SHOWN_S + DAY_S
    if options.since is not None:
        day = datetime.fromtimestamp(_since_s(options, zone, 0), ZoneInfo(zone))
        since_s = int(day.replace(hour=0, minute=0, second=0, tzinfo=UTC).timestamp())
    since_s = _table_start_s(cohorts.calendar, options, max(first_s, since_s))
    if options.date_of == "click" and since_s > last_s:
        raise GdfmError(f"--since {options.since} is after the last period of {totals.folder}.")
    if options.date_of == "conversion":
        # The first pull does not tell on which days its conversions were booked.
        since_s = max(
            since_s, int(cohorts.standing["time_s"].to_numpy().min(initial=last_s)) + DAY_S
        )
    return History(
        totals.folder,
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


def _moment(flag: str, given: object, zone: str) -> int:
    try:
        return parse_moment(str(given), zone)
    except GdfmError as error:
        raise GdfmError(f"{flag}: {error}") from None


def _since_s(options: Forecast, zone: str, usual_s: int) -> int:
    if options.since is None:
        return usual_s
    return 0 if str(options.since).lower() == "start" else _moment("--since", options.since, zone)


def _table_start_s(calendar: Calendar, options: Forecast, since_s: int) -> int:
    """Return the start of the period that holds this time. The one of `all` may start any time."""
    if options.grain == "all" and options.since is not None:
        return since_s
    return int(calendar.periods(options.grain.replace("all", "day"), since_s, since_s).edges_s[0])


def _no_truth(folder: Path, window_s: int, then: str = "") -> GdfmError:
    return GdfmError(
        f"No day of {folder} has been watched for all of its label window of "
        f"{format_duration(window_s)}{then}, so there is no truth for a backtest. "
        "Leave out --backtest."
    )


def _closed_days(version: Version, most: int, lags_s: Integers, watermark_s: int) -> Periods:
    """Return the latest days whose truth is known: W has passed, and then most withdrawals' lag."""
    lag_s = int(np.quantile(lags_s, _SETTLED_SHARE)) if len(lags_s) else 0
    parts, spec = version.manifest.parts, version.manifest.spec
    days = calendar_of(spec).periods("day", parts[0].first_time_s, parts[-1].last_time_s)
    ends_s = days.edges_s[1:] - 1
    is_closed = ends_s.clip(max=parts[-1].last_time_s) + spec.label_window_s + lag_s <= watermark_s
    if not (closed := int((is_closed & (ends_s <= watermark_s)).sum())):
        then = f", and then for the {format_duration(lag_s)} that withdrawals take" if lag_s else ""
        raise _no_truth(version.folder, spec.label_window_s, then)
    return days.part(max(0, closed - most), closed)


def _closed_pulls(pulls: Pulls, final: Cohorts, most: int) -> list[tuple[int, Periods]]:
    """Pair each closed period with the first pull that had it whole, from the second pull on."""
    rows = pulls.rows.filter(pl.col("pulled") - pl.col("day") >= pulls.finished_after())
    closed_s = final["time_s"][-final["slot"] >= final.lags - 1].max(initial=-1)
    firsts = (
        rows.group_by("day")
        .agg(pl.min("pulled"))
        .filter(
            pl.col("day")
            .cast(pl.Int64)
            .is_between(closed_s // DAY_S - most + 1, closed_s // DAY_S),
            pl.col("pulled") > pulls.rows["pulled"].min(),
        )
    )
    if firsts.is_empty():
        raise _no_truth(pulls.totals.folder, pulls.totals.label_window_s, " since the second pull")
    moments = rows.group_by("pulled").agg(pl.max("reported_s"))
    spans = (
        firsts.group_by("pulled")
        .agg(first=pl.min("day"), last=pl.max("day"))
        .join(moments, "pulled")
    )
    return [
        (moment_s, final.calendar.periods("day", first * DAY_S, last * DAY_S))
        for _, first, last, moment_s in spans.sort("pulled").iter_rows()
    ]


def _scored_days(days: Periods, log: Recent) -> Periods:
    """Return the days from the one on which a run's scores start."""
    assert log.p is not None
    first = days.of(np.append(log.time_s[~np.isnan(log.p)], days.edges_s[-1])[:1])[0]
    if first >= len(days):
        raise GdfmError(
            "The run has scored no day that has closed, so a backtest could not judge it. Leave "
            "out --backtest or --run."
        )
    return days.part(max(0, int(first)), len(days))


def _unrecorded_lag_s(manifest: Manifest, moment_s: int) -> int:
    """Return the first load's lag, if this moment lies in its log and that has no report times."""
    first = manifest.loads[0]
    is_unrecorded = not first.watermarks and first.basis in ("silence", "stated")
    return first.lag_s * (
        is_unrecorded and first.lag_s >= HOUR_S and moment_s < first.clicks_until_s
    )


def _with_first_lag(log: Recent, manifest: Manifest, moments_s: list[int]) -> Recent:
    """Let all that the first load brought come as late as its last conversions did."""
    first, *later = manifest.loads
    ends_s = [moment_s for moment_s in moments_s if moment_s < first.clicks_until_s]
    steps = [[end_s, end_s - first.lag_s] for end_s in (*ends_s, first.clicks_until_s)]

    def late(name: str) -> pl.Expr:
        return pl.col(name) + first.lag_s * (pl.col(name) <= first.complete_until)

    return replace(
        log,
        watermarks=Watermarks([replace(first, watermarks=steps), *later]),
        conversions=log.conversions.with_columns(late("known_s"), late("withdrawn_s")),
        orders=log.orders.with_columns(late("known_s")),
        refunds=log.refunds.with_columns(late("refund_time_s")),
    )
