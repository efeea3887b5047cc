"""Conversions and money add up, and gaps are named whole."""

import json

import numpy as np
import polars as pl
import pytest
from orders_spec import ORDERS

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.conversion_fates import CONVERSION_FATES
from gdfm.pipelines import append, preprocess, validate

from helpers import ROOT, real_slice, rows, write_lines

SPEC = ORDERS | {"blank_ids": ["anon"]}
SALES = [
    "a,100,o1,1,new",  # restated below
    "b,100,o2,2,new",  # withdrawn below
    "c,5000,o3,4,new",
    "x,100,o4,8,new",
    "anon,100,o5,16,new",
    "d,100,o6,32,rejected",
    "d,soon,o7,64,new",
    "e,9000,o8,128,new",
    "f,100,o9,on request,new",
]
CORRECTIONS = ["a,100,o1,256,paid", "b,100,o2,2,rejected"]


@pytest.fixture
def data(tmp_path):
    clicks = pl.DataFrame({"id": list("abcdef"), "at": range(10, 16), "site": "s"})
    first, second = (
        write_lines(tmp_path / f"sales-{n}.csv", ["id,sold,order,amount,status", *lines])
        for n, lines in enumerate((SALES, CORRECTIONS))
    )
    preprocess(SPEC, [clicks, first], tmp_path / "data", until=6_000, max_bad_share=0.2)
    append(tmp_path / "data", second, until=6_000, max_bad_share=0.2)
    return tmp_path / "data"


def manifest_of(data):
    return json.loads((data / "manifest.json").read_text())


def test_every_row_and_amount_has_one_fate(data):
    manifest = manifest_of(data)
    counts = {name: manifest["summary"].get(its.count, 0) for name, its in CONVERSION_FATES.items()}
    money = {name: manifest["money"].get(name, 0) for name in CONVERSION_FATES}
    assert {name: (n, money[name]) for name, n in counts.items() if n} == {
        "counted": (2, 256),
        "restated": (2, 1 + 2),
        "withdrawn": (1, 2),
        "late": (1, 4),
        "unmatched": (1, 8),
        "no_id": (1, 16),
        "left_out": (1, 32),
        "quarantined": (1, 64),
        "held_back": (1, 128),
    }
    validate(data)
    page = (data / "validation" / "index.html").read_text()
    assert "513" in page and "Later than the label window" in page


def test_an_amount_that_is_no_number_is_a_conversion_of_unknown_value(data):
    assert rows(data, "select label, value from clicks where click_time_s = 15") == [(1, None)]


@pytest.mark.parametrize(
    ("key", "name", "check"),
    [
        ("money", "counted", "all_money_accounted_for"),
        ("summary", "late_orders", "every_conversion_accounted_for"),
    ],
)
def test_an_account_that_does_not_add_up_fails(key, name, check, data):
    manifest = manifest_of(data)
    manifest[key][name] += 1
    (data / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(GdfmError, match=check):
        validate(data)


def test_a_long_gap_and_a_field_that_stops_are_named_with_their_rows(tmp_path):
    at = np.arange(0, 60 * 86_400, 120)
    log = pl.DataFrame({"at": at, "sold": at + 60, "amount": 5.0 * (at < 50 * 86_400), "site": "s"})
    log = log.filter(~pl.col("at").is_between(10 * 86_400, 30 * 86_400, closed="left"))
    log = log.with_columns(pl.when(pl.col("at") % 600 == 0).then(pl.col("sold", "amount")))
    spec = {name: SPEC[name] for name in list(ORDERS)[-5:]} | {"shape": "clicks", "value": "amount"}
    manifest = preprocess(
        spec | {"click_time": "at", "conversion_time": "sold"}, log, tmp_path / "d"
    )
    warnings = " ".join(manifest["warnings"])
    assert "480 hour(s) have almost no clicks" in warnings
    assert "The values of amount all but stop from" in warnings
    assert "filled before" in (tmp_path / "d" / "validation" / "index.html").read_text()


def test_data_docs_are_built_only_on_request(data):
    validate(data)
    assert not (data / "validation" / "data_docs").exists()
    validate(data, data_docs=True)
    assert (data / "validation" / "data_docs" / "index.html").exists()


@pytest.mark.slow
def test_ga4_s_gaps_and_money(tmp_path):
    spec = ROOT / "docs" / "examples" / "ga4_funnel.yaml"
    manifest = preprocess(spec, real_slice("ga4_funnel.parquet"), tmp_path / "data")
    money = {name: round(amount) for name, amount in manifest["money"].items() if amount}
    assert money == {"counted": 165_070, "restated": 12_308, "late": 350, "unmatched": 1_419}
    warnings = " ".join(manifest["warnings"])
    assert "552 hour(s) have almost no clicks" in warnings and "stop from 2021-01-26" in warnings
