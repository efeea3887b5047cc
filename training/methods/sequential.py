"""Sequential: each reveal teaches only what is new in it.

GDFM scores each revealing time as separate evidence, although a_j repeats most of a_(j−1). Here a
click's terms add up to the exact likelihood of all that was seen of it.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gdfm.training.data.reveals import Reveals
from gdfm.training.methods.auxiliary import Auxiliary
from gdfm.training.methods.base import AtEveryReveal, Method
from gdfm.training.methods.by_delays import SequentialByDelays
from gdfm.training.methods.weights import lateness
from gdfm.training.networks.models import ActionModel, ConversionModel, given_label
from gdfm.training.optimize.pretraining import Setup, pretrain
from gdfm.training.settings import Settings

_CERTAIN = 50.0  # a logit that stands for probability 1 and keeps every logarithm finite


class HazardModel(nn.Module):
    """q(a_j | earlier actions, x, y): the chance that an action not yet seen shows at δ_j.

    Its logit is a network of x and y, plus a learned shift for each action seen earlier.
    """

    forced: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        by_class = setup.counts()
        counts = torch.stack([by_class[:, :, 0], by_class[:, :, 1:].sum(dim=2)], dim=2)
        counts[:, :, 1] = counts[:, :, 1].diff(dim=0, prepend=torch.zeros_like(counts[:1, :, 1]))
        times, actions, _, classes = counts.shape
        self.logits = ActionModel(setup.spec.features, setup.settings, counts)
        self.shifts = nn.Parameter(torch.zeros(classes, times, actions, actions))
        # By the label's definition, y = 0 never converts and any other y has done so by W.
        forced = torch.zeros(classes, times, actions)
        forced[0, :, 0], forced[1:, -1, 0] = -_CERTAIN, _CERTAIN
        self.register_buffer("forced", forced)

    def forward(self, bins: Tensor) -> Tensor:
        logits: Tensor = self.logits(bins)
        return logits[..., 0]

    def log_news(self, logits: Tensor, seen: Tensor) -> Tensor:
        """log L_j(y) − log L_(j−1)(y), as [rows, y, times]. An action seen earlier is no news."""
        now = (seen > 0).float()
        before = functional.pad(now, (0, 0, 1, -1))
        if now.shape[2] > 1:
            logits = logits + torch.einsum("ytab,rtb->ryta", self.shifts, before)
        logits = torch.where(self.forced == 0, logits, self.forced)
        log_chance = functional.logsigmoid(logits * (2 * now[:, None] - 1))
        log_news = (log_chance * (1 - before[:, None])).sum(dim=3)
        if logits.shape[1] > 2:  # a conversion shows its class, which rules out the others
            shown = (seen[:, :, 0] * (1 - before[:, :, 0]))[:, None]
            classes = torch.arange(logits.shape[1], device=seen.device)[:, None]
            log_news = log_news - _CERTAIN * ((shown > 0) & (shown != classes))
        return log_news


def hazard_loss(model: HazardModel, rows: Reveals) -> Tensor:
    return -given_label(model.log_news(model(rows.features), rows.seen), rows.final_label).mean()


def sequential_loss(log_q: Tensor, log_news: Tensor, latest: Tensor, weights: Tensor) -> Tensor:
    """The mean of w_j · (−log Σ_y q(y|x) L_j(y) + log Σ_y q(y|x) L_(j−1)(y)), with L_0 = 1.

    log_q     [rows, y]
    log_news  [rows, y, times], whose running sum is log L_j(y)
    latest    [rows]: each row's j, from 0
    weights   [times]
    """
    log_likelihood = functional.pad(log_news.cumsum(dim=2), (1, 0))
    steps = torch.stack([latest, latest + 1], dim=1)[:, None]
    log_evidence = (log_q[:, :, None] + log_likelihood.take_along_dim(steps, dim=2)).logsumexp(
        dim=1
    )
    return ((log_evidence[:, 0] - log_evidence[:, 1]) * weights[latest]).mean()


class Sequential(AtEveryReveal):
    """It looks at each click again as it ages, and learns only from what is new since the last
    look, so that no evidence counts twice.
    """

    name = "sequential"

    def __init__(self, model: ConversionModel, setup: Setup) -> None:
        super().__init__(model, setup)
        hazards = pretrain(setup, "hazard model", lambda: HazardModel(setup), hazard_loss)
        learns = self.settings.action_model_learns
        self._hazards = Auxiliary(hazards, hazard_loss, setup, learns=learns)
        self.frozen_outputs = None if learns else self._hazards
        fading = (-self.settings.beta * lateness(self.spec.revealing_times_s)).exp()
        self._weights = fading.float().to(setup.device)

    @classmethod
    def _under(cls, settings: Settings) -> type[Method]:
        by_delays = settings.adaptive and not settings.action_model_learns
        return SequentialByDelays if by_delays and cls is Sequential else cls

    def select(self, rows: Reveals) -> Reveals:
        """Once a click has shown its conversion, y is known and nothing more is news of it."""
        return rows[(rows.seen[:, :, 0] > 0).sum(dim=1) <= 1]

    def loss(self, rows: Reveals) -> Tensor:
        hazards = self._hazards.network
        with torch.no_grad():
            logits = rows.frozen if self.frozen_outputs else self._hazards(rows.features)
            log_news = hazards.log_news(logits.unflatten(1, hazards.forced.shape), rows.seen)
        return sequential_loss(self.model(rows.features), log_news, rows.entry, self._weights)

    def learn_auxiliaries(self, rows: Reveals, rng: np.random.Generator, where: str) -> None:
        self._hazards.learn(rows, rng, where)
