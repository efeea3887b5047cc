"""Conversion rates by id as they were known at each click, for the strongest peer.

At time T an id has C conversions, all from before T, and an exposure E = Σ F(age) over its clicks
before T, where F is the share of conversions that come within an age. Its rate is
(C + k · r) / (E + k), which is shrunk toward the rate r of all clicks by k clicks.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

RECENT_S = 2 * 86_400
PRIOR_CONVERSIONS = 3
_AGE_STEPS = 10


@dataclass(frozen=True)
class DelayCurve:
    """F is `shares[n]` from `ages_s[n]` up to the next age. The first age is 0."""

    ages_s: np.ndarray
    shares: np.ndarray

    def at(self, age_s: np.ndarray) -> np.ndarray:
        return self.shares[self.ages_s.searchsorted(age_s, "right") - 1]


@dataclass(frozen=True)
class History:
    """These are all clicks in time order. The delay of one that never converts is negative."""

    time_s: np.ndarray
    delay_s: np.ndarray

    def known_at(self, now_s: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the age of each click before `now_s`, and whether it has converted yet."""
        age_s = now_s - 1 - self.time_s[self.time_s < now_s]
        delay_s = self.delay_s[: len(age_s)]
        return age_s, (delay_s >= 0) & (delay_s <= age_s)

    def delay_curve(self, now_s: int, window_s: int) -> DelayCurve:
        """Estimate F from what is known at `now_s`, allowing for open clicks (Kaplan-Meier)."""
        age_s, is_seen = self.known_at(now_s)
        seen_s = self.delay_s[: len(age_s)][is_seen]
        watched_s = np.sort(np.concatenate([seen_s, age_s[~is_seen]]))
        delays_s, events = np.unique(seen_s, return_counts=True)
        at_risk = len(watched_s) - watched_s.searchsorted(delays_s)
        converted = np.append(0, 1 - np.cumprod(1 - events / at_risk))
        ages_s = np.append(0, np.geomspace(window_s / 512, window_s, _AGE_STEPS).round())
        middles_s = np.append((ages_s[:-1] + ages_s[1:]) / 2, window_s)
        shares = converted[delays_s.searchsorted(middles_s, "right")] / converted[-1]
        return DelayCurve(ages_s.astype(np.int64), shares)

    def counts(self, ids: np.ndarray, now_s: np.ndarray, curve: DelayCurve) -> np.ndarray:
        """Return C and E of each click's id at that click's `now_s`, as [2, 2, clicks].

        The first pair is of all earlier clicks, and the second of those in the last two days.
        """
        # Each id gets its own stretch of one time line, so a count is a difference of two ranks.
        first_s = min(now_s.min(), self.time_s.min()) - max(curve.ages_s[-1], RECENT_S) - 1
        last_s = max(now_s.max(), (self.time_s + self.delay_s).max(), self.time_s.max())
        origin = ids.astype(np.int64) * (last_s - first_s + 1) - first_s
        asked, first, places = np.unique(origin + now_s, return_index=True, return_inverse=True)
        start, clicked = origin[first] + first_s, origin + self.time_s
        converts = self.delay_s >= 0
        converted = (clicked + self.delay_s)[converts]
        # A conversion is recent from when it comes until its click is two days old.
        expired = np.maximum(converted, clicked[converts] + RECENT_S)
        clicked, converted, expired = map(np.sort, (clicked, converted, expired))

        counts = np.zeros((2, 2, len(asked)))
        counts[0, 0] = converted.searchsorted(asked) - converted.searchsorted(start)
        counts[1, 0] = converted.searchsorted(asked) - expired.searchsorted(asked)
        before_id, before_recent = (clicked.searchsorted(s) for s in (start, asked - RECENT_S))
        for age_s, gain in zip(curve.ages_s, np.diff(curve.shares, prepend=0), strict=True):
            old_enough = clicked.searchsorted(asked - age_s)
            counts[0, 1] += gain * (old_enough - before_id)
            counts[1, 1] += gain * (old_enough - before_recent).clip(0)
        return counts.astype(np.float32)[:, :, places]


def shrunk(conversions: np.ndarray, exposure: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Shrink a rate toward `prior`, by as many clicks as would bring a few conversions."""
    return (conversions + PRIOR_CONVERSIONS) / (exposure + PRIOR_CONVERSIONS / prior)


def paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.unique(first.astype(np.int64) * (second.max() + 1) + second, return_inverse=True)[1]


def best_pairs(ids: dict[str, np.ndarray], y: np.ndarray, most: int) -> list[tuple[str, str]]:
    """Choose the pairs whose rates gain most on either id's alone, by leave-one-out log loss."""

    def left_out(values: np.ndarray, prior: np.ndarray) -> np.ndarray:
        others = np.bincount(values, y)[values] - y, np.bincount(values)[values] - 1
        return shrunk(*others, prior)

    def loss(p: np.ndarray) -> float:
        return -np.log(np.where(y, p, 1 - p).clip(1e-6)).mean()

    rates = {name: left_out(values, y.mean()) for name, values in ids.items()}
    losses = {name: loss(p) for name, p in rates.items()}
    gains = {}
    for first, second in combinations(sorted(ids, key=losses.__getitem__), 2):
        both = left_out(paired(ids[first], ids[second]), rates[first])
        gains[first, second] = losses[first] - loss(both)
    return sorted(gains, key=gains.__getitem__, reverse=True)[:most]
