"""The processes of one `torchrun`. Each has its own share of the clicks, and the first writes."""

import atexit
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed

from gdfm.data_contracts.support.errors import GdfmError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    """By default one process on its own. Otherwise every rank must make the same calls in turn."""

    index: int = 0
    count: int = 1
    is_joined: bool = False

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def own(self, click_id: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.equal(click_id % self.count, self.index)

    def total(self, value: Tensor) -> Tensor:
        if self.is_joined:
            distributed.all_reduce(value := value.clone())
        return value

    def counts(self, count: int) -> list[int]:
        """Every rank's count, in order."""
        if not self.is_joined:
            return [count]
        return self.total(count * (torch.arange(self.count) == self.index)).tolist()

    def rows_of_all(self, tensors: list[Tensor]) -> list[Tensor]:
        """Return each tensor with the rows of every rank, in order, and without gradients.

        A rank's tensors share a device and a number of rows, which may be 0. Their types and other
        dimensions must be those of the other ranks. The counts travel between the hosts, so that
        none waits for its GPU, and then all the rows travel as one block of bytes.
        """
        if not (self.is_joined and tensors):
            return tensors
        rows = len(tensors[0])
        if any(len(tensor) != rows for tensor in tensors):
            raise ValueError(f"The tensors differ in their rows: {[len(t) for t in tensors]}.")
        counts = self.counts(rows)
        widths = [math.prod(t.shape[1:]) * t.element_size() for t in tensors]
        # A gather takes blocks of one size.
        mine = tensors[0].new_zeros((max(counts), sum(widths)), dtype=torch.uint8)
        for place, tensor in zip(mine[:rows].split(widths, dim=1), tensors, strict=True):
            place.copy_(_flat_copy(tensor).view(torch.uint8).view_as(place))
        blocks = [torch.empty_like(mine) for _ in counts]
        if mine.numel():
            distributed.all_gather(blocks, mine)
        joined = torch.cat([block[:count] for block, count in zip(blocks, counts, strict=True)])
        return [
            _flat_copy(part).view(tensor.dtype).view(sum(counts), *tensor.shape[1:])
            for part, tensor in zip(joined.split(widths, dim=1), tensors, strict=True)
        ]

    def each(self, value: Value) -> list[Value]:
        """Every rank's value, in order."""
        values = [value] * self.count
        if self.is_joined:
            distributed.all_gather_object(values, value)
        return values

    def first(self, value: Value) -> Value:
        """The first rank's value."""
        values: list[Any] = [value]
        if self.is_joined:
            distributed.broadcast_object_list(values, src=0)
        first: Value = values[0]
        return first


def _flat_copy(tensor: Tensor) -> Tensor:
    """Only a tensor that is dense and aligned can be viewed as another type."""
    flat = tensor.new_empty(tensor.numel())
    flat.view_as(tensor).copy_(tensor.detach())
    return flat


def check_all_alike(runs: list[dict[str, Any]]) -> None:
    for rank, run in enumerate(runs):
        if differing := [key for key, value in run.items() if value != runs[0][key]]:
            raise GdfmError(
                f"Ranks 0 and {rank} differ in their {', '.join(differing)}. Give every machine "
                "the same version of the dataset, and the same options."
            )


@contextmanager
def join_ranks(device: torch.device) -> Iterator[tuple[Ranks, torch.device]]:
    """Also gives this rank's device: a GPU of its own, unless one was named for all to share."""
    if not distributed.is_torchelastic_launched():
        raise GdfmError("Distributed training must be started by `torchrun`.")
    has_own_gpu = device.type == "cuda" and device.index is None
    if has_own_gpu:
        if (wanted := int(os.environ["LOCAL_WORLD_SIZE"])) > torch.cuda.device_count():
            raise GdfmError(
                f"torchrun started {wanted} ranks on a machine with {torch.cuda.device_count()} "
                "GPU(s). Lower --nproc-per-node, or use --device cpu."
            )
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    try:
        if not distributed.is_initialized():
            distributed.init_process_group("cpu:gloo,cuda:nccl" if has_own_gpu else "gloo")
            atexit.register(_leave)  # not sooner: a second group would find this one's addresses
        yield Ranks(distributed.get_rank(), distributed.get_world_size(), is_joined=True), device
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error):
            raise
        raise GdfmError(
            "Another rank has stopped or cannot be reached; its own message says why.\n"
            "Start them all again with --resume."
        ) from error


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
