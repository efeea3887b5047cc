"""Networks that help a method, and that may go on learning from mature labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from gdfm.training.data.reveals import Reveals
from gdfm.training.networks.models import ActionModel, action_log_likelihood, given_label
from gdfm.training.optimize.learner import Learner
from gdfm.training.optimize.pretraining import Network, Setup, pretrain


class Auxiliary(Generic[Network]):
    def __init__(
        self,
        network: Network,
        loss: Callable[[Network, Reveals], Tensor],
        setup: Setup,
        *,
        learns: bool,
    ) -> None:
        self.network, self.learns = network, learns
        self._learner = Learner(
            network, lambda rows: loss(network, rows), setup.settings, setup.ranks
        )

    @torch.no_grad()
    def __call__(self, bins: Tensor) -> Tensor:
        """Its outputs as [rows, numbers]."""
        outputs: Tensor = self.network(bins)
        return outputs.flatten(1)

    def state_dict(self) -> dict[str, Any]:
        """One that does not learn is as pretraining left it."""
        return self._learner.state_dict() if self.learns else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.learns:
            self._learner.load_state_dict(state)

    def learn(self, rows: Reveals, rng: np.random.Generator, where: str) -> None:
        """From the clicks that have reached W. Early conversions alone are a biased sample."""
        if self.learns:
            mature = rows[rows.due[:, -1]]
            self._learner.learn(
                replace(mature, final_label=mature.seen[:, -1, 0].long()), rng, where
            )


def action_logits_loss(logits: Tensor, rows: Reveals) -> Tensor:
    return -given_label(action_log_likelihood(logits, rows.seen), rows.final_label).mean()


def action_loss(model: ActionModel, rows: Reveals) -> Tensor:
    return action_logits_loss(model(rows.features), rows)


def pretrain_action_model(setup: Setup) -> ActionModel:
    return pretrain(
        setup,
        "action model",
        lambda: ActionModel(setup.spec.features, setup.settings, setup.counts()),
        action_loss,
    )
