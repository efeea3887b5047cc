"""GDFM: Yang and Zhan, "Generalized Delayed Feedback Model with Post-Click Information in
Recommender Systems", NeurIPS 2022.
"""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gdfm.training._methods.base import Method
from gdfm.training._networks import ActionModel, ConversionModel
from gdfm.training._pretraining import Setup, pretrain
from gdfm.training._reveals import Reveals, Schedule


def conditional_entropy(counts: Tensor) -> Tensor:
    """H(y|a) in nats, from counts [..., a, y]."""
    joint = counts.double() / counts.sum((-2, -1), keepdim=True)
    marginal = joint.sum(-1)
    return torch.xlogy(marginal, marginal).sum(-1) - torch.xlogy(joint, joint).sum((-2, -1))


def information_weights(counts: Tensor, deltas_s: list[int], alpha: float, beta: float) -> Tensor:
    """The weight of each term, [revealing times, actions], from counts [times, actions, a, y].

    w_j = exp(−α·H_j/max H) · exp(−β·δ_j/max δ), scaled to mean 1, times 1/(m−j+1). The last
    factor offsets that term j is seen again at each of the later reveals.
    """
    entropy = conditional_entropy(counts)
    lateness = torch.tensor(deltas_s, dtype=torch.float64)[:, None] / max(deltas_s)
    # With a single class in pretraining every entropy is 0, and no action is better than another.
    exponents = -alpha * entropy / entropy.max().clamp(min=1e-12) - beta * lateness
    weights = exponents.flatten().softmax(0).view_as(exponents) * exponents.numel()
    return (weights / torch.arange(len(deltas_s), 0, -1)[:, None]).float()


def gdfm_loss(
    log_q: Tensor,
    action_logits: Tensor,
    log_anchor: Tensor,
    seen: Tensor,
    due: Tensor,
    weights: Tensor,
    anchor_weight: float,
) -> Tensor:
    """−Σ w_j · log Σ_y q(a_j|x,y) q(y|x) over the due pairs, divided by their number, plus
    λ · KL(anchor ‖ q) averaged over rows.

    log_q, log_anchor  [rows, y]
    action_logits      [rows, y, times, actions], of q(a_j = 1|x,y)
    seen               [rows, times, actions]
    due                [rows, times]
    weights            [times, actions]
    """
    log_action = functional.logsigmoid(torch.where(seen[:, None], action_logits, -action_logits))
    log_evidence = (log_action + log_q[:, :, None, None]).logsumexp(dim=1)
    fit = -(log_evidence * weights * due[:, :, None]).sum() / due.sum()
    drift = functional.kl_div(log_q, log_anchor, reduction="batchmean", log_target=True)
    return fit + anchor_weight * drift


def action_loss(model: ActionModel, rows: Reveals) -> Tensor:
    logits = model(rows.features).take_along_dim(rows.final_label[:, None, None, None], dim=1)
    return functional.binary_cross_entropy_with_logits(logits[:, 0], rows.seen.float())


class Gdfm(Method):
    """Learns from every action at every revealing time, through a frozen model of the actions."""

    name = "gdfm"

    def __init__(self, model: ConversionModel, setup: Setup) -> None:
        super().__init__(model, setup)
        settings, counts = setup.settings, torch.from_numpy(setup.dataset.counts())
        self._anchor_weight = settings.anchor_weight
        self._entropy = conditional_entropy(counts)
        self._weights = information_weights(
            counts, self.spec.revealing_times_s, settings.alpha, settings.beta
        ).to(setup.device)
        self._anchor = copy.deepcopy(model).eval()
        self._actions = pretrain(
            setup,
            "action model",
            lambda: ActionModel(self.spec.features, settings, counts),
            action_loss,
        )
        self.frozen_outputs = self._anchor_and_actions

    def schedule(self) -> Schedule:
        return Schedule(offsets_s=tuple(self.spec.revealing_times_s))

    def loss(self, rows: Reveals) -> Tensor:
        log_q = self.model(rows.features)
        classes = log_q.shape[1]
        return gdfm_loss(
            log_q,
            rows.frozen[:, classes:].unflatten(1, (classes, *self._weights.shape)),
            rows.frozen[:, :classes],
            rows.seen,
            rows.due,
            self._weights,
            self._anchor_weight,
        )

    def details(self) -> dict[str, Any]:
        terms = [
            {
                "action": action,
                "delta_s": delta_s,
                "entropy": float(self._entropy[time, column]),
                "weight": float(self._weights[time, column]),
            }
            for column, action in enumerate(self.spec.actions)
            for time, delta_s in enumerate(self.spec.revealing_times_s)
        ]
        return {"terms": terms}

    def _anchor_and_actions(self, bins: Tensor) -> Tensor:
        return torch.cat([self._anchor(bins), self._actions(bins).flatten(1)], dim=1)
