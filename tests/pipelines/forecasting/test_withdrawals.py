"""Forecasts of feeds whose conversions are reported late or withdrawn, and of unordered ids."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from sales_log import SPEC, START, end_of, sales_log

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.store import Version, open_version, read_manifest
from gdfm.data_contracts.watermarks import Watermarks
from gdfm.pipelines import forecast, preprocess
from gdfm.pipelines.forecasting.inputs.from_clicks import cohorts_of_clicks
from gdfm.pipelines.forecasting.inputs.recent import NO_ORDERS, Recent, read_recent
from gdfm.pipelines.forecasting.outlook import outlook_of
from gdfm.pipelines.forecasting.sums import Sums, Targets, rows_of
from gdfm.training import train

from helpers import SMALL_NETWORK
from reference import DAY

DAYS = 30
PROMPT = Watermarks([SimpleNamespace(watermarks=[[0, 2**40]])])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("withdrawals") / "data"
    preprocess(SPEC, sales_log(DAYS, 3_000), folder, until=end_of(DAYS))
    return folder


@pytest.fixture(scope="module")
def spec(data):
    return read_manifest(data).spec


def pending_feed(spec, seed, lag_days, days=70, a_day=6_000, shops=10):
    """Every order is pending at first. About a quarter are rejected, the large ones more often.

    Half of the others are refunded within a day. It returns the final state, long after the end.
    """
    rng, size = np.random.default_rng(seed), days * a_day
    time_s = np.sort(rng.integers(START, START + days * DAY, size))
    segment = rng.integers(shops, size=size)
    delay_s = rng.exponential(DAY / 4, size).astype(int)
    place = np.flatnonzero((rng.random(size) < 0.1) & (delay_s <= spec.label_window_s))
    value, known_s = rng.lognormal(3, 0.6, len(place)), (time_s + delay_s)[place]
    chance = np.where(value > np.exp(3), 0.32, 0.18) * np.linspace(0.6, 1.4, shops)[segment[place]]
    is_rejected = rng.random(len(place)) < chance
    withdrawn_s = known_s + (rng.uniform(*lag_days, len(place)) * DAY).astype(int)
    conversions = pl.DataFrame(
        {"place": place, "delay_s": delay_s[place], "value": value, "known_s": known_s}
    ).with_columns(withdrawn_s=pl.when(pl.Series(is_rejected)).then(pl.Series(withdrawn_s)))
    refunds = conversions.with_columns(
        refund_time_s=known_s + rng.integers(DAY, size=len(place)), is_whole=True
    ).filter(rng.random(len(place)) < 0.5)
    return Recent(
        replace(spec, has_cost=False),
        end_of(days + 100),
        end_of(days + 100),
        PROMPT,
        rng.permutation(size),
        time_s,
        segment,
        pl.DataFrame({"shop": range(shops)}),
        conversions,
        NO_ORDERS,
        refunds.select(
            "place", "refund_time_s", "value", "is_whole", logged_time_s="refund_time_s"
        ),
        None,
    )


@pytest.mark.parametrize("lag_days", [(2, 5), (9, 12), (36, 42)], ids=str)
def test_withdrawals_still_to_come_are_allowed_for(lag_days, spec):
    tables, days, now_s = [], 8, end_of(70)
    for seed in range(5):
        log = pending_feed(spec, seed, lag_days)
        since_s = end_of(70 - days) + 1
        cell = (log.time_s - since_s) // DAY * 10 + log.segment
        cohorts = cohorts_of_clicks(log.as_of(now_s), since_s)
        outlook = outlook_of(cohorts)
        shown = rows_of(outlook, cohorts.calendar.periods("day", since_s, now_s), np.ones(10, bool))
        [rows] = Sums(outlook, [shown]).tables(Targets())
        rows = rows[np.argsort(shown.period * 10 + shown.segment)]
        is_kept = ~pl.col("place").is_in(log.refunds["place"].implode())
        final = (
            log.conversions.with_columns(cell=cell[log.conversions["place"]])
            .filter(pl.col("withdrawn_s").is_null(), pl.col("cell") >= 0)
            .group_by("cell")
            .agg(
                true=pl.len(),
                value_true=pl.sum("value"),
                net_true=is_kept.sum(),
                net_value_true=pl.col("value").filter(is_kept).sum(),
            )
        )
        tables.append(rows.hstack(final.sort("cell")))
    table = pl.concat(tables)
    newest, before = (table.filter(pl.col("cell") // 10 == day) for day in (days - 1, days - 2))
    assert before["expected"].sum() < 0.85 * before["seen"].sum()
    for kind, expected in (
        ("", "expected"),
        ("value_", "expected_value"),
        ("net_", "net_expected"),
        ("net_value_", "net_expected_value"),
    ):
        truth = pl.col(f"{kind}true")
        ratio = pl.sum(expected) / truth.sum()
        holds = truth.is_between(pl.col(f"{kind}low") - 1e-6, pl.col(f"{kind}high") + 1e-6).mean()
        print(kind, [round(t.select(e).item(), 3) for t in (table, newest) for e in (ratio, holds)])
        assert table.select(ratio).item() == pytest.approx(1, abs=0.02), kind
        assert newest.select(ratio).item() == pytest.approx(1, abs=0.05), kind
        assert 0.85 <= table.select(holds).item() <= 0.98, kind
        assert newest.select(holds).item() >= 0.8, kind


def test_a_conversion_is_seen_from_its_report_until_its_withdrawal(spec):
    conversions = pl.DataFrame(
        [(0, 5, 1.0, 15, None), (1, 5, 2.0, 70, None), (2, 5, 4.0, 35, 80), (3, 5, 8.0, 120, None)],
        ["place", "delay_s", "value", "known_s", "withdrawn_s"],
        orient="row",
    )
    refunds = pl.DataFrame({"place": [2], "refund_time_s": 50, "value": 1.0, "is_whole": False})
    refunds = refunds.with_columns(logged_time_s="refund_time_s")
    ids, time_s, segment = np.array([9, 2, 7, 0]), np.array([10, 20, 30, 40]), np.zeros(4, int)
    log = Recent(
        spec,
        100,
        100,
        PROMPT,
        ids,
        time_s,
        segment,
        pl.DataFrame(),
        conversions,
        NO_ORDERS,
        refunds,
        None,
    )

    def standing(now_s):
        return cohorts_of_clicks(log.as_of(now_s), 0).standing.sum().row(0, named=True)

    seen = {now_s: standing(now_s)["seen_value"] for now_s in (14, 15, 35, 69, 70, 79, 80, 100)}
    assert seen == {14: 0, 15: 1, 35: 5, 69: 5, 70: 7, 79: 7, 80: 3, 100: 11}
    pending, rejected = log.as_of(60), log.as_of(90)
    assert pending.click_id[pending.open].tolist() == [2, 0]
    assert rejected.click_id[rejected.open].tolist() == [0]
    assert (standing(60)["net_seen_value"], standing(90)["net_seen_value"]) == (4, 3)


def edit_stored_files(monkeypatch, folder, edit):
    """Make the dataset's files read as `edit(table, rows)` changes them."""
    stored = Version.path

    def path(version, name):
        edited = folder / name.replace("/", "-")
        if not edited.exists():
            edit(name.split("/")[0], pl.read_parquet(stored(version, name))).write_parquet(edited)
        return edited

    monkeypatch.setattr(Version, "path", path)


