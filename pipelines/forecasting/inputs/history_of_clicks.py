"""Opens a dataset of clicks for a forecast."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from gdfm.data_contracts.columns import kept_column
from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import RawColumn
from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import DAY_S, HOUR_S, format_duration, format_moment
from gdfm.data_contracts.watermarks import Watermarks, describe_feeds, describe_feeds_of
from gdfm.data_contracts.withdrawals import WITHDRAWAL_MEMORY_S
from gdfm.pipelines.forecasting.cohorts import Cohorts
from gdfm.pipelines.forecasting.inputs.from_clicks import calendar_of, cohorts_of_clicks, memory_s
from gdfm.pipelines.forecasting.inputs.history import (
    SHOWN_S,
    History,
    by_names,
    moment_of,
    no_truth,
    table_start_s,
)
from gdfm.pipelines.forecasting.inputs.later_news import with_later_news
from gdfm.pipelines.forecasting.inputs.predictions import check_coverage, with_predictions
from gdfm.pipelines.forecasting.inputs.recent import Recent, read_recent, read_withdrawal_lags_s
from gdfm.pipelines.forecasting.inputs.scores import with_scores
from gdfm.pipelines.forecasting.nowcasting.triangle import Integers
from gdfm.pipelines.forecasting.periods import Periods
from gdfm.pipelines.options import Forecast

_SETTLED_SHARE = 0.99
_WEEK_S = 7 * DAY_S


def history_of_clicks(version: Version, options: Forecast) -> History:
    manifest, spec = version.manifest, version.manifest.spec
    by = list({its.name: its for its in (kept_column(spec, n) for n in by_names(options))}.values())
    now_s, since_s = _now_and_since_s(version, options)
    lags_s = read_withdrawal_lags_s(version, since_s - WITHDRAWAL_MEMORY_S)
    days = _closed_days(version, options.backtest, lags_s, now_s) if options.backtest else None

    # Each replay has its own past, withdrawals reach further back, and so do a day's bookings.
    learned_s = _learned_from_s(manifest, int(days.edges_s[0]) if days else now_s, lags_s)
    booked_s = spec.label_window_s * (options.date_of == "conversion")
    from_s = min(learned_s, since_s - booked_s)
    now = then = _read_past_any_pause(version, by, from_s)

    is_past, scored, notes = now_s < manifest.end_s, None, []
    if options.run:
        run = Path(options.run).expanduser()
        scored = with_scores(now, version, run, is_for_the_past=is_past or bool(days))
    elif options.predictions:
        scored = with_predictions(now, version, options.predictions)
    if scored:
        now, then = scored.now, scored.then
        who, flag = ("run", "--run") if options.run else ("file", "--predictions")
        if days and len(with_p := _scored_days(days, then, who, flag)) < len(days):
            notes.append(
                f"The backtest has only the {len(with_p)} day(s) that the {who} has scored."
            )
            days = with_p
    replays = (
        [(int(days.edges_s[n + 1]) - 1, days.part(n, n + 1)) for n in range(len(days))]
        if days
        else []
    )
    if moments_s := [moment_s for moment_s, _ in replays] + ([now_s] if is_past else []):
        then = _with_known_times(then, version, moments_s)
        if lag_s := _unrecorded_lag_s(manifest, moments_s[0]):
            notes.append(
                "The log does not say when its older conversions were reported, so they are taken "
                f"to have come {format_duration(lag_s)} late, as the first load found."
            )

    def cohorts_then(moment_s: int) -> Cohorts | None:
        clicks = then.as_of(moment_s)
        is_watched = len(clicks) and clicks.watermark_s >= clicks.time_s[0]
        return cohorts_of_clicks(clicks, moment_s + 1) if is_watched else None

    feeds = describe_feeds_of(manifest)
    if is_past:
        now = then.as_of(now_s)
        reach = {"clicks_until_s": now_s, "complete_until": now.watermark_s}
        feeds = describe_feeds(reach | {"evidence": "as it was then"}, spec.time_zone)
    if not len(now) or (options.date_of == "click" and since_s > now.time_s[-1]):
        raise GdfmError(f"--since {options.since} is after the last click of {version.folder}.")
    if options.predictions:
        notes += check_coverage(now, options.predictions, is_for_the_past=bool(moments_s))
    return History(
        version.folder,
        spec,
        manifest.inputs,
        manifest.warnings,
        cohorts_of_clicks(now, since_s, options.grain),
        since_s,
        replays,
        cohorts_then,
        feeds,
        _notes(now, manifest) + notes,
        [column.source or column.name for column in by],
        scored.method if scored else None,
    )


def clicks_as_known(version: Version, as_of: int | str | None, run: Path | None) -> Recent:
    """Return the clicks that a forecast at this time learns from, with any run's scores."""
    manifest, now_s = version.manifest, _now_s(version, as_of)
    open_s = _watched_until_s(manifest, now_s) - manifest.spec.label_window_s
    lags_s = read_withdrawal_lags_s(version, open_s - SHOWN_S - WITHDRAWAL_MEMORY_S)
    clicks = _read_past_any_pause(version, [], _learned_from_s(manifest, now_s, lags_s))
    is_past = now_s < manifest.end_s
    if run:
        scored = with_scores(clicks, version, run, is_for_the_past=is_past)
        clicks = scored.then if is_past else scored.now
    return _with_known_times(clicks, version, [now_s]).as_of(now_s) if is_past else clicks


