"""Three ways to take an optimizer step: plainly, as a CUDA graph, and with other ranks."""

from collections.abc import Callable
from dataclasses import fields

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.training.data.reveals import Reveals
from gdfm.training.optimize.ranks import Ranks

Loss = Callable[[Reveals], Tensor]

WARM_UP_STEPS = 10


class Stepper:
    def __init__(self, loss: Loss, optimizer: torch.optim.Optimizer) -> None:
        self._loss, self._optimizer = loss, optimizer

    def step(self, rows: Reveals, batch: Tensor, batch_rows: int) -> Tensor:
        """Learn from `rows[batch]`. Other ranks hold the rest of the batch's `batch_rows`."""
        return self._descend(self._loss(rows._take(batch)))

    def _descend(self, loss: Tensor) -> Tensor:
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.detach()


class GraphStepper(Stepper):
    """A step's kernels are so small that launching them takes longer than running them. So a full
    batch's step is recorded once, and then replayed with one call.
    """

    def __init__(self, loss: Loss, optimizer: torch.optim.Optimizer, full_rows: int) -> None:
        super().__init__(loss, optimizer)
        self._full_rows, self._full_steps = full_rows, 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def step(self, rows: Reveals, batch: Tensor, batch_rows: int) -> Tensor:
        self._full_steps += batch_rows == self._full_rows
        # Libraries set themselves up on first use, which cannot be recorded.
        if batch_rows != self._full_rows or self._full_steps <= WARM_UP_STEPS:
            return super().step(rows, batch, batch_rows)
        graph = self._graph or self._record(rows._take(batch))
        for column in fields(rows):
            out = getattr(self._inputs, column.name)
            torch.index_select(getattr(rows, column.name), 0, batch, out=out)
        graph.replay()
        return self._output

    def _record(self, inputs: Reveals) -> torch.cuda.CUDAGraph:
        self._graph, self._inputs = torch.cuda.CUDAGraph(), inputs
        [options] = self._optimizer.param_groups
        options["capturable"] = True  # only for now: a checkpoint must load on a CPU too
        # The thread that reads ahead goes on using the GPU meanwhile.
        try:
            with (
                torch.cuda.device(inputs.features.device),
                torch.cuda.graph(self._graph, None, torch.cuda.Stream(), "thread_local"),
            ):
                self._output = self._descend(self._loss(inputs))
        except RuntimeError as error:
            raise GdfmError(
                f"A step could not be recorded as a CUDA graph ({str(error).splitlines()[0]}).\n"
                "Train with --set cuda_graphs=false."
            ) from error
        finally:
            options["capturable"] = False
        return self._graph


class SharedStepper(Stepper):
    def __init__(
        self, loss: Loss, optimizer: torch.optim.Optimizer, network: nn.Module, ranks: Ranks
    ) -> None:
        super().__init__(loss, optimizer)
        self._ranks = ranks
        self._objective = DistributedDataParallel(
            _Objective(network, loss), find_unused_parameters=True
        )
        self._objective.broadcast_buffers = False  # the learner pools them once a pass

    def step(self, rows: Reveals, batch: Tensor, batch_rows: int) -> Tensor:
        # The ranks' gradients are averaged, so each is weighted by its share of the rows.
        weight = len(batch) * self._ranks.count / max(1, batch_rows)
        return self._descend(self._objective(rows._take(batch), weight))


class _Objective(nn.Module):
    def __init__(self, network: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.network, self._loss = network, loss
        # A rank without rows joins the others' sum only if it has some gradient. And DDP warns
        # if it looks for unused parameters in vain. No optimizer has these two.
        zero = torch.zeros((), device=next(network.parameters()).device)
        self.always_used, self.never_used = nn.Parameter(zero), nn.Parameter(zero.clone())

    def forward(self, rows: Reveals, weight: float) -> Tensor:
        nothing = 0 * self.always_used
        return nothing + weight * self._loss(rows) if rows else nothing
