"""The random walk, against dense algebra and known levels. Counts are simulated."""

import numpy as np
import pytest
from scipy.optimize import minimize

from gdfm.training.networks.walk import _fit, likeliest_levels


def test_the_fit_equals_that_of_dense_matrices():
    rng = np.random.default_rng(0)
    expected, variances = rng.uniform(0, 30, 12) * (np.arange(12) > 1), rng.uniform(0.01, 0.1, 11)
    seen, steps = rng.poisson(1.5 * expected).astype(float), np.diff(np.eye(12), axis=0)
    stiffness = steps.T / variances @ steps

    def cost(levels):
        return (expected * np.exp(levels) - seen * levels).sum() + levels @ stiffness @ levels / 2

    best = minimize(cost, np.zeros(12), tol=1e-9)
    fit = _fit(seen, expected, np.zeros(12), variances)
    precision = stiffness + np.diag(expected * np.exp(best.x))
    assert fit.levels == pytest.approx(best.x, abs=1e-3)
    evidence = -(np.linalg.slogdet(precision)[1] + np.log(variances).sum()) / 2 - best.fun
    assert fit.evidence() == pytest.approx(evidence, abs=0.02)
    spread = variances - np.diag(steps @ np.linalg.inv(precision) @ steps.T)
    assert fit.surprises()[2:] == pytest.approx(abs(steps @ best.x)[2:] / spread[2:] ** 0.5, 0.02)


def test_buyers_who_take_many_items_at_once_are_no_jump():
    rng, expected, newest = np.random.default_rng(0), np.full(120, 2.0), []
    for _ in range(200):
        seen = np.array([rng.geometric(1 / 4, buyers).sum() for buyers in rng.poisson(0.5, 120)])
        newest.append(likeliest_levels(seen.astype(float), expected, 0 * expected, 4e-4)[0])
    assert np.mean(np.exp(newest)) == pytest.approx(1, abs=0.05)
    assert max(newest) < 1
