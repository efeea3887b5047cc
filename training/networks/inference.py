"""Runs networks that are not learning, so that a click's score never depends on the others."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gdfm.training.devices import send

Function = Callable[[Tensor], Tensor]

_BATCH_ROWS = {"cpu": 256, "cuda": 16_384}
_BULK_BATCH_ROWS = {"cpu": 1024, "cuda": 32_768}
_SMALL_BATCH_ROWS, _PROBES = (8, 16, 32, 64, 128), 512

shortcuts: ContextVar[dict[nn.Module, Function] | None] = ContextVar("shortcuts", default=None)
"""While `evaluate` runs no weight changes, so a network may keep a faster form of itself here."""


def evaluate(
    network: Function, features: NDArray[Any], device: torch.device, *, is_bulk: bool = False
) -> NDArray[np.float32]:
    """Run a network that is in eval mode.

    Batches are padded to one size, because matrix kernels round differently for different sizes.
    `is_bulk` takes a larger one, for callers that always bring thousands of rows.
    """
    size = (_BULK_BATCH_ROWS if is_bulk else _BATCH_ROWS)[device.type]
    return _run(network, features, device, size, {})


@torch.no_grad()
def _run(
    network: Function,
    features: NDArray[Any],
    device: torch.device,
    size: int,
    known: dict[nn.Module, Function],
) -> NDArray[np.float32]:
    padded = np.zeros((len(features) + -len(features) % size, features.shape[1]), features.dtype)
    padded[: len(features)] = features
    token = shortcuts.set(known)
    try:
        batches = send(torch.from_numpy(padded), device).split(size)
        outputs = torch.cat([network(batch) for batch in batches])
    finally:
        shortcuts.reset(token)
    return outputs[: len(features)].cpu().numpy()


class FewRows:
    """`evaluate` for single requests, on a network whose weights never change again."""

    def __init__(self, network: Function, bins: list[int], device: torch.device) -> None:
        self._network, self._bins, self._device = network, bins, device
        self._ready: tuple[int, dict[nn.Module, Function]] | None = None

    def __call__(self, features: NDArray[Any]) -> NDArray[np.float32]:
        self._ready = size, known = self._ready or self._prepare()
        if len(features) > size:
            size = _BATCH_ROWS[self._device.type]
        return _run(self._network, features, self._device, size, known)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ready": None}

    def _prepare(self) -> tuple[int, dict[nn.Module, Function]]:
        """The smallest batch that rounds as the usual one does here, and the shortcuts."""
        usual, known = _BATCH_ROWS[self._device.type], dict[nn.Module, Function]()
        probes = np.random.default_rng(0).integers(self._bins, size=(_PROBES, len(self._bins)))

        def scores(size: int) -> NDArray[np.float32]:
            return _run(self._network, probes.astype(np.int32), self._device, size, known)

        expected = scores(usual)
        alike = (size for size in _SMALL_BATCH_ROWS if np.array_equal(scores(size), expected))
        return next(alike, usual), known
