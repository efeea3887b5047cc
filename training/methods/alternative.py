"""The alternative definition in section 4 of the GDFM paper's appendix: y depends on a."""

import copy
import math

import torch
from torch import Tensor, nn

from gdfm.training.data.reveals import Reveals
from gdfm.training.methods.base import AtEveryReveal
from gdfm.training.methods.weights import repeat_weights
from gdfm.training.networks.models import ConversionModel, given_label, log_shares
from gdfm.training.optimize.pretraining import Setup, pretrain_head


class ThroughActions(nn.Module):
    """q(y|x) = the mean over δ of Σ_a q(a|x,δ) q(y|x,a,δ), where a is the set of actions seen."""

    def __init__(self, labels: nn.Sequential, actions: nn.Sequential) -> None:
        super().__init__()
        self.labels, self.actions = labels.requires_grad_(False), actions

    @classmethod
    def fitted_on(cls, model: ConversionModel, setup: Setup) -> "ThroughActions":
        rows = setup.sample()
        times, actions = rows.seen.shape[1:]
        cells = (_action_set(rows) * 2 + rows.final_label[:, None]).T.cpu()
        counts = torch.stack([cell.bincount(minlength=2 * 2**actions) for cell in cells])
        counts = counts.view(times, 2**actions, 2)

        def label_loss(logits: Tensor, rows: Reveals) -> Tensor:
            by_label = logits.log_softmax(dim=3).permute(0, 3, 1, 2)
            return -_of_seen(given_label(by_label, rows.final_label), rows).mean()

        label_head = pretrain_head(setup, "label head", model, log_shares(counts, 2), label_loss)
        action_head = pretrain_head(
            setup,
            "action head",
            model,
            log_shares(counts.sum(2), 1),
            lambda logits, rows: -_of_seen(logits.log_softmax(dim=2), rows).mean(),
        )
        return cls(
            nn.Sequential(copy.deepcopy(model.features), label_head),
            nn.Sequential(model.features, action_head),
        )

    def forward(self, bins: Tensor) -> Tensor:
        joint = self.actions(bins).log_softmax(dim=2)[..., None] + self.labels(bins).log_softmax(
            dim=3
        )
        log_q: Tensor = joint.logsumexp(dim=(1, 2)) - math.log(joint.shape[1])
        return log_q


class GdfmAlt(AtEveryReveal):
    """This variant of GDFM learns to predict the early actions, and turns them into a chance of
    converting with a model that stays as pretrained.

    The stream trains q(a|x,δ), with weights 1/(m−j+1). q(y|x,a,δ) stays as pretrained.
    """

    name = "gdfm-alt"
    takes_classes = False
    model: ThroughActions

    def __init__(self, model: ConversionModel, setup: Setup) -> None:
        super().__init__(model, setup)
        self.model = ThroughActions.fitted_on(model, setup).eval()
        self._weights = repeat_weights(len(self.spec.revealing_times_s), setup.device)

    def loss(self, rows: Reveals) -> Tensor:
        log_seen = _of_seen(self.model.actions(rows.features).log_softmax(dim=2), rows)
        return -(log_seen * self._weights * rows.due).sum() / rows.due.sum()


def _action_set(rows: Reveals) -> Tensor:
    """The actions seen at each revealing time as the bits of one number, [rows, times]."""
    bits = 2 ** torch.arange(rows.seen.shape[2], device=rows.seen.device)
    return (rows.seen * bits).sum(dim=2)


def _of_seen(values: Tensor, rows: Reveals) -> Tensor:
    """From [rows, times, action sets], the value of the set that was seen."""
    return values.take_along_dim(_action_set(rows)[:, :, None], dim=2)[:, :, 0]
