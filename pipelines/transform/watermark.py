"""Settles up to when a load's conversions are complete. docs/lagging-feeds.md has the rules."""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gdfm.data_contracts.columns import ACTION_COLUMNS
from gdfm.data_contracts.manifest import Basis, Load, Manifest, files_of
from gdfm.data_contracts.spec.model import CONVERSION, Spec
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.times import DAY_S, format_duration
from gdfm.pipelines.engine.spill import ALL_KEYS, KeyRange, Keys, count_keys, read_range, rows_in
from gdfm.pipelines.engine.tables import read_table, with_declared_columns
from gdfm.pipelines.transform.attribution import ACTION_KEY
from gdfm.pipelines.transform.pauses import caught_up_s, has_pauses, was_paused_before
from gdfm.pipelines.transform.planning import Moves
from gdfm.pipelines.transform.report_times import ReportTimes
from gdfm.pipelines.transform.silence import (
    MEMORY_S,
    UsualFeed,
    end_of_feed,
    start_of_fading,
    usual_feed,
)

_TIMES = ["filed_s", "earliest_time_s", "logged_time_s", "known_time_s"]
_CLOSE_TO_THE_END = 1 / 24
"""As a share of a day, or of whatever else a vague time names."""


@dataclass(frozen=True)
class _Reach:
    until_s: int
    basis: Basis
    evidence: str


def with_watermark(version: NewVersion, earlier: Manifest, now: Manifest, moves: Moves) -> Manifest:
    """Set the last load's watermarks. A stated one stays, unless every click closed before."""
    spec, load, last_click_s = now.spec, now.loads[-1], _last_click_s(now, moves)
    end_s = _closed_by_s(now, last_click_s)
    load = replace(load, clicks_until_s=min(load.clicks_until_s, end_s))
    is_settled = load.basis in ("stated", "unknown")
    reach = _Reach(end_s, "end", "nothing shows a lag")
    if is_settled:
        reach = _Reach(min(load.complete_until, end_s), load.basis, load.evidence)

    steps: list[list[int]] = []
    needs_orders = not is_settled or (load.basis == "stated" and now.has_report_times)
    if now.has_reports and last_click_s is not None and needs_orders:
        known_s = earlier.complete_until if now.parts else _last_filed_s(moves)
        from_s = min(last_click_s, known_s, end_s) - spec.label_window_s - MEMORY_S
        orders = _orders(
            version, now, moves, from_s if now.parts or not now.has_report_times else 0
        )
        times = orders.select(pl.coalesce(_TIMES[1:3]), *_TIMES[2:])
        reports = ReportTimes(*(column.to_numpy() for column in times))
        if not is_settled and len(orders):
            newest_s = min(last_click_s, orders.select(pl.max("logged_time_s")).item())
            from_s = (newest_s - spec.label_window_s - MEMORY_S) // 60 * 60
            recent = orders.filter(pl.col("filed_s") >= from_s).sort("logged_time_s")
            usual = _usual_feed(version, now, moves, recent, from_s, last_click_s)
            reach = _by_reports(reports, reach, load.until_s)
            reach = _by_counts(usual, recent, reach, last_click_s)
            if usual and _has_pauses(usual, recent, min(reach.until_s, last_click_s)):
                load = replace(load, has_pauses=True)
                reach = _by_pauses(usual, recent, reach, last_click_s, spec)
            reach = _by_vague_times(usual, recent, reach, load.clicks_until_s)
            reach = _not_before_stated(reach, now.loads, end_s)
        if now.has_report_times and len(orders):
            steps = _steps(reports, now, reach.until_s)

    load = replace(
        load,
        complete_until=reach.until_s,
        basis=reach.basis,
        evidence=reach.evidence,
        watermarks=steps,
    )
    return replace(now, complete_until=reach.until_s, loads=[*now.loads[:-1], load])


