"""The stored suites in a user's own Great Expectations, and the spec's own expectations."""

import json

import great_expectations as gx
import pandas as pd
import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, preprocess, validate
from gdfm.pipelines.validation import own

import plain_log
from plain_log import save

LOG = plain_log.clicks().with_columns(price=pl.int_range(pl.len()) % 50 + 1)
SPEC = plain_log.SPEC | {"features": {"campaign": "category", "price": "number"}}
PRICES = {"type": "expect_column_values_to_be_between", "column": "Price", "min_value": 1}


def failing(data, table, change=lambda rows: rows):
    """As docs/validation.md does it."""
    context = gx.get_context(mode="ephemeral")
    stored = json.loads((data / "validation" / "expectations" / f"{table}.json").read_text())
    suite = context.suites.add(gx.ExpectationSuite(**stored))
    rows = change(pd.read_parquet(data / table))
    result = context.data_sources.pandas_default.read_dataframe(rows).validate(suite)
    return {
        its.expectation_config.type.removeprefix("expect_")
        for its in result.results
        if not its.success
    }


def put(column, value):
    def change(rows):
        rows.loc[rows.index[-1] if column == "n" else 20, column] = value
        return rows

    return change


def test_a_stored_suite_passes_good_data_and_fails_damaged(shop_data):
    for table in ("clicks", "outcomes", "snapshots", "counts"):
        assert failing(shop_data, table) == set()
    between = {"column_values_to_be_between"}
    assert failing(shop_data, "clicks", put("price_bin", 4)) == between
    assert failing(shop_data, "clicks", put("user", None)) == {"column_values_to_not_be_null"}
    assert failing(shop_data, "clicks", put("click_id", 19)) == {"column_values_to_be_unique"}
    assert failing(shop_data, "outcomes", put("conversion_delay_s", 10**6)) == between
    assert failing(shop_data, "counts", put("n", -1)) == between
    assert failing(shop_data, "snapshots", lambda rows: rows.assign(conversion_at_7200s=False)) == {
        "column_pair_values_a_to_be_greater_than_b"
    }


def test_one_s_own_fail_or_warn_with_file_and_line(tmp_path):
    campaigns = {
        "type": "ExpectColumnValuesToBeInSet",
        "kwargs": {"column": "campaign", "value_set": [f"ad{n}" for n in range(6)]},
        "severity": "warning",
    }
    rate = {
        "type": "expect_column_mean_to_be_between",
        "column": "label",
        "min_value": 0.19,
        "max_value": 0.21,
    }
    spec, data = SPEC | {"expectations": [PRICES, campaigns, rate]}, tmp_path / "data"
    manifest = preprocess(spec, save(LOG[:1_000], tmp_path / "a.csv"), data, until="9d")
    assert "142 row(s) break it" in manifest["warnings"][0]
    stored = json.loads((data / "validation" / "expectations" / "own.json").read_text())
    assert [e.severity.value for e in gx.ExpectationSuite(**stored).expectations] == [
        "critical",
        "warning",
        "critical",
    ]
    validate(data)

    later = LOG[1_000:].with_columns(
        price=pl.when(pl.int_range(500) == 7).then(-3).otherwise("price")
    )
    with pytest.raises(GdfmError, match=r"min_value=1: 1 row\(s\) break it\. One is in .*b\.csv"):
        append(data, save(later, tmp_path / "b.csv"), until="latest")
    page = (tmp_path / "data.failed" / "validation" / "index.html").read_text()
    assert ">9</td>" in page and ">-3.0</td>" in page and "gdfm append" in page
    append(data, save(LOG[1_000:], tmp_path / "b.csv"), until="latest")
    with pytest.raises(GdfmError, match=r"observed 0\.2"):
        preprocess(SPEC | {"expectations": [rate | {"max_value": 0.195}]}, LOG, tmp_path / "other")


def test_a_column_is_judged_in_the_rows_that_should_have_it(tmp_path):
    filled = [
        {"type": "expect_column_values_to_not_be_null", "column": c} for c in ("campaign", "sum")
    ]
    clicks = {"type": "expect_table_row_count_to_equal", "value": 1_500}
    log = plain_log.as_events(LOG).with_columns(
        campaign=pl.when(what="view").then("campaign"), sum=pl.when(what="buy").then(5)
    )
    preprocess(
        plain_log.EVENTS | {"value": "sum", "expectations": [*filled, clicks]}, log, tmp_path / "a"
    )
    views, sales = plain_log.joined(LOG)
    log = {"views": views, "sales": sales.with_columns(sum=pl.when(pl.int_range(300) > 1).then(5))}
    with pytest.raises(GdfmError, match=r"column='sum': 2 row"):
        preprocess(
            plain_log.JOINED | {"value": "sum", "expectations": [*filled, clicks]},
            log,
            tmp_path / "b",
        )


@pytest.mark.parametrize(("mostly", "holds"), [(0.98, True), (0.981, False)])
def test_a_large_log_is_judged_whole_in_pieces(mostly, holds, tmp_path, monkeypatch):
    monkeypatch.setattr(own, "_ROWS_AT_ONCE", 140)
    rule = PRICES | {"min_value": 2, "mostly": mostly, "severity": "warning"}
    warnings = preprocess(SPEC | {"expectations": [rule]}, LOG, tmp_path)["warnings"]
    assert any("30 row(s) break it" in warning for warning in warnings) != holds


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"type": "expect_column_values_to_be_betwen"},
            "Did you mean 'expect_column_values_to_be_between'",
        ),
        ({"column": "country"}, "reads no column 'country'.*segments"),
        ({"minimum": 3}, "cannot take these arguments: minimum"),
        ({"severity": "fatal"}, "not one of failure"),
        ({"row_condition": "price > 0"}, "row_condition cannot be used"),
        ({"type": "unexpected_rows_expectation"}, "give a `type` about columns"),
        ({"column": "campaign"}, "cannot be judged on its column"),
    ],
)
def test_an_expectation_that_cannot_be_run_is_named(change, message, tmp_path):
    with pytest.raises(GdfmError, match=message):
        preprocess(SPEC | {"expectations": [PRICES | change]}, LOG, tmp_path / "data")


def test_nested_arguments_and_times(tmp_path):
    ranges = {"quantiles": [0.5], "value_ranges": [[20, 30]]}
    middle = {"type": "expect_column_quantile_values_to_be_between", "quantile_ranges": ranges}
    since = PRICES | {
        "column": "clicked_at",
        "min_value": "2024-03-01 01:00",
        "severity": "warning",
    }
    manifest = preprocess(
        SPEC | {"expectations": [middle | {"column": "price"}, since]}, LOG, tmp_path
    )
    assert "5 row(s) break it" in manifest["warnings"][0]
