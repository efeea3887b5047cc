"""Forecasts from reports that are pulled again and again, whose final figures are known."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from advertisers import REPORT_SPEC, START, arrivals, pulls_of
from nowcasts import LEVELS, criteo_report, hub_quantiles
from polars.testing import assert_frame_equal

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, forecast, init, preprocess, report

from helpers import real_slice

DAYS = 70
LAG = np.arange(15)
REPORTED_IN = np.arange(DAYS)[:, None] + LAG
NO_CLICKS = {name: value for name, value in REPORT_SPEC.items() if name != "clicks"}


@pytest.fixture
def made(tmp_path):
    def run(pulls, spec=REPORT_SPEC, **options):
        preprocess(spec, pulls, tmp_path / "data", force=True)
        return forecast(tmp_path / "data", tmp_path / "f.csv", **options)

    return run


def rest_over_truth(result, new, days=7):
    """Return what is expected still of the last days, over what then came."""
    last = result["forecast"].filter(pl.col("period") >= START + timedelta(DAYS - days))
    return (last["expected"] - last["seen"]).sum() / (new[:, -days:].sum() - last["seen"].sum())


def held_back(new, is_held, share=1.0):
    """Move this share of what is reported on the marked days to the next day."""
    new = new.copy()
    for lag in LAG[:-1]:
        moved = (new[:, :, lag] * share).round() * is_held[:, lag]
        new[:, :, lag] -= moved
        new[:, :, lag + 1] += moved
    return new


def test_a_triangle_without_noise_is_completed_as_on_paper(made):
    new = np.tile([500.0, 300, 200], (1, 30, 1))
    spec = NO_CLICKS | {"label_window": "2d"}
    table = made(pulls_of(new, np.ones((1, 30))), spec)["forecast"]
    assert table.columns == ["period", "seen", "expected", "low", "high"]
    assert table["seen"][-3:].to_list() == [1_000, 800, 500]
    assert table["expected"][-3:].to_list() == pytest.approx([1_000] * 3, rel=0.003)
    assert table["low"][-3] == table["high"][-3] == 1_000


@pytest.mark.parametrize("spec", [REPORT_SPEC, NO_CLICKS], ids=["clicks", "no clicks"])
@pytest.mark.parametrize(
    "pulled",
    [range(DAYS), range(6, DAYS, 7), [d for d in range(DAYS) if d % 7 not in (4, 5)], [68, 69]],
    ids=["daily", "weekly", "weekdays", "twice"],
)
def test_any_rhythm_of_pulls_finds_what_is_to_come(spec, pulled, made):
    new, clicks = arrivals(0, size=200)
    result = made(pulls_of(new, clicks, pulled, back=30), spec, by=["campaign"])
    assert rest_over_truth(result, new) == pytest.approx(1, abs=0.06)
    last = result["forecast"].filter(period=START + timedelta(DAYS - 1))
    assert last["campaign"][7] == "007"
    assert np.abs(last["expected"].to_numpy() / new[:, -1].sum(axis=1) - 1).mean() < 0.25


def test_sums_of_the_draws_hold_nine_in_ten(made, tmp_path):
    held = {"day": [], "week": [], "all": []}
    for seed in range(12):
        new, clicks = arrivals(seed, 50)
        since = str(START + timedelta(43))
        options = {"by": ["campaign"], "since": since, "draws": tmp_path / "draws.parquet"}
        table = made(pulls_of(new, clicks), **options)["forecast"]
        draws = pl.read_parquet(tmp_path / "draws.parquet").sort("campaign", "period", "draw")
        assert draws.columns == ["period", "campaign", "draw", "conversions"]
        drawn, truth = draws["conversions"].to_numpy().reshape(12, 7, -1), new[:, -7:].sum(axis=2)
        assert drawn.mean(axis=2).T.ravel() == pytest.approx(table["expected"], rel=0.04)
        for name, axes in (("day", ()), ("week", (1,)), ("all", (0, 1))):
            low, high = np.quantile(drawn.sum(axis=axes), [0.05, 0.95], axis=-1)
            held[name] += list(np.ravel((low <= truth.sum(axes)) & (truth.sum(axes) <= high)))
    assert 0.87 <= np.mean(held["day"]) <= 0.96 and 0.85 <= np.mean(held["week"]) <= 0.96
    assert np.mean(held["all"]) >= 0.75


@pytest.mark.parametrize("weekday", [0, 3, 5, 6])
def test_a_quiet_weekend_is_expected(weekday, made, tmp_path):
    new, clicks = arrivals(1, size=200)
    new = held_back(new, (REPORTED_IN - DAYS + 1 + weekday) % 7 >= 5, 0.9)
    result = made(pulls_of(new, clicks), NO_CLICKS, by=["campaign"])
    assert rest_over_truth(result, new) == pytest.approx(1, abs=0.08)
    assert not result["notes"]
    if weekday == 6:
        assert "booked on Saturday and Sunday" in report(tmp_path / "data").read_text()


@pytest.mark.parametrize("stalled", [range(60, 65), range(64, 69), range(67, 70)], ids=str)
def test_a_stalled_feed_and_its_backlog_mislead_neither_then_nor_later(stalled, made):
    new, clicks = arrivals(2, size=200)
    new = held_back(new, np.isin(REPORTED_IN, stalled))
    result = made(pulls_of(new, clicks), by=["campaign"])
    assert rest_over_truth(result, new) == pytest.approx(1, abs=0.08)
    assert f"pull(s) of {START + timedelta(stalled[-1] + 1)}" in result["notes"][-1]


@pytest.mark.parametrize("last_batch", [58, 69])
def test_conversions_that_come_every_twelve_days_are_expected(last_batch, made):
    new, clicks = arrivals(2, size=200)
    new = held_back(new, (REPORTED_IN - last_batch) % 12 > 0)
    result = made(pulls_of(new, clicks), by=["campaign"])
    assert rest_over_truth(result, new) == pytest.approx(1, abs=0.15)


def test_an_import_that_comes_once_is_not_expected_again(made):
    new, clicks = arrivals(3, size=200)
    new += 80 * (REPORTED_IN == 66) * (LAG > 0)
    result = made(pulls_of(new, clicks), by=["campaign"])
    assert rest_over_truth(result, new) == pytest.approx(1, abs=0.08)
    assert "brought a backlog" in result["notes"][-1]


def test_downward_corrections_are_expected(made):
    new, clicks = arrivals(4, size=200)
    new[..., 10] -= np.random.default_rng(0).binomial(new[..., :10].sum(axis=2).astype(int), 0.2)
    pulls = pulls_of(new, clicks).with_columns(value=30 * pl.col("conversions"))
    table = made(pulls, REPORT_SPEC | {"value": "value"})["forecast"][-12:]
    truth = new[:, -12:].sum(axis=(0, 2))
    assert table["expected"].to_numpy() == pytest.approx(truth, rel=0.06)
    assert table["expected_value"].to_numpy() == pytest.approx(30 * truth, rel=0.06)
    assert table["high"][3] < table["seen"][3]
    assert pl.Series(truth).is_between(table["low"], table["high"]).sum() >= 9


def pulled_on(day):
    return pl.col("pulled") == START + timedelta(day)


ONE = pl.col("campaign") == "001"
COUNT, VALUE = pl.col("conversions"), pl.col("value")
GLITCHES = {
    "a doubled pull": {n: pl.col(n) * (1 + pulled_on(60)) for n in ("conversions", "value")},
    "one campaign doubled": {"conversions": COUNT * (1 + (pulled_on(64) & ONE))},
    "a typo": {
        "conversions": COUNT
        + 9_000 * (pulled_on(64) & ONE & (pl.col("day") == START + timedelta(60)))
    },
    "one campaign blank": {"conversions": pl.when(~(pulled_on(64) & ONE)).then(COUNT)},
    "the last pull blank": {"conversions": pl.when(~pulled_on(70)).then(COUNT)},
    "values blank once": {"value": pl.when(~pulled_on(64)).then(VALUE)},
    "values only lately": {"value": pl.when(pl.col("pulled") > START + timedelta(60)).then(VALUE)},
    "one campaign has no values": {"value": pl.when(~ONE).then(VALUE)},
    "clicks blank at last": {
        "clicks": pl.when(~pulled_on(70) | (pl.col("day") > START + timedelta(68))).then("clicks")
    },
}


@pytest.mark.parametrize("glitch", GLITCHES)
def test_a_glitch_in_the_export_changes_little(glitch, made):
    new, clicks = arrivals(4, size=200)
    pulls = pulls_of(new, clicks).with_columns(value=30 * COUNT).with_columns(**GLITCHES[glitch])
    since = str(START + timedelta(DAYS - 14))
    [row] = made(pulls, REPORT_SPEC | {"value": "value"}, grain="all", since=since)[
        "forecast"
    ].to_dicts()
    assert row["clicks"] == clicks[:, -14:].sum()
    assert row["expected"] == pytest.approx(new[:, -14:].sum(), rel=0.02)
    assert row["expected_value"] == pytest.approx(30 * new[:, -14:].sum(), rel=0.02)


def test_a_restatement_that_comes_once_is_not_expected_again(made):
    new, clicks = arrivals(4, size=200)
    is_inflated = pl.col("pulled") < START + timedelta(63)
    pulls = pulls_of(new, clicks, back=30).with_columns((COUNT * (1 + 0.3 * is_inflated)).round())
    assert rest_over_truth(made(pulls), new) == pytest.approx(1, abs=0.2)


def test_pulls_shorter_than_the_window_never_look_final(made):
    new, clicks = arrivals(5, size=200)
    result = made(pulls_of(new, clicks, back=5), since="start")
    old, truth = result["forecast"][:40], new[:, :40].sum()
    assert old["seen"].sum() < old["low"].sum() < truth < old["high"].sum()
    assert "left the report before" in result["notes"][-1]
    with pytest.raises(GdfmError, match="no truth for a backtest"):
        made(pulls_of(new, clicks, back=5), backtest=5)


def test_the_last_14_days_are_enough_for_a_window_of_14(made):
    new, clicks = arrivals(5, size=200)
    result = made(pulls_of(new, clicks, back=14), backtest=3)
    old = result["forecast"][:-13]
    assert old["expected"].to_list() == old["seen"].to_list() and not result["notes"]
    assert result["backtest"]["final"].to_list() == old["seen"][-3:].to_list()


def test_an_account_that_is_pulled_less_often_has_more_to_come(made):
    new, clicks = arrivals(5, size=200)
    is_stale = (pl.col("campaign") < "006") & (pl.col("pulled") > START + timedelta(67))
    table = made(pulls_of(new, clicks).filter(~is_stale))["forecast"]
    assert table["expected"][-7:-3].sum() == pytest.approx(new[:, -7:-3].sum(), rel=0.03)


def test_a_tiny_report_may_leave_out_its_rows_of_none(made):
    pulls = pulls_of(*arrivals(3, campaigns=3, size=0.4))
    whole, without = (made(its, NO_CLICKS)["forecast"] for its in (pulls, pulls.filter(COUNT > 0)))
    assert without["expected"][-7:].to_list() == pytest.approx(whole["expected"][-7:], rel=0.15)


def test_the_delays_outlast_a_long_pause(made):
    new, clicks = arrivals(6, 200, size=200)
    is_running = pl.col("day").is_between(START + timedelta(60), START + timedelta(197)).not_()
    table = made(pulls_of(new, clicks).filter(is_running))["forecast"]
    assert table["expected"][-2:].sum() == pytest.approx(new[:, -2:].sum(), rel=0.1)


def test_a_week_in_progress_is_forecast_for_its_clicks_so_far(made):
    new, clicks = arrivals(9, 73, size=100)
    days = pulls_of(new, clicks, back=42)
    is_whole = pl.col("day").dt.truncate("1w") >= pl.col("pulled") - timedelta(42)
    weeks = days.filter(is_whole).group_by(pl.col("day").dt.truncate("1w"), "pulled", "campaign")
    table = made(weeks.agg(pl.sum("clicks", "conversions")))["forecast"]
    assert table["expected"][-1] == pytest.approx(new[:, 70:].sum(), rel=0.08)


def test_delays_that_have_changed_are_followed(made):
    new, clicks = arrivals(5, size=200)
    new = held_back(new, REPORTED_IN >= DAYS - 21, 0.4)
    assert rest_over_truth(made(pulls_of(new, clicks)), new) == pytest.approx(1, abs=0.15)


def test_a_campaign_that_stops_converting_is_believed(made):
    new, clicks = arrivals(6, size=400)
    new[0, -3:] = 0
    table = made(pulls_of(new, clicks), by=["campaign"])["forecast"].filter(campaign="000")
    assert table["expected"][-3:].sum() < 0.05 * table["expected"][-6:-3].sum()


def test_a_segment_that_vanishes_keeps_its_figures(made):
    new, clicks = arrivals(7, size=200)
    is_gone = (pl.col("campaign") == "003") & (pl.col("pulled") > START + timedelta(66))
    pulls = pulls_of(new, clicks).filter(~is_gone)
    result = made(pulls, by=["campaign"])
    its = result["forecast"].filter(campaign="003")[-5:]
    assert its["expected"].sum() == pytest.approx(new[3, 61:66].sum(), rel=0.12)
    assert "003" in result["warnings"][0]
    whole = made(pulls)["forecast"]
    assert whole["seen"].sum() == result["forecast"]["seen"].sum()


def test_today_s_unfinished_row_is_forecast_for_its_clicks_so_far(made):
    new, clicks = arrivals(8, size=200)
    morning = pulls_of(new[..., :1], clicks).with_columns(
        pulled="day", clicks=pl.col("clicks") // 3, conversions=pl.col("conversions") // 6
    )
    pulls = pl.concat([pulls_of(new, clicks, range(DAYS - 1)), morning])
    table = made(pulls)["forecast"]
    rates = (table["expected"] / table["clicks"]).to_numpy()
    assert rates[-2:] == pytest.approx([rates[:-2].mean()] * 2, rel=0.12)


def test_weeks_that_start_on_sunday(made):
    new, clicks = arrivals(9, 7 * 16, size=50)
    days = pulls_of(new, clicks, range(5, 7 * 16, 7), back=42).filter(
        pl.col("day") >= START + timedelta(6)
    )
    week = (pl.col("day") + timedelta(1)).dt.truncate("1w") - timedelta(1)
    pulls = days.group_by(week, "pulled", "campaign").agg(pl.sum("clicks", "conversions"))
    result = made(pulls, grain="week", backtest=30)
    last = result["forecast"].row(-1, named=True)
    assert last["period"] == START + timedelta(104) and last["period"].weekday() == 6
    assert last["seen"] < last["low"] and len(result["backtest"]) >= 4
    assert last["expected"] == pytest.approx(new[:, 104:111].sum(), rel=0.05)


def test_as_of_knows_nothing_later_and_one_pull_says_what_is_needed(tmp_path):
    pulls, data = pulls_of(*arrivals(0, 40), back=20), tmp_path / "data"
    first, then = START + timedelta(20), START + timedelta(30)
    preprocess(REPORT_SPEC, pulls.filter(pulled=first), data)
    for command in (lambda: forecast(data, tmp_path / "f.csv"), lambda: report(data)):
        with pytest.raises(GdfmError, match="Export the same report again"):
            command()
    with pytest.raises(GdfmError, match="0 pull"):
        forecast(data, tmp_path / "f.csv", as_of=START)
    append(data, pulls.filter(pl.col("pulled").is_between(first, then)))
    early = forecast(data, tmp_path / "f.csv", by=["campaign"])["forecast"]
    append(data, pulls.filter(pl.col("pulled") > then))
    as_of = forecast(data, tmp_path / "f.csv", by=["campaign"], as_of=then)["forecast"]
    assert_frame_equal(as_of, early)


def test_bookings_by_day(made):
    new, clicks = arrivals(1, size=200)
    table = made(pulls_of(new, clicks), date_of="conversion", since=str(START))["forecast"]
    booked = np.bincount(REPORTED_IN.ravel(), new.sum(axis=0).ravel())
    assert table["period"][0] == START + timedelta(1)
    assert table["seen"].to_list() == [*booked[1:DAYS], *[0] * 14]
    assert table["expected"][DAYS - 1 : DAYS + 4].to_numpy() == pytest.approx(
        booked[DAYS : DAYS + 5], rel=0.1
    )


def test_the_delay_report_names_the_slow_campaign(made, tmp_path):
    new = np.zeros((3, 40, 15))
    new[:2, :, :2], new[2, :, :10] = [300, 100], 6
    made(pulls_of(new, np.full((3, 40), 5_000)))
    page = report(tmp_path / "data").read_text()
    assert "<b>2 days</b> catch 80%" in page and "<q>002</q></b>: <b>8 days" in page.replace(
        "9 d", "8 d"
    )


@pytest.mark.slow
def test_criteo_from_daily_totals_alone(made):
    figures = made(criteo_report(real_slice("criteo_search.parquet")), by=["campaign"], backtest=30)
    figures = figures["accuracy"]["conversions"]
    assert figures["error"] <= 0.45 * figures["scaled_error"]
    assert 0.85 <= figures["large_coverage"] <= 0.95 and 0.85 <= figures["week_coverage"] <= 0.95


@pytest.mark.slow
def test_german_admissions_beat_the_hub_s_best_single_teams(tmp_path):
    raw = real_slice("germany_admissions.parquet")
    preprocess(init(raw, tmp_path / "spec.yaml"), raw, tmp_path / "data")
    days = pl.date_range(date(2021, 11, 22), date(2022, 4, 29), "8d", eager=True)
    made = pl.concat(hub_quantiles(tmp_path / "data", day, tmp_path) for day in days)
    made = made.join(pl.read_csv(real_slice("germany_admissions_truth.csv")), ["date", "age_group"])
    for is_national, best_team in ((True, 124.7), (False, 23.3)):
        rows = made.filter((pl.col("age_group") == "00+") == is_national)
        q, y = rows["q"].to_numpy(), rows["last_7_days"].to_numpy()[:, None]
        assert (2 * ((y < q) - LEVELS) * (q - y)).mean() < best_team
