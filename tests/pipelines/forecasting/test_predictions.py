"""`gdfm forecast --predictions`, on a log in which only the other model can tell clicks apart."""

import numpy as np
import polars as pl
import pytest
from sales_log import START, end_of

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import forecast, preprocess

from helpers import ROOT
from reference import DAY

SPEC = {"shape": "clicks", "click_id": "id", "click_time": "at", "conversion_time": "bought"}
SPEC |= {"time_format": "seconds", "features": {"ad": "category"}}
SPEC |= {"label_window": "7d", "pretraining": "5d"}
DAYS = 30


@pytest.fixture(scope="module")
def log():
    """The rate differs from day to day, and the last day's conversions have not been uploaded."""
    rng, size = np.random.default_rng(0), DAYS * 2_000
    at = np.sort(rng.integers(START, end_of(DAYS), size))
    p = np.append(rng.uniform(0.03, 0.2, DAYS - 1), 0.3)[(at - START) // DAY]
    bought = at + rng.exponential(DAY, size).astype(int)
    is_known = (rng.random(size) < p) & (bought <= end_of(DAYS - 1))
    log = pl.DataFrame({"id": rng.permutation(size), "at": at, "ad": "x", "p": p})
    return log.with_columns(bought=pl.when(pl.Series(is_known)).then(pl.Series(bought)))


@pytest.fixture(scope="module")
def data(log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("predictions") / "data"
    preprocess(SPEC, log, folder, until=end_of(DAYS), conversions_until=end_of(DAYS - 1))
    return folder


@pytest.fixture
def forecast_with(data, tmp_path):
    def made(scores, **options):
        scores.write_csv(tmp_path / "p.csv")
        return forecast(data, tmp_path / "f.csv", predictions=tmp_path / "p.csv", **options)

    return made


def test_the_scores_tell_what_the_delays_cannot(log, data, forecast_with, tmp_path):
    truth = log.filter(p=0.3)["p"].sum()
    assert forecast(data, tmp_path / "f.csv")["forecast"]["expected"][-1] < 0.6 * truth
    for name in ("id", "raw_click_id"):
        made = forecast_with(log.select(pl.col("id").alias(name), "p").reverse())
        assert made["forecast"]["expected"][-1] == pytest.approx(truth, rel=0.1)
    assert "uses the scores of p.csv" in (tmp_path / "f.html").read_text()


def test_a_click_without_a_score_gets_its_segment_s_mean(log, forecast_with):
    made = forecast_with(log.select("id", "p").head(-100))
    assert any("no p for 100 of the" in note for note in made["notes"])
    expected = log.filter(p=0.3)["p"].sum() - 100 * (0.3 - log["p"].mean())
    assert made["forecast"]["expected"][-1] == pytest.approx(expected, rel=0.1)


def test_scores_of_0_do_no_harm(log, forecast_with):
    made = forecast_with(log.select("id", p=pl.col("p") * (pl.col("id") % 2)))
    assert made["forecast"]["expected"][-1] == pytest.approx(log.filter(p=0.3)["p"].sum(), rel=0.15)


def test_the_past_uses_no_later_score(log, forecast_with):
    then_s = end_of(20)
    all_scores, earlier = (
        forecast_with(scores.select("id", "p"), as_of=then_s)
        for scores in (log, log.filter(pl.col("at") <= then_s))
    )
    assert all_scores["forecast"].equals(earlier["forecast"])
    assert any("made when the clicks happened" in note for note in earlier["notes"])


def test_the_backtest_starts_with_the_scores(log, forecast_with):
    made = forecast_with(log.filter(pl.col("at") > end_of(19)).select("id", "p"), backtest=10)
    assert len(made["backtest"]) == 3
    assert "The backtest has only the 3 day(s) that the file has scored." in made["notes"]


def test_what_cannot_work_is_refused(log, data, forecast_with, tmp_path):
    scores = log.select("id", "p")
    for given, options, message in (
        (scores, {"run": tmp_path}, "Leave out one"),
        (scores.rename({"id": "click_id"}), {}, "could be the log's own ids"),
        (scores.head(1_000), {}, "no p above 0 for any of the"),
        (scores.with_columns(p=0), {}, "no p above 0"),
        (scores.with_columns(p=2), {}, "must be from 0 to 1"),
        (scores.tail(4_000), {"backtest": 3}, "Leave out --backtest or --predictions"),
    ):
        with pytest.raises(GdfmError, match=message):
            forecast_with(given, **options)
    with pytest.raises(GdfmError, match="a file of their own"):
        forecast(data, tmp_path / "p.csv", predictions=tmp_path / "p.csv")
    with pytest.raises(GdfmError, match="--predictions needs a log of clicks"):
        forecast(ROOT / "tests/stored/totals-v1", tmp_path / "f.csv", predictions="p.csv")
