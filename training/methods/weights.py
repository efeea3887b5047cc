"""How much each action and revealing time counts."""

from typing import Any

import torch
from torch import Tensor

from gdfm.training.optimize.pretraining import Setup


def conditional_entropy(counts: Tensor) -> Tensor:
    """H(y|a) in nats, from counts [..., a, y]."""
    joint = counts.double() / counts.sum((-2, -1), keepdim=True)
    marginal = joint.sum(-1)
    entropy = torch.xlogy(marginal, marginal).sum(-1) - torch.xlogy(joint, joint).sum((-2, -1))
    return entropy.clamp(min=0)


def lateness(deltas_s: list[int]) -> Tensor:
    """δ_j / max δ."""
    return torch.tensor(deltas_s, dtype=torch.float64) / max(deltas_s)


def repeat_weights(times: int, device: torch.device | None = None) -> Tensor:
    """1/(m−j+1), which offsets that term j is seen again at each of the later reveals."""
    return 1 / torch.arange(times, 0, -1, device=device)


def information_weights(counts: Tensor, deltas_s: list[int], alpha: float, beta: float) -> Tensor:
    """GDFM's weights, [revealing times, actions], from counts [times, actions, a, y].

    w_j = exp(−α·H_j/max H) · exp(−β·δ_j/max δ), scaled to mean 1, times 1/(m−j+1).
    """
    entropy = conditional_entropy(counts)
    # With a single class in pretraining every entropy is 0, and no action is better than another.
    exponents = (
        -alpha * entropy / entropy.max().clamp(min=1e-12) - beta * lateness(deltas_s)[:, None]
    )
    weights = exponents.flatten().softmax(0).view_as(exponents) * exponents.numel()
    return (weights * repeat_weights(len(deltas_s))[:, None]).float()


def describe_terms(setup: Setup) -> list[dict[str, Any]]:
    """H(y|a) and GDFM's weight, for each action and revealing time."""
    counts, deltas_s = setup.counts(), setup.spec.revealing_times_s
    entropy = conditional_entropy(counts)
    weights = information_weights(counts, deltas_s, setup.settings.alpha, setup.settings.beta)
    return [
        {
            "action": action,
            "delta_s": delta_s,
            "entropy": float(entropy[time, column]),
            "weight": float(weights[time, column]),
        }
        for column, action in enumerate(setup.spec.actions)
        for time, delta_s in enumerate(deltas_s)
    ]