def _by_reports(reports: ReportTimes, reach: _Reach, moment_s: int) -> _Reach:
    habits = reports.habits_at(moment_s)
    if (until_s := reports.reach_s(moment_s, habits)) >= reach.until_s:
        return reach
    if habits.lag_s:
        evidence = f"nearly all take up to {format_duration(habits.lag_s)} to be reported"
    elif habits.wait_s < moment_s:
        evidence = f"they come in batches, up to {format_duration(habits.wait_s)} apart"
    else:
        evidence = "the few so far were reported late, and that was the latest report"
    return _Reach(until_s, "reports", evidence)


def _by_counts(
    usual: UsualFeed | None, orders: pl.DataFrame, reach: _Reach, last_click_s: int
) -> _Reach:
    if usual is None:
        return reach
    times_s = orders["logged_time_s"].to_numpy()
    until_s = end_of_feed(usual, times_s, last_click_s, reach.until_s)
    ends_s = {min(reach.until_s, last_click_s), until_s}
    can_fade = until_s <= last_click_s and not orders["earliest_time_s"].count()
    fades_s = [s for end_s in ends_s if can_fade and (s := start_of_fading(usual, times_s, end_s))]
    if (until_s := min([until_s, *fades_s])) == reach.until_s:
        return reach
    seen = int((times_s > until_s).sum())
    expected = usual.between(until_s, max(reach.until_s, last_click_s))
    if until_s >= last_click_s:
        return _Reach(until_s, "silence", f"the {seen:,} later row(s) are too few to show more")
    came = f"only {seen:,} have come since" if seen else "none has come since"
    if fades_s:
        came = f"they then fade to none, with {seen:,} in all"
    return _Reach(until_s, "silence", f"{came}, where the usual rate gives {expected:,.0f}")


def _has_pauses(usual: UsualFeed, orders: pl.DataFrame, until_s: int) -> bool:
    shortest_h = 24 if orders["earliest_time_s"].count() else 1  # dates show no rhythm in a day
    return has_pauses(usual, orders["logged_time_s"].to_numpy(), until_s, shortest_h)


def _by_pauses(
    usual: UsualFeed, orders: pl.DataFrame, reach: _Reach, last_click_s: int, spec: Spec
) -> _Reach:
    if reach.until_s > last_click_s + DAY_S:
        return reach
    times_s = orders["logged_time_s"].to_numpy()
    window_ends_s = np.arange(spec.stream_start_s - 1, reach.until_s + 1, spec.stream_window_s)
    until_s = caught_up_s(usual, times_s, reach.until_s, window_ends_s)
    if reach.basis == "silence":
        if not was_paused_before(usual, times_s, reach.until_s, last_click_s):
            return replace(reach, until_s=until_s)
    elif until_s == reach.until_s:
        return reach
    evidence = "they pause at the same hours each week, and have not caught up since"
    return _Reach(until_s, "pauses", evidence)


def _by_vague_times(
    usual: UsualFeed | None, orders: pl.DataFrame, reach: _Reach, clicks_until_s: int
) -> _Reach:
    """Go back to the end of the last whole day, where conversions have only a date or an hour."""
    known = orders.filter(pl.coalesce("earliest_time_s", "logged_time_s") <= reach.until_s)
    if known.is_empty() or known["earliest_time_s"][-1] is None:
        return reach
    first_s, last_s = known["earliest_time_s"][-1], known["logged_time_s"][-1]
    unit_s = last_s - first_s + 1
    slack_s = unit_s * _CLOSE_TO_THE_END
    until_s = last_s + (reach.until_s - last_s) // unit_s * unit_s
    if until_s == last_s and abs(clicks_until_s - last_s) > slack_s:
        seen = len(known.filter(pl.col("logged_time_s") >= first_s))
        expected = usual.between(first_s - 1, last_s) if usual else 0
        if first_s < clicks_until_s < last_s or seen < expected - 2 * math.sqrt(expected):
            until_s = first_s - 1
    if reach.until_s - until_s <= slack_s:
        return reach
    unit = "hour" if unit_s < DAY_S / 2 else "day"
    return _Reach(until_s, "dates", f"they name only their {unit}, and the next may not be whole")


def _not_before_stated(reach: _Reach, loads: list[Load], end_s: int) -> _Reach:
    stated_s = [load.complete_until for load in loads[:-1] if load.basis == "stated"]
    if stated_s and reach.until_s < stated_s[-1] <= end_s:
        return _Reach(stated_s[-1], "stated_before", "an earlier load was told so")
    return reach


