"""Takes optimizer steps for one network."""

from collections.abc import Callable
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.training.data.reveals import Reveals
from gdfm.training.devices import send
from gdfm.training.optimize.adaptive import AdaptiveStepper, adam_groups
from gdfm.training.optimize.ranks import Ranks
from gdfm.training.optimize.steppers import (
    WARM_UP_STEPS,
    GraphStepper,
    Loss,
    SharedStepper,
    Stepper,
)
from gdfm.training.settings import Settings

_MOMENTUM = 1 / WARM_UP_STEPS  # settled by the time that a graph records it
_PRETRAINING_SPLIT = 8


class DivergedError(GdfmError):
    pass


class Learner:
    def __init__(
        self,
        network: nn.Module,
        loss: Loss,
        settings: Settings,
        ranks: Ranks,
        *,
        is_new: bool = False,
        is_static: bool = True,
    ) -> None:
        """`is_static` says that `loss` runs the same kernels for any batch of one size."""
        self.steps = 0
        self._network, self._loss, self._ranks = network, loss, ranks
        self._settings = settings
        self.batch_size = settings.batch_size
        if settings.adaptive and is_new:  # it has few passes, in which more steps learn more
            self.batch_size = max(1, settings.batch_size // _PRETRAINING_SPLIT)
        self._is_recorded = is_static and settings.cuda_graphs
        self._optimizer = torch.optim.Adam(
            adam_groups(network, settings),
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
        """One shuffled pass. Every rank must call it, also one that has no rows."""
        counts = self._ranks.counts(len(rows))
        if not any(counts):
            return
        device = rows.features.device
        order = send(torch.from_numpy(rng.permutation(len(rows))), device)
        shares = _shares(counts, self.batch_size)
        total = torch.zeros((), device=device)
        self._network.train()
        for batch, share in zip(
            order.split([s[self._ranks.index] for s in shares]), shares, strict=True
        ):
            self.steps += 1
            # A plain average at first, or a short run would score with the initial statistics.
            for norm in self._new_norms:
                norm.momentum = max(_MOMENTUM, 1 / self.steps)
            total += self._stepper.step(rows, batch, sum(share))
            advance(sum(share))
        self._network.eval()
        for norm in self._new_norms:
            norm.momentum = _MOMENTUM
        if self._ranks.is_joined and not self._settings.adaptive:
            self._pool_statistics(counts)
        if not self._ranks.total(total).isfinite():
            raise DivergedError(f"The loss stopped being finite in {where}. Lower learning_rate.")

    @cached_property
    def _stepper(self) -> Stepper:
        if self._settings.adaptive:
            return AdaptiveStepper(
                self._loss, self._optimizer, self._network, self._settings, self._ranks
            )
        if self._ranks.is_joined:
            return SharedStepper(self._loss, self._optimizer, self._network, self._ranks)
        if self._is_recorded and next(self._network.parameters()).is_cuda:
            return GraphStepper(self._loss, self._optimizer, self.batch_size)
        return Stepper(self._loss, self._optimizer)

    def _pool_statistics(self, counts: list[int]) -> None:
        """Each rank's BatchNorm has seen its own rows, and all must score alike."""
        buffers = [b for b in self._network.buffers() if b.is_floating_point()]
        if buffers:
            # In float64 a buffer that is the same on every rank comes back as it was.
            mine = torch.cat([b.flatten() for b in buffers]).double() * counts[self._ranks.index]
            pooled = self._ranks.total(mine) / sum(counts)
            for buffer, values in zip(
                buffers, pooled.split([b.numel() for b in buffers]), strict=True
            ):
                buffer.copy_(values.view_as(buffer))


def _shares(counts: list[int], batch_size: int) -> list[list[int]]:
    """For each step, how many rows each rank gives to it.

    Batches are full, but the last two share what is left, so that none is a noisy handful.
    """
    rows = sum(counts)
    full = max(0, -(-rows // batch_size) - 2)
    left = rows - full * batch_size
    sizes = [batch_size] * full + ([left] if left <= batch_size else [-(-left // 2), left // 2])
    return [
        [count * end // rows - count * start // rows for count in counts]
        for start, end in pairwise(accumulate(sizes, initial=0))
    ]
