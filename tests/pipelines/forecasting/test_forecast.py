"""Forecasts of simulated logs whose future is known, and of real ones."""

import csv
import subprocess
import sys
from datetime import date

import numpy as np
import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal
from sales_log import SPEC, START, TRUTH, end_of, sales_log

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import Predictor, export, forecast, predict, preprocess, refresh
from gdfm.training import train

from helpers import ROOT, SMALL_NETWORK, real_slice
from plain_log import save
from ported import check_vectors
from reference import DAY

DAYS, A_DAY = 30, 9_000
PLAIN = {
    key: SPEC[key] for key in SPEC if key not in ("value", "blank_values", "cost", "refund_time")
}
AT = pl.col("at")


@pytest.fixture(scope="module")
def log():
    return sales_log(DAYS, A_DAY)


@pytest.fixture(scope="module")
def data(log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast") / "data"
    preprocess(SPEC, log, folder, until=end_of(DAYS))
    return folder


@pytest.fixture(scope="module")
def run(data):
    train(data, data.with_name("run"), method="sequential", settings=SMALL_NETWORK)
    return data.with_name("run")


@pytest.mark.parametrize("has_run", [False, True])
def test_the_rate_the_amount_and_the_refund_share_are_recovered(
    has_run, data, log, request, tmp_path
):
    run = request.getfixturevalue("run") if has_run else None
    table = forecast(data, tmp_path / "f.parquet", by=["Campaign"], run=run)["forecast"]
    assert table.equals(pl.read_parquet(tmp_path / "f.parquet"))
    assert table["period"].max() == date(2024, 4, 16)
    last = table.filter(period=table["period"].max()).join(TRUTH, "campaign")
    came = (
        log.filter(end_of(DAYS - 1) < AT)
        .group_by("campaign")
        .agg(final=pl.count("bought"), known=(pl.col("bought") <= end_of(DAYS)).sum())
    )
    for row in last.join(came, "campaign").to_dicts():
        assert row["seen"] == row["known"] <= row["low"] <= row["expected"] <= row["high"]
        assert row["expected"] == pytest.approx(row["final"], rel=0.08)
        assert row["net_expected"] / row["expected"] == pytest.approx(1 - row["refunded"], abs=0.05)
        assert row["cost"] == row["cpc"] * row["clicks"]
        assert row["cost_per_conversion"] == pytest.approx(row["cost"] / row["expected"])
        assert row["return_on_cost"] == pytest.approx(row["expected_value"] / row["cost"])
    assert last.filter(campaign="slow").select(pl.col("seen") / pl.col("expected")).item() < 0.5

    week = table.filter(pl.col("period") > date(2024, 4, 9)).drop("period")
    for row in week.group_by("campaign").sum().join(TRUTH, "campaign").to_dicts():
        assert row["expected"] / row["clicks"] == pytest.approx(row["rate"], rel=0.06)
        assert row["expected_value"] / row["expected"] == pytest.approx(row["amount"], rel=0.08)
        kept = row["net_expected_value"] / row["expected_value"]
        assert kept == pytest.approx(1 - row["refunded"], abs=0.04)


def test_intervals_hold_nine_in_ten_at_every_age(tmp_path):
    log = sales_log(20, 20_000, seed=1).with_columns(
        shop=pl.format("{}{}", "campaign", pl.int_range(pl.len()) % 60)
    )
    preprocess(SPEC | {"segments": ["shop"]}, log, tmp_path / "data", until=end_of(20))
    table = forecast(tmp_path / "data", tmp_path / "f.csv", by=["shop"])["forecast"]
    counts = pl.col("bought") <= AT + 7 * DAY
    stays = counts & (pl.col("refunded") > AT + 7 * DAY).fill_null(True)
    truth = log.group_by("shop", period=(AT // DAY).cast(pl.Int32).cast(pl.Date)).agg(
        counts.sum().alias("true"),
        stays.sum().alias("net_true"),
        pl.col("worth").filter(counts).sum().alias("value_true"),
        pl.col("worth").filter(stays).sum().alias("net_value_true"),
    )
    both = table.join(truth, ["shop", "period"])
    for kind in ("", "net_", "value_", "net_value_"):
        low, high = pl.col(f"{kind}low") - 1e-6, pl.col(f"{kind}high") + 1e-6
        holds = pl.col(f"{kind}true").is_between(low, high).mean()
        by_day = both.group_by("period").agg(holds).sort("period")[f"{kind}true"]
        assert by_day.min() >= 0.8 and 0.85 <= by_day[-2:].mean() <= 0.97, kind


@pytest.mark.parametrize("has_run", [False, True])
def test_nothing_after_the_dataset_s_end_changes_a_forecast(has_run, tmp_path):
    log, until = sales_log(24, 300), end_of(21) - 5_000
    bought, refunded = pl.col("bought"), pl.col("refunded")
    edited = log.filter((until >= AT) | (pl.col("campaign") == "slow")).with_columns(
        amount=pl.when(bought > until).then(9e6).otherwise("amount"),
        bought=pl.when(bought > until).then(until + 9 * DAY).otherwise(bought),
        refunded=pl.when(refunded <= until).then(refunded).when(bought <= until).then(until + 1),
    )
    written = []
    for name, raw in (("a", log), ("b", edited)):
        data, run = tmp_path / name, tmp_path / f"{name}-run" if has_run else None
        preprocess(SPEC, raw, data, until=until)
        if has_run:
            train(data, run, method="sequential", settings=SMALL_NETWORK)
        forecast(data, tmp_path / f"{name}.csv", by=["campaign"], run=run)
        written.append((tmp_path / f"{name}.csv").read_text())
    assert written[0] == written[1]


def test_a_backtest_s_day_is_the_forecast_of_a_dataset_that_ends_there(data, log, tmp_path):
    result = forecast(data, tmp_path / "f.csv", by=["campaign"], backtest=10)
    replayed, figures = result["backtest"], result["accuracy"]["conversions"]
    assert replayed["period"].max() == date(2024, 4, 9) and len(replayed) == 30
    preprocess(SPEC, log, tmp_path / "then", until=end_of(DAYS - 7))
    then = forecast(tmp_path / "then", tmp_path / "then.csv", by=["campaign"])["forecast"]
    for name, noise in (("seen", 0), ("expected", 1e-6), ("low", 0.02), ("high", 0.02)):
        assert replayed[name][-3:].to_list() == pytest.approx(then[name][-3:].to_list(), rel=noise)
    as_of = forecast(data, tmp_path / "as-of.csv", by=["campaign"], as_of=end_of(DAYS - 7))
    assert_frame_equal(as_of["forecast"], then)

    days = log.filter(AT.is_between(end_of(DAYS - 17) + 1, end_of(DAYS - 7)))
    final = (days["bought"] <= days["at"] + 7 * DAY).sum()
    seen = (days["bought"] // DAY == days["at"] // DAY).sum()
    assert figures["seen_error"] == pytest.approx(1 - seen / final)
    assert replayed["scaled"].sum() == pytest.approx(final, rel=0.03)
    assert figures["error"] < figures["scaled_error"] / 4


def test_a_log_too_short_to_train_on_needs_no_torch(tmp_path):
    log = sales_log(2, 20_000)
    preprocess(PLAIN | {"pretraining": "1d"}, log, tmp_path / "data", until=end_of(2))
    code = "import sys; sys.modules['torch'] = None; from gdfm.pipelines.cli import main; main()"
    command = [sys.executable, "-c", code, "forecast", "data", "--out", "f.csv"]
    out = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True, check=True).stdout
    assert "Hardly any click has been watched for more than" in out
    table = pl.read_csv(tmp_path / "f.csv")
    assert table.columns == ["period", "clicks", "seen", "expected", "low", "high"]
    assert table["low"].sum() < log["bought"].count() < table["high"].sum()
    with pytest.raises(GdfmError, match="no truth for a backtest"):
        forecast(tmp_path / "data", tmp_path / "f.csv", backtest=3)


def test_a_new_segment_borrows_and_its_name_stays_text(tmp_path):
    is_new = (end_of(14) - 300 < AT) & pl.col("campaign").is_in(["slow", "quick"])
    log = sales_log(14, 3_000).with_columns(
        campaign=pl.when(is_new).then(pl.lit("=1+1")).otherwise("campaign")
    )
    preprocess(PLAIN, log, tmp_path / "data", until=end_of(14))
    forecast(tmp_path / "data", tmp_path / "f.csv", by=["campaign"])
    with (tmp_path / "f.csv").open() as file:
        [new] = [row for row in csv.DictReader(file) if row["campaign"] == "'=1+1"]
    assert new["seen"] == "0"
    assert float(new["expected"]) / int(new["clicks"]) == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(
    ("grain", "periods"), [("day", 21), ("week", 3), ("month", 2), ("hour", 21 * 24 - 1)]
)
def test_periods_follow_the_spec_s_clock_over_its_change(grain, periods, tmp_path):
    log = sales_log(22, 500).filter(AT.is_between(START + 3_600, end_of(21) - 7_200))
    preprocess(
        PLAIN | {"time_zone": "Europe/Berlin"}, log, tmp_path / "data", until=log["at"].max()
    )
    table = forecast(tmp_path / "data", tmp_path / "f.csv", grain=grain)["forecast"]
    local = pl.from_epoch("at").dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Berlin")
    expected = (
        log.group_by(local.dt.truncate("1mo" if grain == "month" else f"1{grain[0]}"))
        .len()
        .sort("at")
    )
    assert table["clicks"].to_list() == expected["len"].to_list()
    assert periods - 2 <= len(table) <= periods


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--by", "cpc"], "under the spec's `segments`"),
        (["--since", "2030-01-01"], "after the last click"),
        (["--backtest", "0"], "from 1 to 366"),
        (["--run", "nowhere"], "holds no model.pt"),
        (["--as-of", "2020-01-01"], "before its first click"),
        (["--as-of", "soon"], "--as-of: 'soon' is not a time"),
        (["--draws", "f.csv"], "a file of their own"),
        (["--control", "slow"], "needs --by"),
        (["--by", "campaign", "--control", "slwo"], "Did you mean"),
        (["--target-return", "0"], "above 0"),
        (["--target-cost", "9", "--date-of", "conversion"], "date of the click"),
        (["--spend", "costs.csv"], "has costs of its own"),
        (["--out", "f.xlsx"], "a .csv or .parquet"),
        (["--out", "mine.csv"], "is no forecast"),
    ],
)
def test_bad_options_are_named(words, message, data, gdfm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.html").write_text("mine")
    status, _, error = gdfm("forecast", data, "--out", "f.csv", *words)
    assert status and message in error
    assert [path.name for path in tmp_path.iterdir()] == ["mine.html"]


def test_every_way_to_score_gives_the_expected_and_the_net_value(run, tmp_path):
    scores = Predictor(run).score(TRUTH.select("campaign"))
    assert scores.columns == ["p", "expected_value", "net_p", "net_expected_value"]
    p, value, net_p, net_value = scores.to_numpy().T
    kept = 1 - TRUTH["refunded"].to_numpy()
    assert value / p == pytest.approx(TRUTH["amount"].to_numpy(), rel=0.06)
    assert net_p / p == pytest.approx(kept, abs=0.03)
    assert net_value / value == pytest.approx(kept, abs=0.04)
    predict(run, save(TRUTH.select("campaign"), tmp_path / "new.csv"), tmp_path / "p.csv")
    assert np.allclose(pl.read_csv(tmp_path / "p.csv").select(scores.columns), scores)
    export(run, tmp_path / "export")
    check_vectors(tmp_path / "export")


def test_refresh_writes_the_forecast_up_to_the_newest_click(tmp_path):
    log, data, out = sales_log(22, 1_000), tmp_path / "data", tmp_path / "f.csv"
    preprocess(SPEC | {"stream_window": "6h"}, log, data, until=end_of(20))
    options = {"run": tmp_path / "run", "models": tmp_path / "models", "until": end_of(22)}
    with pytest.raises(GdfmError, match="segments"):
        refresh(data, [], **options, forecast=out, forecast_by=["site"])
    refresh(data, [], **options, settings=SMALL_NETWORK, forecast=out, forecast_by=["campaign"])
    table = pl.read_csv(out)
    assert table["clicks"].sum() == len(log)
    assert table["expected"].sum() == pytest.approx(log["bought"].count(), rel=0.02)
    published = forecast(data, tmp_path / "g.csv", run=tmp_path / "models")["forecast"]
    assert published["expected"][-1] == pytest.approx(table["expected"][-3:].sum(), rel=0.1)


@pytest.mark.slow
def test_criteo_s_advertisers_are_forecast_far_better_than_by_scaling(tmp_path):
    spec = yaml.safe_load((ROOT / "docs/examples/criteo_search.yaml").read_text())
    spec["features"] = {"partner_id": "category"}
    preprocess(spec, real_slice("criteo_search.parquet"), tmp_path / "data")
    found = forecast(tmp_path / "data", tmp_path / "f.csv", by=["partner_id"], backtest=30)
    for measure, most in (("conversions", 0.41), ("value", 0.55)):
        figures = found["accuracy"][measure]
        assert figures["error"] < most * figures["scaled_error"]
        assert 0.85 <= figures["large_coverage"] <= 0.95 and figures["small_coverage"] >= 0.85
        assert 0.85 <= figures["week_coverage"] <= 0.95 and figures["total_coverage"] >= 0.8


def test_simple_scaling_is_fair_on_a_log_with_only_dates(tmp_path):
    log = sales_log(25, 2_000).with_columns(
        pl.from_epoch(name).dt.date() for name in ("at", "bought")
    )
    spec = {key: value for key, value in PLAIN.items() if key != "time_format"}
    preprocess(spec, save(log, tmp_path / "log.csv"), tmp_path / "data", until=end_of(26))
    replayed = forecast(tmp_path / "data", tmp_path / "f.csv", backtest=8)["backtest"]
    for guess in ("scaled", "expected"):
        assert replayed[guess].sum() == pytest.approx(replayed["final"].sum(), rel=0.05)


def test_the_delays_outlast_a_long_pause(tmp_path):
    log = sales_log(160, 1_000).filter((end_of(20) >= AT) | (end_of(159) < AT))
    preprocess(PLAIN, log, tmp_path / "data", until=end_of(160), conversions_until=end_of(160))
    made = forecast(tmp_path / "data", tmp_path / "f.csv")
    truth = log.filter(end_of(159) < AT)["bought"].count()
    assert made["forecast"]["expected"][-1] == pytest.approx(truth, rel=0.15) and not made["notes"]


def test_a_blank_amount_is_an_estimate_and_never_zero(tmp_path):
    log = sales_log(10, 3_000).with_columns(
        bought=pl.when(pl.col("bought").is_not_null()).then(AT + 30),
        amount=pl.when((pl.col("campaign") != "slow") | (end_of(3) > AT)).then("worth"),
    )
    preprocess(PLAIN | {"value": "amount"}, log, tmp_path / "data", until=end_of(10))
    table = forecast(tmp_path / "data", tmp_path / "f.csv", by=["campaign"])["forecast"]
    slow = table.filter(campaign="slow")[-7:]
    assert slow["seen_value"].sum() == 0
    assert slow["expected_value"].sum() / slow["expected"].sum() == pytest.approx(50, rel=0.15)
    row = (tmp_path / "f.html").read_text().split("<summary>slow")[1].split("</tr>")[0]
    assert f'>unknown<small class="range">{slow["seen"].sum():,} with no amount' in row


def test_a_backtest_with_a_run_has_only_the_days_that_it_scored(data, run, tmp_path):
    made = forecast(data, tmp_path / "f.csv", run=run, backtest=20)
    assert made["backtest"]["period"].min() == date(2024, 3, 30)  # after 5 days and 7 more
    assert "only the 11 day(s)" in made["notes"][-1]
