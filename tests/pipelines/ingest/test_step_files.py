"""A log with a file for each step. In `plain_log`, 300 of 1,500 clicks convert."""

from datetime import timedelta

import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.spec.loading import load_spec
from gdfm.pipelines import append, preprocess

from helpers import rows
from plain_log import CLOCK, FIRST, clicks, counts, save

FUNNEL = CLOCK | {
    "shape": "events",
    "files": {"visit": "visits*", "cart": "carts*", "purchase": "purchases*"},
    "event_time": "at",
    "user": "user",
    "click": "visit",
    "conversion": "purchase",
    "actions": {"cart": "cart"},
    "features": {"campaign": "text"},
}
LOG = clicks().rename({"click_id": "user"})
SALES = LOG.drop_nulls("bought_at")
STEPS = {
    "visits": LOG.select("user", "campaign", at="clicked_at"),
    "carts": LOG.head(500).select("user", at=pl.col("clicked_at") + timedelta(seconds=30)),
    "purchases": SALES.select("user", at="bought_at", amount=2),
}


def save_steps(folder, steps=STEPS, suffix=".csv"):
    return [save(table, folder / f"{name}{suffix}") for name, table in steps.items()]


def totals(data):
    query = "select count(*), count_if(label = 1), count_if(cart_delay_s = 30) from clicks"
    return rows(data, query)[0]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_each_file_has_its_own_columns_and_its_own_part_of_where(tmp_path, suffix):
    steps = {name: table.rename({"at": f"{name}_at"}) for name, table in STEPS.items()}
    steps["purchases"] = steps["purchases"].with_columns(is_test=pl.int_range(300) < 20)
    spec = FUNNEL | {
        "columns": {"at": "coalesce(purchases_at, carts_at, visits_at)"},
        "where": "not is_test and campaign <> 'none such'",
        "value": "amount",
    }
    manifest = preprocess(spec, save_steps(tmp_path, steps, suffix), tmp_path / "data")
    assert totals(tmp_path / "data") == (1_500, 280, 500)
    assert manifest["money"] == {"counted": 560, "left_out": 40}
    assert not [warning for warning in manifest["warnings"] if "stop in" in warning]


def test_dated_files_with_like_columns_are_told_apart_by_name_or_folder(tmp_path):
    spec = FUNNEL | {"files": {"visit": "Visits-*", "cart": "carts/", "purchase": ["x", "sales*"]}}
    raw, middle = tmp_path / "raw", FIRST + timedelta(days=8)

    def deliver(number, is_due):
        views, sales = STEPS["visits"].filter(is_due), SALES.rename({"bought_at": "at"})
        save(views, raw / f"visits-{number}.csv")
        save(views, raw / "carts" / f"week={number}" / "part.csv")  # the very same text
        save(sales.filter(is_due).select(views.columns), raw / f"sales-{number}.csv")

    deliver(1, pl.col("at") < middle)
    preprocess(spec, raw / "**/*.csv", tmp_path / "data")
    deliver(2, pl.col("at") >= middle)
    assert counts(append(tmp_path / "data", raw / "**/*.csv")) == (1_500, 300)
    assert rows(tmp_path / "data", "select count_if(cart_delay_s = 0) from clicks") == [(1_500,)]


def test_a_file_that_says_what_happened_needs_no_pattern(tmp_path):
    events = [STEPS[f"{name}s"].with_columns(what=pl.lit(name)) for name in ("visit", "cart")]
    steps = {"events": pl.concat(events, how="diagonal"), "purchases": STEPS["purchases"]}
    spec = FUNNEL | {"behaviour": "what", "files": {"purchase": "*.csv"}}
    preprocess(spec, save_steps(tmp_path, steps), tmp_path / "data")
    assert totals(tmp_path / "data") == (1_500, 300, 500)


def test_steps_may_be_joined_by_a_click_id(tmp_path):
    spec = {k: v for k, v in FUNNEL.items() if k not in ("event_time", "user", "click")} | {
        "shape": "joined",
        "files": {"cart": "carts*", "purchase": "purchases*"},
        "click_id": "user",
        "click_time": "at",
        "conversion_time": "at",
        "value": "amount",
    }
    preprocess(spec, save_steps(tmp_path), tmp_path / "data")
    assert totals(tmp_path / "data") == (1_500, 300, 500)


@pytest.mark.parametrize(
    ("more_files", "fields", "message"),
    [
        ({"refunds": STEPS["carts"]}, {}, "refunds.csv fits no pattern"),
        ({}, {"files": FUNNEL["files"] | {"cart": "*s.csv"}}, "fits the patterns of both"),
        ({"visits-2": STEPS["carts"]}, {}, "visits-2.csv has no column 'campaign'"),
        ({"purchases-2": STEPS["carts"]}, {"value": "amount"}, "2.csv has no column 'amount'"),
        ({"purchases-2": STEPS["carts"]}, {"where": "amount > 0"}, "2.csv lacks a column"),
        ({}, {"updated_time": "changed"}, "No row has the field 'changed'"),
    ],
)
def test_a_file_that_does_not_fit_its_step_is_refused(tmp_path, more_files, fields, message):
    with pytest.raises(GdfmError, match=message):
        preprocess(FUNNEL | fields, save_steps(tmp_path, STEPS | more_files), tmp_path / "data")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"sale": "s*"}, "files.sale: is none of the spec's behaviours"),
        ({"cart": ""}, "files.cart: needs a pattern"),
        ({}, "behaviour: is missing"),
    ],
)
def test_a_fault_in_the_field_is_named(files, message):
    with pytest.raises(GdfmError, match=message):
        load_spec(FUNNEL | {"files": files})
