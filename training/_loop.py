"""The one score-then-learn loop, for every method and dataset."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gdfm.data_contracts._errors import GdfmError
from gdfm.data_contracts._progress import progress
from gdfm.training._cache import FrozenCache
from gdfm.training._learner import Learner
from gdfm.training._methods.base import Method
from gdfm.training._metrics import Scorer
from gdfm.training._networks import evaluate
from gdfm.training._pretraining import Setup
from gdfm.training._stream import Stream

PREDICTIONS_NAME = "predictions.parquet"
_PREDICTIONS = pa.schema({"click_id": pa.int64(), "p": pa.float32()})


def run_stream(setup: Setup, method: Method, scratch: Path) -> tuple[Scorer, int]:
    """Write the predictions into `scratch`. Return their scores and the steps taken."""
    stream = Stream(setup.dataset, method.schedule(), setup.device, _cache(setup, method, scratch))
    learner = Learner(method.model, method.loss, setup.settings, is_new=False)
    scorer = Scorer()
    with (
        pq.ParquetWriter(
            scratch / PREDICTIONS_NAME, _PREDICTIONS, use_dictionary=False
        ) as predictions,
        progress(f"Streaming {method.name}", len(stream), "window") as advance,
    ):
        for window in stream:
            where = f"window {window.index} (from time {window.start_s})"
            if clicks := window.to_score:
                p = evaluate(method.predict, clicks.features, setup.device)
                if not np.isfinite(p).all():
                    raise GdfmError(f"Scores stopped being finite in {where}. Lower learning_rate.")
                predictions.write_table(pa.table([clicks.click_id, p], schema=_PREDICTIONS))
                # Of younger clicks only the quick buyers have a label, so none of them counts.
                is_mature = clicks.time_s <= setup.dataset.last_mature_s
                scorer.add(window.start_s, p[is_mature], clicks.label[is_mature])
            if window.revealed:
                learner.learn(window.revealed, setup.rng("window", window.index), where)
            advance(1)
    return scorer, learner.steps


def _cache(setup: Setup, method: Method, scratch: Path) -> FrozenCache | None:
    networks = method.frozen_outputs
    if networks is None:
        return None
    return FrozenCache(
        lambda clicks: evaluate(networks, clicks.features, setup.device),
        scratch / "frozen" if setup.settings.cache_frozen else None,
    )
