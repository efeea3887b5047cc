"""The step of the preset `adaptive`. It costs what its batch touches, and takes any loss."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from gdfm.training.data.reveals import Reveals
from gdfm.training.networks.adaptive import Blend, SparseEmbedding
from gdfm.training.networks.tape import Blending, Tape, taping
from gdfm.training.optimize.ranks import Ranks
from gdfm.training.optimize.steppers import Loss, Stepper
from gdfm.training.settings import Settings

_MOST_EXPOSURE = 4.0

Lesson = tuple[int, list[Tensor]]
"""A module's number, and what it is to learn from, row by row."""


def dense_parameters(network: nn.Module) -> list[nn.Parameter]:
    """Those that are left to Adam."""
    tables = {id(m.weight) for m in network.modules() if isinstance(m, SparseEmbedding)}
    return [parameter for parameter in network.parameters() if id(parameter) not in tables]


class AdaptiveStepper(Stepper):
    """The loss is summed over rows, so a quiet window moves the weights less than a busy one."""

    def __init__(
        self,
        loss: Loss,
        optimizer: torch.optim.Optimizer,
        network: nn.Module,
        settings: Settings,
        ranks: Ranks,
    ) -> None:
        super().__init__(loss, optimizer)
        self._settings, self._ranks, self._dense = settings, ranks, dense_parameters(network)
        self._tables = [m for m in network.modules() if isinstance(m, SparseEmbedding | Blend)]

    def step(self, rows: Reveals, batch: Tensor, batch_rows: int) -> Tensor:
        self._optimizer.zero_grad()
        loss, lessons = torch.zeros((), device=batch.device), list[Lesson]()
        if len(batch):  # another rank may hold them all
            taken = rows._take(batch)
            with taping(taken.age_s) as tape:
                loss = self._loss(taken) * len(batch)
            lessons = self._differentiate(loss, tape)
        if self._ranks.is_joined:
            lessons = self._of_all_ranks(lessons, batch.device)
        self._optimizer.step()
        with torch.no_grad():
            for number, table in enumerate(self._tables):
                if pieces := [tensors for its, tensors in lessons if its == number]:
                    self._teach(table, [torch.cat(same) for same in zip(*pieces, strict=True)])
        return loss.detach()

    def _differentiate(self, loss: Tensor, tape: Tape) -> list[Lesson]:
        objective, lessons, scale = loss, [], self._settings.batch_size
        for blending in tape.blendings:
            if blending.blend in self._tables and (found := _derivatives(loss, blending)):
                deep_slope, tensors = found
                objective = objective + (blending.deep * deep_slope).sum()
                lessons.append((self._tables.index(cast(Blend, blending.blend)), tensors))
        (objective / scale).backward()
        for lookup in tape.lookups:
            if lookup.table in self._tables and (gradients := lookup.values.grad) is not None:
                tensors = [lookup.index.flatten(), gradients.flatten(0, -2) * scale]
                lessons.append((self._tables.index(cast(SparseEmbedding, lookup.table)), tensors))
        return lessons

    def _teach(self, table: SparseEmbedding | Blend, tensors: list[Tensor]) -> None:
        if isinstance(table, SparseEmbedding):
            table.learn(tensors[0], tensors[1], self._settings.embedding_rate)
        else:
            bins, ages_s, lead, slope, curvature, linear_slope, linear_curvature = tensors
            table.learn(bins, ages_s, lead, (slope, curvature), (linear_slope, linear_curvature))

    def _of_all_ranks(self, lessons: list[Lesson], device: torch.device) -> list[Lesson]:
        """Also sums the dense gradients, so that every rank takes the same step."""
        gradients = [None if p.grad is None else p.grad.cpu() for p in self._dense]
        mine: Any = gradients, [(n, [tensor.cpu() for tensor in its]) for n, its in lessons]
        shares = self._ranks.each(mine)
        for place, parameter in enumerate(self._dense):
            found = [its[place] for its, _ in shares if its[place] is not None]
            parameter.grad = torch.stack(found).sum(dim=0).to(device) if found else None
        return [(n, [t.to(device) for t in its]) for _, theirs in shares for n, its in theirs]


def _derivatives(loss: Tensor, blending: Blending) -> tuple[Tensor, list[Tensor]] | None:
    """The loss's slope for the deep part, and the blend's lesson. None if it ignores the logits.

    Each row is taken for cross entropy on some share of a label, its exposure, which the curvature
    gives. That tells what the slope would have been at either part's own logits.
    """
    logits = blending.logits
    (slope,) = torch.autograd.grad(loss, logits, create_graph=True, allow_unused=True)
    if slope is None:
        return None
    (bend,) = torch.autograd.grad(slope.sum(), logits, retain_graph=True)
    slope, p = slope.detach(), _chances(logits)
    converts = p.sum(dim=1, keepdim=True)
    exposure = bend.sum(dim=1, keepdim=True) / (converts * (1 - converts)).clamp(min=1e-7)
    exposure = exposure.nan_to_num().clamp(0, _MOST_EXPOSURE)
    linear, deep = _chances(blending.linear), _chances(blending.deep)
    return slope + exposure * (deep - p), [
        blending.bins,
        blending.ages_s,
        (blending.deep - blending.linear).detach(),
        slope,
        exposure * p * (1 - p),
        slope + exposure * (linear - p),
        exposure * linear * (1 - linear),
    ]


def _chances(logits: Tensor) -> Tensor:
    """Of each class of conversion."""
    logits = logits.detach()
    if logits.shape[1] == 1:  # a softmax over two columns is slow
        return logits.sigmoid()
    return functional.pad(logits, (1, 0)).softmax(dim=1)[:, 1:]
