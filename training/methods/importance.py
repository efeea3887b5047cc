"""Methods that learn from early, partly wrong labels, and correct them with importance weights.

ES-DFM's and DEFER's weights come from a frozen network. So when the rate shifts, as from 0.2 to
0.3, ES-DFM stops short of the new one, near 0.28.
"""

from abc import abstractmethod
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from gdfm.data_contracts.spec.model import CONVERSION
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.training.data.reveals import Reveals, Schedule
from gdfm.training.methods.base import Method
from gdfm.training.networks.models import ConversionModel
from gdfm.training.optimize.pretraining import Setup, pretrain

_NEVER, _EARLY, _LATE = range(3)


class ImportanceWeighted(Method):
    """Cross entropy on the label as it looks now, times a weight that carries no gradient."""

    takes_classes = False

    def select(self, rows: Reveals) -> Reveals:
        """All get the hour and weekday of the youngest click.

        Only late conversions would have any other, so the model would learn that every hour but
        this one converts, and then score the next.
        """
        clock = [n for n, feature in enumerate(self.spec.features) if feature.kind == "clock"]
        if not (clock and len(rows)):
            return rows
        features = rows.features.clone()
        features[:, clock] = rows.features[rows.elapsed_s.argmin(), clock]
        return replace(rows, features=features)

    def looks_positive(self, rows: Reveals) -> Tensor:
        return rows.converted

    @abstractmethod
    def weights(self, p: Tensor, rows: Reveals) -> tuple[Tensor, Tensor]:
        """Of each row if it looks positive, and if it looks negative."""

    def loss(self, rows: Reveals) -> Tensor:
        log_q = self.model(rows.features)
        positive, negative = self.weights(log_q[:, 1].detach().exp(), rows)
        terms = torch.where(
            self.looks_positive(rows), positive * log_q[:, 1], negative * log_q[:, 0]
        )
        return -terms.mean()


class Fnw(ImportanceWeighted):
    """Fake negative weighting (Ktena et al., 2019) learns each click at once as unconverted and
    each conversion when it comes, with weights that undo the bias.

    Each click at once as a negative, and each conversion again as a positive.
    Weights: positive 1 + p̄, negative (1 − p̄)(1 + p̄).
    """

    name = "fnw"

    def schedule(self) -> Schedule:
        return Schedule(offsets_s=(0,), at_actions=(CONVERSION,))

    def looks_positive(self, rows: Reveals) -> Tensor:
        return rows.entry == 1

    def weights(self, p: Tensor, rows: Reveals) -> tuple[Tensor, Tensor]:
        return 1 + p, (1 - p) * (1 + p)


class AfterAWait(ImportanceWeighted):
    """`rows.frozen` holds the chances of converting never, within the wait e, and later."""

    def __init__(self, model: ConversionModel, setup: Setup) -> None:
        super().__init__(model, setup)
        self.wait_s = self.settings.wait_s or self.spec.wait_s
        if self.wait_s >= self.spec.label_window_s:
            raise GdfmError(f"wait_s must be under the label window, {self.spec.label_window_s} s.")
        counts = self._timing(setup.sample()).bincount(minlength=3).cpu()
        timing = pretrain(
            setup,
            "delay model",
            lambda: ConversionModel(self.spec.features, self.settings, counts, self.spec),
            lambda network, rows: functional.nll_loss(network(rows.features), self._timing(rows)),
        )
        self.frozen_outputs = lambda bins: timing(bins).exp()

    def _timing(self, rows: Reveals) -> Tensor:
        return rows.converted * torch.where(rows.delay_s[:, 0] > self.wait_s, _LATE, _EARLY)


class Esdfm(AfterAWait):
    """Elapsed-time sampling (Yang et al., 2021) learns each click after a short wait and later
    conversions when they come, with weights that undo the bias.

    Each click after the wait e as seen so far, and later conversions again as positives.
    Weights: positive 1 + f_dp, negative (1 + f_dp) · f_rn, where f_dp = P(converts after e) and
    f_rn = P(never converts, given not by e).
    """

    name = "esdfm"

    def schedule(self) -> Schedule:
        return Schedule(offsets_s=(self.wait_s,), at_actions=(CONVERSION,))

    def select(self, rows: Reveals) -> Reveals:
        return super().select(rows[(rows.entry == 0) | (rows.elapsed_s > self.wait_s)])

    def weights(self, p: Tensor, rows: Reveals) -> tuple[Tensor, Tensor]:
        never, late = rows.frozen[:, _NEVER], rows.frozen[:, _LATE]
        return 1 + late, (1 + late) * never / (never + late).clamp(min=1e-12)


class Defer(AfterAWait):
    """DEFER (Gu et al., 2021) learns each click after a short wait and again once its outcome is
    final, with weights that undo the bias.

    Each click twice: after the wait e as seen so far, and with its final label once that is known.
    Weights: positive p̄ / (p̄ − f_dp/2), negative (1 − p̄) / (1 − p̄ + f_dp/2).
    """

    name = "defer"

    def schedule(self) -> Schedule:
        return Schedule(offsets_s=(self.wait_s, self.spec.label_window_s), at_actions=(CONVERSION,))

    def select(self, rows: Reveals) -> Reveals:
        """A conversion's final label came when it happened, so at W only negatives are new."""
        return super().select(rows[(rows.entry != 1) | ~rows.converted])

    def weights(self, p: Tensor, rows: Reveals) -> tuple[Tensor, Tensor]:
        p = p.clamp(1e-6, 1 - 1e-6)
        # Late conversions are some of all conversions. This also keeps the denominator positive.
        half_late = torch.minimum(rows.frozen[:, _LATE], p) / 2
        return p / (p - half_late), (1 - p) / (1 - p + half_late)
