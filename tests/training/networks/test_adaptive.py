"""The preset `adaptive`, against closed forms, scikit-learn and known rates. Logs are simulated."""

import json
from dataclasses import replace
from math import log

import numpy as np
import polars as pl
import pytest
import torch
from sales_log import SPEC as SALES_SPEC
from sales_log import sales_log
from shocks import DAY_S, SPEC, START_S, ratios_by_segment, simulate_shock
from sklearn.linear_model import LogisticRegression
from torch import nn

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.spec.model import Feature
from gdfm.pipelines import preprocess
from gdfm.training import train
from gdfm.training.data.reveals import Reveals
from gdfm.training.methods import METHODS
from gdfm.training.networks.beliefs import Beliefs
from gdfm.training.networks.delays import DelayCurves
from gdfm.training.networks.level import Level
from gdfm.training.optimize.likelihood import news_loss
from gdfm.training.optimize.starting import pretrain_model
from gdfm.training.run import make_setup, prepare_method
from gdfm.training.settings import PRESETS

from helpers import SMALL_NETWORK

FEATURES = [Feature("a", "a", "id", 5), Feature("b", "b", "id", 40)]
HOURLY = replace(load_spec("criteo"), features=FEATURES, revealing_times_s=[3 * 86_400])


def test_the_news_is_cross_entropy_on_the_chance_of_converting_now():
    p, before, now = 0.3, 0.2, 0.5
    log_q, reached = torch.tensor([[1 - p, p]]).log(), torch.tensor([[before, now]])
    chance = p * (now - before) / (1 - p * before)
    waits, converts = (
        float(news_loss(log_q, reached, torch.tensor([y]), torch.ones(1))) for y in (0, 1)
    )
    assert waits == pytest.approx(-log(1 - chance), 1e-5)
    assert converts - log(now - before) == pytest.approx(-log(chance), 1e-5)


def logistic_world(rows=20_000):
    rng = np.random.default_rng(0)
    bins = np.stack([rng.integers(f.bins, size=rows) for f in FEATURES], axis=1)
    logits = rng.normal(0, 1, 5)[bins[:, 0]] + rng.normal(0, 0.1, 40)[bins[:, 1]] - 2
    return torch.from_numpy(bins), torch.from_numpy(rng.logistic(size=rows) < logits)


def test_the_linear_part_fits_and_learns_what_ridge_regression_finds():
    bins, y = logistic_world()
    one_hot, output = np.hstack([np.eye(5)[bins[:, 0]], np.eye(40)[bins[:, 1]]]), bins[:, 0] * 0
    expected = LogisticRegression(C=0.1, tol=1e-8).fit(one_hot, y).decision_function(one_hot)
    fitted, streamed, with_priors = (Beliefs(FEATURES, torch.tensor([-2.0]), 0) for _ in range(3))
    fitted.fit(bins, output, y, sets_priors=False)
    assert fitted(bins)[:, 0].numpy() == pytest.approx(expected, abs=0.03)
    for rows in torch.arange(len(y)).split(200):
        p = streamed(bins[rows])[:, 0].sigmoid()
        streamed.learn(bins[rows], output[rows], p - y[rows].float(), p * (1 - p))
    # One pass with separate variances is not exact, so it is judged by the gain that it misses.
    constant, best, found = (
        np.logaddexp(0, np.where(y, -logits, logits)).mean()
        for logits in (log(y.sum() / (~y).sum()), expected, streamed(bins)[:, 0].numpy())
    )
    assert found - best < 0.02 * (constant - best)
    with_priors.fit(bins, output, y, sets_priors=True)
    assert with_priors.prior[0] > 0.15 and with_priors.prior[1] < 0.04


@pytest.mark.parametrize(("an_hour", "jump", "expected"), [(100, 2, 2), (100, 0, 0), (0.05, 1, 1)])
def test_the_level_follows_a_jump_but_not_a_lone_conversion(an_hour, jump, expected):
    level, rng, now = Level(HOURLY, 1, 0.01), np.random.default_rng(0), torch.zeros(1).long()
    for hour in range(106):
        predicted = an_hour * level.at(now).exp()
        seen = rng.poisson(an_hour * (jump if hour >= 100 else 1)) + (hour == 105)
        level.note(now, predicted - seen, predicted)
        level.end_window()
    assert float(level.at(now).exp()) == pytest.approx(expected, abs=0.2)


