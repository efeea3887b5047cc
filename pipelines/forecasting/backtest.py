"""Replays past midnights with only what was known then, beside two simpler answers."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.times import HOUR_S, format_duration
from gdfm.data_contracts.watermarks import Watermarks
from gdfm.pipelines.forecasting.curve import fit_curve
from gdfm.pipelines.forecasting.outlook import outlook_at
from gdfm.pipelines.forecasting.recent import Floats, Integers, Recent
from gdfm.pipelines.forecasting.rows import Columns, Rows
from gdfm.pipelines.forecasting.table import Periods, labelled, periods_over

MANY = 10
"""Coverage is given apart for the rows that expect this many conversions."""
_LEAST_SHARE = 0.01
_SETTLED_SHARE = 0.99


def closed_days(version: Version, most: int, withdrawal_lags_s: Integers) -> Periods:
    """Return the latest days whose truth is known: W has passed, and then most withdrawals' lag."""
    lag_s = int(np.quantile(withdrawal_lags_s, _SETTLED_SHARE)) if len(withdrawal_lags_s) else 0
    manifest, spec = version.manifest, version.manifest.spec
    days = periods_over(spec, "day", manifest.parts[0].first_time_s, manifest.parts[-1].last_time_s)
    ends_s = np.minimum(days.edges_s[1:] - 1, manifest.parts[-1].last_time_s)
    closed = int((ends_s + spec.label_window_s + lag_s <= manifest.complete_until).sum())
    closed = min(closed, int((days.edges_s[1:] - 1 <= manifest.complete_until).sum()))
    if not closed:
        then = f", and then for the {format_duration(lag_s)} that withdrawals take" if lag_s else ""
        raise GdfmError(
            f"No day of {version.folder} has been watched for all of its label window of "
            f"{format_duration(spec.label_window_s)}{then}, so there is no truth for a backtest. "
            "Leave out --backtest."
        )
    first = max(0, closed - most)
    return Periods(days.edges_s[first : closed + 1], days.names[first:closed])


def scored_days(days: Periods, log: Recent) -> Periods:
    """Return the days from the one on which a run's scores start."""
    assert log.p is not None
    first_s = log.time_s[~np.isnan(log.p)][:1]
    first = (
        max(0, int(days.edges_s.searchsorted(first_s[0], "right")) - 1)
        if len(first_s)
        else len(days)
    )
    if first >= len(days):
        raise GdfmError(
            "The run has scored no day that has closed, so a backtest could not judge it. Leave "
            "out --backtest or --run."
        )
    return Periods(days.edges_s[first:], days.names[first:])


def unrecorded_lag_s(manifest: Manifest, days: Periods) -> int:
    """Return the first load's lag, if these days lie in its log and that has no report times."""
    first = manifest.loads[0]
    is_unrecorded = not first.watermarks and first.basis in ("silence", "stated")
    applies = is_unrecorded and first.lag_s >= HOUR_S and days.edges_s[0] < first.until_s
    return first.lag_s if applies else 0


def with_first_lag(log: Recent, manifest: Manifest, days: Periods) -> Recent:
    """Let all that the first load brought come as late as its last conversions did."""
    first, *later = manifest.loads
    ends_s = [end_s for end_s in (days.edges_s - 1).tolist() if end_s < first.clicks_until_s]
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


def replay(log: Recent, days: Periods) -> pl.DataFrame:
    """Forecast each day at its end, by segment, and add `scaled` and the `final` truth."""
    frames = []
    with progress("Replaying", len(days), "day") as advance:
        for day, (start_s, end_s) in enumerate(zip(days.edges_s, days.edges_s[1:], strict=False)):
            shown = log.between(start_s, end_s - 1)
            if len(shown) and shown.watermark_s >= log.time_s[0]:
                columns = _one_day(log, shown)
                (used,) = columns["clicks"].nonzero()
                columns = {name: values[used] for name, values in columns.items()}
                frames.append(labelled(columns, days.names[[day] * len(used)], log.segments, used))
            advance(1)
    if not frames:
        raise GdfmError(
            "None of those days has a click, and any report before it. Give --backtest more days."
        )
    return pl.concat(frames)


def _one_day(log: Recent, shown: Recent) -> Columns:
    outlook = outlook_at(log, shown.now_s)
    rows = Rows(outlook, shown, shown.segment, shown.segment_count)
    first = log.time_s.searchsorted(shown.time_s[0])
    is_of_day = (log.sold >= first) & (log.sold < first + len(shown))
    columns = rows.counts()
    watched = outlook.clicks.watched()
    columns["scaled"] = columns["seen"] / _usual_share(watched, shown, None)
    columns["final"] = log.by_segment(log.sold[is_of_day])
    if log.spec.has_value:  # a blank has no truth, so it is left out on both sides
        columns |= rows.values(fills_blanks=False)
        share = _usual_share(watched, shown, np.nan_to_num(watched.value))
        columns["scaled_value"] = columns["seen_value"] / share
        columns["final_value"] = log.by_segment(
            log.sold[is_of_day], np.nan_to_num(log.value[is_of_day])
        )
    return columns


def _usual_share(past: Recent, day: Recent, values: Floats | None) -> float:
    """Return the share that usually has come by the day's ages, among closed clicks if any sold."""
    window_s = past.spec.label_window_s
    closed = int(past.time_s.searchsorted(past.now_s - window_s, "right"))
    clicks = closed if (past.sold < closed).any() else len(past)
    is_used = past.sold < clicks
    events, sizes = (
        (past.sold[is_used], past.delay_s[is_used]),
        None if values is None else values[is_used],
    )
    curve = fit_curve(window_s, past.age_s[:clicks], np.ones(clicks), events, sizes)
    return max(_LEAST_SHARE, float(curve(day.now_s - day.time_s).mean() / curve.end))


def accuracy(replayed: pl.DataFrame) -> dict[str, dict[str, Any]]:
    """Judge the replayed conversions and value. An error is Σ |miss| over the true total."""
    measures = {"conversions": ("seen", "scaled", "expected", "low", "high", "final")}
    if "final_value" in replayed:
        measures["value"] = (
            "seen_value",
            "scaled_value",
            "expected_value",
            "value_low",
            "value_high",
            "final_value",
        )
    found, is_many = {}, pl.col("expected") >= MANY
    for measure, names in measures.items():
        seen, scaled, expected, low, high, final = map(pl.col, names)
        holds = final.is_between(low * (1 - 1e-9), high * (1 + 1e-9))
        errors = {"seen_error": seen, "scaled_error": scaled, "error": expected}
        figures = replayed.drop_nulls(names).select(
            **{name: (guess - final).abs().sum() / final.sum() for name, guess in errors.items()},
            bias=expected.sum() / final.sum() - 1,
            large_rows=is_many.sum(),
            large_coverage=holds.filter(is_many).mean(),
            small_rows=(~is_many).sum(),
            small_coverage=holds.filter(~is_many).mean(),
        )
        found[measure] = {
            name: value if value is None or np.isfinite(value) else None
            for name, value in figures.row(0, named=True).items()
        }
    return found
