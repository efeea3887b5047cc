"""Fits networks to the pretraining clicks, whose outcomes are final."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.progress import progress
from gdfm.training.data.dataset import Clicks, Dataset
from gdfm.training.data.reveals import Reveals, reveal
from gdfm.training.networks.models import ConversionModel, Head
from gdfm.training.optimize.learner import Learner
from gdfm.training.optimize.ranks import Ranks
from gdfm.training.optimize.steppers import Loss
from gdfm.training.settings import Settings

Network = TypeVar("Network", bound=nn.Module)

_SHUFFLED_ROW_GROUPS = 32  # about a million clicks in memory
_FITTED_ROW_GROUPS = 16
_HELD_OUT_SHARE = 0.1
_PATIENCE_EPOCHS = 2
_PATIENCE_STEPS = 20
_MOST_EPOCHS = 100


@dataclass(frozen=True)
class Setup:
    """What a run's methods and networks are built from."""

    dataset: Dataset
    settings: Settings
    seed: int
    device: torch.device
    preset: str
    until_s: int | None = None
    """Learn nothing that was revealed later."""
    fitted: dict[str, dict[str, Any]] | None = None
    """The pretrained networks' weights by name, for a checkpoint or from one."""
    ranks: Ranks = field(default_factory=Ranks)

    @property
    def spec(self) -> Spec:
        return self.dataset.spec

    def counts(self) -> Tensor:
        """Algorithm 2's counts of the pretraining clicks, as [revealing times, actions, a, y]."""
        return torch.from_numpy(self.dataset.counts())

    def sample(self) -> Reveals:
        """The pretraining clicks, or about a million of them, with their final labels."""
        return next(_pools(self, self.rng("sample"), _SHUFFLED_ROW_GROUPS))

    def rng(self, purpose: str, index: int = 0) -> np.random.Generator:
        """Each purpose has its own numbers, so adding a network disturbs no other."""
        return np.random.default_rng([self.seed, index, *purpose.encode()])

    @contextmanager
    def seeded(self, purpose: str, index: int = 0) -> Iterator[None]:
        """The same for PyTorch's own numbers, which are then put back as they were."""
        seed, is_cuda = int(self.rng(purpose, index).integers(2**63)), self.device.type == "cuda"
        with torch.random.fork_rng(devices=[self.device] * is_cuda):
            # `torch.manual_seed` takes a millisecond, to queue the seed for every absent device.
            torch.default_generator.manual_seed(seed)
            if is_cuda:
                torch.cuda.manual_seed_all(seed)
            yield


def pretrain(
    setup: Setup,
    name: str,
    build: Callable[[], Network],
    loss: Callable[[Network, Reveals], Tensor],
) -> Network:
    """One epoch; or, where that is too few steps, epochs until held-out loss stops falling."""
    rng = setup.rng(name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        network = build().to(setup.device)
    if setup.fitted and name in setup.fitted:
        network.load_state_dict(setup.fitted[name])
        return network.eval()

    def bound_loss(rows: Reveals) -> Tensor:
        return loss(network, rows)

    learner = Learner(network, bound_loss, setup.settings, setup.ranks, is_new=True)
    clicks = int(setup.dataset.counts()[0, 0].sum())
    is_small = clicks < setup.settings.small_log_steps * setup.settings.batch_size
    held_out = int(clicks * _HELD_OUT_SHARE) if is_small else 0
    with progress(f"Pretraining the {name}", None if held_out else clicks, "click") as advance:

        def learn(rows: Reveals) -> int:
            own = rows[setup.ranks.index :: setup.ranks.count]
            learner.learn(own, rng, f"pretraining the {name}", advance)
            return learner.steps

        if held_out:
            rows = next(_pools(setup, rng, row_groups=None))
            rows = rows[torch.from_numpy(rng.permutation(len(rows))).to(setup.device)]
            _fit_until_no_gain(
                network,
                lambda: learn(rows[held_out:]),
                # One rank judges, so that all stop together even if their processors round apart.
                lambda: setup.ranks.first(
                    _mean_loss(bound_loss, rows[:held_out], setup.settings.batch_size)
                ),
            )
        else:
            for rows in _pools(setup, rng, _SHUFFLED_ROW_GROUPS):
                learn(rows)
    network.zero_grad()
    if setup.fitted is not None:
        setup.fitted[name] = network.state_dict()
    return network


def fit_once(
    setup: Setup, name: str, module: nn.Module, fit: Callable[[Reveals, bool], None]
) -> None:
    """For a module that fits itself. `fit` gets each pool of clicks, and if it is the first."""
    if setup.fitted and name in setup.fitted:
        module.load_state_dict(setup.fitted[name])
        return
    with torch.no_grad():
        for number, rows in enumerate(_pools(setup, setup.rng(name), _FITTED_ROW_GROUPS)):
            fit(rows, not number)
    if setup.fitted is not None:
        setup.fitted[name] = copy.deepcopy(module.state_dict())


def pretrain_head(
    setup: Setup,
    name: str,
    model: ConversionModel,
    start: Tensor,
    loss: Callable[[Tensor, Reveals], Tensor],
) -> Head:
    """Fit one more head on `model`'s features, which stay as they are. `loss` gets its outputs."""

    def head_loss(head: Head, rows: Reveals) -> Tensor:
        with torch.no_grad():
            hidden = model.features(rows.features)
        return loss(head(hidden), rows)

    return pretrain(setup, name, lambda: Head(setup.settings, start), head_loss)


def _pools(setup: Setup, rng: np.random.Generator, row_groups: int | None) -> Iterator[Reveals]:
    """The pretraining clicks, in pools of that many row groups, drawn at random."""
    dataset, spec = setup.dataset, setup.dataset.spec
    groups = list(dataset.row_groups(spec.valid_from_s, spec.stream_start_s))
    order = rng.permutation(len(groups))
    for pool in np.array_split(order, math.ceil(len(groups) / (row_groups or len(groups)))):
        clicks = Clicks.concatenate([dataset.read(groups[index]) for index in pool])
        elapsed_s = np.full(len(clicks), spec.label_window_s)
        entry = np.zeros_like(elapsed_s)
        yield reveal(
            clicks, entry, elapsed_s, spec.revealing_times_s, setup.device, final_label=True
        )


def _fit_until_no_gain(
    network: nn.Module, run_epoch: Callable[[], int], held_out_loss: Callable[[], float]
) -> None:
    """Leave the network as it was after its best epoch. `run_epoch` returns the steps so far."""
    best_loss, best_state, best_epoch, best_steps = math.inf, network.state_dict(), 0, 0
    for epoch in range(_MOST_EPOCHS):
        steps, loss = run_epoch(), held_out_loss()
        if loss < best_loss:
            best_loss, best_epoch, best_steps = loss, epoch, steps
            best_state = copy.deepcopy(network.state_dict())
        if epoch - best_epoch >= _PATIENCE_EPOCHS and steps - best_steps >= _PATIENCE_STEPS:
            break
    network.load_state_dict(best_state)


@torch.no_grad()
def _mean_loss(loss: Loss, rows: Reveals, batch_size: int) -> float:
    batches = (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))
    return sum(float(loss(batch)) * len(batch) for batch in batches) / len(rows)