def _steps(reports: ReportTimes, now: Manifest, until_s: int) -> list[list[int]]:
    """Trace the watermark over the load's own time, up to where it stands now."""
    load = now.loads[-1]
    from_s = max(load.known_from_s, now.spec.valid_from_s)
    newest_s = max(from_s, int(reports.newest_report_s(load.until_s)))
    steps = reports.steps(from_s, max(newest_s, until_s))
    before = [step for step in steps if step[1] < until_s]
    reached_s = steps[len(before)][0] if steps[len(before) :] else newest_s
    return [*before, [reached_s, until_s]]


def _last_click_s(now: Manifest, moves: Moves) -> int | None:
    last_s = [part.last_time_s for part in now.parts if part.first_time_s <= now.loads[-1].until_s]
    if runs := [run for run in moves.entering if run.rows]:
        minute = max(run.span.last for run in runs)
        last_s += read_range(runs, KeyRange(minute, minute, 0), ["click_time_s"]).max().row(0)
    return min(max(last_s), now.loads[-1].until_s) if last_s else None


def _closed_by_s(now: Manifest, last_click_s: int | None) -> int:
    """Return the load's end, or the time by which its last click has closed if that is earlier."""
    until_s = now.loads[-1].until_s
    held_s = [reports.last_s for reports in now.reports if reports.accounting.get("held_back")]
    if last_click_s is None or now.read_accounting.get("held_back"):
        return until_s
    return min(until_s, max([last_click_s, *held_s]) + now.spec.label_window_s)


def _last_filed_s(moves: Moves) -> int:
    return 60 * max((run.span.last for run in moves.actions if run.rows), default=0)


def _orders(version: NewVersion, now: Manifest, moves: Moves, from_s: int) -> pl.DataFrame:
    """Read the orders that are filed from this time on, as the load leaves them."""
    minutes, names = KeyRange(from_s // 60, ALL_KEYS.last, 0), ["action", "fate", *_TIMES]
    is_wanted = (pl.col("action") == CONVERSION) & (pl.col("fate") != "left_out")
    outdated = rows_in(moves.outdated, minutes) and read_range(moves.outdated, minutes)
    pieces = [with_declared_columns(pl.DataFrame(), ACTION_COLUMNS).select(names)]
    earlier_parts = sum(part.from_s <= from_s for part in now.parts[1:])
    for name in files_of(now.parts[earlier_parts:], "actions"):
        stored = read_table(version.path(name), [*names, *ACTION_KEY[1:]]).filter(is_wanted)
        if isinstance(outdated, pl.DataFrame):
            stored = stored.join(outdated, ACTION_KEY, "anti")
        pieces.append(stored.select(names))
    pieces += [read_range([run], minutes, names).filter(is_wanted) for run in moves.actions]
    counts = pl.col("fate") == "counted"
    return pl.concat(piece.select(*_TIMES, counts=counts) for piece in pieces)


def _usual_feed(
    version: NewVersion,
    now: Manifest,
    moves: Moves,
    orders: pl.DataFrame,
    from_s: int,
    last_click_s: int,
) -> UsualFeed | None:
    minutes = KeyRange(from_s // 60, ALL_KEYS.last, 0)
    leaving, left = count_keys([run.counts(minutes) for run in moves.leaving])
    clicks: list[tuple[Keys, Keys]] = [(leaving, -left)]
    clicks += [run.counts(minutes) for run in moves.entering]
    for name in files_of((part for part in now.parts if part.last_time_s >= from_s), "clicks"):
        times_s = read_table(version.path(name), ["click_time_s"]).to_series()
        lengths, keys = (times_s.filter(times_s >= from_s) // 60).rle().struct.unnest()
        clicks.append((keys.to_numpy(), lengths.to_numpy().astype(np.int64)))
    clicked_s, converted_s = orders.filter("counts").select("filed_s", "logged_time_s")
    return usual_feed(
        *count_keys(clicks), last_click_s, clicked_s.to_numpy(), converted_s.to_numpy()
    )
