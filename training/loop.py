"""The one score-then-learn loop, for every method and dataset."""

import copy
from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.steps import step
from gdfm.training.data.cache import FrozenCache
from gdfm.training.data.dataset import Clicks
from gdfm.training.data.stream import Stream, Window
from gdfm.training.methods import METHODS
from gdfm.training.methods.base import Method
from gdfm.training.networks.adaptive import Blend
from gdfm.training.networks.inference import Function, evaluate
from gdfm.training.networks.models import Scores, score_names
from gdfm.training.optimize.adaptive import dense_parameters
from gdfm.training.optimize.learner import DivergedError, Learner
from gdfm.training.optimize.pretraining import Setup
from gdfm.training.persistence.journal import Position

_WINDOWS_AHEAD = 4


class Trainer:
    """All that the stream changes."""

    def __init__(self, method: Method, setup: Setup) -> None:
        self.method, self._fitted = method, setup.fitted
        learning = nn.ModuleList([method.model, *method.also_learns])
        # A user's loss may branch on its data, which a recorded step would silently ignore.
        is_static = _is_built_in(method)
        self.learner = Learner(
            learning, method.loss, setup.settings, setup.ranks, is_static=is_static
        )
        self._blends = [module for module in learning.modules() if isinstance(module, Blend)]
        for blend in self._blends:
            blend.follows_level = setup.settings.follows_level and method._is_unbiased_at_each_age
        self.average = Average(
            method.model, setup.settings.average_windows, is_adaptive=setup.settings.adaptive
        )

    def end_window(self) -> None:
        self.method._end_window()
        if self.learner.steps:  # a model that never learns keeps no clock
            for blend in self._blends:
                blend.end_window()

    def state_dict(self) -> dict[str, Any]:
        return {
            "pretrained": self._fitted,
            "method_state": self.method.state_dict(),
            "learner": self.learner.state_dict(),
            "average": self.average.model.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.method.load_state_dict(state["method_state"])
        self.learner.load_state_dict(state["learner"])
        self.average.model.load_state_dict(state["average"])


@step(may_retry=False)
def run_stream(
    setup: Setup,
    trainer: Trainer,
    journal: Position,
    scratch: Path,
    seen_version: str | None = None,
) -> None:
    """Score, then learn, window by window, from where the journal stands.

    It stood there on the dataset's `seen_version`, and also takes in what has come late since.
    """
    method, scores, ranks = trainer.method, Scores(trainer.average.model), setup.ranks
    dataset = setup.dataset.only(ranks.own) if ranks.is_joined else setup.dataset
    cache = _cache(setup, method, scratch)
    device = torch.device("cpu") if method._selects_on_host else setup.device
    stream = Stream(
        dataset, method.schedule(), device, cache, journal.window, setup.until_s, seen_version
    )

    def score_and_learn(window: Window) -> None:
        where = f"window {window.index} (from time {window.start_s})"
        if any(ranks.counts(window.to_score is not None)):
            _score(setup, scores, window.to_score, journal, where)
        if any(ranks.counts(window.revealed is not None)):
            revealed = stream.nothing if window.revealed is None else window.revealed
            # Random numbers follow from the seed and the window, so a checkpoint needs none.
            with setup.seeded("torch", window.index):
                rows = method.select(revealed) if revealed else revealed._sent_to(setup.device)
                trainer.learner.learn(rows, setup.rng("window", window.index), where)
                method.learn_auxiliaries(revealed, setup.rng("auxiliaries", window.index), where)
            trainer.average.update()

    score_and_learn(stream.late_window())
    journal.settle()
    # On a CPU, learning keeps every core busy. A user's frozen outputs may share its layers.
    reads_ahead = setup.device.type == "cuda" and (_is_built_in(method) or not cache)
    with (
        progress(f"Streaming {method.name}", len(stream), "window") as advance,
        closing(_read_ahead(stream) if reads_ahead else iter(stream)) as windows,
    ):
        for window in windows:
            score_and_learn(window)
            if window.is_complete:
                trainer.end_window()
                # A checkpoint says that all of this version before its window has been learned.
                journal.end_window(None if window.is_catching_up else trainer.state_dict)
            advance(1)


def _is_built_in(method: Method) -> bool:
    return type(method) in METHODS.values()


def _score(
    setup: Setup, scores: Scores, clicks: Clicks | None, journal: Position, where: str
) -> None:
    if clicks:
        click_id, p = clicks.click_id, evaluate(scores, clicks.features, setup.device)
    else:  # other ranks hold them all
        click_id, p = np.empty(0, np.int64), np.empty((0, len(score_names(setup.spec))), np.float32)
    if setup.ranks.is_joined:
        mine = [torch.tensor(click_id), torch.tensor(p, dtype=torch.float32)]
        click_id, p = (column.numpy() for column in setup.ranks.rows_of_all(mine))
    if not np.isfinite(p).all():
        raise DivergedError(f"Scores stopped being finite in {where}. Lower learning_rate.")
    order = np.argsort(click_id, kind="stable")
    journal.add_scores(click_id[order], p[order])


def _read_ahead(stream: Stream) -> Generator[Window, None, None]:
    """Decode the next windows, and send them to the GPU, while it learns from this one."""
    windows = iter(stream)
    with ThreadPoolExecutor(1) as reader:
        coming = deque(reader.submit(next, windows, None) for _ in range(_WINDOWS_AHEAD))
        while window := coming.popleft().result():
            coming.append(reader.submit(next, windows, None))
            yield window


class Average:
    """A running average of a model's weights. Its memory is set in windows, not steps, so that it
    spans the same time for every method.
    """

    def __init__(self, source: nn.Module, windows: float, *, is_adaptive: bool = False) -> None:
        self.model, self._share = source, 1 / windows
        self._pairs: list[tuple[Tensor, Tensor]] = []
        if windows == 1:
            return
        # Averaging a table costs all its bins, so an adaptive model's are shared as they are.
        state = source.state_dict(keep_vars=True).values()
        averaged = dense_parameters(source) if is_adaptive else state
        wanted = {id(tensor) for tensor in averaged if tensor.is_floating_point()}
        self.model = copy.deepcopy(
            source, {id(t): t for t in state if is_adaptive and id(t) not in wanted}
        )
        pairs = zip(self.model.state_dict().values(), state, strict=True)
        self._pairs = [(copied, own.detach()) for copied, own in pairs if id(own) in wanted]

    def update(self) -> None:
        for averaged, current in self._pairs:
            averaged.lerp_(current, self._share)


def _cache(setup: Setup, method: Method, scratch: Path) -> FrozenCache | None:
    networks = method.frozen_outputs
    if networks is None:
        return None
    folder = scratch / "frozen" if setup.settings.cache_frozen else None
    return FrozenCache(partial(_run_frozen, networks, setup.device), folder)


def _run_frozen(networks: Function, device: torch.device, clicks: Clicks) -> NDArray[np.float32]:
    return evaluate(networks, clicks.features, device, is_bulk=True)
