"""How far the conversions are taken to reach, on simulated feeds whose lag is known."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from lagging_log import DAY_S, FEEDS, HOUR_S, START_S, Feed, steady

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, preprocess, rebuild

from helpers import real_slice, rows

END_S = START_S + 56 * DAY_S


def lag_h(manifest):
    load = manifest["loads"][-1]
    assert load["complete_until"] == manifest["complete_until"]
    return (load["clicks_until_s"] - load["complete_until"]) / HOUR_S


def time_of(time_s):
    return dt.datetime.fromtimestamp(time_s, dt.UTC).replace(tzinfo=None)


@pytest.mark.parametrize(
    ("name", "least_h", "most_h", "basis"),
    [
        ("Prompt", 0, 0, "end"),
        ("One sale is dated a day ahead", -0.5, 1, "silence"),
        ("3 hours behind", 3, 3.5, "silence"),
        ("30 hours behind", 30, 31, "silence"),
        ("30 hours behind, and one sale a day ahead", 30, 31, "silence"),
        ("30 hours behind, with upload times", 29.5, 31, "reports"),
        ("Weekly, just before an upload, with its time", 158.9, 159.5, "reports"),
        ("Weekly, just after, with its time", 0.9, 1.5, "reports"),
        ("Weekly, just before", 158.9, 160, "silence"),
        ("Nightly, just after, with its time", 6.5, 7.5, "silence"),
        ("Each about a day late, with upload times", 60, 80, "reports"),  # 24 h * ln 20 = 72 h
        ("Weekly, just before, and 5% at once", 156, 161, "silence"),
        ("Office hours, on Monday at 10:00", 57, 71, "pauses"),
        ("Only dates, exported at noon", 11.9, 12.1, "dates"),
    ],
)
def test_the_lag_is_found(name, least_h, most_h, basis, tmp_path):
    spec, log, _ = FEEDS[name].draw(2_000, seed=1)
    manifest = preprocess(spec, log, tmp_path / "data")
    assert least_h <= lag_h(manifest) <= most_h
    assert manifest["loads"][-1]["basis"] == basis


@pytest.mark.parametrize(
    ("case", "least_h", "most_h"),
    [("lagging-sales", 30, 33), ("weekly-upload", 140, 168), ("fast-clock", -1, 2)],
)
def test_the_small_cases(case, least_h, most_h, tmp_path):
    folder = real_slice(f"../cases/lagging/{case}")
    manifest = preprocess(folder / "spec.yaml", folder / "log", tmp_path / "data")
    assert least_h <= lag_h(manifest) <= most_h


@pytest.mark.parametrize("share", [0.5, 0.2, 0.1])
def test_a_bad_day_is_no_lag(share, tmp_path):
    spec, (clicks, sales), _ = Feed(steady(0)).draw(4_000, seed=2)
    is_kept = np.random.default_rng(0).random(len(sales)) < share
    sales = sales.filter((pl.col("ordered_at") < time_of(END_S - DAY_S)) | is_kept)
    assert lag_h(preprocess(spec, [clicks, sales], tmp_path / "data")) < 1


def test_a_silence_is_lag_until_later_rows_come(gdfm, tmp_path):
    spec, (clicks, sales), _ = Feed(steady(0)).draw(1_000, seed=3)
    data, stop, back = tmp_path / "data", time_of(END_S - 3 * DAY_S), time_of(END_S - DAY_S)
    manifest = preprocess(spec, [clicks, sales.filter(pl.col("ordered_at") < stop)], data)
    assert 72 <= lag_h(manifest) < 74
    assert "taken to lag" in " ".join(manifest["warnings"])
    [(closed_s,)] = rows(data, "select max(click_time_s) from clicks where label = 0")
    assert closed_s <= END_S - 17 * DAY_S
    assert "Conversions are complete up to 2024-02-22" in gdfm("status", data)[1]

    manifest = append(data, sales.filter(pl.col("ordered_at") >= back))
    assert lag_h(manifest) == 0
    assert "48 hour(s) have almost no conversions" in " ".join(manifest["warnings"])
    reach = rows(data, "select (clicks_until_s - conversions_until_s) // 86400 from loads")
    assert reach == [(3,), (0,)]
    assert rebuild(data)["manifest"]["complete_until"] == manifest["complete_until"]


def test_a_stated_time_overrides_the_evidence(tmp_path):
    spec, log, _ = FEEDS["30 hours behind"].draw(500, seed=0)
    for name, hours in (("latest", 0), ("latest-50h", 50)):
        assert lag_h(preprocess(spec, log, tmp_path / name, conversions_until=name)) == hours
    stated = preprocess(spec | {"complete_until": END_S - HOUR_S}, log, tmp_path / "spec")
    assert stated["complete_until"] == END_S - HOUR_S
    assert append(tmp_path / "spec", [])["complete_until"] == END_S - HOUR_S

    back = append(tmp_path / "latest", [], conversions_until="2024-02-01")
    assert back["complete_until"] == START_S + 31 * DAY_S
    assert rows(tmp_path / "latest", "select max(click_time_s) from clicks where label = 0") <= [
        (START_S + 17 * DAY_S,)
    ]
    with pytest.raises(GdfmError, match=r"--conversions-until .* is in the future"):
        append(tmp_path / "latest", [], conversions_until="2099-01-01")


def test_a_sale_within_the_window_counts_whenever_it_is_reported(tmp_path):
    spec = {"shape": "clicks", "click_time": "at", "conversion_time": "sold", "start": 0}
    spec |= {"reported_time": "told", "time_format": "seconds", "features": {"site": "category"}}
    spec |= {"label_window": "1h", "pretraining": "1h"}
    log = {"at": [10, 20, 30], "sold": [70, 3_621, None], "told": [9_000, 9_000, None]}
    preprocess(spec, pl.DataFrame(log | {"site": list("abc")}), tmp_path / "data")
    assert rows(tmp_path / "data", "select label, conversion_delay_s from clicks") == [
        (1, 60),
        (0, None),
        (0, None),
    ]
    assert rows(tmp_path / "data", "select known_time_s, fate from orders order by click_id") == [
        (9_000, "counted"),
        (9_000, "late"),
    ]


@pytest.mark.parametrize("kind", [pl.Date, pl.Datetime])
def test_a_date_pushes_no_sale_out_of_the_window(kind, tmp_path):
    clicked = pl.from_epoch(pl.Series(START_S + 1_800 + HOUR_S * np.arange(240)))
    sold = (clicked + dt.timedelta(hours=10)).dt.date().cast(kind)
    spec = {"shape": "clicks", "click_time": "at", "conversion_time": "sold"}
    spec |= {"features": {"site": "category"}, "label_window": "1d", "pretraining": "2d"}
    log = pl.DataFrame({"at": clicked, "sold": sold, "site": "a"})
    manifest = preprocess(spec, log, tmp_path / "data")
    assert rows(tmp_path / "data", "select sum(label), max(conversion_delay_s) from clicks") == [
        (240, DAY_S)
    ]
    assert manifest["complete_until"] < START_S + 11 * DAY_S
