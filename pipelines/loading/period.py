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
from gdfm.pipelines.loading.reading import Read
from gdfm.pipelines.loading.stragglers import last_plausible_s
from gdfm.pipelines.loading.time_counts import TimeCounts
from gdfm.pipelines.options import LATEST, Append, Preprocess
from gdfm.pipelines.transform.reports import Kind, held_reports

LONGEST_USUAL_PRETRAINING_S = 14 * DAY_S
_ENOUGH_AFTER_A_GAP = 0.05
"""As a share of the clicks that the gap would usually hold."""
_FEW_ACTIONS = 10
_CLOCKS_DIFFER_S = 300


def start_before(first_click_s: int, stream_window_s: int) -> int:
    """Return a round time, so that stream windows line up with the clock."""
    unit_s = min(HOUR_S, stream_window_s // 60 * 60)
    return first_click_s // unit_s * unit_s


def parse_until(until: int | str | None, spec: Spec, flag: str = "--until") -> int:
    """Return a time on the log's clock, from seconds, a duration since its start, or ISO 8601."""
    if until is None:
        return END_OF_TIME_S
    text = str(until).strip()
    is_duration = re.fullmatch(r"[0-9.]+\s*[a-zA-Z]+", text)
    if not (is_duration or text.lstrip("-").isdecimal() or spec.has_dates or spec.starts_with_log):
        raise GdfmError(
            f"{flag} {text!r}: this log counts seconds from 0 and has no dates.\n"
            "Give whole seconds, or a duration such as 45d."
        )
    try:
        if is_duration:
            until_s = spec.valid_from_s + parse_duration(text)
        else:
            until_s = parse_moment(text, spec.time_zone)
    except GdfmError as error:
        raise GdfmError(f"{flag}: {error}") from None
    if until_s < spec.valid_from_s:
        start = format_moment(spec.valid_from_s, spec.time_zone)
        raise GdfmError(f"{flag} {text} is before the log starts, at {start}.")
    if until_s > time.time() + _CLOCKS_DIFFER_S:
        raise GdfmError(
            f"{flag} {text} is in the future, at {format_moment(until_s, spec.time_zone)}, and no "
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


def with_pretraining(spec: Spec, first_click_s: int, last_click_s: int) -> Spec:
    """Give a spec that has no pretraining the first quarter of these clicks' time."""
    if spec.pretraining_s:
        return spec
    quarter_s = min(max(0, last_click_s - first_click_s) // 4, LONGEST_USUAL_PRETRAINING_S)
    unit_s = next((s for s in (DAY_S, HOUR_S) if quarter_s >= 3 * s), 60)
    units = (first_click_s - spec.valid_from_s + quarter_s) // unit_s
    return replace(spec, pretraining_s=(units + (quarter_s < 60)) * unit_s)


def settle_end(
    version: NewVersion, before: Manifest, until: int | str | None, read: Read
) -> tuple[int, int]:
    """Return the time up to which a load makes reports due, and up to which its clicks reach."""
    spec, lag_s = before.spec, parse_lag(until)
    clicks, actions = read.tallies.click_times, read.tallies.action_times
    if not before.parts:
        until_s = min(parse_until(until, spec), spec.complete_until_s or END_OF_TIME_S)
        if until_s < END_OF_TIME_S or spec.is_fully_observed:
            return until_s, until_s
        last_s = _last_click_s(spec, clicks)
        return _end_of_actions(version, before, read, actions, last_s), last_s
    if until is not None and lag_s is None:
        return (until_s := parse_until(until, spec)), until_s

    def with_held(times: TimeCounts, kind: Kind) -> TimeCounts:
        times = TimeCounts(times.hours)
        for held in held_reports(version, before, kind):
            times.add(TimeCounts.of(held["due_s"]))
        return times

    clicks, previous = with_held(clicks, "clicks"), before.loads[-1]
    if lag_s is None:
        last_s = _latest_click_s(before, clicks, DAY_S)
        end_s = _end_of_actions(version, before, read, with_held(actions, "actions"), last_s)
    else:  # more clicks of the newest one's second may still follow
        end_s = last_s = _latest_click_s(before, clicks, 0) - 1 - lag_s
    # Only a time that is given takes the end back. One past the last click's window said nothing.
    said_s = previous.until_s
    if not spec.reads("reported_time_s"):
        said_s = min(said_s, before.parts[-1].last_time_s + spec.label_window_s)
    until_s = end_s if end_s > max(said_s, before.end_s) else previous.until_s
    return until_s, min(until_s, max(last_s, previous.clicks_until_s))


def stated_watermark(
    before: Manifest, options: Preprocess | Append, clicks_until_s: int
) -> int | None:
    """Return the time up to which the user says that the conversions are complete, if any."""
    spec, given = before.spec, options.conversions_until
    if given is None:
        return None if before.parts else spec.complete_until_s
    if (lag_s := parse_lag(given)) is not None:
        return clicks_until_s - lag_s
    return parse_until(given, spec, "--conversions-until")


def check_times(options: Preprocess | Append, spec: Spec) -> None:
    """Refuse a time that cannot be used, before the logs are read."""
    if isinstance(options, Preprocess) or parse_lag(options.until) is None:
        parse_until(options.until, spec)
    if parse_lag(options.conversions_until) is None:
        parse_until(options.conversions_until, spec, "--conversions-until")


def _last_click_s(spec: Spec, clicks: TimeCounts) -> int:
    """Return a first load's last click. One broken clock must not make open clicks look final."""
    if (last_s := clicks.span_s[1]) > (bulk_last_s := clicks.bulk_s()[1]):
        last, end = (format_moment(time_s, spec.time_zone) for time_s in (last_s, bulk_last_s))
        raise GdfmError(
            f"A few clicks lie long after the rest, the last at {last}.\nSay where the log ends, "
            f"as with `--until '{end}'`, or in the spec with `complete_until: {end}` if its "
            "conversions are known to reach that far."
        )
    return last_s


def _latest_click_s(before: Manifest, clicks: TimeCounts, harmless_gap_s: int) -> int:
    """Return the time of the newest click.

    One after a gap counts only once enough others are there too, since a broken clock makes few.
    """
    first_s, latest_s = before.parts[0].first_time_s, before.parts[-1].last_time_s
    clicks_per_s = before.summary["clicks"] / max(HOUR_S, latest_s - first_s)

    def are_strays(beyond: int, gap_s: int) -> bool:
        return gap_s > harmless_gap_s and beyond < _ENOUGH_AFTER_A_GAP * clicks_per_s * gap_s

    return clicks.between(latest_s, END_OF_TIME_S).last_before_strays(latest_s, are_strays)


def _end_of_actions(
    version: NewVersion, before: Manifest, read: Read, actions: TimeCounts, last_click_s: int
) -> int:
    """Return the latest time up to W after the last click, but for the strays of a broken clock.

    Those are a few beyond a long gap, which the log's delays do not explain. A conversion may be
    reported at any time after that.
    """
    window_s = before.spec.label_window_s + (DAY_S if read.tallies.summary["coarse_actions"] else 0)
    few = max(1, actions.rows // 100) if actions.rows >= _FEW_ACTIONS else 0
    later = actions.between(last_click_s, last_click_s + window_s)
    end_s = later.last_before_strays(
        last_click_s, lambda beyond, gap_s: beyond <= few and gap_s > window_s / 10
    )
    if later.rows and end_s < later.span_s[1]:
        doubtful_s = (end_s, later.span_s[1])
        end_s = last_plausible_s(version, before, read.reports, last_click_s, doubtful_s)
    return max(end_s, read.tallies.last_report_s)
