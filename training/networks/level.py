"""The overall level of the conversion rate, as a random walk over the clicks' times.

A late reveal speaks of the level when its click happened. Were it taken for today's, clicks from
before a jump or during a sale would hold today's rate back for all of W.
"""

import math

import torch
from torch import Tensor, nn

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.times import DAY_S

_MOST_PERIODS = 120
_START_COUNT = 100.0
_JUMP_ERRORS, _JUMP_VARIANCE, _MOST_JUMPS = 3.5, 1.0, 3
_CALMS = (1, 0.1, 0.01)
"""Shares of the drift."""
_NEWTON_STEPS, _SETTLED = 8, 0.01


class Level(nn.Module):
    """All tensors are [periods, outputs], from the newest period back to W."""

    values: Tensor
    seen: Tensor
    expected: Tensor
    """Like Poisson counts of conversions, the latter at a level of 0."""
    windows: Tensor

    def __init__(self, spec: Spec, outputs: int, drift: float) -> None:
        """`drift` is the variance that the level gains in a day."""
        super().__init__()
        self._period_windows = math.ceil(spec.label_window_s / spec.stream_window_s / _MOST_PERIODS)
        self._window_s = spec.stream_window_s
        period_s = self._period_windows * self._window_s
        self._step_variance = max(drift * period_s / DAY_S, 1e-9)
        shape = (math.ceil(spec.label_window_s / period_s) + 2, outputs)
        self.register_buffer("values", torch.zeros(shape))
        self.register_buffer("seen", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("expected", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("windows", torch.zeros((), dtype=torch.int64))
        self.seen[1] = self.expected[1] = _START_COUNT

    def at(self, ages_s: Tensor) -> Tensor:
        return self.values[self._periods(ages_s)]

    def note(self, ages_s: Tensor, slope: Tensor, curvature: Tensor) -> None:
        periods = self._periods(ages_s)
        self.seen.index_add_(0, periods, (curvature - slope).double())
        self.expected.index_add_(0, periods, curvature / self.values[periods].double().exp())

    def end_window(self) -> None:
        for output in range(self.values.shape[1]):
            counts = self.seen[:, output].clamp(min=0), self.expected[:, output]
            self.values[:, output] = _walk(
                *counts, self.values[:, output].double(), self._step_variance
            )
        self.windows += 1
        if self.windows % self._period_windows == 0:
            self.values.copy_(torch.cat([self.values[:1], self.values[:-1]]))
            for sums in (self.seen, self.expected):
                sums[-2] += sums[-1]
                sums.copy_(torch.cat([torch.zeros_like(sums[:1]), sums[:-1]]))

    def _periods(self, ages_s: Tensor) -> Tensor:
        windows_back = (ages_s + self._window_s // 2) // self._window_s
        left = self._period_windows - 1 - self.windows % self._period_windows
        return ((windows_back + left) // self._period_windows).clamp(max=len(self.values) - 1)


def _walk(seen: Tensor, expected: Tensor, values: Tensor, step_variance: float) -> Tensor:
    """Return the likeliest levels. A step that is far beyond chance is set free, as a jump.

    Calmer walks are fitted too, and each counts by its evidence, so that a steady rate stays put.
    """
    steps = torch.eye(len(values)).to(values).diff(dim=0)

    def fit(variances: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The levels, their covariance, and the cost that they leave."""
        stiffness = steps.T / variances @ steps
        for _ in range(_NEWTON_STEPS):
            rates = expected * values.exp()
            covariance = (stiffness + rates.diag()).inverse()
            change = covariance @ (seen - rates - stiffness @ values)
            values = values + change / change.abs().max().clamp(min=1)
            if change.abs().max() < _SETTLED:
                break
        cost = (expected * values.exp() - seen * values).sum() + values @ stiffness @ values / 2
        return values, covariance, cost

    variances = torch.full_like(values[1:], step_variance)
    values, covariance, cost = fit(variances, values)
    for _ in range(_MOST_JUMPS):
        spread = variances - covariance.diff(dim=0).diff(dim=1).diagonal()
        errors = (values.diff().abs() / (spread + 1e-6 * variances).sqrt()).nan_to_num()
        if (errors := errors * (variances < _JUMP_VARIANCE)).max() < _JUMP_ERRORS - 1:
            break
        variances[errors.argmax()] = _JUMP_VARIANCE
        freer = fit(variances, values)
        if cost - freer[2] < _JUMP_ERRORS**2 / 2:  # with few conversions, `errors` is too high
            variances[errors.argmax()] = step_variance
            break
        values, covariance, cost = freer

    levels, evidence = [], []
    for calm in _CALMS:
        its_variances = torch.where(variances < _JUMP_VARIANCE, calm * variances, variances)
        if calm < 1:
            values, covariance, cost = fit(its_variances, values)
        levels.append(values)
        evidence.append((covariance.logdet() - its_variances.log().sum()) / 2 - cost)
    return torch.stack(evidence).softmax(dim=0) @ torch.stack(levels)