def test_a_new_segment_s_delays_are_learned_before_its_labels_close():
    curves = DelayCurves(HOURLY, [600, 3_600, 86_400], PRESETS["adaptive"])
    rng = np.random.default_rng(0)

    def conversions(segments, rows):
        bins = np.stack([rng.choice(segments, rows), rng.integers(40, size=rows)], axis=1)
        delay_s = rng.exponential(np.where(bins[:, 0] == 4, 5_000, 1_000)).clip(max=86_400)
        return torch.from_numpy(bins), torch.from_numpy(delay_s).long()

    bins, delay_s = conversions(range(4), 5_000)
    closed, unused = torch.full_like(delay_s, 86_400), delay_s * 0
    curves.fit(
        Reveals(unused, bins, unused, closed, unused, unused, delay_s[:, None], unused, unused),
        True,
    )
    for _ in range(100):
        bins, delay_s = conversions(range(5), 300)
        for step in (1, 2):
            seen = delay_s <= curves.ages_s[step]
            steps = torch.full_like(delay_s[seen], step)
            curves.learn(bins[seen], delay_s[seen], steps, curves.ages_s[steps])
        curves.end_window()
    for segment, mean_s in ((0, 1_000), (4, 5_000)):
        found = curves(conversions([segment], 200)[0], unused[:200]).mean(dim=0).tolist()
        assert found == pytest.approx(
            [0, *(1 - np.exp(-np.array([600, 3_600]) / mean_s)), 1], abs=0.04
        )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["jump", "sale"])
def test_the_rate_is_right_during_a_sale_and_a_day_after_a_shock(kind, tmp_path):
    shock = simulate_shock(kind, 20_000, seed=1)
    until = {"jump": "22d", "sale": "25d"}[kind]
    preprocess(SPEC, shock.clicks.drop("rate"), tmp_path / "data", until=until)
    train(tmp_path / "data", tmp_path / "run", method="sequential")
    scores = pl.read_parquet(tmp_path / "run" / "predictions.parquet")
    ratios = ratios_by_segment(shock, scores)
    if kind == "jump":
        assert ratios == pytest.approx([1] * 4, abs=0.1)
    else:  # a sale speeds up the segments' conversions unequally, which bends them apart
        assert np.mean(ratios) == pytest.approx(1, abs=0.15)
        scored = shock.clicks[scores["click_id"]].with_columns(scores["p"])
        during = scored.filter(((pl.col("time") - START_S) // DAY_S).is_between(21, 22))
        assert during["p"].sum() / during["rate"].sum() == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("method", METHODS)
def test_no_layer_depends_on_the_batch(method, binary_shop_data):
    setup = make_setup(binary_shop_data, 0, None, "cpu", SMALL_NETWORK | {"small_log_steps": 0})
    model, bins = (
        prepare_method(setup, METHODS[method], pretrain_model(setup)).model,
        setup.sample().features,
    )
    assert not any(isinstance(layer, nn.BatchNorm1d) for layer in model.modules())
    with torch.no_grad():
        torch.testing.assert_close(model.train()(bins)[:40], model.eval()(bins[:40]))


def test_a_step_changes_only_the_bins_of_its_batch(binary_shop_data, tmp_path):
    train(binary_shop_data, tmp_path, method="sequential", settings={"weight_decay": 0.1})
    before = torch.load(tmp_path / "checkpoint.pt")["pretrained"]["conversion model"]
    after = torch.load(tmp_path / "model.pt")["weights"]
    setup = make_setup(binary_shop_data, 0, None, "cpu", {})
    clicks = [setup.dataset.read(group).features for group in setup.dataset.row_groups(0, 2**40)]
    used = np.unique(np.concatenate(clicks) + after["features.0.offsets"].numpy())
    moved = (before["features.0.weight"] != after["features.0.weight"]).any(dim=1)
    assert moved.nonzero()[:, 0].tolist() == used.tolist() and len(used) < len(moved)


def test_a_folder_keeps_its_preset_and_the_released_ones_their_format(binary_shop_data, tmp_path):
    def run(folder, **options):
        metrics = train(binary_shop_data, tmp_path / folder, method="vanilla", **options)
        return metrics["preset"], metrics["format_version"]

    assert run("new") == ("adaptive", 3)
    assert (
        run("old", preset="tuned")
        == run("old", force=True)
        == run("old", resume=True)
        == ("tuned", 1)
    )
    assert "adaptive" not in json.loads((tmp_path / "old" / "metrics.json").read_text())["settings"]
    with pytest.raises(GdfmError, match="was trained with"):
        run("old", resume=True, settings={"adaptive": True})


@pytest.mark.parametrize("method", ["fnw", "esdfm"])
def test_late_conversions_teach_no_hour_to_convert(method, tmp_path):
    log = sales_log(days=12, a_day=2_400)
    spec = {key: SALES_SPEC[key] for key in ("shape", "click_time", "conversion_time")} | {
        "time_format": "seconds",
        "features": {"campaign": {"kind": "category", "bins": 8}},
        "time_features": ["hour", "weekday"],
        "label_window": "2d",
        "pretraining": "2d",
    }
    preprocess(spec, log, tmp_path / "data")
    settings = SMALL_NETWORK | {"learning_rate": 0.01}
    metrics = train(
        tmp_path / "data", tmp_path / "run", method=method, preset="tuned", settings=settings
    )
    assert metrics["calibration"] == pytest.approx(1, abs=0.2)
