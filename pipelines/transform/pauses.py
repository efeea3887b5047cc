"""Allows for a feed that pauses at the same hours of each week, as an office's does.

Its sales are then booked late, so it is behind until it has worked off that backlog.
"""

import math

import numpy as np

from gdfm.data_contracts.support.times import DAY_S, HOUR_S
from gdfm.pipelines.transform.silence import FEWEST_CONVERSIONS, Times, UsualFeed

_WEEK_S, _HOURS = 7 * DAY_S, 168
_FEWEST_WEEKS, _MOST_WEEKS = 2, 4
_LONGEST_PAUSE_H = 48
_LEFT_IN_A_PAUSE = 0.1
"""As a share of the usual conversions. So large a share of those must also lie in pauses."""


def has_pauses(usual: UsualFeed, times_s: Times, end_s: int, shortest_h: int) -> bool:
    """Say whether some hours of the week had almost no conversions, in all the latest weeks."""
    weeks = min(_MOST_WEEKS, (end_s - int(usual.times_s[0])) // _WEEK_S)
    if weeks < _FEWEST_WEEKS:
        return False
    edges_s = end_s - HOUR_S * np.arange(weeks * _HOURS, -1, -1)
    seen, expected = (
        np.diff(so_far).reshape(weeks, _HOURS).sum(axis=0)
        for so_far in (times_s.searchsorted(edges_s, "right"), usual.by(edges_s))
    )
    hours = max(shortest_h, math.ceil(FEWEST_CONVERSIONS / (expected.mean() + 1e-9)))
    if hours > _LONGEST_PAUSE_H:
        return False
    spans = (np.arange(_HOURS)[:, None] + np.arange(hours)) % _HOURS
    of_span = expected[spans].sum(axis=1)
    is_pause = seen[spans].sum(axis=1) < _LEFT_IN_A_PAUSE * of_span
    paused = np.unique(spans[is_pause & (of_span > FEWEST_CONVERSIONS / 2)])
    return bool(expected[paused].sum() > _LEFT_IN_A_PAUSE * expected.sum())


def was_paused_before(usual: UsualFeed, times_s: Times, after_s: int, until_s: int) -> bool:
    """Say whether this time had almost no conversions a week earlier either."""
    first, end = times_s.searchsorted([after_s - _WEEK_S, until_s - _WEEK_S], "right")
    return bool(end - first <= 2 * _LEFT_IN_A_PAUSE * usual.between(after_s, until_s))


def caught_up_s(usual: UsualFeed, times_s: Times, end_s: int, window_ends_s: Times) -> int:
    """Return the latest time at which the backlog was no larger than on the week's average.

    A model stops at the end of a stream window, so that must hold for the last of those too.
    """

    def backlog(at_s: Times) -> np.ndarray:
        bounds_s = np.append(at_s, [end_s - _WEEK_S, end_s])
        expected, seen = usual.by(bounds_s), times_s.searchsorted(bounds_s, "right")
        this_week = (seen[-1] - seen[-2]) / (expected[-1] - expected[-2] + 1e-9)
        return np.asarray(this_week * expected - seen)[:-2]

    average = backlog(end_s - HOUR_S * np.arange(_HOURS)).mean()
    ends_s = window_ends_s[(window_ends_s > end_s - _WEEK_S) & (window_ends_s <= end_s)]
    *at_ends, now = backlog(np.append(ends_s, end_s)) <= average
    if not any(at_ends) or (at_ends[-1] and now):
        return end_s
    return int(ends_s[at_ends][-1])
