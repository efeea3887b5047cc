"""The step of the preset `adaptive`. It costs what its batch touches, and takes any loss.

On a GPU it uses neither bfloat16 nor CUDA graphs, and no step waits for the device. A step is about
500 small operations, so only large batches keep a GPU busy. Several ranks sum the layers' gradients
and gather each other's rows, and then every rank updates all the tables.
"""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from gdfm.training.data.reveals import Reveals
from gdfm.training.networks.adaptive import Blend, BlendedFeatures, SparseEmbedding
from gdfm.training.networks.tape import Blending, Tape, taping
from gdfm.training.optimize.orthogonal import orthogonalized
from gdfm.training.optimize.ranks import Ranks
from gdfm.training.optimize.steppers import Loss, Stepper
from gdfm.training.settings import Settings

_MOST_EXPOSURE = 4.0
_FULL_STEP_CONVERSIONS, _MOMENTUM = 40, 0.9

Table = SparseEmbedding | Blend
Lessons = dict[Table, list[list[Tensor]]]
"""What each is to learn from, in pieces that go row by row."""


def dense_parameters(network: nn.Module) -> list[nn.Parameter]:
    """Those that are left to Adam."""
    tables = {id(m.weight) for m in network.modules() if isinstance(m, SparseEmbedding)}
    return [parameter for parameter in network.parameters() if id(parameter) not in tables]


def adam_groups(network: nn.Module, settings: Settings) -> list[dict[str, Any]]:
    """Adam keeps the momentum of the layers that step orthogonally, but does not move them."""
    layers = [w for its in _orthogonal_networks(network, settings) for w in its.hidden_weights()]
    others = [p for p in dense_parameters(network) if not any(p is layer for layer in layers)]
    return [{"params": others}, *[{"params": layers, "lr": 0.0}] * bool(layers)]


def _orthogonal_networks(network: nn.Module, settings: Settings) -> list[BlendedFeatures]:
    blended = [module for module in network.modules() if isinstance(module, BlendedFeatures)]
    return blended if settings.orthogonal_rate else []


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
        self._tables = [m for m in network.modules() if isinstance(m, Table)]
        self._orthogonal = _orthogonal_networks(network, settings)

    def step(self, rows: Reveals, batch: Tensor, batch_rows: int) -> Tensor:
        self._optimizer.zero_grad()
        loss = torch.zeros((), device=batch.device)
        lessons: Lessons = {table: [] for table in self._tables}
        if len(batch):  # another rank may hold them all
            taken = rows._take(batch)
            with taping(taken.age_s) as tape:
                loss = self._loss(taken) * len(batch)
            self._differentiate(loss, tape, lessons)
        if self._ranks.is_joined:
            self._sum_gradients_of_ranks()
        self._optimizer.step()
        with torch.no_grad():
            for network in self._orthogonal:
                self._step_orthogonally(network, batch_rows)
            for table, pieces in lessons.items():
                self._teach(table, pieces)
        return loss.detach()

    def _differentiate(self, loss: Tensor, tape: Tape, lessons: Lessons) -> None:
        outputs, slopes, scale = [], [], self._settings.batch_size
        for blending in tape.blendings:
            if blending.blend in lessons and (found := _derivatives(loss, blending)):
                outputs.append(blending.deep)
                slopes.append(found[0] / scale)
                lessons[blending.blend].append(found[1])
        torch.autograd.backward([loss / scale, *outputs], [None, *slopes])
        for lookup in tape.lookups:
            if lookup.table in lessons and (gradients := lookup.values.grad) is not None:
                tensors = [lookup.index.flatten(), gradients.flatten(0, -2).mul_(scale)]
                lessons[lookup.table].append(tensors)

    def _step_orthogonally(self, network: BlendedFeatures, rows: int) -> None:
        """With few conversions the weak directions are noise, so the step shrinks with them."""
        usual_conversions = cast(Blend, network[-1]).deep.bias.sigmoid().sum() * rows
        share = (usual_conversions / _FULL_STEP_CONVERSIONS).clamp(max=1)
        for weight in network.hidden_weights():
            if weight.grad is not None:
                ahead = weight.grad.lerp(self._optimizer.state[weight]["exp_avg"], _MOMENTUM)
                weight.addcmul_(orthogonalized(ahead), share, value=-self._settings.orthogonal_rate)

    def _teach(self, table: Table, pieces: list[list[Tensor]]) -> None:
        first, *others = pieces or [_no_lesson(table)]
        tensors = [torch.cat(same) for same in zip(*pieces, strict=True)] if others else first
        tensors = self._ranks.rows_of_all(tensors)
        if not len(tensors[0]):
            return
        if isinstance(table, SparseEmbedding):
            table.learn(tensors[0], tensors[1], self._settings.embedding_rate)
        else:
            bins, ages_s, lead, slope, curvature, linear_slope, linear_curvature = tensors
            table.learn(bins, ages_s, lead, (slope, curvature), (linear_slope, linear_curvature))

    def _sum_gradients_of_ranks(self) -> None:
        """So every rank takes the same step. One that none has a gradient for stays without."""
        has_one = self._ranks.total(torch.tensor([int(p.grad is not None) for p in self._dense]))
        used = [p for p, ranks in zip(self._dense, has_one.tolist(), strict=True) if ranks]
        mine = [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in used]
        totals = self._ranks.total(torch.cat(mine)).split([*map(len, mine)]) if used else ()
        for parameter, gradient in zip(used, totals, strict=True):
            parameter.grad = gradient.view_as(parameter)


def _no_lesson(table: Table) -> list[Tensor]:
    """Return no rows, in the shapes that other ranks may bring."""
    if isinstance(table, SparseEmbedding):
        return [table.offsets[:0], table.weight.detach()[:0]]
    linear = table.linear
    return [linear.offsets[None][:0], linear.offsets[:0], *[linear.mean[:0]] * 5]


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
        blending.bins.long(),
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
