"""The one score-then-learn loop, for every method and dataset."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from gdfm.data_contracts._progress import progress
from gdfm.training._cache import FrozenCache
from gdfm.training._journal import Journal
from gdfm.training._learner import DivergedError, Learner
from gdfm.training._methods.base import Method
from gdfm.training._networks import Scores, evaluate
from gdfm.training._pretraining import Setup
from gdfm.training._stream import Stream


class Trainer:
    """All that the stream changes."""

    def __init__(self, method: Method, setup: Setup) -> None:
        self.method, self._fitted = method, setup.fitted
        learning = nn.ModuleList([method.model, *method.also_learns])
        self.learner = Learner(learning, method.loss, setup.settings, is_new=False)
        self.average = Average(method.model, setup.settings.average_windows)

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


def run_stream(setup: Setup, trainer: Trainer, journal: Journal, scratch: Path) -> None:
    """Score, then learn, window by window, from where the journal stands."""
    method, scores = trainer.method, Scores(trainer.average.model)
    cache = _cache(setup, method, scratch)
    stream = Stream(
        setup.dataset, method.schedule(), setup.device, cache, journal.window, setup.until_s
    )
    with progress(f"Streaming {method.name}", len(stream), "window") as advance:
        for window in stream:
            where = f"window {window.index} (from time {window.start_s})"
            if clicks := window.to_score:
                p = evaluate(scores, clicks.features, setup.device)
                if not np.isfinite(p).all():
                    raise DivergedError(
                        f"Scores stopped being finite in {where}. Lower learning_rate."
                    )
                journal.add_scores(clicks.click_id, p)
            if revealed := window.revealed:
                # Random numbers follow from the seed and the window, so a checkpoint needs none.
                with setup.seeded("torch", window.index):
                    if rows := method.select(revealed):
                        trainer.learner.learn(rows, setup.rng("window", window.index), where)
                    method.learn_auxiliaries(
                        revealed, setup.rng("auxiliaries", window.index), where
                    )
                trainer.average.update()
            if window.is_complete:
                journal.end_window(trainer.state_dict)
            advance(1)


class Average:
    """A running average of a model's weights. Its memory is set in windows, not steps, so that it
    spans the same time for every method.
    """

    def __init__(self, source: nn.Module, windows: float) -> None:
        self.model = source if windows == 1 else copy.deepcopy(source)
        self._share = 1 / windows
        pairs = zip(self.model.state_dict().values(), source.state_dict().values(), strict=True)
        self._pairs = [pair for pair in pairs if windows > 1 and pair[0].is_floating_point()]

    def update(self) -> None:
        for averaged, current in self._pairs:
            averaged.lerp_(current, self._share)


def _cache(setup: Setup, method: Method, scratch: Path) -> FrozenCache | None:
    networks = method.frozen_outputs
    if networks is None:
        return None
    return FrozenCache(
        lambda clicks: evaluate(networks, clicks.features, setup.device),
        scratch / "frozen" if setup.settings.cache_frozen else None,
    )
