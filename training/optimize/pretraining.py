"""Fits networks to the pretraining clicks, with their final labels or as far as they are known."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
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
    open_ages_s: list[int] = field(default_factory=list)
    """While the pretraining labels are open, each click is seen at the last of these that it has
    reached."""

    @property
    def spec(self) -> Spec:
        return self.dataset.spec

    def counts(self) -> Tensor:
        """Algorithm 2's counts of the pretraining clicks, as [revealing times, actions, a, y]."""
        return torch.from_numpy(self.dataset.counts())

    def pretraining_clicks(self) -> int:
        parts = self.dataset.manifest.parts
        return sum(part.rows for part in parts if part.first_time_s < self.spec.stream_start_s)

    def sample(self) -> Reveals:
        """The pretraining clicks, or about a million of them, as pretraining sees them."""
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
    clicks = setup.pretraining_clicks()
    is_small = clicks < setup.settings.small_log_steps * learner.batch_size
    with progress(f"Pretraining the {name}", None if is_small else clicks, "click") as advance:

        def learn(rows: Reveals) -> int:
            own = rows[setup.ranks.index :: setup.ranks.count]
            learner.learn(own, rng, f"pretraining the {name}", advance)
            return learner.steps

        for rows in _pools(setup, rng, None if is_small else _SHUFFLED_ROW_GROUPS):
            if not (is_small and (held_out := int(len(rows) * _HELD_OUT_SHARE))):
                learn(rows)
                continue
            order = torch.from_numpy(rng.permutation(len(rows))).to(setup.device)
            judged, learned = rows[order[:held_out]], rows[order[held_out:]]
            _fit_until_no_gain(
                network, partial(learn, learned), partial(_mean_loss, setup, bound_loss, judged)
            )
    network.zero_grad()
    if setup.fitted is not None:
        setup.fitted[name] = network.state_dict()
    return network


def once(setup: Setup, name: str, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Return what `make` finds in the pretraining clicks, or found for the run's checkpoint."""
    fitted = {} if setup.fitted is None else setup.fitted
    if name not in fitted:
        with torch.no_grad():
            fitted[name] = make()
    return fitted[name]


def fit_once(
    setup: Setup, name: str, module: nn.Module, fit: Callable[[Reveals, bool], None]
) -> None:
    """For a module that fits itself. `fit` gets each pool of clicks, and if it is the first."""

    def fit_all() -> dict[str, Any]:
        for number, rows in enumerate(_pools(setup, setup.rng(name), _FITTED_ROW_GROUPS)):
            fit(rows, not number)
        return copy.deepcopy(module.state_dict())

    module.load_state_dict(once(setup, name, fit_all))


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
        if setup.open_ages_s:
            clicks, elapsed_s = _so_far(setup, clicks)
        entry, is_final = np.zeros_like(elapsed_s), not setup.open_ages_s
        yield reveal(
            clicks, entry, elapsed_s, spec.revealing_times_s, setup.device, final_label=is_final
        )


def _so_far(setup: Setup, clicks: Clicks) -> tuple[Clicks, NDArray[np.int64]]:
    """Return those that have had a reveal, and the age of their last."""
    ages_s = np.array(setup.open_ages_s)
    reveals = ages_s.searchsorted(setup.dataset.manifest.complete_until - clicks.time_s, "right")
    return clicks[reveals > 0], ages_s[reveals[reveals > 0] - 1]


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
def _mean_loss(setup: Setup, loss: Loss, rows: Reveals) -> float:
    """One rank judges, so that all stop together even if their processors round apart."""
    size = setup.settings.batch_size
    batches = (rows[start : start + size] for start in range(0, len(rows), size))
    return setup.ranks.first(sum(float(loss(batch)) * len(batch) for batch in batches) / len(rows))
