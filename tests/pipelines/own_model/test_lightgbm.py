"""LightGBM on the training set: the guide's code, and a rate that has just doubled."""

import re
import shlex

import polars as pl
import pytest
import shocks
from sales_log import SPEC, TRUTH, end_of, sales_log
from training_set import end_s, jump_log, newest_day_ratio, weights_by_day

from gdfm.pipelines import forget, preprocess, training_set

from helpers import ROOT


def test_it_learns_the_final_rate_a_day_after_that_has_doubled(tmp_path):
    truth, data = jump_log(clicks_a_day=5_000, seed=0, slowness=8), tmp_path / "data"
    preprocess(shocks.SPEC, truth.drop("rate"), data, until=end_s(1), conversions_until=end_s(1))
    training_set(data, tmp_path / "table.parquet")
    table = pl.read_parquet(tmp_path / "table.parquet")
    assert newest_day_ratio(table, truth) == pytest.approx(1, abs=0.1)
    assert weights_by_day(table, truth).to_numpy() == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_the_guide_runs(gdfm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = sales_log(22, 800).with_columns(id=pl.format("00{}", pl.int_range(pl.len()).reverse()))
    spec = SPEC | {"click_id": "id", "history": ["campaign"], "time_features": ["hour"]}
    preprocess(spec, log, "data/shop", until=end_of(22))
    forget("data/shop", column="id", values=[log["id"][11_000], log["id"][-1]])
    page = (ROOT / "docs" / "own-model.md").read_text()
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1], {})
    for command in re.search(r"(?s)```sh\n(.*?)```", page)[1].splitlines():
        status, out, error = gdfm(*shlex.split(command)[1:])
        assert status == 0, error
    assert "Backtest of conversions" in out and "has no p" not in out
    assert "lightgbm" in pl.read_csv("runs/compared/results.csv")["method"]
    scores = pl.read_parquet("lightgbm.parquet").join(log, left_on="raw_click_id", right_on="id")
    means = scores.group_by("campaign").agg(pl.mean("p")).join(TRUTH, "campaign")
    assert means["p"].to_numpy() == pytest.approx(means["rate"].to_numpy(), rel=0.25)
