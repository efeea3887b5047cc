"""What to spend, what finance will book, which arm wins, and which leads are left."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from nowcasts import TESTS, lift_of
from polars.testing import assert_frame_equal
from sales_log import SPEC, START, end_of, sales_log

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, forecast, preprocess
from gdfm.pipelines.reports.formats import format_estimate

from helpers import ROOT, real_slice
from reference import DAY

DAYS = 24
AT = pl.col("at")
DAY_OF_CLICK = pl.from_epoch("at").dt.date()
NO_COST = {name: value for name, value in SPEC.items() if name not in ("cost", "refund_time")}


@pytest.fixture(scope="module")
def log():
    return sales_log(DAYS, 4_000).with_columns(
        pl.when(pl.col("bought") <= AT + 7 * DAY).then("bought")
    )


@pytest.fixture(scope="module")
def data(log, tmp_path_factory):
    preprocess(SPEC, log, folder := tmp_path_factory.mktemp("budget") / "data", until=end_of(DAYS))
    return folder


def test_the_budget_table_agrees_with_its_days_and_their_draws(data, log, tmp_path):
    options = {"by": ["campaign"], "since": "2024-04-08"}
    days = forecast(data, tmp_path / "days.csv", draws=tmp_path / "draws.csv", **options)[
        "forecast"
    ]
    table = forecast(data, tmp_path / "all.csv", grain="all", target_return=5, **options)[
        "forecast"
    ]
    assert table["period"].to_list() == [date(2024, 4, 8)] * 3
    sums = days.drop("period").group_by("campaign").sum().sort("campaign")
    for name in ("clicks", "seen", "expected", "expected_value", "cost", "net_expected"):
        assert table[name].to_list() == pytest.approx(sums[name].to_list())
    assert ((table["high"] - table["low"]) <= (sums["high"] - sums["low"])).all()

    draws = pl.read_csv(tmp_path / "draws.csv").drop("period").group_by("campaign", "draw").sum()
    for row in table.to_dicts():
        returns = draws.filter(campaign=row["campaign"])["value"].to_numpy() / row["cost"]
        ends = [row["return_low"], row["return_high"]]
        assert ends == pytest.approx(np.quantile(returns, [0.05, 0.95]), rel=0.02)
        assert row["chance_on_target"] == pytest.approx((returns >= 5).mean(), abs=0.06)
    # The true returns are 5 for dear, 4 for quick and 16 for slow.
    assert table["chance_on_target"][1:].to_list() == [0, 1]
    assert (draws["net_conversions"] <= draws["conversions"]).all()


def test_a_target_cost_is_met_by_enough_conversions(data, tmp_path):
    options = {"by": ["campaign"], "grain": "all", "since": end_of(DAYS - 1) + 1}
    slow = forecast(data, tmp_path / "f.csv", **options)["forecast"].row(2, named=True)
    for name, chance in (("_low", 0.05), ("", 0.5), ("_high", 0.95)):
        target = slow[f"cost_per_conversion{name}"]
        table = forecast(data, tmp_path / "f.csv", target_cost=target, **options)["forecast"]
        assert table["chance_on_target"][2] == pytest.approx(chance, abs=0.06)


def test_spend_gives_the_costs_and_names_what_has_no_clicks(log, data, tmp_path):
    preprocess(NO_COST, log, tmp_path / "data", until=end_of(DAYS))
    spend = (
        log.filter(end_of(14) < AT)
        .group_by(Day=DAY_OF_CLICK, Campaign="campaign")
        .agg(Spend=pl.sum("cpc"))
    )
    stray = pl.DataFrame({"Day": [date(2024, 4, 9)], "Campaign": "=007", "Spend": 12.5})
    pl.concat([spend, stray]).write_csv(tmp_path / "spend.csv", separator=";")
    options = {"by": ["campaign"], "grain": "all", "target_cost": 4}
    with pytest.raises(GdfmError, match="A target needs costs"):
        forecast(tmp_path / "data", tmp_path / "f.csv", **options)
    made = forecast(tmp_path / "data", tmp_path / "f.csv", spend=tmp_path / "spend.csv", **options)
    own = forecast(data, tmp_path / "own.csv", since="2024-04-01", **options)["forecast"]
    for name in ("cost", "return_on_cost", "chance_on_target"):
        assert made["forecast"][name][1:].to_list() == pytest.approx(own[name].to_list())
    assert made["forecast"]["campaign", "clicks", "cost", "return_on_cost"].row(0) == (
        "=007",
        0,
        12.5,
        0,
    )
    assert "1 row(s) of the spend have no clicks: =007 on 2024-04-09" in made["notes"][-1]

    whole = forecast(
        tmp_path / "data", tmp_path / "f.csv", spend=tmp_path / "spend.csv", grain="hour"
    )
    assert whole["forecast"]["cost"].sum() == pytest.approx(spend["Spend"].sum() + 12.5)


@pytest.mark.parametrize("hours", [24, 11])
def test_conversions_are_booked_on_their_own_days(hours, log, data, tmp_path):
    now_s = end_of(DAYS - 1) + hours * 3_600
    options = {"as_of": now_s, "since": "start"}
    table = forecast(data, tmp_path / "f.csv", date_of="conversion", **options)["forecast"]
    by_click = forecast(data, tmp_path / "f.csv", **options)["forecast"]
    for name in ("seen", "expected", "expected_value"):
        assert table[name].sum() == pytest.approx(by_click[name].sum(), rel=1e-3)
    sales = log.filter(now_s >= AT).drop_nulls("bought")
    truth = sales.group_by(period=pl.from_epoch("bought").dt.date()).agg(
        final=pl.len(), known=(pl.col("bought") <= now_s).sum()
    )
    both = table.join(truth, "period").sort("period")
    assert both["seen"].to_list() == both["known"].to_list() and "clicks" not in table
    coming = both.filter(pl.col("expected") > pl.col("seen") + 10)
    assert len(coming) >= 2 and coming["period"].max() > date(2024, 4, 10)
    assert ((coming["expected"] - coming["final"]).abs() < 3 * coming["final"].sqrt()).all()


def test_an_arm_that_only_buys_sooner_shows_no_lift(tmp_path):
    test = TESTS["Only twice as fast, 3 days old"]
    _, low, high = np.array([lift_of(test, seed, tmp_path) for seed in range(6)]).T
    assert ((low <= test[0]) & (test[0] <= high)).sum() >= 5


def test_a_true_lift_is_found(tmp_path):
    for seed in range(2):
        lift, low, _ = lift_of(TESTS["30% better, 7 days old"], seed, tmp_path)
        assert low > 0.05 and lift == pytest.approx(0.3, abs=0.12)


def test_a_closed_test_has_the_interval_of_two_proportions(tmp_path):
    at = START + np.arange(8_000) * 20
    log = pl.DataFrame({"at": at, "arm": [1, 2] * 4_000, "shop": ["x"] * 4_000 + ["y"] * 4_000})
    is_sold = pl.int_range(pl.len()) // 2 % 20 < pl.col("arm") + 1
    spec = {name: SPEC[name] for name in ("shape", "click_time", "conversion_time", "time_format")}
    spec |= {"features": {"arm": "id", "shop": "text"}, "label_window": "1h", "pretraining": "1h"}
    preprocess(
        spec,
        log.with_columns(bought=pl.when(is_sold).then(AT + 9)),
        tmp_path / "data",
        until=end_of(3),
    )
    options = {"by": ["shop", "arm"], "grain": "all", "control": "1"}
    table = forecast(tmp_path / "data", tmp_path / "f.csv", **options)["forecast"]
    error = 1.645 * np.sqrt(0.85 / 300 + 0.9 / 200)
    better = [0.5, 1.5 * np.exp(-error) - 1, 1.5 * np.exp(error) - 1]
    assert table.select("^lift.*$").to_numpy() == pytest.approx(
        np.array([[0] * 3, better] * 2), abs=0.03
    )


def leads(seed, size=12_000, days=120):
    """A third are won and half lost, the lost ones sooner. The rest are never closed."""
    rng = np.random.default_rng(seed)
    at = np.sort(rng.integers(START, START + days * DAY, size))
    fate = rng.choice(["won", "lost", "stale"], size, p=[0.35, 0.5, 0.15])
    closed = at + (rng.uniform(0, np.where(fate == "won", 40, 15)) * DAY).astype(int)
    rows = pl.DataFrame(
        {"at": at, "team": rng.choice(list("abcd"), size), "fate": fate, "closed": closed}
    )
    return rows.with_columns(
        **{name: pl.when(pl.col("fate") == name).then("closed") for name in ("won", "lost")}
    )


def test_a_lost_lead_has_no_chance_and_an_open_one_has_more(tmp_path):
    end_s, log = end_of(120), leads(0)
    # On the last day but five, one team's leads are all lost at once.
    is_dropped = (pl.col("team") == "a") & AT.is_between(end_of(114) + 1, end_of(115))
    log = log.with_columns(
        won=pl.when(~is_dropped).then("won"),
        lost=pl.when(is_dropped).then(AT + 60).otherwise("lost"),
    )
    spec = {"shape": "clicks", "click_time": "at", "conversion_time": "won", "lost_time": "lost"}
    spec |= {"time_format": "seconds", "features": {"team": "category"}, "pretraining": "9d"}
    preprocess(spec | {"label_window": "45d"}, log, tmp_path / "data", until=end_s)
    table = forecast(tmp_path / "data", tmp_path / "f.csv", by=["team"])["forecast"]
    truth = log.group_by("team", period=DAY_OF_CLICK).agg(
        final=pl.count("won"), open=(pl.coalesce("won", "lost") > end_s).fill_null(True).sum()
    )
    both = table.join(truth, ["team", "period"]).with_columns(
        rest=pl.col("expected") - pl.col("seen")
    )
    assert both.filter(team="a", period=date(2024, 7, 10))["expected", "high"].row(0) == (0, 0)
    assert (both["high"] - both["seen"] <= both["open"]).all()
    for first, last in (
        (date(2024, 6, 1), date(2024, 6, 30)),
        (date(2024, 7, 1), date(2024, 7, 15)),
    ):
        some = both.filter(pl.col("period").is_between(first, last))
        assert some["rest"].sum() == pytest.approx((some["final"] - some["seen"]).sum(), rel=0.12)


def test_the_crm_s_open_deals_bound_its_wins(tmp_path):
    preprocess(
        ROOT / "docs/examples/crm_deals.yaml", real_slice("crm_deals.csv"), tmp_path / "data"
    )
    [row] = forecast(tmp_path / "data", tmp_path / "f.csv", grain="all", since="start")[
        "forecast"
    ].to_dicts()
    assert row["seen"] == 4_238 < row["low"] and row["high"] <= 4_238 + 316


@pytest.mark.parametrize(
    ("figures", "is_count", "expected"),
    [
        ((67.04, 67, 67.1, 67), True, ("67", "")),
        ((0.34, 0, 2, 0), True, ("0.3", "0 to 2")),
        ((16_312.7, 15_820, 17_041, 13_888), True, ("16,300", "15,800 to 17,000")),
        ((12_345.6, 12_341, 12_900, 12_341), True, ("12,346", "12,341 to 12,900")),
        ((4.0412, 3.611, 4.587), False, ("4.0", "3.6 to 4.6")),
        ((250.6, 90.0, float("inf")), False, ("250", "over 90")),
        ((170_000.0, 31_000, 520_000, 0), False, ("170,000", "30,000 to 520,000")),
    ],
)
def test_numbers_are_rounded_to_what_they_can_bear(figures, is_count, expected):
    assert format_estimate(*figures, is_count=is_count) == expected


def test_as_of_knows_no_loss_and_no_amount_that_came_later(tmp_path):
    log, then_s = leads(1, 3_000, 60).with_row_index("id"), end_of(50)
    spec = {"shape": "clicks", "click_time": "at", "conversion_time": "won", "lost_time": "lost"}
    spec |= {"time_format": "seconds", "features": {"team": "category"}, "pretraining": "9d"}
    spec |= {"label_window": "45d", "click_id": "id", "value": "amount"}
    # At first the CRM has no recent loss, and half of the amounts are blank or 1.
    early = log.filter(then_s >= AT).with_columns(
        pl.when(pl.col("won") <= then_s).then("won"),
        pl.when(pl.col("lost") <= end_of(40)).then("lost"),
        amount=(pl.col("id") % 4).replace_strict({0: None, 1: 1.0}, default=80.0),
    )
    data, options = tmp_path / "data", {"grain": "all", "since": "start"}
    preprocess(spec, early, data, until=then_s, conversions_until=then_s)
    then = forecast(data, tmp_path / "f.csv", **options)["forecast"]
    append(data, log.with_columns(amount=80.0), until=end_of(60))
    as_of = forecast(data, tmp_path / "f.csv", as_of=then_s, **options)["forecast"]
    assert_frame_equal(as_of, then)
