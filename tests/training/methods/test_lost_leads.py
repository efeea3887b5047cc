"""Simulated leads that convert at a known rate, while the pace or the marking of losses changes."""

import numpy as np
import polars as pl
import pytest
from gpu_report import train_on_pretended_gpu

from gdfm.pipelines import Predictor, append, preprocess
from gdfm.training import train

from helpers import predictions

DAY, RATE = 86_400, 0.4
SPEC = {"shape": "clicks", "click_time": "at", "conversion_time": "won", "lost_time": "lost"}
SPEC |= {"time_format": "seconds", "features": {"source": "category"}, "label_window": "30d"}
SPEC |= {"pretraining": "20d", "stream_window": "1d"}


def leads(marked, marked_later, pace_later):
    """Ninety days of leads, of which the last twenty are `later`."""
    rng, count = np.random.default_rng(0), 9_000
    day = np.sort(rng.uniform(0, 90, count))
    wins, is_later = rng.random(count) < RATE, day > 70
    is_marked = rng.random(count) < np.where(is_later, marked_later, marked)
    end = day + (rng.gamma(2, 5, count) / np.where(is_later, pace_later, 1)).clip(max=29)

    def times(days, has_one=True):
        return pl.Series(np.where(has_one & (days < 90), days * DAY, np.nan), nan_to_null=True)

    columns = {"at": times(day), "won": times(end, wins), "lost": times(end, ~wins & is_marked)}
    return pl.DataFrame(columns).cast(pl.Int64).with_columns(source=rng.choice(["a", "b"], count))


@pytest.mark.parametrize(
    ("marked", "marked_later", "pace_later"),
    [(0.8, 0.8, 4), (0.9, 0.2, 1), (0.2, 0.9, 1)],
    ids=["deals close sooner", "marking stops", "marking starts"],
)
def test_the_rate_stays(marked, marked_later, pace_later, tmp_path):
    preprocess(SPEC, leads(marked, marked_later, pace_later), tmp_path / "data")
    train(tmp_path / "data", tmp_path / "run")
    scores = Predictor(tmp_path / "run").score([{"source": "a"}, {"source": "b"}])
    assert scores["p"].mean() == pytest.approx(RATE, rel=0.2)


def test_a_resumed_run_and_one_on_a_pretended_gpu_equal_an_unbroken_one(tmp_path):
    data = tmp_path / "data"
    preprocess(SPEC, leads(0.8, 0.8, 4).gather_every(5), data, until="56d", conversions_until="56d")
    train(data, tmp_path / "resumed")
    append(data, [], until="62d", conversions_until="62d")
    train(data, tmp_path / "resumed", resume=True)
    train(data, tmp_path / "whole")
    assert not train_on_pretended_gpu(data, tmp_path / "gpu").step_waits
    resumed, whole, gpu = (predictions(tmp_path / run)["p"] for run in ("resumed", "whole", "gpu"))
    assert len(whole) and list(resumed) == list(whole)
    assert list(gpu) == pytest.approx(list(whole), abs=0.01)
