"""An effect that differs by advertiser is found, and is served as it was trained. Simulated."""

import numpy as np
import polars as pl
import pytest
import torch

from gdfm.pipelines import Predictor, export, predict, preprocess
from gdfm.training import train
from gdfm.training.optimize.orthogonal import orthogonalized

from ported import check_vectors

START, DAY = 19_800 * 86_400, 86_400
SPEC = {
    "shape": "clicks",
    "click_time": "at",
    "conversion_delay": "delay",
    "time_format": "seconds",
    "features": {name: {"kind": "category", "bins": 30} for name in ("site", "shop", "device")},
    "label_window": "1d",
    "pretraining": "2d",
    "stream_window": "6h",
}


def trained(folder, interaction):
    rng, rows = np.random.default_rng(0), 36_000
    site, shop, device = (rng.integers(values, size=rows) for values in (20, 10, 2))
    rate = 0.2 + 0.005 * site + interaction * np.where((shop + device) % 2, 1, -1)
    delay = np.where(rng.random(rows) < rate, rng.integers(1, DAY // 2, rows), -1)
    at = START + np.sort(rng.integers(6 * DAY - 2, size=rows))
    log = pl.DataFrame({"at": at, "delay": delay, "site": site, "shop": shop, "device": device})
    preprocess(SPEC, log, folder / "data", until=START + 6 * DAY - 2)
    train(folder / "data", folder / "run", settings={"small_log_steps": 0})
    return log, rate, torch.load(folder / "run" / "model.pt")["weights"].get("features.7.crosses")


@pytest.mark.slow
def test_the_pair_is_found_and_every_way_of_scoring_agrees(tmp_path):
    log, rate, crosses = trained(tmp_path, 0.1)
    assert crosses[:, :2].tolist() == [[1, 2]]
    scores = pl.read_parquet(tmp_path / "run" / "predictions.parquet")
    assert np.abs(scores["p"].to_numpy() - rate[scores["click_id"]]).mean() < 0.025

    # Nothing is learned after the last window is scored.
    last, trainer_s = log.tail(20), scores["p"].tail(20).to_list()
    model = Predictor(tmp_path / "run")
    assert model.score(last)["p"].to_list() == trainer_s
    assert model.score(last.to_dicts()[:1])["p"].to_list() == trainer_s[:1]
    last.write_csv(tmp_path / "new.csv")
    predict(tmp_path / "run", tmp_path / "new.csv", tmp_path / "scores.parquet")
    assert pl.read_parquet(tmp_path / "scores.parquet")["p"].to_list() == trainer_s
    check_vectors(export(tmp_path / "run", tmp_path / "export"))


def test_none_is_taken_where_effects_add_up(tmp_path):
    assert trained(tmp_path, 0)[2] is None


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_an_orthogonal_step_keeps_the_singular_vectors_and_evens_their_values(shape):
    generator = torch.Generator().manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape, generator=generator), full_matrices=False)
    evened = left.T @ orthogonalized(left * torch.logspace(0, -2, 8) @ right) @ right.T
    torch.testing.assert_close(evened, evened.diagonal().diag(), atol=1e-4, rtol=0)
    assert evened.diagonal().min() > 0.6 and evened.max() < 1.3
