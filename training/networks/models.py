"""The conversion model q(y|x) and the action model q(a_j|x,y)."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from gdfm.data_contracts.spec.model import Feature, Spec
from gdfm.training.networks.adaptive import Blend, BlendedFeatures, steady_layers
from gdfm.training.networks.crosses import with_crosses
from gdfm.training.networks.features import FeatureNetwork
from gdfm.training.settings import Settings


class Head(nn.Module):
    """A linear layer on a feature network. Its outputs begin at `start`, and have its shape."""

    def __init__(self, settings: Settings, start: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(start.numel(), settings.hidden_sizes[-1]))
        self.bias = nn.Parameter(start.float().clone())

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = hidden[:, : self.weight.shape[1]]  # an adaptive model's logits follow
        return functional.linear(hidden, self.weight).view(-1, *self.bias.shape) + self.bias


class _BlendedLogits(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self._outputs = outputs

    def forward(self, hidden: Tensor) -> Tensor:
        return functional.pad(hidden[:, -self._outputs :], (1, 0))


class ConversionModel(nn.Module):
    """Bins [rows, fields] to log q(y|x) [rows, classes]. It starts at the base rate."""

    def __init__(
        self,
        features: Sequence[Feature],
        settings: Settings,
        label_counts: Tensor,
        spec: Spec | None = None,
        crosses: Tensor | None = None,
    ) -> None:
        """Only `adaptive` takes `crosses`, and needs the `spec`, for its clock."""
        super().__init__()
        start = log_shares(label_counts, dim=0)
        self.features: nn.Sequential
        self.head: nn.Module
        if settings.adaptive:
            assert spec
            blend = Blend(spec, settings, start[1:] - start[0], crosses)
            layers = steady_layers(with_crosses(features, crosses), settings)
            self.features = BlendedFeatures(*layers, blend)
            self.head = _BlendedLogits(len(start) - 1)
        else:
            self.features = FeatureNetwork(features, settings)
            self.head = Head(settings, start)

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
        self.features = (
            nn.Sequential(*steady_layers(features, settings))
            if settings.adaptive
            else FeatureNetwork(features, settings)
        )
        heads = nn.Linear(width, self.base_logits[0].numel(), bias=False)
        nn.init.zeros_(heads.weight)
        self.mlp = nn.Sequential(nn.Linear(width + self.classes, width), nn.ReLU(), heads)

    def forward(self, bins: Tensor) -> Tensor:
        # The first layer on the features joined with one-hot y, without repeating them for each y.
        first = cast(nn.Linear, self.mlp[0])
        of_hidden, of_label = first.weight.tensor_split([-self.classes], dim=1)
        joined = functional.linear(self.features(bins), of_hidden, first.bias)[:, None] + of_label.T
        logits: Tensor = self.mlp[2](joined.relu_())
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
    return values.take_along_dim(label.long().view(-1, *[1] * (values.dim() - 1)), dim=1)[:, 0]


def log_shares(counts: Tensor, dim: int) -> Tensor:
    smoothed = counts.double() + 0.5  # a cell that was never seen is unlikely, not impossible
    return (smoothed / smoothed.sum(dim, keepdim=True)).log().float()
