"""The conversion model q(y|x) and the action model q(a_j|x,y)."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from gdfm.data_contracts._spec import Feature, Spec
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


class Head(nn.Module):
    """A linear layer on a feature network. Its outputs begin at `start`, and have its shape."""

    def __init__(self, settings: Settings, start: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(start.numel(), settings.hidden_sizes[-1]))
        self.bias = nn.Parameter(start.float().clone())

    def forward(self, hidden: Tensor) -> Tensor:
        return functional.linear(hidden, self.weight).view(-1, *self.bias.shape) + self.bias


class ConversionModel(nn.Module):
    """Bins [rows, fields] to log q(y|x) [rows, classes]. It starts at the base rate."""

    def __init__(
        self, features: Sequence[Feature], settings: Settings, label_counts: Tensor
    ) -> None:
        super().__init__()
        self.features = feature_network(features, settings)
        self.head = Head(settings, log_shares(label_counts, dim=0))

    def forward(self, bins: Tensor) -> Tensor:
        return self.classify(self.features(bins))

    def classify(self, hidden: Tensor) -> Tensor:
        """log q(y|x) from the output of `features`, for methods that put more heads on it."""
        return functional.log_softmax(self.head(hidden), dim=1)


class Scores(nn.Module):
    """Bins to [rows, `score_names`], from a model that gives log q(y|x)."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, bins: Tensor) -> Tensor:
        by_class: Tensor = self.model(bins)[:, 1:].exp()
        p = by_class.sum(dim=1, keepdim=True).clamp(max=1)
        return torch.cat([p, by_class], dim=1) if by_class.shape[1] > 1 else p


def score_names(spec: Spec) -> list[str]:
    """The chance of any conversion, then of each class of a multi-class outcome."""
    return ["p", *(f"p_{name}" for name in spec.classes)]


class ActionModel(nn.Module):
    """Bins to q(a_j|x,y), as logits against a_j = 0: [rows, y, times, actions, other values].

    The feature network runs once, and only the small MLP after it runs for each y. It starts at
    the rates in `counts`, which are [revealing times, actions, a, y].
    """

    def __init__(self, features: Sequence[Feature], settings: Settings, counts: Tensor) -> None:
        super().__init__()
        self.base_logits = nn.Parameter(base_action_logits(counts))
        self.classes, width = len(self.base_logits), settings.hidden_sizes[-1]
        self.features = feature_network(features, settings)
        heads = nn.Linear(width, self.base_logits[0].numel(), bias=False)
        nn.init.zeros_(heads.weight)
        self.mlp = nn.Sequential(nn.Linear(width + self.classes, width), nn.ReLU(), heads)

    def forward(self, bins: Tensor) -> Tensor:
        hidden = self.features(bins)[:, None].expand(-1, self.classes, -1)
        one_hot = torch.eye(self.classes, device=bins.device).expand(len(bins), -1, -1)
        logits: Tensor = self.mlp(torch.cat([hidden, one_hot], dim=2))
        return logits.view(len(bins), *self.base_logits.shape) + self.base_logits


def base_action_logits(counts: Tensor) -> Tensor:
    """An action model's logits for a click about which nothing is known."""
    log_rates = log_shares(counts, dim=2).permute(3, 0, 1, 2)
    return (log_rates[..., 1:] - log_rates[..., :1]).contiguous()


def action_log_likelihood(logits: Tensor, seen: Tensor) -> Tensor:
    """log q(a_j = seen|x,y) as [rows, y, times, actions], from an action model's logits."""
    if logits.shape[-1] == 1:  # the same as below, at a third of the cost
        return functional.logsigmoid(logits[..., 0] * (2 * seen[:, None].float() - 1))
    log_q = functional.log_softmax(functional.pad(logits, (1, 0)), dim=-1)
    return log_q.take_along_dim(seen.long()[:, None, :, :, None], dim=-1)[..., 0]


def given_label(values: Tensor, label: Tensor) -> Tensor:
    """From [rows, y, ...], each row's values for its own label."""
    return values[torch.arange(len(values), device=values.device), label.long()]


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


def log_shares(counts: Tensor, dim: int) -> Tensor:
    smoothed = counts.double() + 0.5  # a cell that was never seen is unlikely, not impossible
    return (smoothed / smoothed.sum(dim, keepdim=True)).log().float()
