"""Methods that learn the delay together with the conversion rate, as a second head.

We found no code or full text for MM-DFM and KDE-DFM, so both follow the GDFM paper's appendix.
"""

import math
from abc import abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from gdfm.training.data.reveals import Reveals
from gdfm.training.methods.base import AtEveryReveal
from gdfm.training.methods.weights import repeat_weights
from gdfm.training.networks.models import ConversionModel, base_action_logits, log_shares
from gdfm.training.optimize.pretraining import Setup, pretrain_head

_NEVER = -50.0  # a log probability that stands for 0 and keeps every gradient finite
_KERNELS = 16
_SHORTEST_KERNEL_S = 10


class WithDelayHead(AtEveryReveal):
    """The head is first fitted to the pretraining clicks, and then learns with the model."""

    takes_classes = False
    model: ConversionModel

    def __init__(self, model: ConversionModel, setup: Setup) -> None:
        super().__init__(model, setup)

        def head_loss(outputs: Tensor, rows: Reveals) -> Tensor:
            log_label = functional.one_hot(1 - rows.final_label, 2) * _NEVER
            return self.likelihood_loss(log_label, outputs, rows)

        self._head = pretrain_head(setup, "delay head", model, self.start(setup).cpu(), head_loss)
        self.also_learns = [self._head]

    @abstractmethod
    def start(self, setup: Setup) -> Tensor:
        """The head's outputs for a click about which nothing is known."""

    @abstractmethod
    def likelihood_loss(self, log_q: Tensor, outputs: Tensor, rows: Reveals) -> Tensor: ...

    def loss(self, rows: Reveals) -> Tensor:
        hidden = self.model.features(rows.features)
        return self.likelihood_loss(self.model.classify(hidden), self._head(hidden), rows)


class Mmdfm(WithDelayHead):
    """MM-DFM learns the share of conversions that have come by each of a few fixed ages.

    It follows the description in the GDFM paper's appendix.
    With F_j = P(delay ≤ δ_j | y = 1, x) and F_m = 1, without which p is not identified: cross
    entropy of each due conversion flag against p · F_j, weighted by 1/(m−j+1).
    """

    name = "mmdfm"

    def start(self, setup: Setup) -> Tensor:
        return base_action_logits(setup.counts())[1, :-1, 0, 0]

    def likelihood_loss(self, log_q: Tensor, outputs: Tensor, rows: Reveals) -> Tensor:
        logits = functional.pad(outputs, (0, 1), value=-_NEVER)
        log_seen = log_q[:, 1:] + functional.logsigmoid(logits)
        log_unseen = torch.logaddexp(log_q[:, :1], log_q[:, 1:] + functional.logsigmoid(-logits))
        terms = torch.where(rows.seen[:, :, 0], log_seen, log_unseen)
        weights = repeat_weights(logits.shape[1], logits.device)
        return -(terms * weights * rows.due).sum() / rows.due.sum()


class ContinuousDelay(WithDelayHead):
    """The negative log-likelihood of a delay with density f and survival S, both truncated at W.

    converted after d:        p · f(d)
    not converted after t:    1 − p + p · S(t)
    """

    @abstractmethod
    def log_density(self, outputs: Tensor, delay_s: Tensor) -> Tensor: ...

    @abstractmethod
    def log_survival(self, outputs: Tensor, elapsed_s: Tensor) -> Tensor:
        """Only for times under W."""

    def likelihood_loss(self, log_q: Tensor, outputs: Tensor, rows: Reveals) -> Tensor:
        is_open = rows.elapsed_s < self.spec.label_window_s
        log_density = self.log_density(outputs, rows.delay_s[:, 0].clamp(min=0))
        log_survival = self.log_survival(outputs, rows.elapsed_s * is_open).where(is_open, _NEVER)
        log_unseen = torch.logaddexp(log_q[:, 0], log_q[:, 1] + log_survival)
        return -torch.where(rows.converted, log_q[:, 1] + log_density, log_unseen).mean()


class Dfm(ContinuousDelay):
    """DFM (Chapelle, 2014) learns how late conversions come as well as how many, and assumes that
    the delay is exponential.

    The head gives the log of the delay's rate per W.
    """

    name = "dfm"

    def start(self, setup: Setup) -> Tensor:
        rows = setup.sample()
        total = (rows.delay_s[rows.converted, 0].sum() + 1) / self.spec.label_window_s
        return ((rows.converted.sum() + 1) / total).log().clamp(max=10).view(1)

    def log_density(self, outputs: Tensor, delay_s: Tensor) -> Tensor:
        rate = self._rate(outputs)
        return rate.log() - rate * delay_s / self.spec.label_window_s - _log_reached(rate)

    def log_survival(self, outputs: Tensor, elapsed_s: Tensor) -> Tensor:
        rate, share = self._rate(outputs), elapsed_s / self.spec.label_window_s
        return -rate * share + _log_reached(rate * (1 - share)) - _log_reached(rate)

    def _rate(self, outputs: Tensor) -> Tensor:
        return outputs[:, 0].clamp(-10, 15).exp()


class KdeDfm(ContinuousDelay):
    """KDE-DFM learns how late conversions come as well as how many, with a delay of any shape.

    It follows the description in the GDFM paper's appendix.
    The delay is a mixture of fixed kernels whose weights depend on x. They are Gaussians in log
    time, evenly spaced up to W, since delays span seconds to weeks.
    """

    name = "kdedfm"

    def __init__(self, model: ConversionModel, setup: Setup) -> None:
        first, last = math.log(_SHORTEST_KERNEL_S), math.log1p(setup.spec.label_window_s)
        self._centres = torch.linspace(first, last, _KERNELS, device=setup.device)
        self._bandwidth = 0.6 * (last - first) / (_KERNELS - 1)
        self._within_window = torch.special.ndtr((last - self._centres) / self._bandwidth)
        super().__init__(model, setup)

    def start(self, setup: Setup) -> Tensor:
        rows = setup.sample()
        nearest = self._distances(rows.delay_s[rows.converted, 0]).abs().argmin(dim=1)
        return log_shares(nearest.bincount(minlength=_KERNELS), dim=0)

    def log_density(self, outputs: Tensor, delay_s: Tensor) -> Tensor:
        """Up to a term that no parameter affects."""
        log_kernels = -self._distances(delay_s).square() / 2 - self._within_window.log()
        return torch.logsumexp(outputs.log_softmax(dim=1) + log_kernels, dim=1)

    def log_survival(self, outputs: Tensor, elapsed_s: Tensor) -> Tensor:
        still_to_come = 1 - torch.special.ndtr(self._distances(elapsed_s)) / self._within_window
        log_kernels = still_to_come.clamp(min=1e-12).log()
        return torch.logsumexp(outputs.log_softmax(dim=1) + log_kernels, dim=1)

    def _distances(self, time_s: Tensor) -> Tensor:
        """From each kernel's centre, in bandwidths: [rows, kernels]."""
        return (time_s.log1p()[:, None] - self._centres) / self._bandwidth


def _log_reached(rate_times_span: Tensor) -> Tensor:
    """The log probability that an exponential delay ends within a span."""
    return (-torch.expm1(-rate_times_span)).log()
