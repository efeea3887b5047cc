"""GDFM as a plain eager float32 loop: the standing baseline of the training benchmarks.

It shares gdfm's stream, weights, base rates and metrics. Its networks have the same sizes, but are
written the obvious way, and the frozen ones run again at every step.

It stands in for ThyrixYang/gdfm_nips22, which cannot be shipped. That release takes about 1.5 times
as long, since it runs a larger action model for each y, and pretrains on seven copies of each
click.
"""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gdfm.training.data.dataset import Dataset
from gdfm.training.data.reveals import Reveals, Schedule
from gdfm.training.data.stream import Stream
from gdfm.training.evaluation.metrics import Scorer
from gdfm.training.methods.weights import information_weights
from gdfm.training.networks.models import base_action_logits, log_shares
from gdfm.training.optimize.pretraining import Setup, _pools
from gdfm.training.settings import Settings


class Network(nn.Module):
    def __init__(self, bins: list[int], settings: Settings, start: Tensor) -> None:
        """Its outputs begin at `start`."""
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(n, settings.embedding_size) for n in bins)
        self.layers, width = nn.Sequential(), len(bins) * settings.embedding_size
        for size in settings.hidden_sizes:
            self.layers.extend([nn.Linear(width, size), nn.ReLU(), nn.BatchNorm1d(size)])
            width = size
        head = nn.Linear(width, start.numel())
        head.load_state_dict({"weight": 0 * head.weight, "bias": start.flatten()})
        self.layers.append(head)

    def forward(self, bins: Tensor) -> Tensor:
        fields = zip(self.tables, bins.long().T, strict=True)
        return self.layers(torch.cat([table(column) for table, column in fields], dim=1))


def train_plainly(
    data: Path, settings: Settings, device: torch.device, seed: int
) -> dict[str, Any]:
    """For a binary label, with one epoch of pretraining."""
    torch.manual_seed(seed)
    dataset, rng = Dataset(data), np.random.default_rng(seed)
    setup, spec = Setup(dataset, settings, seed, device, "paper"), dataset.spec
    bins, deltas_s = [feature.bins for feature in spec.features], spec.revealing_times_s
    weights = information_weights(setup.counts(), deltas_s, settings.alpha, settings.beta)
    weights = weights.to(device)
    model = Network(bins, settings, log_shares(setup.counts()[0, 0].sum(0), dim=0)).to(device)
    actions = Network(bins, settings, base_action_logits(setup.counts())).to(device)

    def log_actions(rows: Reveals) -> Tensor:
        logits = actions(rows.features).view(-1, 2, *weights.shape)
        return functional.logsigmoid(torch.where(rows.seen[:, None], logits, -logits))

    def label_loss(rows: Reveals) -> Tensor:
        return functional.cross_entropy(model(rows.features), rows.final_label)

    def action_loss(rows: Reveals) -> Tensor:
        return -log_actions(rows)[torch.arange(len(rows)), rows.final_label].mean()

    def stream_loss(rows: Reveals) -> Tensor:
        with torch.no_grad():
            log_anchor, log_action = anchor(rows.features).log_softmax(1), log_actions(rows)
        log_q = model(rows.features).log_softmax(1)
        evidence = (log_action + log_q[:, :, None, None]).logsumexp(1)
        fit = -(evidence * weights * rows.due[:, :, None]).sum() / rows.due.sum()
        drift = (log_anchor.exp() * (log_anchor - log_q)).sum(1).mean()
        return fit + settings.anchor_weight * drift

    def learner(network: nn.Module, loss: Callable[[Reveals], Tensor]) -> Callable[[Reveals], None]:
        optimizer = torch.optim.Adam(
            network.parameters(), settings.learning_rate, weight_decay=settings.weight_decay
        )

        def learn(rows: Reveals) -> None:
            network.train()
            order = torch.randperm(len(rows), device=device)
            for batch in order.tensor_split(-(-len(rows) // settings.batch_size)):
                optimizer.zero_grad()
                loss(rows[batch]).backward()
                optimizer.step()
            network.eval()

        return learn

    for learn in (learner(model, label_loss), learner(actions, action_loss)):
        for rows in _pools(setup, rng, row_groups=32):
            learn(rows)
    anchor, learn, scorer = copy.deepcopy(model), learner(model, stream_loss), Scorer()
    for window in Stream(dataset, Schedule(tuple(deltas_s)), device):
        if clicks := window.to_score:
            with torch.no_grad():
                p = model(torch.from_numpy(clicks.features).to(device)).softmax(1)[:, 1]
            scorer.add(window.start_s, p.cpu().numpy(), clicks.label)
        if window.revealed and len(window.revealed) > 1:
            learn(window.revealed)
    return scorer.summary()
