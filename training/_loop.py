"""The one score-then-learn loop, for every method and dataset."""

import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from torch import nn

from gdfm.data_contracts._errors import GdfmError
from gdfm.data_contracts._progress import progress
from gdfm.training._cache import FrozenCache
from gdfm.training._learner import Learner
from gdfm.training._methods.base import Method
from gdfm.training._metrics import Scorer
from gdfm.training._networks import Scores, evaluate, score_names
from gdfm.training._pretraining import Setup
from gdfm.training._stream import Stream

PREDICTIONS_NAME = "predictions.parquet"


@dataclass(frozen=True)
class Streamed:
    scorer: Scorer
    steps: int
    model: nn.Module
    """What scored the clicks, as it is at the end."""


def run_stream(setup: Setup, method: Method, scratch: Path) -> Streamed:
    """Score, then learn, window by window. The predictions are written into `scratch`."""
    stream = Stream(setup.dataset, method.schedule(), setup.device, _cache(setup, method, scratch))
    learning = nn.ModuleList([method.model, *method.also_learns])
    learner = Learner(learning, method.loss, setup.settings, is_new=False)
    average = Average(method.model, setup.settings.average_windows)
    scorer = Scorer()
    schema = pa.schema(
        {"click_id": pa.int64()} | dict.fromkeys(score_names(setup.spec), pa.float32())
    )
    with (
        pq.ParquetWriter(scratch / PREDICTIONS_NAME, schema, use_dictionary=False) as predictions,
        progress(f"Streaming {method.name}", len(stream), "window") as advance,
    ):
        for window in stream:
            where = f"window {window.index} (from time {window.start_s})"
            if clicks := window.to_score:
                p = evaluate(Scores(average.model), clicks.features, setup.device)
                if not np.isfinite(p).all():
                    raise GdfmError(f"Scores stopped being finite in {where}. Lower learning_rate.")
                predictions.write_table(pa.table([clicks.click_id, *p.T], schema=schema))
                # Of younger clicks only the quick buyers have a label, so none of them counts.
                is_mature = clicks.time_s <= setup.dataset.last_mature_s
                scorer.add(
                    window.start_s, p[is_mature, 0], clicks.label[is_mature], p[is_mature, 1:]
                )
            if revealed := window.revealed:
                if rows := method.select(revealed):
                    learner.learn(rows, setup.rng("window", window.index), where)
                method.learn_auxiliaries(revealed, setup.rng("auxiliaries", window.index), where)
                average.update()
            advance(1)
    return Streamed(scorer, learner.steps, average.model)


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
