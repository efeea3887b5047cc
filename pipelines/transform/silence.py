"""Tells where a feed of conversions ends, from the number that its clicks would usually bring.

The feed is taken to end where the most conversions are missing after it. Each one that did come
later stands for many usual ones, so a bad day is no silence, and a stray row does not end one.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gdfm.data_contracts.support.times import DAY_S, HOUR_S

Times = NDArray[np.int64]

MEMORY_S = 35 * DAY_S
"""What is usual for a feed is learned from so long a time."""
FEWEST_CONVERSIONS = 20
"""With fewer, nothing is usual."""
TOO_MANY_MISSING = 6
"""A steady feed lacks so many in a row once in 400 times."""
_VOUCHES_FOR, _VOUCHES_PAST_THE_CLICKS = 30, 3
"""Past the last click, nothing else says that the log goes on."""
_VOUCHES_FOR_DAYS, _LONGEST_BAD_TIME_S = 8, 2 * DAY_S
"""A deep fall that lasts is no bad day, but a feed of which a small part is prompt."""
_MOST_STEPS = 5_000
_LATEST_SHARE = 0.05
_FEWEST_WATCHED = 0.02
_AGES, _LEAST_SHARE = 160, 0.005
_FLOORS, _LEAST_FLOOR_OF_A_RAMP = np.geomspace(0.02, 0.9, 16), 0.2


@dataclass(frozen=True)
class UsualFeed:
    """The conversions that the clicks would usually have brought by each time."""

    times_s: Times
    so_far: NDArray[np.float64]

    def by(self, times_s: ArrayLike) -> NDArray[np.float64]:
        return np.asarray(np.interp(np.asarray(times_s), self.times_s, self.so_far))

    def between(self, after_s: int, until_s: int) -> float:
        return float(self.by(until_s) - self.by(after_s))


def usual_feed(
    minutes: Times, clicks: Times, last_click_s: int, clicked_s: Times, converted_s: Times
) -> UsualFeed | None:
    """Spread the clicks of each minute over their delays, if enough have converted."""
    if len(converted_s) < FEWEST_CONVERSIONS:
        return None
    first_s = int(minutes[0]) * 60
    step_s = 60 * (1 + (last_click_s - first_s) // 60 // _MOST_STEPS)
    start_s = last_click_s - step_s * (1 + (last_click_s - first_s) // step_s)

    def step_of(times_s: Times) -> Times:
        return ((times_s - start_s - 1) // step_s).clip(min=0)

    by_step = np.bincount(step_of(np.minimum(minutes * 60 + 30, last_click_s)), clicks)
    # The latest few may be strays, so the feed is trusted only up to them.
    trusted = int(np.quantile(step_of(converted_s), 1 - _LATEST_SHARE, method="lower"))
    delays = np.bincount(
        (step_of(converted_s) - step_of(clicked_s))[step_of(converted_s) <= trusted]
    )
    watched = by_step.cumsum()[(trusted - np.arange(len(delays))).clip(max=len(by_step) - 1)]
    rates = delays / np.maximum(watched, _FEWEST_WATCHED * watched[0])
    so_far = np.append(0, np.convolve(by_step, rates).cumsum())
    return UsualFeed(start_s + step_s * np.arange(len(so_far)), so_far)


def end_of_feed(usual: UsualFeed, times_s: Times, last_click_s: int, end_s: int) -> int:
    """Return `end_s`, or the earlier time after which too many conversions are missing.

    `times_s` are those of all conversions, in order.
    """
    vouching = np.where(times_s <= last_click_s, _VOUCHES_FOR, _VOUCHES_PAST_THE_CLICKS)
    if times_s[-1] == end_s > last_click_s:
        vouching[-1] = 0  # the end is only that row's word
    vouched = np.append((vouching * (times_s <= end_s))[::-1].cumsum()[::-1], 0)
    candidates_s = np.append(times_s[times_s < end_s], [min(last_click_s, end_s), end_s])
    missing = usual.by(end_s) - usual.by(candidates_s)
    is_long_ago = min(last_click_s, end_s) - candidates_s > _LONGEST_BAD_TIME_S
    trust = np.where(is_long_ago, _VOUCHES_FOR_DAYS / _VOUCHES_FOR, 1)
    missing -= trust * vouched[times_s.searchsorted(candidates_s, "right")]
    for preferred in (-1, -2):
        if missing.max() - missing[preferred] < TOO_MANY_MISSING:
            return int(candidates_s[preferred])
    return int(candidates_s[missing.argmax()])


def start_of_fading(usual: UsualFeed, times_s: Times, end_s: int) -> int | None:
    """Return any time from which conversions thin out, to none at all by `end_s`.

    That is what a feed looks like in which each sale has a lag of its own. A bad day levels off
    instead. Both are fitted as the share of the usual conversions at each age.
    """
    longest_s = (end_s - usual.times_s[0]) / 3
    if longest_s < 2 * HOUR_S:
        return None
    ages_s = np.append(0, np.geomspace(60, longest_s, _AGES))
    seen = -np.diff(times_s.searchsorted(end_s - ages_s, "right"))
    expected = -np.diff(usual.by(end_s - ages_s))
    lengths_s = np.geomspace(HOUR_S, longest_s, _AGES // 4)
    x = (ages_s[:-1] + ages_s[1:]) / 2 / lengths_s[:, None]

    def gains(shares: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return each length's log likelihood, over that of the usual rate."""
        shares = shares.clip(_LEAST_SHARE, 1)
        return np.asarray(np.log(shares) @ seen + (1 - shares) @ expected)

    fading = np.maximum(gains(x), gains(-np.expm1(-3 * x)))
    level = max(
        gains(floor + (1 - floor) * x.clip(max=1) ** power).max()
        for floor, power in product(_FLOORS, (1, 2, 4, 1_000))
        if power > 1 or floor >= _LEAST_FLOOR_OF_A_RAMP
    )
    is_fading = fading.max() > max(2 * TOO_MANY_MISSING, level)
    return end_s - int(lengths_s[fading.argmax()]) if is_fading else None