def with_rejections(data, lag_s):
    """Return an edit by which the order of every fourth click is rejected after this lag."""
    log = read_recent(open_version(data), [], 0)
    delay_s, value = pl.col("conversion_delay_s"), pl.col("conversion_value")
    known_s = pl.col("click_id").replace_strict(log.click_id, log.time_s) + delay_s
    is_gone = (pl.col("click_id") % 4 == 0) & (known_s + lag_s <= log.now_s)

    def edit(table, rows):
        if table != "outcomes":
            return rows
        return rows.with_columns(
            conversion_known_time_s=pl.when(is_gone).then(known_s),
            conversion_withdrawn_time_s=pl.when(is_gone).then(known_s + lag_s),
            withdrawn_delay_s=pl.when(is_gone).then(delay_s),
            withdrawn_value=pl.when(is_gone).then(value),
            conversion_delay_s=pl.when(~is_gone).then(delay_s),
            conversion_value=pl.when(~is_gone).then(value),
        )

    return edit


def test_a_backtest_sees_pending_orders_and_is_judged_by_the_final_ones(
    data, tmp_path, monkeypatch
):
    plain = forecast(data, tmp_path / "plain.csv", backtest=20)["backtest"]
    edit_stored_files(monkeypatch, tmp_path, with_rejections(data, 3 * DAY))
    made = forecast(data, tmp_path / "f.csv", backtest=10)
    both = made["backtest"].join(plain, "period", suffix="_plain")
    assert (plain["period"].max() - both["period"].max()).days == 3
    assert both["seen"].to_list() == both["seen_plain"].to_list()
    assert both["seen_value"].to_list() == pytest.approx(both["seen_value_plain"].to_list())
    assert both["final"].sum() / both["final_plain"].sum() == pytest.approx(0.75, abs=0.03)
    assert abs(made["accuracy"]["conversions"]["bias"]) < 0.03
    assert abs(made["accuracy"]["value"]["bias"]) < 0.08
    assert "to be withdrawn" in (tmp_path / "f.html").read_text()


