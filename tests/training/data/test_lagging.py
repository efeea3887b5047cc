"""The model and the forecast where sales lag, on simulated feeds with a known rate."""

import numpy as np
import polars as pl
import pytest
from lagging import judge
from lagging_log import DAY_S, FEEDS, HOUR_S, START_S, WEEK_S, Feed, scattered, steady, uploads

from gdfm.data_contracts.store import read_manifest
from gdfm.data_contracts.watermarks import Watermarks
from gdfm.pipelines import append, forecast, preprocess
from gdfm.training import train

from helpers import SMALL_NETWORK, predictions, rows

SHORT = {"label_window": "2d", "pretraining": "3d"}
REPORTINGS = {
    "steady": steady(30 * HOUR_S),
    "weekly": uploads(WEEK_S, 9 * HOUR_S),
    "scattered": scattered(DAY_S),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [*list(FEEDS)[1:4], "All on day 55, then prompt, with upload times"]
)
def test_the_rate_and_the_forecast_are_right_with_no_options(name, tmp_path):
    p, expected, held = judge(FEEDS[name], 4_000, 0, tmp_path)
    assert (p, expected) == (pytest.approx(1, abs=0.1), pytest.approx(1, abs=0.1))
    assert held >= 2 / 3


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in FEEDS if name.startswith("Office")])
def test_the_rate_of_an_office_does_not_swing_with_the_week(name, tmp_path):
    assert judge(FEEDS[name], 2_000, 0, tmp_path)[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("name", REPORTINGS)
def test_no_score_depends_on_a_later_report(name, tmp_path):
    feed = Feed(REPORTINGS[name], 28 * DAY_S, has_upload_time=True)
    spec, (clicks, sales), _ = feed.draw(300, seed=0)
    moment_s = START_S + 24 * DAY_S
    is_earlier = pl.col("uploaded_at").dt.epoch("s") < moment_s
    scores = []
    for n, its in enumerate((sales, sales.filter(is_earlier | (pl.col("amount") % 2 == 0)))):
        preprocess(spec | SHORT, [clicks, its], data := tmp_path / f"data-{n}")
        train(data, tmp_path / f"run-{n}", settings=SMALL_NETWORK)
        scores.append(pl.DataFrame(predictions(tmp_path / f"run-{n}")))
    [(first_id,)] = rows(data, f"select min(click_id) from clicks where click_time_s >= {moment_s}")
    before, other = (its.filter(pl.col("click_id") < first_id) for its in scores)
    assert len(before) > 1_000 and before.equals(other)
    assert name == "weekly" or not scores[0].equals(scores[1])


@pytest.mark.parametrize("first_row_s", [0, 1_800, 3_500])
@pytest.mark.parametrize("days", [20, 3], ids=["history", "outage"])
def test_nothing_is_learned_before_a_backlog_has_come_in(days, first_row_s, tmp_path):
    back_s = START_S + 20 * DAY_S + first_row_s

    def reporting(sold_s, rng):
        is_held = (sold_s < back_s) & (sold_s > back_s - days * DAY_S - HOUR_S)
        return np.where(is_held, back_s + rng.integers(200, size=len(sold_s)), sold_s)

    spec, log, _ = Feed(reporting, 22 * DAY_S, has_upload_time=True).draw(1_000, seed=0)
    preprocess(spec | SHORT, log, tmp_path / "data")
    watermarks = Watermarks(read_manifest(tmp_path / "data").loads)
    assert back_s + 199 <= watermarks.reached_at(back_s - 2 * DAY_S) < back_s + 2 * HOUR_S


def test_a_resumed_run_waits_for_the_sales_and_catches_up(tmp_path):
    spec, (clicks, sales), _ = Feed(steady(0), 20 * DAY_S).draw(1_000, seed=1)
    data, run, stop_s = tmp_path / "data", tmp_path / "run", START_S + 16 * DAY_S + HOUR_S
    is_early = pl.col("ordered_at").dt.epoch("s") < stop_s
    preprocess(spec | SHORT, [clicks, sales.filter(is_early)], data)
    assert train(data, run, settings=SMALL_NETWORK)["learned_until_s"] <= stop_s
    waiting = predictions(run)
    assert waiting["click_id"][-1] == len(clicks) - 1
    assert pl.Series(waiting["p"][-1_000:]).mean() == pytest.approx(0.095, rel=0.15)

    append(data, sales.filter(~is_early))
    assert train(data, run, resume=True)["learned_until_s"] >= START_S + 19 * DAY_S
    assert predictions(run)["click_id"] == waiting["click_id"]


def test_the_backtest_sees_only_what_had_been_uploaded(tmp_path):
    spec, log, clicks = FEEDS["Weekly, just before an upload, with its time"].draw(1_000, seed=0)
    preprocess(spec, log, tmp_path / "data")
    made = forecast(tmp_path / "data", tmp_path / "soon.csv", backtest=14)
    assert made["backtest"]["seen"].sum() < 0.1 * made["backtest"]["final"].sum()
    assert made["backtest"]["expected"].sum() == pytest.approx(
        made["backtest"]["final"].sum(), rel=0.08
    )
    midnight_s = (pl.col("clicked_at") // DAY_S + 1) * DAY_S
    by_day = clicks.group_by(end=midnight_s).agg(
        seen=(pl.col("label") & (pl.col("uploaded_at") < midnight_s)).sum()
    )
    by_day = by_day.select("seen", period=pl.from_epoch(pl.col("end") - 1).dt.date().cast(str))
    both = made["backtest"].with_columns(pl.col("period").cast(str)).join(by_day, "period")
    assert len(both) == 14 and both["seen"].to_list() == both["seen_right"].to_list()


def test_without_report_times_the_backtest_has_the_lag_that_was_found(tmp_path):
    spec, log, _ = FEEDS["30 hours behind"].draw(1_000, seed=0)
    preprocess(spec, log, tmp_path / "data")
    days = forecast(tmp_path / "data", tmp_path / "soon.csv", backtest=14)["backtest"]
    assert days["seen"].sum() == 0
    assert days["expected"].sum() == pytest.approx(days["final"].sum(), rel=0.08)
    assert days["final"].is_between(days["low"], days["high"]).sum() >= 11


def test_a_forecast_carries_the_warnings_and_the_feeds(gdfm, tmp_path):
    spec, log, _ = FEEDS["30 hours behind"].draw(400, seed=0)
    preprocess(spec, log, tmp_path / "data")
    printed = gdfm("forecast", tmp_path / "data", "--out", tmp_path / "soon.csv")[1]
    page = (tmp_path / "soon.html").read_text()
    for text in ("their feed is taken to lag", "Conversions are complete up to 2024-02-24"):
        assert text in printed and page.index(text) < page.index("<table")
