"""Partial pooling: factors that depart from 1 only as far as their counts show."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import exprel

from gdfm.pipelines.forecasting.nowcasting.triangle import Floats

_USUAL_WEIGHT = 2.0
"""The usual size of a component counts for as much as this many well-measured rows."""
_FIRST_PRIOR = 5.0


@dataclass(frozen=True)
class Factors:
    """A factor for each row and stage, with seen ~ Poisson(expected · factor).

    A row's log factors are normal, with the covariance Σ_j σ_j² C_j. The patterns C_j are given,
    and their sizes σ_j are learned from how much the rows differ (MacKay's fixed point).
    """

    patterns: Floats
    usual_variances: Floats
    variances: Floats
    log: Floats
    covariance: Floats
    """The posterior mean of the log factors, as [rows, stages], and each row's covariance."""

    @classmethod
    def start(cls, seen: Floats, expected: Floats, *parts: tuple[float, Floats]) -> "Factors":
        """Make a first guess, given the usual σ and the pattern of each component."""
        variances, patterns = np.array([sd**2 for sd, _ in parts]), np.array([c for _, c in parts])
        rate = (seen.sum(axis=1, keepdims=True) + 1) / (expected.sum(axis=1, keepdims=True) + 1)
        log = np.log(rate * (seen + _FIRST_PRIOR) / (expected * rate + _FIRST_PRIOR))
        return cls(patterns, variances, variances, log, np.zeros((*log.shape, log.shape[1])))

    @cached_property
    def mean(self) -> Floats:
        return np.asarray(np.exp(self.log + np.einsum("rkk->rk", self.covariance).clip(max=1) / 2))

    def updated(self, seen: Floats, expected: Floats) -> "Factors":
        """Take one Newton step for the factors, and one for the sizes of the components."""
        mean = (expected * self.mean).clip(min=1e-9)
        # The curvature is taken between the mean and the count, so that a long step lands well.
        weight = mean * exprel(np.log(np.maximum(seen, mean.clip(max=0.5)) / mean))
        step = (seen - mean) / weight
        patterns = self.patterns.reshape(len(self.patterns), -1)
        prior = (self.variances @ patterns).reshape(self.patterns[0].shape)
        centre = -np.diag(prior).clip(max=1) / 2  # so that a row with no counts has the mean 1
        precision = np.linalg.inv(prior + np.eye(len(prior)) / weight[:, None, :])
        pull = np.einsum("rkl,rl->rk", precision, self.log + step - centre)
        squares = self.variances**2 * (patterns @ (pull.T @ pull).ravel())
        freedom = self.variances * (patterns @ precision.sum(axis=0).ravel())
        return Factors(
            self.patterns,
            self.usual_variances,
            (squares + _USUAL_WEIGHT * self.usual_variances) / (freedom + _USUAL_WEIGHT),
            centre + pull @ prior,
            prior - prior @ precision @ prior,
        )


def pooled_factors(seen: Floats, expected: Floats, *parts: tuple[float, Floats]) -> Floats:
    """Return the factors, where what is expected will not change."""
    return (
        Factors.start(seen, expected, *parts).updated(seen, expected).updated(seen, expected).mean
    )
