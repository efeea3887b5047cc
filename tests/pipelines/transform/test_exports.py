"""Files that are written again or exported anew, in the ways that real exports reach back."""

import numpy as np
import polars as pl
import pytest

from gdfm.pipelines import append, forget, preprocess

from helpers import rows
from own_logs import DAY, START
from plain_log import save

SPEC = {
    "shape": "clicks",
    "click_time": "at",
    "conversion_time": "sold",
    "value": "amount",
    "time_format": "seconds",
    "features": {"site": "category"},
    "label_window": "3d",
    "pretraining": "1d",
}
JOINED = SPEC | {"shape": "joined", "click_id": "id", "conversion_id": "id"}
END = START + 16 * DAY


def draw(size=500, seconds=12 * DAY, seed=0):
    rng = np.random.default_rng(seed)
    at = START + np.sort(rng.integers(seconds, size=size))
    log = pl.DataFrame({"at": at, "site": rng.choice(["a", "b"], size)}).with_row_index("id")
    sold = pl.when(pl.Series(rng.random(size) < 0.3)).then(at + rng.integers(3 * DAY, size=size))
    return log.with_columns(sold=sold, amount=pl.when(sold.is_not_null()).then(10))


def sales(log):
    return log.drop_nulls("sold").select("id", "sold", "amount")


def day(time):
    return (pl.col(time) - START) // DAY


def totals(data):
    return rows(data, "select count(*), sum(value) from clicks")[0]


def test_orders_that_reach_back_by_their_click_s_date_all_stay(tmp_path):
    log, raw, data = draw(), tmp_path / "raw", tmp_path / "data"
    save(log.select("id", "at", "site"), raw / "clicks.csv")
    for today in (8, 10, 12, 16):
        save(sales(log.filter(day("at") >= today - 9, day("sold") < today)), raw / "orders.csv")
        until = START + today * DAY
        append(data, raw, until=until) if today > 8 else preprocess(JOINED, raw, data, until=until)
    assert totals(data) == (500, log["amount"].sum())


@pytest.mark.parametrize("has_new_days", [False, True])
def test_a_rolling_file_with_a_stray_old_row_withdraws_only_what_was_deleted(
    has_new_days, tmp_path
):
    log, raw, data = draw().drop("id"), tmp_path / "latest.csv", tmp_path / "data"
    preprocess(SPEC, save(log.filter(day("at") < 12 - 2 * has_new_days), raw), data, until=END)
    deleted = log.drop_nulls().filter(day("at") == 8)[0]
    window = log.filter(day("at") >= 5).join(deleted, "at", "anti")
    append(data, save(pl.concat([log[20], window]), raw), until=END)
    assert totals(data) == (499, log["amount"].sum() - 10)


def test_a_busy_export_with_a_few_more_rows_is_newer_but_a_second_server_s_adds(tmp_path):
    log, other = (draw(6_000, 1_200, seed).drop("id") for seed in (0, 1))
    preprocess(SPEC, [log.sample(fraction=0.95, seed=0), other, log], tmp_path, until=END)
    assert totals(tmp_path) == (12_000, log["amount"].sum() + other["amount"].sum())


def test_an_exact_copy_counts_once_in_the_first_load_too(tmp_path):
    log = draw().drop("id")
    raw = [save(log, tmp_path / name) for name in ("monday.csv", "again.csv")]
    preprocess(SPEC, raw, tmp_path / "data", until=END)
    assert totals(tmp_path / "data") == (500, log["amount"].sum())


def test_a_browser_s_second_download_is_the_later_report(tmp_path):
    log, raw = draw(), tmp_path / "raw"
    save(log.select("id", "at", "site"), raw / "clicks.csv")
    save(sales(log), raw / "export.csv")
    save(sales(log).with_columns(amount=20), raw / "export (1).csv")
    preprocess(JOINED, raw, tmp_path / "data", until=END)
    assert totals(tmp_path / "data") == (500, 2 * log["amount"].sum())


def test_a_forgotten_buyer_keeps_the_label_through_a_rolling_export(tmp_path):
    log = draw().with_columns(user=pl.format("user-{}!", "id"))
    views = log.select("user", "at", "site", what=pl.lit("view"))
    buys = log.drop_nulls().select("user", "amount", at="sold", what=pl.lit("buy"))
    events, raw = pl.concat([views, buys], how="diagonal").sort("at"), tmp_path / "events.csv"
    spec = {key: value for key, value in SPEC.items() if not key.endswith("_time")}
    spec |= {"shape": "events", "event_time": "at", "user": "user", "behaviour": "what"}
    spec |= {"click": "view", "conversion": "buy"}
    preprocess(spec, save(events.filter(day("at") < 10), raw), tmp_path / "data")
    gone = log.filter(day("at") < 4, day("sold") >= 4)["user"].to_list()
    assert forget(tmp_path / "data", column="user", values=gone)["clicks"] > 5
    append(tmp_path / "data", save(events.filter(day("at") >= 4), raw), until=END)
    assert totals(tmp_path / "data") == (500, log["amount"].sum())


def test_a_later_file_corrects_a_refund_and_one_file_may_have_two(tmp_path):
    spec = JOINED | {"behaviour": "what", "conversion": "sale", "refund": "back"}
    clicks = pl.DataFrame({"id": ["a", "b"], "at": START, "site": "x"})
    lines = [
        ("a", "sale", 100),
        ("a", "back", 30),
        ("b", "sale", 100),
        ("b", "back", 1),
        ("b", "back", 2),
    ]
    first, second = (
        pl.DataFrame(its, ["id", "what", "amount"], orient="row").with_columns(sold=START + 9)
        for its in (lines, [("a", "back", 40)])
    )
    preprocess(spec, [clicks, first], tmp_path, until=END)
    append(tmp_path, second, until=END)
    assert rows(tmp_path, "select net_value from orders order by conversion_id") == [(60,), (97,)]
