"""Settles when a log starts and up to when it is complete, from its spec, --until and its times."""

import re
from dataclasses import replace

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import (
    HOUR_S,
    format_moment,
    parse_duration,
    parse_moment,
)
from gdfm.pipelines.options import LATEST
from gdfm.pipelines.prepare.held import read_stored
from gdfm.pipelines.prepare.tally import Tally

FOREVER_S = 2**62

_ENOUGH_AFTER_A_GAP = 0.05
"""As a share of the clicks that the gap would usually hold."""
_FEW_ACTIONS = 10


def start_before(first_click_s: int, stream_window_s: int) -> int:
    """A round time, so that stream windows line up with the clock."""
    unit_s = min(HOUR_S, stream_window_s // 60 * 60)
    return first_click_s // unit_s * unit_s


def parse_until(until: int | str | None, spec: Spec) -> int:
    """A time on the log's clock, from seconds, a duration since its start, or ISO 8601."""
    if until is None:
        return FOREVER_S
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
    return until_s


def parse_lag(until: int | str | None) -> int | None:
    """The seconds in `latest-2h`, 0 for `latest`, and None for any other --until."""
    word, minus, lag = str(until).lower().partition("-")
    if word.strip() != LATEST:
        return None
    return parse_duration(lag) if minus else 0


def settle_period(
    spec: Spec, until: int | str | None, clicks: Tally, actions: Tally
) -> tuple[Spec, int]:
    """A new dataset's spec with its start, and the time up to which it is complete.

    One broken clock must not move the start, or make open clicks look final.
    """
    if spec.is_fully_observed:
        return spec, parse_until(until, spec)
    (first_s, last_s), (bulk_first_s, bulk_last_s) = clicks.span_s, clicks.bulk_s()

    def moment(time_s: int) -> str:
        return format_moment(time_s, spec.time_zone)

    if spec.starts_with_log:
        start_s = start_before(bulk_first_s, spec.stream_window_s)
        if first_s < bulk_first_s:
            raise GdfmError(
                f"A few clicks lie long before the rest, the first at {moment(first_s)}.\n"
                f"Say in the spec where the log begins, as in `start: {moment(start_s)}`."
            )
        spec = replace(spec, valid_from_s=start_s, starts_with_log=False)

    until_s = min(parse_until(until, spec), spec.complete_until_s or FOREVER_S)
    if until_s == FOREVER_S:
        if last_s > bulk_last_s:
            raise GdfmError(
                f"A few clicks lie long after the rest, the last at {moment(last_s)}.\nSay in the "
                f"spec where the log ends, as in `complete_until: {moment(bulk_last_s)}`."
            )
        until_s = _end_of_actions(actions, last_s, spec.label_window_s)
    return spec, until_s


def settle_append(version: NewVersion, spec: Spec, until: int | str | None, clicks: Tally) -> int:
    """The time up to which an append would make the dataset complete."""
    lag_s = parse_lag(until)
    if lag_s is None:
        return parse_until(until, spec)
    return max(version.closed_until_s, _latest_click_s(version, clicks) - 1 - lag_s)


def _latest_click_s(version: NewVersion, new: Tally) -> int:
    """The time of the newest click, new or held. More of that second may still follow.

    Closing a time cannot be undone. So a click after a gap counts only once enough others are there
    too: a broken clock makes few.
    """
    times, parts = Tally(new.hours), version.stored_parts
    for held in version.stored_held("clicks"):
        times.add(Tally.of(read_stored(version, held.file, ["click_time_s"]).to_series()))
    first_s, latest_s = parts[0].first_time_s, parts[-1].last_time_s
    clicks_per_s = sum(part.rows for part in parts) / max(HOUR_S, latest_s - first_s)
    return times.last_before_strays(
        latest_s, lambda clicks, gap_s: clicks < _ENOUGH_AFTER_A_GAP * clicks_per_s * gap_s
    )


def _end_of_actions(actions: Tally, last_click_s: int, window_s: int) -> int:
    """The latest time up to W after the last click, but not that of a few beyond a long gap."""
    few = max(1, actions.rows // 100) if actions.rows >= _FEW_ACTIONS else 0
    return actions.between(last_click_s, last_click_s + window_s).last_before_strays(
        last_click_s, lambda beyond, gap_s: beyond <= few and gap_s > window_s / 10
    )
