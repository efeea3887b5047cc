"""Works out a spec's durations and moments from its fields, and checks them against each other."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from gdfm.data_contracts.spec.fields import SpecFields
from gdfm.data_contracts.spec.values import FieldError
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import (
    DAY_S,
    HOUR_S,
    parse_duration,
    parse_moment,
    write_duration,
)

MAX_REVEALING_TIMES = 32
_USUAL_REVEALS_S = (0, 900, HOUR_S, DAY_S, 7 * DAY_S)


def resolve_clock(fields: SpecFields) -> dict[str, Any]:
    """The part of `Spec` that is about time."""
    deltas_s, window_s, zone = _revealing_times(fields), fields.label_window, fields.time_zone
    start_s, until_s = (
        None if text is None else _parsed(key, parse_moment, text, zone)
        for key, text in (("start", fields.start), ("complete_until", fields.complete_until))
    )
    if start_s is not None and (start_s < 0 or start_s % 60):
        raise FieldError("start", "must be a whole minute, and not before 1970.")
    if until_s is not None and until_s <= (start_s or 0):
        raise FieldError("complete_until", "must be later than the start.")
    if fields.published and not fields.pretraining:
        raise FieldError("pretraining", "is missing. A published log needs it, as in 30d.")
    if fields.pretraining and fields.pretraining % 60:
        raise FieldError("pretraining", "must be a whole number of minutes.")
    wait_s = fields.wait
    if wait_s is None:
        wait_s = min(next(delta_s for delta_s in deltas_s if delta_s > 0), window_s // 2)
    if wait_s >= window_s:
        raise FieldError("wait", f"must be under the label_window of {write_duration(window_s)}.")
    return {
        "time_zone": zone,
        "valid_from_s": start_s or 0,
        "starts_with_log": start_s is None,
        "complete_until_s": until_s,
        "revealing_times_s": deltas_s,
        "pretraining_s": fields.pretraining or 0,
        "stream_window_s": fields.stream_window,
        "wait_s": wait_s,
    }


def _revealing_times(fields: SpecFields) -> list[int]:
    key, window_s = "revealing_times", fields.label_window
    texts = [text for item in fields.revealing_times for text in item.split(",")]
    given_s = [_parsed(key, parse_duration, text) for text in texts]
    if any(later <= earlier for earlier, later in pairwise(given_s)):
        in_order = ", ".join(map(write_duration, sorted(set(given_s))))
        raise FieldError(key, f"must rise, without repeats. Write [{in_order}].")
    if given_s and given_s[-1] > window_s:
        raise FieldError(
            key,
            f"{write_duration(given_s[-1])} is past the label_window of "
            f"{write_duration(window_s)}. Remove it, or lengthen the window.",
        )
    deltas_s = [delta_s for delta_s in given_s or _USUAL_REVEALS_S if delta_s < window_s]
    deltas_s.append(window_s)
    if not 2 <= len(deltas_s) <= MAX_REVEALING_TIMES:
        raise FieldError(
            key,
            f"there must be from 2 to {MAX_REVEALING_TIMES}, counting the label_window as the "
            f"last, not {len(deltas_s)}.",
        )
    return deltas_s


def _parsed(key: str, parse: Callable[..., int], *arguments: str) -> int:
    try:
        return parse(*arguments)
    except GdfmError as error:
        raise FieldError(key, str(error)) from None
