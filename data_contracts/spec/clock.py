"""The fields of a spec that are durations and moments."""

from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from gdfm.data_contracts.spec.fields import Fields, suggestion
from gdfm.data_contracts.support.times import (
    DAY_S,
    HOUR_S,
    parse_duration,
    parse_moment,
    write_duration,
)

CLOCK_FIELDS = (
    *("label_window", "revealing_times", "pretraining", "stream_window", "wait"),
    *("time_zone", "start", "complete_until"),
)
MAX_REVEALING_TIMES = 32
_LONGEST_S = 3_650 * DAY_S
_USUAL_REVEALS_S = (0, 900, HOUR_S, DAY_S, 7 * DAY_S)


def read_clock(fields: Fields) -> dict[str, Any]:
    zone = _time_zone(fields)
    deltas_s = _revealing_times(fields)
    start_s, until_s = (_moment(fields, key, zone) for key in ("start", "complete_until"))
    if start_s is not None and (start_s < 0 or start_s % 60):
        raise fields.error("start", "must be a whole minute, and not before 1970.")
    if until_s is not None and until_s <= (start_s or 0):
        raise fields.error("complete_until", "must be later than the start.")
    pretraining_s = _duration(fields, "pretraining", None, 60)
    if pretraining_s % 60:
        raise fields.error("pretraining", "must be a whole number of minutes.")
    first_wait_s = min(next(filter(None, deltas_s)), deltas_s[-1] // 2)
    return {
        "time_zone": zone,
        "valid_from_s": start_s or 0,
        "starts_with_log": start_s is None,
        "complete_until_s": until_s,
        "revealing_times_s": deltas_s,
        "pretraining_s": pretraining_s,
        "stream_window_s": _duration(fields, "stream_window", HOUR_S, 60),
        "wait_s": _duration(fields, "wait", first_wait_s, 0, deltas_s[-1] - 1),
    }


def _duration(
    fields: Fields, key: str, default_s: int | None, least_s: int, most_s: int = _LONGEST_S
) -> int:
    default = None if default_s is None else f"{default_s}s"
    text = fields.text(key, default, needs="a duration such as 7d")
    seconds = fields.parsed(key, text, parse_duration)
    if not least_s <= seconds <= most_s:
        raise fields.error(
            key, f"must be from {write_duration(least_s)} to {write_duration(most_s)}, not {text}."
        )
    return seconds


def _revealing_times(fields: Fields) -> list[int]:
    key = "revealing_times"
    window_s = _duration(fields, "label_window", None, 10, 365 * DAY_S)
    texts = [text for item in fields.texts(key) for text in item.split(",")]
    deltas_s = [fields.parsed(key, text, parse_duration) for text in texts]
    for earlier, later in pairwise(deltas_s):
        if later <= earlier:
            in_order = ", ".join(map(write_duration, sorted(set(deltas_s))))
            raise fields.error(key, f"must rise, without repeats. Write [{in_order}].")
    if deltas_s and deltas_s[-1] > window_s:
        raise fields.error(
            key,
            f"{write_duration(deltas_s[-1])} is past the label_window of "
            f"{write_duration(window_s)}. Remove it, or lengthen the window.",
        )
    deltas_s = [
        *(delta_s for delta_s in deltas_s or _USUAL_REVEALS_S if delta_s < window_s),
        window_s,
    ]
    if not 2 <= len(deltas_s) <= MAX_REVEALING_TIMES:
        raise fields.error(
            key,
            f"there must be from 2 to {MAX_REVEALING_TIMES}, counting the label_window as the "
            f"last, not {len(deltas_s)}.",
        )
    return deltas_s


def _time_zone(fields: Fields) -> str:
    zone = fields.text("time_zone", "UTC")
    try:
        return ZoneInfo(zone).key
    except (KeyError, ValueError, OSError):
        hint = suggestion(zone, available_timezones()) if zone[:4] not in ("UTC+", "UTC-") else ""
        raise fields.error(
            "time_zone", f"{zone!r} is not a zone's name, such as UTC or Europe/Paris.{hint}"
        ) from None


def _moment(fields: Fields, key: str, zone: str) -> int | None:
    if key not in fields:
        return None
    return fields.parsed(key, fields.text(key), lambda text: parse_moment(text, zone))
