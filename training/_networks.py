"""The conversion model q(y|x) and the action model q(a_j|x,y)."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from gdfm.data_contracts._spec import Feature
from gdfm.training._settings import Settings

_FEWEST_ROWS_FOR_STATISTICS = 32
_EVALUATION_ROWS = {"cpu": 512, "cuda": 8192}


class FieldEmbedding(nn.Module):
    """Every field's table in one matrix, so that one lookup serves them all."""

    offsets: Tensor

    def __init__(self, features: Sequence[Feature], size: int, std: float) -> None:
        super().__init__()
        rows = {feature.table or feature.name: feature.bins for feature in features}
        starts = dict(zip(rows, accumulate(rows.values(), initial=0), strict=False))
        self.register_buffer("offsets", torch.tensor([starts[f.table or f.name] for f in features]))
        self.weight = nn.Parameter(torch.randn(sum(rows.values()), size) * std)

    def forward(self, bins: Tensor) -> Tensor:
        return functional.embedding(bins + self.offsets, self.weight).flatten(1)


class SteadyBatchNorm(nn.BatchNorm1d):
    """Uses its running statistics for a batch too small to have any, as in a quiet window."""

    def forward(self, rows: Tensor) -> Tensor:
        return functional.batch_norm(
            rows,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            training=self.training and len(rows) >= _FEWEST_ROWS_FOR_STATISTICS,
            momentum=self.momentum or 0.0,
            eps=self.eps,
        )


def feature_network(features: Sequence[Feature], settings: Settings) -> nn.Sequential:
    layers: list[nn.Module] = [
        FieldEmbedding(features, settings.embedding_size, settings.embedding_std)
    ]
    width = len(features) * settings.embedding_size
    for size in settings.hidden_sizes:
        layers += [nn.Linear(width, size), nn.ReLU(inplace=True), SteadyBatchNorm(size)]
        width = size
    return nn.Sequential(*layers)


class ConversionModel(nn.Module):
    """Bins [rows, fields] to log q(y|x) [rows, classes]. It starts at the base rate."""

    def __init__(
        self, features: Sequence[Feature], settings: Settings, label_counts: Tensor
    ) -> None:
        super().__init__()
        self.features = feature_network(features, settings)
        self.head = nn.Linear(settings.hidden_sizes[-1], len(label_counts))
        nn.init.zeros_(self.head.weight)
        self.head.bias.data = _log_shares(label_counts, dim=0)

    def forward(self, bins: Tensor) -> Tensor:
        return functional.log_softmax(self.head(self.features(bins)), dim=1)


class ActionModel(nn.Module):
    """Bins to the logit of q(a_j = 1|x,y), as [rows, y, revealing times, actions].

    The feature network runs once, and only the small MLP after it runs for each y. It starts at
    the rates in Algorithm 2's `counts`, which are [revealing times, actions, a, y].
    """

    def __init__(self, features: Sequence[Feature], settings: Settings, counts: Tensor) -> None:
        super().__init__()
        times, actions, _, self.classes = counts.shape
        width = settings.hidden_sizes[-1]
        self.features = feature_network(features, settings)
        heads = nn.Linear(width, times * actions, bias=False)
        nn.init.zeros_(heads.weight)
        self.mlp = nn.Sequential(nn.Linear(width + self.classes, width), nn.ReLU(), heads)
        log_rates = _log_shares(counts, dim=2)
        base_logits = log_rates[:, :, 1] - log_rates[:, :, 0]
        self.base_logits = nn.Parameter(base_logits.permute(2, 0, 1).contiguous())

    def forward(self, bins: Tensor) -> Tensor:
        hidden = self.features(bins)[:, None].expand(-1, self.classes, -1)
        one_hot = torch.eye(self.classes, device=bins.device).expand(len(bins), -1, -1)
        logits: Tensor = self.mlp(torch.cat([hidden, one_hot], dim=2))
        return logits.view(len(bins), *self.base_logits.shape) + self.base_logits


@torch.no_grad()
def evaluate(
    network: Callable[[Tensor], Tensor], features: NDArray[Any], device: torch.device
) -> NDArray[np.float32]:
    """Run a network that is in eval mode.

    Batches are padded to one size, because matrix kernels round differently for different sizes,
    and a click's score must not depend on how many others there are.
    """
    size = _EVALUATION_ROWS[device.type]
    padded = torch.from_numpy(np.pad(features, ((0, -len(features) % size), (0, 0)))).to(device)
    return (
        torch.cat([network(batch) for batch in padded.split(size)])[: len(features)].cpu().numpy()
    )


def _log_shares(counts: Tensor, dim: int) -> Tensor:
    smoothed = counts.double() + 0.5  # a cell that was never seen is unlikely, not impossible
    return (smoothed / smoothed.sum(dim, keepdim=True)).log().float()
