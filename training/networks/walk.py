"""Fits a random walk with jumps to Poisson counts. It is small, and runs on the host.

Each level is tied only to its neighbours, so one pass forward and one back solve for all of them.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_JUMP_ERRORS, _JUMP_VARIANCE, _MOST_JUMPS = 4.5, 1.0, 3
_CALMS = (1, 0.1, 0.01)
"""Shares of the drift."""
_FEWEST_SEEN, _LARGEST_SQUARE, _PAIRS = 0.5, 25, 10
"""A true jump counts only so much toward the dispersion, which starts as of so many calm pairs."""
_NEWTON_STEPS, _SETTLED = 8, 0.01


@dataclass(frozen=True)
class _Fit:
    levels: Floats
    variances: Floats
    """Of the steps between the levels, before the counts."""
    precisions: Floats
    """Of each level, from its own counts and those before it."""
    cost: float

    def evidence(self) -> float:
        spread = np.log1p(self.variances * self.precisions[:-1]).sum() + np.log(self.precisions[-1])
        return float(-spread / 2 - self.cost)

    def surprises(self) -> Floats:
        """Return the size of each step, in its standard errors."""
        precisions, later = self.precisions[:-1], [1 / self.precisions[-1]]
        follows = 1 / (1 + self.variances * precisions)
        own = self.variances * follows
        for its_own, it_follows in zip(own[:0:-1].tolist(), follows[:0:-1].tolist(), strict=True):
            later.append(its_own + it_follows**2 * later[-1])
        explained = self.variances - own - (1 - follows) ** 2 * np.array(later[::-1])
        errors = np.sqrt(explained.clip(min=0) + 1e-6 * self.variances)
        return np.asarray(np.abs(np.diff(self.levels)) / errors * (self.variances < _JUMP_VARIANCE))


def likeliest_levels(seen: Floats, expected: Floats, start: Floats, step_variance: float) -> Floats:
    """Return the logarithms of `seen` over `expected`. A step far beyond chance is set free.

    Calmer walks are fitted too, and each counts by its evidence, so that a steady rate stays put.
    """
    dispersion = _dispersion(seen, expected)
    seen, expected = seen / dispersion, expected / dispersion
    fit = _fit(seen, expected, start, np.full(len(start) - 1, step_variance))
    for _ in range(_MOST_JUMPS):
        if (surprises := fit.surprises()).max() < _JUMP_ERRORS - 1:
            break
        variances = fit.variances.copy()
        variances[surprises.argmax()] = _JUMP_VARIANCE
        freer = _fit(seen, expected, fit.levels, variances)
        if fit.cost - freer.cost < _JUMP_ERRORS**2 / 2:  # few conversions surprise too easily
            break
        fit = freer

    fits, is_jump = [fit], fit.variances >= _JUMP_VARIANCE
    for calm in _CALMS[1:]:
        variances = fit.variances * np.where(is_jump, 1, calm)
        fits.append(_fit(seen, expected, fits[-1].levels, variances))
    evidence = np.array([fit.evidence() for fit in fits])
    weights = np.exp(evidence - evidence.max())
    return np.asarray(np.average([fit.levels for fit in fits], axis=0, weights=weights))


def _dispersion(seen: Floats, expected: Floats) -> float:
    """Return how much more neighbours differ than Poisson counts would, as when one buyer takes
    several items. Such a clump must not pass for a jump.
    """
    both = seen[:-1] + seen[1:]
    is_telling = (both >= _FEWEST_SEEN) & (expected[:-1] > 0) & (expected[1:] > 0)
    surplus = (seen[:-1] * expected[1:] - seen[1:] * expected[:-1])[is_telling]
    squares = surplus**2 / (both * expected[:-1] * expected[1:])[is_telling]
    return max(1, (squares.clip(max=_LARGEST_SQUARE).sum() + _PAIRS) / (len(squares) + _PAIRS))


def _fit(seen: Floats, expected: Floats, levels: Floats, variances: Floats) -> _Fit:
    for _ in range(_NEWTON_STEPS):
        rates = expected * np.exp(levels)
        solved, precisions = _smooth(rates, seen - rates + rates * levels, variances)
        largest = np.abs(solved - levels).max()
        levels = levels + (solved - levels) / max(1, largest)
        if largest < _SETTLED:
            break
    roughness = (np.diff(levels) ** 2 / variances).sum() / 2
    cost = (expected * np.exp(levels) - seen * levels).sum() + roughness
    return _Fit(levels, variances, precisions, float(cost))


def _smooth(weights: Floats, targets: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """Run Kalman's filter and smoother on observations of `targets` over `weights`."""
    steps, precision, pull, filtered = [*variances.tolist(), 0.0], 0.0, 0.0, []
    for weight, target, variance in zip(weights.tolist(), targets.tolist(), steps, strict=True):
        precision, pull = precision + weight, pull + target
        follows = 1 / (1 + variance * precision)
        filtered.append((precision, pull * variance * follows, follows))
        precision, pull = precision * follows, pull * follows
    level, levels = pull / precision, []
    for _, own, follows in reversed(filtered):
        levels.append(level := own + follows * level)
    return np.array(levels[::-1]), np.array([precision for precision, _, _ in filtered])
