"""What a click's conversion would be worth, and how much of it would outlast refunds."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

AMOUNT, KEPT, KEPT_VALUE = "expected_value", "net_p", "net_expected_value"
"""Each factor has the name of the score that it makes."""


class Factor(nn.Module):
    """One weight for each bin, and a last row for the intercept. Bins to [rows, 1] logits."""

    weights: Tensor
    sizes: Tensor
    offsets: Tensor

    def __init__(self, weights: Tensor, sizes: Tensor, offsets: Tensor) -> None:
        super().__init__()
        for name, tensor in (("weights", weights), ("sizes", sizes), ("offsets", offsets)):
            self.register_buffer(name, tensor)

    def forward(self, bins: Tensor) -> Tensor:
        rows = bins % self.sizes + self.offsets
        return functional.embedding(rows, self.weights).sum(dim=1) + self.weights[-1]


class WithWorth(nn.Module):
    """Adds `names` to the scores of a network, whose first is p."""

    def __init__(self, scores: nn.Module, saved: Mapping[str, Mapping[str, Any]]) -> None:
        super().__init__()
        self.scores, self.names = scores, list(saved)
        self.factors = nn.ModuleDict({name: Factor(**its) for name, its in saved.items()})

    def forward(self, bins: Tensor) -> Tensor:
        scores = self.scores(bins)
        made = {"p": scores[:, :1]}
        for name, factor in self.factors.items():
            logits = factor(bins)
            gross = made[AMOUNT if name == KEPT_VALUE else "p"]
            made[name] = gross * (logits.exp() if name == AMOUNT else logits.sigmoid())
        return torch.cat([scores, *(made[name] for name in self.names)], dim=1)
