"""Runs networks that are not learning, so that a click's score never depends on the others."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Function = Callable[[Tensor], Tensor]

_BATCH_ROWS = {"cpu": 256, "cuda": 16_384}
_BULK_BATCH_ROWS = {"cpu": 1024, "cuda": 32_768}

shortcuts: ContextVar[dict[nn.Module, Function] | None] = ContextVar("shortcuts", default=None)
"""While `evaluate` runs no weight changes, so a network may keep a faster form of itself here."""


@torch.no_grad()
def evaluate(
    network: Function, features: NDArray[Any], device: torch.device, *, is_bulk: bool = False
) -> NDArray[np.float32]:
    """Run a network that is in eval mode.

    Batches are padded to one size, because matrix kernels round differently for different sizes.
    `is_bulk` takes a larger one, for callers that always bring thousands of rows.
    """
    size = (_BULK_BATCH_ROWS if is_bulk else _BATCH_ROWS)[device.type]
    padded = torch.from_numpy(np.pad(features, ((0, -len(features) % size), (0, 0)))).to(device)
    token = shortcuts.set({})
    try:
        outputs = torch.cat([network(batch) for batch in padded.split(size)])
    finally:
        shortcuts.reset(token)
    return outputs[: len(features)].cpu().numpy()
