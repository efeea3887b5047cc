"""Each click's delay curve: the share F of its conversions that come by each age.

Among the clicks that have converted by one age, the share that did so only after the age before can
be learned as soon as they are that old, whatever the rate. These late shares multiply to F.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.times import DAY_S
from gdfm.training.data.reveals import Reveals
from gdfm.training.networks.beliefs import Beliefs
from gdfm.training.networks.level import Level
from gdfm.training.settings import Settings

MOST_BINS = 8_192
_FALL, _HIGHEST_LOGIT = 0.85, 0.0
"""For ages that no click has reached: a late share's logit falls so much with each e-fold."""
_TELLING_CONVERSIONS, _RULED_OUT = 20, 4.0


class DelayCurves(nn.Module):
    """When people decide sooner, as in a sale, all late shares of that time's clicks fall together.

    So the first ones tell of those to come, and quicker conversions are not taken for more of them.
    """

    ages_s: Tensor
    usual: Tensor
    """The mean curve of the pretraining clicks that converted."""

    def __init__(self, spec: Spec, ages_s: list[int], settings: Settings) -> None:
        super().__init__()
        self._window_days, start = spec.stream_window_s / DAY_S, torch.zeros(len(ages_s) - 1)
        self.late_shares = Beliefs(spec.features, start, settings.drift, MOST_BINS)
        self.slowness = Level(spec, 1, settings.level_drift)
        self.register_buffer("ages_s", torch.tensor(ages_s))
        self.register_buffer("usual", torch.linspace(0, 1, len(ages_s) + 1))

    def forward(self, bins: Tensor, age_s: Tensor) -> Tensor:
        """Return F before the first age, and at each: [rows, ages + 1]."""
        usual = self.late_shares(bins)
        log_earlier = functional.logsigmoid(-usual - _response(usual) * self.slowness.at(age_s))
        reached = functional.pad(log_earlier, (0, 1)).flip(1).cumsum(dim=1).flip(1).exp()
        return functional.pad(reached, (1, 0))

    def reached(self, rows: Reveals, first: Tensor) -> Tensor:
        """Return F before the age at the place `first`, and at each row's reveal: [rows, 2]."""
        steps = torch.stack([first, self.step_of(rows.elapsed_s) + 1], dim=1)
        return self(rows.features, rows.age_s).gather(1, steps)  # type: ignore[no-any-return]

    def step_of(self, seconds: Tensor) -> Tensor:
        """Return the place of the first age that is at least this."""
        return torch.bucketize(seconds.contiguous(), self.ages_s)

    def fit(self, rows: Reveals, is_first: bool) -> None:
        """Fit to the conversions among pretraining clicks, as far as each has been watched.

        In a short log nobody knows how many conversions come later, so beyond the watched ages the
        curve flattens as a typical one does.
        """
        watched = int(self.step_of(rows.elapsed_s).max()) if rows else 0
        rows, shares = rows[rows.converted], self.late_shares
        step, last = self.step_of(rows.delay_s[:, 0]), self.step_of(rows.elapsed_s)
        later_steps = torch.arange(1, len(self.ages_s), device=step.device)
        is_known = (step[:, None] <= later_steps) & (later_steps <= last[:, None])
        row, output = is_known.nonzero(as_tuple=True)
        if len(row):
            shares.fit(rows.features[row], output, step[row] == output + 1, sets_priors=is_first)
        if not (is_first and rows):
            return
        # If none came before an age, as in a free trial, then silence until then says nothing.
        if len(rows) >= _TELLING_CONVERSIONS and (first := int(step.min())):
            shares.mean[-1, first - 1] += _RULED_OUT
        known = shares(rows.features).mean(dim=0)[:watched].tolist()
        logit = min([_HIGHEST_LOGIT, *known[-1:]])
        spans = self.ages_s.double().log1p().diff().tolist()
        known_span = spans[watched - 1] if watched else 1
        for unknown in range(watched, len(later_steps)):
            span = spans[unknown]
            logit -= _FALL * (span + known_span) / 2
            shares.mean[-1, unknown] = logit + math.log(span / known_span)
            shares.prior[:, unknown] = shares.prior[:, watched - 1]
        self.usual.copy_(self(rows.features, rows.age_s).mean(dim=0))

    def learn(self, bins: Tensor, delay_s: Tensor, step: Tensor, age_s: Tensor) -> None:
        """Learn from conversions whose clicks have just reached the age at `step`, from 1."""
        output, is_late = step[:, None] - 1, (self.step_of(delay_s) == step).float()[:, None]
        usual = self.late_shares(bins).gather(1, output)
        response = _response(usual)
        p = (usual + response * self.slowness.at(age_s)).sigmoid()
        slope, curvature = p - is_late, p * (1 - p)
        self.slowness.note(age_s, response * slope, response**2 * curvature)
        self.late_shares.learn(bins, output[:, 0], slope[:, 0], curvature[:, 0])

    def end_window(self) -> None:
        self.late_shares.today += self._window_days
        self.slowness.end_window()


def _response(logits: Tensor) -> Tensor:
    """Return how far slowness moves these late shares. A change of pace shows most in the tail."""
    return (-logits).sigmoid()
