"""An overall level, as of the conversion rate, that is a random walk over the clicks' times.

A late reveal speaks of the level when its click happened. Were it taken for today's, clicks from
before a jump or during a sale would hold today's rate back for all of W.
"""

import math

import torch
from torch import Tensor, nn

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.times import DAY_S
from gdfm.training.devices import send
from gdfm.training.networks.sums import add_at
from gdfm.training.networks.walk import likeliest_levels

_MOST_PERIODS = 120
_START_COUNT = 100.0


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
        return self.values.index_select(0, self._periods(ages_s))

    def note(self, ages_s: Tensor, slope: Tensor, curvature: Tensor) -> None:
        periods = self._periods(ages_s)
        add_at(self.seen, periods, (curvature - slope).double())
        add_at(self.expected, periods, curvature / self.values[periods].double().exp())

    def end_window(self) -> None:
        # All in one copy, since each would wait for a GPU.
        buffers = (self.values, self.seen, self.expected, self.windows.expand_as(self.values))
        state = torch.stack([buffer.double() for buffer in buffers]).cpu().numpy()
        for values, seen, expected, _ in state.transpose(2, 0, 1):
            values[:] = likeliest_levels(seen.clip(min=0), expected, values, self._step_variance)
        if (state[3, 0, 0] + 1) % self._period_windows == 0:
            state[1:3, -2] += state[1:3, -1]
            state[:, 1:] = state[:, :-1].copy()
            state[1:3, 0] = 0
        sent = send(torch.from_numpy(state), self.values.device)
        for buffer, values in zip(buffers[:3], sent, strict=False):
            buffer.copy_(values)
        self.windows += 1

    def _periods(self, ages_s: Tensor) -> Tensor:
        left = self._period_windows - 1 - self.windows % self._period_windows
        back_s = ages_s + (self._window_s // 2 + left * self._window_s)
        return (back_s // (self._period_windows * self._window_s)).clamp(max=len(self.values) - 1)
