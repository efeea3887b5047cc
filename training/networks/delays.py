"""Each click's delay curve: the share F of its conversions that come by each age.

Among the clicks that have converted by one age, the share that did so only after the age before can
be learned as soon as they are that old, whatever the rate. These late shares multiply to F.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.times import DAY_S
from gdfm.training.networks.beliefs import Beliefs

_MOST_BINS = 8_192
_SWING_DRIFT = 0.05
_SWING_LASTS_S = DAY_S / 2
_SETTLING = 0.04
"""How much of a swing becomes usual in a day, in logits."""


class DelayCurves(nn.Module):
    """A change in all clicks' delays, as in a sale, is first taken for a swing that will pass.

    A late share is known only of old clicks, whose swing says little of today's.
    """

    ages_s: Tensor
    swing: Tensor
    swing_variance: Tensor

    def __init__(self, spec: Spec, ages_s: list[int], drift: float) -> None:
        super().__init__()
        self._window_days = spec.stream_window_s / DAY_S
        self.late_shares = Beliefs(spec.features, torch.zeros(len(ages_s) - 1), drift, _MOST_BINS)
        self.register_buffer("ages_s", torch.tensor(ages_s))
        self.register_buffer("swing", torch.zeros(len(ages_s) - 1))
        self.register_buffer("swing_variance", torch.zeros(len(ages_s) - 1))

    def forward(self, bins: Tensor) -> Tensor:
        """F before the first age, and at each: [rows, ages + 1]."""
        lasting = (-self.ages_s[1:] / _SWING_LASTS_S).exp()
        log_earlier = functional.logsigmoid(-self.late_shares(bins) - lasting * self.swing)
        reached = log_earlier.flip(1).cumsum(dim=1).flip(1).exp()
        return functional.pad(functional.pad(reached, (1, 0)), (0, 1), value=1)

    def step_of(self, seconds: Tensor) -> Tensor:
        """The place of the first age that is at least this."""
        return torch.bucketize(seconds.contiguous(), self.ages_s)

    def fit(self, bins: Tensor, delay_s: Tensor, *, sets_priors: bool) -> None:
        """To conversions whose clicks have reached W."""
        step = self.step_of(delay_s)
        later_steps = torch.arange(1, len(self.ages_s), device=step.device)
        row, output = (step[:, None] <= later_steps).nonzero(as_tuple=True)
        if len(row):
            self.late_shares.fit(
                bins[row], output, step[row] == output + 1, sets_priors=sets_priors
            )

    def learn(self, bins: Tensor, delay_s: Tensor, step: Tensor) -> None:
        """From conversions whose clicks have just reached the age at `step`, from 1."""
        output, is_late = step - 1, (self.step_of(delay_s) == step).float()
        usual = self.late_shares(bins).gather(1, output[:, None])[:, 0]
        p, zeros = (usual + self.swing[output]).sigmoid(), torch.zeros_like(self.swing)
        information = zeros.index_add(0, output, p * (1 - p))
        self.swing_variance /= 1 + self.swing_variance * information
        self.swing += (self.swing_variance * zeros.index_add(0, output, is_late - p)).clamp(-1, 1)
        p = (usual + self.swing[output]).sigmoid()
        self.late_shares.learn(bins, output, p - is_late, p * (1 - p))

    def end_window(self) -> None:
        self.late_shares.today += self._window_days
        self.swing_variance.add_(_SWING_DRIFT * self._window_days).clamp_(max=1)
        settled = self.swing.clamp(-_SETTLING * self._window_days, _SETTLING * self._window_days)
        self.late_shares.mean[-1] += settled
        self.swing -= settled
