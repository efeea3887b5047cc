"""GDFM and its ablations.

Yang and Zhan, "Generalized Delayed Feedback Model with Post-Click Information in Recommender
Systems", NeurIPS 2022. Nothing here is limited to two classes of y or of a.

The reference is ThyrixYang/gdfm_nips22. Our runs under `paper` depart from it in these ways:

- It batches the m-fold stream and then masks it, so its baselines take GDFM's number of steps on
  about 4096/m rows. Our batches hold only rows that the method learns from.
- Its action model and its pretraining on Taobao see m copies of each click, the latter with a
  weight decay of 1e-5. Ours see one copy, with 1e-6.
- It keeps training after the last click. We stop.
- It has embeddings of 16 on Criteo. We have 32, as the paper says.
- It bins Criteo's hashes with pandas' hash. We take a modulo, which any language can repeat.
- It drops only Taobao's views outside the valid period. We quarantine any such event.
- It skips a batch of one row. We use BatchNorm's running statistics for a batch under 32 rows.
"""

import copy
from functools import reduce
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gdfm.training.data.reveals import Reveals
from gdfm.training.methods.auxiliary import (
    Auxiliary,
    action_logits_loss,
    action_loss,
    pretrain_action_model,
)
from gdfm.training.methods.base import AtEveryReveal
from gdfm.training.methods.baselines import final_label_loss
from gdfm.training.methods.weights import describe_terms, information_weights
from gdfm.training.networks.models import (
    ConversionModel,
    action_log_likelihood,
    base_action_logits,
    given_label,
)
from gdfm.training.optimize.pretraining import Setup, pretrain_head


def gdfm_loss(
    log_q: Tensor,
    log_action: Tensor,
    log_anchor: Tensor,
    due: Tensor,
    weights: Tensor,
    anchor_weight: float,
) -> Tensor:
    """−Σ w_j · log Σ_y q(a_j|x,y) q(y|x) over the due pairs, divided by their number, plus
    λ · KL(anchor ‖ q) averaged over rows.

    log_q, log_anchor  [rows, y]
    log_action         [rows, y, times, actions], of the a_j that were seen
    due                [rows, times]
    weights            [times, actions]
    """
    # Over so few classes this is much faster than `logsumexp`.
    log_evidence = reduce(torch.logaddexp, (log_action + log_q[:, :, None, None]).unbind(dim=1))
    fit = -(log_evidence * weights * due[:, :, None]).sum() / due.sum()
    drift = functional.kl_div(log_q, log_anchor, reduction="batchmean", log_target=True)
    return fit + anchor_weight * drift


class Gdfm(AtEveryReveal):
    """GDFM (Yang and Zhan, 2022) looks at each click again at a few fixed ages, and learns from
    early actions, such as a cart, through a model of how they go with converting.
    """

    name = "gdfm"
    model: ConversionModel

    def __init__(self, model: ConversionModel, setup: Setup) -> None:
        super().__init__(model, setup)
        settings, counts = setup.settings, setup.counts()
        self._terms = describe_terms(setup)
        self._weights = information_weights(
            counts, self.spec.revealing_times_s, settings.alpha, settings.beta
        ).to(setup.device)
        base_logits = base_action_logits(counts)
        self._action_shape = base_logits.shape

        self._auxiliaries: list[Auxiliary[Any]] = [
            Auxiliary(copy.deepcopy(model), final_label_loss, setup, learns=settings.anchor_learns)
        ]
        if settings.shared_trunk:
            self._action_head = pretrain_head(
                setup, "action heads", model, base_logits, action_logits_loss
            )
            self.also_learns = [self._action_head]
        else:
            actions, learns = pretrain_action_model(setup), settings.action_model_learns
            self._auxiliaries.append(Auxiliary(actions, action_loss, setup, learns=learns))
        if not any(auxiliary.learns for auxiliary in self._auxiliaries):
            self.frozen_outputs = self._auxiliary_outputs

    def loss(self, rows: Reveals) -> Tensor:
        hidden = self.model.features(rows.features)
        log_q = self.model.classify(hidden)
        outputs = rows.frozen if self.frozen_outputs else self._auxiliary_outputs(rows.features)
        log_anchor, logits = outputs.tensor_split([log_q.shape[1]], dim=1)
        if self.settings.shared_trunk:
            log_action = action_log_likelihood(self._action_head(hidden.detach()), rows.seen)
            # The trunk moves under these heads, so they must go on learning from mature labels.
            is_mature = rows.due[:, -1]
            log_likelihood = given_label(log_action, rows.seen[:, -1, 0]).mean((1, 2))
            upkeep = -(log_likelihood * is_mature).sum() / is_mature.sum().clamp(min=1)
        else:
            log_action = action_log_likelihood(logits.unflatten(1, self._action_shape), rows.seen)
            upkeep = torch.zeros((), device=log_q.device)
        return upkeep + gdfm_loss(
            log_q,
            log_action.detach(),
            log_anchor,
            rows.due,
            self._weights,
            self.settings.anchor_weight,
        )

    def learn_auxiliaries(self, rows: Reveals, rng: np.random.Generator, where: str) -> None:
        for auxiliary in self._auxiliaries:
            auxiliary.learn(rows, rng, where)

    def details(self) -> dict[str, Any]:
        return {"terms": self._terms}

    def _auxiliary_outputs(self, bins: Tensor) -> Tensor:
        return torch.cat([auxiliary(bins) for auxiliary in self._auxiliaries], dim=1)


class GdfmNoAlpha(Gdfm):
    """This is GDFM without extra weight for the actions that say most about converting."""

    name = "gdfm-no-alpha"
    fixed_settings: ClassVar[dict[str, Any]] = {"alpha": 0.0}


class GdfmNoBeta(Gdfm):
    """This is GDFM without extra weight for the freshest actions."""

    name = "gdfm-no-beta"
    fixed_settings: ClassVar[dict[str, Any]] = {"beta": 0.0}


class GdfmNoLambda(Gdfm):
    """This is GDFM without the anchor that holds it near the pretrained model."""

    name = "gdfm-no-lambda"
    fixed_settings: ClassVar[dict[str, Any]] = {"anchor_weight": 0.0}
