"""Random draws that both simulators use."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gdfm.data_contracts.support.times import DAY_S

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

DELAY_SHAPES = ("typical", "quick", "slow")


@dataclass(frozen=True)
class World:
    delays: str
    """One of `DELAY_SHAPES`."""
    drift: float
    """How fast effects change, as a multiple of the usual speed."""


def sigmoid(logit: Floats) -> Floats:
    p: Floats = 1 / (1 + np.exp(-logit))
    return p


def skewed_ids(rng: np.random.Generator, size: int, vocabulary: int, head: float = 1) -> Ints:
    """Draw ranks in [0, vocabulary), with a Zipf-like frequency of about 1 / (rank + head)."""
    ranks = head * (1 + vocabulary / head) ** rng.random(size) - head
    return np.minimum(ranks.astype(np.int64), vocabulary - 1)


def daily_rhythm(share: Floats, days: int) -> Ints:
    """Map shares of all traffic, in [0, 1), to seconds. Evenings are busier than nights."""
    hours = np.arange(days * 24)
    traffic = 1 + 0.6 * np.cos(2 * np.pi * (hours - 19) / 24)
    cumulative = np.concatenate([[0], np.cumsum(traffic)]) / traffic.sum()
    seconds = np.interp(share, cumulative, np.arange(days * 24 + 1) * 3600)
    return np.minimum(seconds.astype(np.int64), days * DAY_S - 1)


class DriftingEffects:
    """An effect on the logit for each id. It turns by `turn` radians over the whole log.

    Turning keeps the spread of the effects constant while old knowledge of them goes stale.
    """

    def __init__(self, rng: np.random.Generator, ids: int, scale: float, turn: float) -> None:
        self._first, self._second = rng.normal(0, scale, (2, ids))
        self._turn = turn

    def at(self, ids: Ints, share_elapsed: Floats) -> Floats:
        angle = self._turn * share_elapsed
        effects: Floats = np.cos(angle) * self._first[ids] + np.sin(angle) * self._second[ids]
        return effects
