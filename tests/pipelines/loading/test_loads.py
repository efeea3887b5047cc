"""A load's end is not final, and a load says what it changed."""

import polars as pl
import pytest
from orders_spec import ORDERS

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, preprocess, rebuild

import plain_log
from helpers import rows, write_lines

CLICKS = "select click_time_s, label, conversion_delay_s from clicks order by 1"
SALES = "id,sold,order,amount,status"


@pytest.fixture
def orders(tmp_path):
    clicks = write_lines(tmp_path / "clicks.csv", ["id,at,site", "a,10,x", "b,20,x", "c,30,x"])
    sales = write_lines(tmp_path / "1.csv", [SALES, "a,100,o1,5,new", "b,100,o2,7,new"])
    preprocess(ORDERS, [clicks, sales], tmp_path / "data", until=5_000)
    return tmp_path / "data"


def test_a_plain_preprocess_and_a_plain_append_lose_nothing(tmp_path):
    clicks, sales = plain_log.joined(plain_log.clicks())
    is_early = pl.col("bought_at") <= clicks["clicked_at"][999]
    preprocess(plain_log.JOINED, [clicks[:1_000], sales.filter(is_early)], tmp_path / "data")
    manifest = append(tmp_path / "data", [clicks[1_000:], sales.filter(~is_early)])
    assert plain_log.counts(manifest) == (1_500, 300)
    preprocess(plain_log.JOINED, [clicks, sales], tmp_path / "once")
    assert rows(tmp_path / "data", CLICKS) == rows(tmp_path / "once", CLICKS)


def test_an_end_that_was_too_late_is_moved_back(tmp_path):
    preprocess(plain_log.SPEC, plain_log.clicks(), tmp_path / "data", until="30d")
    append(tmp_path / "data", [], until="10d")
    preprocess(plain_log.SPEC, plain_log.clicks(), tmp_path / "once", until="10d")
    assert rows(tmp_path / "data", "from clicks") == rows(tmp_path / "once", "from clicks")


def test_append_says_what_it_added_restated_and_withdrew(orders, tmp_path, gdfm):
    lines = [SALES, "a,100,o1,6,paid", "b,100,o2,7,rejected", "a,200,o3,1,new", "z,200,o4,2,new"]
    _, out, _ = gdfm("append", orders, write_lines(tmp_path / "2.csv", lines), "--until", 6_000)
    assert out.startswith(
        "Added 0 clicks and 2 orders; restated 0 clicks and 1 order; withdrew 0 clicks and 1 order."
    )
    assert rows(orders, "select label, value from clicks") == [(1, 7), (0, None), (0, None)]
    assert rows(orders, "select conversion_id, value, is_first, fate from orders order by 1") == [
        ("o1", 6, True, "counted"),
        ("o2", 7, False, "withdrawn"),
        ("o3", 1, False, "counted"),
        ("o4", 2, False, "no_click"),
    ]
    changes = "select added_clicks, added_orders, restated_orders, withdrawn_orders from loads"
    assert rows(orders, changes) == [(3, 2, 0, 0), (0, 2, 1, 1)]


def test_a_later_report_without_the_order_s_id_restates_it(orders, tmp_path):
    append(orders, write_lines(tmp_path / "2.csv", [SALES, "a,100,,9,paid", "b,100,,7,rejected"]))
    assert rows(orders, "select label, value from clicks") == [(1, 9), (0, None), (0, None)]


def test_a_longer_window_needs_no_logs_but_another_column_does(orders, tmp_path):
    append(orders, write_lines(tmp_path / "2.csv", [SALES, "c,4000,o3,1,new"]), until=9_000)
    for path in tmp_path.glob("*.csv"):
        path.unlink()
    assert rows(orders, "select sum(value) from clicks") == [(12,)]
    rebuild(orders, spec=ORDERS | {"label_window": "2h"})
    assert rows(orders, "select sum(value) from clicks") == [(13,)]
    with pytest.raises(GdfmError, match="needs the logs"):
        rebuild(orders, spec=ORDERS | {"features": {"device": "category"}})