def _learned_from_s(manifest: Manifest, moment_s: int, withdrawal_lags_s: Integers) -> int:
    longest_s = int(withdrawal_lags_s.max(initial=0))
    return _watched_until_s(manifest, moment_s) - memory_s(manifest.spec) - 2 * longest_s


def _with_known_times(clicks: Recent, version: Version, moments_s: list[int]) -> Recent:
    """Add what it takes to say what was known at these past moments, which are in order."""
    clicks = with_later_news(clicks, version)
    if _unrecorded_lag_s(version.manifest, moments_s[0]):
        return _with_first_lag(clicks, version.manifest, moments_s)
    return clicks


def _now_s(version: Version, as_of: int | str | None) -> int:
    manifest, spec = version.manifest, version.manifest.spec
    calendar, first_s, now_s = calendar_of(spec), manifest.parts[0].first_time_s, manifest.end_s
    if as_of is not None:
        now_s = min(now_s, moment_of("--as-of", as_of, calendar))
    if _watermark_at(manifest, now_s) < first_s:
        raise GdfmError(
            f"By {format_moment(now_s, spec.time_zone)}, the conversions of {version.folder} end "
            f"before its first click, so nothing is known of any.\n{describe_feeds_of(manifest)}"
        )
    return now_s


def _now_and_since_s(version: Version, options: Forecast) -> tuple[int, int]:
    manifest, spec, now_s = version.manifest, version.manifest.spec, _now_s(version, options.as_of)
    calendar, first_s = calendar_of(spec), manifest.parts[0].first_time_s
    since_s = _watched_until_s(manifest, now_s) - spec.label_window_s - SHOWN_S + 1
    if options.since is not None:
        since_s = moment_of("--since", options.since, calendar)
    return now_s, table_start_s(calendar, options, max(first_s, since_s))


def _watermark_at(manifest: Manifest, moment_s: int) -> int:
    if moment_s >= manifest.end_s:
        return manifest.complete_until
    return Watermarks(manifest.loads).at(moment_s) - _unrecorded_lag_s(manifest, moment_s)


def _watched_until_s(manifest: Manifest, moment_s: int) -> int:
    """Return about when the last click came that had been watched by then."""
    ends_s = [part.last_time_s for part in manifest.parts if part.first_time_s <= moment_s]
    return min(_watermark_at(manifest, moment_s), max(ends_s, default=moment_s))


def _read_past_any_pause(version: Version, by: list[RawColumn], from_s: int) -> Recent:
    """Read the clicks from this time on. If that lies in a pause, read those before it too."""
    clicks = read_recent(version, by, from_s)
    earlier = [part for part in version.manifest.parts if part.first_time_s < from_s]
    if earlier and clicks.time_s[0] > from_s + _WEEK_S:
        return read_recent(version, by, earlier[-1].first_time_s - memory_s(clicks.spec))
    return clicks


def _notes(clicks: Recent, manifest: Manifest) -> list[str]:
    notes = []
    if unwatched := int((clicks.age_s < 0).sum()):
        notes.append(
            f"The newest {unwatched:,} click(s) are later than the conversions reach. They are "
            "forecast from the recent rates, and few seen on their days is no bad sign."
        )
    if late := manifest.summary.get("late_refunds"):
        notes.append(f"{late:,} refund(s) came after the label window, and are in no net figure.")
    return notes


def _closed_days(version: Version, most: int, lags_s: Integers, now_s: int) -> Periods:
    """Return the latest days whose truth is known: W has passed, and then most withdrawals' lag."""
    lag_s = int(np.quantile(lags_s, _SETTLED_SHARE)) if len(lags_s) else 0
    parts, spec = version.manifest.parts, version.manifest.spec
    days = calendar_of(spec).periods("day", parts[0].first_time_s, parts[-1].last_time_s)
    ends_s, watermark_s = days.edges_s[1:] - 1, _watermark_at(version.manifest, now_s)
    is_closed = ends_s.clip(max=parts[-1].last_time_s) + spec.label_window_s + lag_s <= watermark_s
    if not (closed := int((is_closed & (ends_s <= watermark_s)).sum())):
        then = f", and then for the {format_duration(lag_s)} that withdrawals take" if lag_s else ""
        raise no_truth(version.folder, spec.label_window_s, then)
    return days.part(max(0, closed - most), closed)


def _scored_days(days: Periods, log: Recent, who: str, flag: str) -> Periods:
    """Return the days from the one on which the scores start."""
    assert log.p is not None
    first = days.of(np.append(log.time_s[~np.isnan(log.p)], days.edges_s[-1])[:1])[0]
    if first >= len(days):
        raise GdfmError(
            f"The {who} has scored no day that has closed, so a backtest could not judge it. "
            f"Leave out --backtest or {flag}."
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
