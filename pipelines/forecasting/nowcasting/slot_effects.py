"""The model's θ: how far each slot departs from its exposure, in all segments and in each."""

from dataclasses import dataclass

import numpy as np

from gdfm.pipelines.forecasting.nowcasting.triangle import TINY, Floats, Triangle

_LEVEL_PRIOR = 3.0
_WEEKDAY_PRIOR = 20.0
_KAPPA_OF_ALL = 0.08
_KAPPA = 0.2
_SURPRISE = 4.0
"""A slot that is further from its level, in standard deviations, has really moved."""


@dataclass(frozen=True)
class Volatility:
    """How much the totals move from slot to slot. The replays choose among a few of these."""

    tau: float
    """The relative standard deviation of a slot around the level."""
    memory: float
    """The weight that the level gives a slot, over that of the next nearer one."""


class SlotEffects:
    """Estimates θ. It keeps the levels, since each round starts from those of the last."""

    def __init__(self, triangle: Triangle, volatility: Volatility) -> None:
        slot = np.arange(triangle.exposure.shape[1])
        self._tau = volatility.tau
        self._kernel = (volatility.memory ** (slot / triangle.period))[np.abs(slot[:, None] - slot)]
        self._same_weekday = (slot[:, None] % 7 == slot % 7) * float(triangle.is_daily)
        self._weekday, self._common = np.ones(len(slot)), np.ones(len(slot))
        self._own = np.ones(triangle.exposure.shape)

    def update(self, x: Floats, m: Floats, share_seen: Floats) -> tuple[Floats, Floats]:
        """Return θ and its relative variance, given m at θ = 1."""
        x_all, m_all = x.sum(axis=0), (m * self._own).sum(axis=0)
        share_all = (m_all + TINY) / ((m * self._own / share_seen).sum(axis=0) + TINY / 1e-6)
        noise = _KAPPA_OF_ALL**2 * (1 - share_all) / share_all
        self._common, weight = self._level(x_all, m_all * self._weekday, noise, self._common)
        self._weekday = ((weight * x_all) @ self._same_weekday + _WEEKDAY_PRIOR) / (
            (weight * m_all * self._common) @ self._same_weekday + _WEEKDAY_PRIOR
        )
        theta = self._common * self._weekday
        own, variance = self._around_level(x_all, m_all * theta, noise)
        theta = theta * own
        if len(x) == 1:
            return theta[None], variance[None]
        noise = _KAPPA**2 * (1 - share_seen) / share_seen
        self._own, _ = self._level(x, m * theta, noise, self._own)
        own, variance = self._around_level(x, m * theta * self._own, noise)
        return theta * self._own * own, variance

    def _level(self, x: Floats, m: Floats, noise: Floats, last: Floats) -> tuple[Floats, Floats]:
        """Return the ratio of x to m among nearby slots, and the weight of each slot in it."""
        weight = 1 / (1 + m * last * (self._tau**2 + noise))
        seen, expected = ((weight * sums) @ self._kernel + _LEVEL_PRIOR for sums in (x, m))
        return seen / expected, weight

    def _around_level(self, x: Floats, m: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """Return each slot's own factor, and its relative variance."""
        usual = self._tau**2 + noise + 1 / (np.maximum(x, m) + TINY)
        beyond_chance = (np.log((x + 1) / (m + 1)) ** 2 - _SURPRISE**2 * usual).clip(min=0)
        c = (1 + m * noise) / (self._tau**2 + beyond_chance)
        return (x + c) / (m + c), self._tau**2 * c / (m + c)
