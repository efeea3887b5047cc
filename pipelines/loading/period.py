"""Settles when a log starts and up to when it is complete, from its spec, --until and its times."""

import re
import time
from dataclasses import replace

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import (
    DAY_S,
    END_OF_TIME_S,
    HOUR_S,
    format_moment,
    parse_duration,
    parse_moment,
)
from gdfm.pipelines.loading.time_counts import TimeCounts
from gdfm.pipelines.options import LATEST
from gdfm.pipelines.transform.reports import Kind, held_reports

_ENOUGH_AFTER_A_GAP = 0.05
"""As a share of the clicks that the gap would usually hold."""
_FEW_ACTIONS = 10
_CLOCKS_DIFFER_S = 300


def start_before(first_click_s: int, stream_window_s: int) -> int:
    """Return a round time, so that stream windows line up with the clock."""
    unit_s = min(HOUR_S, stream_window_s // 60 * 60)
    return first_click_s // unit_s * unit_s


def parse_until(until: int | str | None, spec: Spec) -> int:
    """Return a time on the log's clock, from seconds, a duration since its start, or ISO 8601."""
    if until is None:
        return END_OF_TIME_S
    text = str(until).strip()
    is_duration = re.fullmatch(r"[0-9.]+\s*[a-zA-Z]+", text)
    if not (is_duration or text.lstrip("-").isdecimal() or spec.has_dates or spec.starts_with_log):
        raise GdfmError(
            f"--until {text!r}: this log counts seconds from 0 and has no dates.\n"
            "Give whole seconds, or a duration such as 45d."
        )
    try:
        if is_duration:
            until_s = spec.valid_from_s + parse_duration(text)
        else:
            until_s = parse_moment(text, spec.time_zone)
    except GdfmError as error:
        raise GdfmError(f"--until: {error}") from None
    if until_s < spec.valid_from_s:
        start = format_moment(spec.valid_from_s, spec.time_zone)
        raise GdfmError(f"--until {text} is before the log starts, at {start}.")
    if until_s > time.time() + _CLOCKS_DIFFER_S:
        raise GdfmError(
            f"--until {text} is in the future, at {format_moment(until_s, spec.time_zone)}, and no "
            "log is complete up to then.\nGive the time at which yours ends, or leave it out."
        )
    return until_s


def parse_lag(until: int | str | None) -> int | None:
    """Return the seconds in `latest-2h`, 0 for `latest`, and None for any other --until."""
    word, minus, lag = str(until).lower().partition("-")
    if word.strip() != LATEST:
        return None
    return parse_duration(lag) if minus else 0


def with_start(manifest: Manifest, clicks: TimeCounts) -> Manifest:
    """Set the start that the spec leaves out, or move it back to take in these clicks."""
    spec = manifest.spec
    if manifest.has_own_start or not clicks.rows:
        return manifest
    first_s = clicks.span_s[0]
    if spec.starts_with_log:
        start_s = start_before(bulk_first_s := clicks.bulk_s()[0], spec.stream_window_s)
        if first_s < bulk_first_s:
            first, start = (format_moment(time_s, spec.time_zone) for time_s in (first_s, start_s))
            raise GdfmError(
                f"A few clicks lie long before the rest, the first at {first}.\n"
                f"Say in the spec where the log begins, as in `start: {start}`."
            )
        return replace(manifest, spec=replace(spec, valid_from_s=start_s, starts_with_log=False))
    # Pretraining still ends where it did, so that the stream's windows stay.
    start_s = min(spec.valid_from_s, start_before(first_s, spec.stream_window_s))
    spec = replace(spec, valid_from_s=start_s, pretraining_s=spec.stream_start_s - start_s)
    return replace(manifest, spec=spec)


def settle_end(
    version: NewVersion,
    before: Manifest,
    until: int | str | None,
    clicks: TimeCounts,
    actions: TimeCounts,
) -> int:
    """Return the time up to which a load with these clicks and actions makes reports due."""
    spec, lag_s = before.spec, parse_lag(until)
    if not before.parts:
        return _first_end(spec, parse_until(until, spec), clicks, actions)
    if until is not None and lag_s is None:
        return parse_until(until, spec)

    def with_held(times: TimeCounts, kind: Kind) -> TimeCounts:
        times = TimeCounts(times.hours)
        for held in held_reports(version, before, kind):
            times.add(TimeCounts.of(held["due_s"]))
        return times

    clicks = with_held(clicks, "clicks")
    if lag_s is None:
        latest_s = _latest_click_s(before, clicks, DAY_S)
        end_s = _end_of_actions(with_held(actions, "actions"), latest_s, spec.label_window_s)
    else:  # more clicks of the newest one's second may still follow
        end_s = _latest_click_s(before, clicks, 0) - 1 - lag_s
    if end_s > before.complete_until:
        return end_s
    # Only a time that is given takes the end back.
    return before.loads[-1].until_s


def _first_end(spec: Spec, until_s: int, clicks: TimeCounts, actions: TimeCounts) -> int:
    """One broken clock must not make open clicks look final."""
    until_s = min(until_s, spec.complete_until_s or END_OF_TIME_S)
    if until_s < END_OF_TIME_S or spec.is_fully_observed:
        return until_s
    if (last_s := clicks.span_s[1]) > (bulk_last_s := clicks.bulk_s()[1]):
        last, end = (format_moment(time_s, spec.time_zone) for time_s in (last_s, bulk_last_s))
        raise GdfmError(
            f"A few clicks lie long after the rest, the last at {last}.\nSay in the "
            f"spec where the log ends, as in `complete_until: {end}`."
        )
    return _end_of_actions(actions, last_s, spec.label_window_s)


def _latest_click_s(before: Manifest, clicks: TimeCounts, harmless_gap_s: int) -> int:
    """Return the time of the newest click.

    One after a gap counts only once enough others are there too, since a broken clock makes few.
    """
    first_s, latest_s = before.parts[0].first_time_s, before.parts[-1].last_time_s
    clicks_per_s = before.summary["clicks"] / max(HOUR_S, latest_s - first_s)

    def are_strays(beyond: int, gap_s: int) -> bool:
        return gap_s > harmless_gap_s and beyond < _ENOUGH_AFTER_A_GAP * clicks_per_s * gap_s

    return clicks.between(latest_s, END_OF_TIME_S).last_before_strays(latest_s, are_strays)


def _end_of_actions(actions: TimeCounts, last_click_s: int, window_s: int) -> int:
    """Return the latest time up to W after the last click, ignoring a few beyond a long gap."""
    few = max(1, actions.rows // 100) if actions.rows >= _FEW_ACTIONS else 0
    return actions.between(last_click_s, last_click_s + window_s).last_before_strays(
        last_click_s, lambda beyond, gap_s: beyond <= few and gap_s > window_s / 10
    )
