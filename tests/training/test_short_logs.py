"""The default model trains before any label has closed. The logs are simulated."""

import numpy as np
import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import Predictor, append, compare, forecast, preprocess, refresh
from gdfm.pipelines.operating.gate import Thresholds, judge_candidate
from gdfm.training import train
from gdfm.training.persistence.model import load_model

from helpers import predictions

START, DAY = 19_800 * 86_400, 86_400
RATES, MEDIAN_DELAYS_S = {"quick": 0.05, "slow": 0.15}, {"quick": 3_600, "slow": 2 * DAY}
SPEC = {
    "shape": "clicks",
    "click_time": "at",
    "conversion_time": "bought",
    "time_format": "seconds",
    "features": {"campaign": {"kind": "category", "bins": 8}},
    "label_window": "30d",
    "pretraining": "14d",
    "stream_window": "12h",
}


@pytest.fixture(scope="module")
def log():
    rng, rows = np.random.default_rng(0), 80 * 1_500
    at, is_slow = START + np.sort(rng.integers(80 * DAY, size=rows)), rng.random(rows) < 0.5
    rate, median_s = (np.where(is_slow, by["slow"], by["quick"]) for by in (RATES, MEDIAN_DELAYS_S))
    delay_s = (median_s * rng.lognormal(0, 1.3, rows)).clip(1, 29 * DAY).astype(int)
    bought = pl.Series(np.where(rng.random(rows) < rate, at + delay_s, -1)).replace(-1, None)
    return pl.DataFrame(
        {"at": at, "bought": bought, "campaign": np.where(is_slow, "slow", "quick")}
    )


def final_p(run):
    return Predictor(run).score([{"campaign": name} for name in RATES])["p"].to_list()


def test_eight_weeks_with_a_window_of_30_days(log, tmp_path, gdfm):
    data, run = tmp_path / "data", tmp_path / "run"
    preprocess(SPEC, log, data, until="56d")
    status, printed, _ = gdfm("train", data, "--out", run)
    assert status == 0
    assert "has no metrics" in printed and "need more than 74 d" in printed
    assert final_p(run) == pytest.approx([*RATES.values()], rel=0.12)
    with pytest.raises(GdfmError, match="too short to compare"):
        compare(data, tmp_path / "comparison", methods="sequential")


@pytest.mark.slow
def test_a_run_that_began_before_any_label_closed_equals_an_unbroken_one(log, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    preprocess(SPEC, log, data, until="20d")
    assert "p assumes" in train(data, run)["not_scored"]
    assert final_p(run) == pytest.approx([*RATES.values()], rel=0.25)
    forecast(data, tmp_path / "soon.csv", run=run)
    with pytest.raises(GdfmError, match="pretrains on final labels"):
        train(data, tmp_path / "other", method="fnw")

    for until in ("40d", "80d"):
        append(data, log, until=until)
        metrics = train(data, run, resume=True)
    preprocess(SPEC, log, tmp_path / "whole", until="80d")
    train(tmp_path / "whole", tmp_path / "unbroken")
    assert predictions(run) == predictions(tmp_path / "unbroken")
    assert "not_scored" not in metrics and metrics["calibration"] == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_refresh_publishes_from_the_third_week_on(log, tmp_path):
    preprocess(SPEC, log, tmp_path / "data", until="15d")
    options = {"run": tmp_path / "run", "models": tmp_path / "models"}
    for version, until in enumerate(("18d", "25d", "33d", "46d"), 1):
        assert refresh(tmp_path / "data", log, until=until, **options)["version"] == version
        if version == 1:
            model = load_model(tmp_path / "models")
            model.scores.model.features[-1].level.values -= 3
            assert judge_candidate(tmp_path / "data", model, None, Thresholds(0.02, 1.3), ())[
                "failures"
            ]


def test_sales_after_a_free_trial_of_two_weeks(log, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    after_trial = pl.col("at") + 14 * DAY + pl.col("bought") % DAY
    log = log.with_columns(bought=after_trial)
    preprocess(SPEC | {"pretraining": "7d"}, log, data, until="13d", conversions_until="13d")
    with pytest.raises(GdfmError, match="no pretraining click has shown a conversion"):
        train(data, run)
    for until, error in (("24d", 0.3), ("33d", 0.15), ("46d", 0.15)):
        append(data, log, until=until)
        train(data, run, resume=True)
        assert final_p(run) == pytest.approx([*RATES.values()], rel=error)
