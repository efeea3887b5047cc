"""Takes optimizer steps for one network."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gdfm.data_contracts._errors import GdfmError
from gdfm.training._reveals import Reveals
from gdfm.training._settings import Settings

Loss = Callable[[Reveals], Tensor]

_MOMENTUM = 0.1


class DivergedError(GdfmError):
    pass


class Learner:
    def __init__(self, network: nn.Module, loss: Loss, settings: Settings, *, is_new: bool) -> None:
        self.steps = 0
        self._network, self._loss, self._batch_size = network, loss, settings.batch_size
        self._optimizer = torch.optim.Adam(
            network.parameters(),
            lr=settings.learning_rate,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self._new_norms = [m for m in network.modules() if is_new and isinstance(m, nn.BatchNorm1d)]

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self._network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "steps": self.steps,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._network.load_state_dict(state["network"])
        self._optimizer.load_state_dict(state["optimizer"])
        self.steps = state["steps"]

    def learn(
        self,
        rows: Reveals,
        rng: np.random.Generator,
        where: str,
        advance: Callable[[int], object] = lambda _: None,
    ) -> None:
        """One shuffled pass, in batches of equal size so that none is a noisy handful."""
        device = rows.features.device
        order = torch.from_numpy(rng.permutation(len(rows))).to(device)
        total = torch.zeros((), device=device)
        self._network.train()
        for batch in order.tensor_split(math.ceil(len(rows) / self._batch_size)):
            self.steps += 1
            # A plain average at first, or a short run would score with the initial statistics.
            for norm in self._new_norms:
                norm.momentum = max(_MOMENTUM, 1 / self.steps)
            loss = self._loss(rows[batch])
            self._optimizer.zero_grad()
            loss.backward()
            self._optimizer.step()
            total += loss.detach()
            advance(len(batch))
        self._network.eval()
        for norm in self._new_norms:
            norm.momentum = _MOMENTUM
        if not total.isfinite():
            raise DivergedError(f"The loss stopped being finite in {where}. Lower learning_rate.")