def test_a_backtest_needs_days_whose_withdrawals_have_come(data, tmp_path, monkeypatch):
    edit_stored_files(monkeypatch, tmp_path, with_rejections(data, 25 * DAY))
    with pytest.raises(GdfmError, match="that withdrawals take"):
        forecast(data, tmp_path / "f.csv", backtest=10)


def test_click_ids_and_predictions_may_be_in_any_order(data, tmp_path, monkeypatch):
    run = tmp_path / "run"
    train(data, run, method="sequential", settings=SMALL_NETWORK)
    options = {"by": ["campaign"], "run": run, "backtest": 3}
    before = forecast(data, tmp_path / "f.csv", **options)

    scrambled = pl.col("click_id") * 7_919 % 1_000_003
    scores = pl.read_parquet(run / "predictions.parquet").with_columns(scrambled)
    gone = scores.head(5).with_columns(pl.col("click_id") + 2_000_000)
    pl.concat([scores, gone]).sort("p").write_parquet(run / "predictions.parquet")
    edit_stored_files(monkeypatch, tmp_path, lambda table, rows: rows.with_columns(scrambled))
    after = forecast(data, tmp_path / "f.csv", **options)
    assert after["forecast"].equals(before["forecast"])
    assert after["backtest"].equals(before["backtest"])


def test_further_orders_are_forecast_and_replayed_from_their_own_report(tmp_path):
    rng, size, end_s = np.random.default_rng(0), 60_000, end_of(DAYS)
    at = np.sort(rng.integers(START, end_s, size))
    clicks = pl.DataFrame({"id": np.arange(size), "at": at, "campaign": "a"})
    first = clicks.filter(rng.random(size) < 0.2).select("id", "at", bought="at", amount=10.0)
    again = first.filter(rng.random(len(first)) < 0.5).with_columns(amount=30.0)
    again = again.with_columns(pl.col("bought") + rng.integers(DAY, 5 * DAY, len(again)))
    orders = pl.concat([first, again])
    spec = {name: its for name, its in SPEC.items() if name not in ("cost", "refund_time")}
    log = [clicks, orders.filter(pl.col("bought") <= end_s).drop("at")]
    preprocess(spec | {"shape": "joined", "click_id": "id"}, log, tmp_path / "data", until=end_s)
    made = forecast(tmp_path / "data", tmp_path / "soon.csv", backtest=10)

    last, truth = made["forecast"][-1], orders.filter(pl.col("at") > end_s - DAY)["amount"].sum()
    assert last["expected_value"].item() == pytest.approx(truth, rel=0.1)
    assert last["value_low"].item() <= truth <= last["value_high"].item() < 1.2 * truth
    replayed = made["backtest"].select("seen", "seen_value", "expected_value", "final_value").sum()
    seen, seen_value, expected, final = replayed.row(0)
    assert seen_value == 10 * seen and expected == pytest.approx(final, rel=0.04)
