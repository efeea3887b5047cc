"""Amounts and refunds from the log to the views, against rows worked out on paper."""

import polars as pl
import pytest
import yaml
from sales_log import SPEC, end_of, sales_log

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, init, preprocess, report, validate

from helpers import real_slice, rows, write_lines
from plain_log import save

CLOCK = {"time_format": "seconds", "label_window": "1000s", "pretraining": "2min"}
CLOCK |= {"features": {"site": "text"}, "value": "amount"}
JOINED = CLOCK | {"shape": "joined", "click_id": "id", "click_time": "at", "cost": "cpc"}
JOINED |= {"conversion_time": "time", "behaviour": "event", "conversion": "sale"}
JOINED |= {"refund": "refund", "conversion_id": "order"}
CLICKS = ["id,at,site,cpc", *(f"c{n},{10 * n},a,{n or ''}" for n in range(9)), "z,5000,a,1"]
ORDERS = [
    "id,time,order,event,amount",
    "c0,100,o0,sale,10",
    *("c1,100,o1,sale,20", "c1,200,o1,refund,-20"),
    *("c2,100,o2,sale,30", ",200,o2,refund,10", "c2,300,o2,refund,5", "c2,300,o2,refund,5"),
    *("c3,100,o3,sale,40", "c3,400,o3,refund,"),
    *("c4,100,o4,sale,50", "c4,500,o4,refund,80"),
    *("c5,100,o5,sale,60", "c5,1051,o5,refund,60"),
    *("c6,100,o6,sale,", "c6,1060,o6,refund,"),
    "c7,600,o7,refund,70",
]
MONEY = "select label, value, net_label, net_value from clicks"
EXPECTED = [
    *((1, 10, 1, 10), (1, 20, 0, 0), (1, 30, 1, 15), (1, 40, 0, 0), (1, 50, 0, 0)),
    *((1, 60, 1, 60), (1, None, 0, 0), (0, None, 0, None), (0, None, 0, None)),
]


def orders_log(folder):
    return [write_lines(folder / "clicks.csv", CLICKS), write_lines(folder / "sales.csv", ORDERS)]


def test_whole_partial_repeated_late_and_impossible_refunds(tmp_path):
    data = tmp_path / "data"
    manifest = preprocess(JOINED, orders_log(tmp_path), data)
    assert rows(data, MONEY)[:9] == EXPECTED
    assert rows(data, "select cost from clicks limit 3") == [(None,), (1,), (2,)]
    odd = "select line, fate, value from refunds where fate <> 'counted'"
    assert rows(data, odd) == [(12, "capped", 50), (17, "no_sale", 0), (14, "late", 0)]
    warned = " ".join(manifest["warnings"])
    assert "have no sale" in warned and "sales.csv, line 17, for 'o7'" in warned
    assert "more than their sale" in warned and "line 12, for 'o4'" in warned
    assert sum(manifest["accounting"].values()) == len(CLICKS) + len(ORDERS)
    totals = "seen_value, blank_values, cost, net_conversions, net_seen_value"
    assert rows(data, f"select {totals} from conversion_rates()") == [(210, 1, 37, 3, 85)]
    assert "leave <b>3</b> of 7, worth <b>85</b>" in report(data).read_text()
    validate(data)


def test_no_refund_is_known_before_its_time(tmp_path):
    data = tmp_path / "data"
    preprocess(JOINED, orders_log(tmp_path), data, until=199)
    assert rows(data, "select sum(net_value), sum(net_label) from clicks") == [(210, 7)]
    append(data, [], until=200)
    assert rows(data, "select sum(net_value), sum(net_label) from clicks") == [(180, 6)]
    append(data, [], until=5_000)
    assert rows(data, MONEY)[:9] == EXPECTED


def test_a_refund_that_is_reported_before_its_sale_finds_it(tmp_path):
    data, (clicks, _) = tmp_path / "data", orders_log(tmp_path)
    first = write_lines(tmp_path / "1.csv", [*ORDERS[:2], "c1,200,o1,refund,5"])
    assert preprocess(JOINED, [clicks, first], data, until=300)["summary"]["no_sale_refunds"] == 1
    second = write_lines(tmp_path / "2.csv", [ORDERS[0], "c1,100,o1,sale,20"])
    assert append(data, second, until=400)["summary"]["no_sale_refunds"] == 0
    assert rows(data, "select refund_time_s, value, fate from refunds") == [(200, 5, "counted")]


def test_an_order_s_refund_is_shared_among_its_items(tmp_path):
    spec = CLOCK | {"shape": "events", "event_time": "at", "user": "user", "item": "item"}
    spec |= {"behaviour": "what", "click": "view", "conversion": "buy", "refund": "Back"}
    lines = [
        "at,user,item,what,site,order,amount",
        *("0,u,hat,view,a,,30", "1,u,bag,view,a,,10", "200,v,hat,view,a,,30"),
        *("300,u,hat,buy,,o1,30", "300,u,bag,buy,,o1,10", "300,v,hat,buy,,o2,30"),
        *("400,u,,back,,o1,20", "500,u,bag,back,,o1,", "1300,w,hat,view,a,,30"),
    ]
    raw = write_lines(tmp_path / "log.csv", lines)
    preprocess(spec | {"conversion_id": "order"}, raw, tmp_path / "data")
    assert rows(tmp_path / "data", MONEY)[:3] == [(1, 30, 1, 15), (1, 10, 0, 0), (1, 30, 1, 30)]


def test_a_click_s_row_that_is_exported_again_brings_its_refund(tmp_path):
    spec = CLOCK | {"shape": "clicks", "click_id": "id", "click_time": "at", "blank_values": -1}
    spec |= {"conversion_time": "sold", "refund_time": "back", "refund_value": "less"}
    header, data = "id,at,site,sold,amount,back,less", tmp_path / "data"
    first = [header, "a,0,x,50,40,,", "b,1,x,50,-1,,", "c,2,x,50,40,90,10", "d,200,x,,,,"]
    preprocess(spec, write_lines(tmp_path / "1.csv", first), data, until=200)
    second = [header, "a,0,x,50,40,300,", "c,2,x,50,40,350,25", "e,400,x,,,,"]
    append(data, write_lines(tmp_path / "2.csv", second), until=400)
    assert rows(data, MONEY)[:3] == [(1, 40, 0, 0), (1, None, 1, None), (1, 40, 1, 15)]


def test_appending_in_steps_gives_the_refunds_of_preparing_at_once(tmp_path):
    log = sales_log(40, 100)
    whole, grown = tmp_path / "whole", tmp_path / "grown"
    preprocess(SPEC, log, whole, until=end_of(40))
    preprocess(SPEC, log.filter(pl.col("at") <= end_of(8)), grown, until=end_of(8))
    for before, day in ((8, 9), (9, 25), (25, 40)):
        new = log.filter(pl.col("at").is_between(end_of(before) + 1, end_of(day)))
        append(grown, new, until=end_of(day))
    for query in ("from clicks", "select click_id, refund_time_s, value, fate from refunds"):
        assert rows(grown, query) == rows(whole, query)
    limit = pl.min_horizontal(end_of(40), pl.col("at") + 7 * 86_400)
    kept = log.filter(pl.col("bought") <= limit, (pl.col("refunded") > limit).fill_null(True))
    assert rows(whole, "select sum(net_label), sum(net_value) from clicks") == [
        (len(kept), pytest.approx(kept["amount"].sum()))
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"value": None, "blank_values": [0]}, "needs `value`"),
        ({"refund_time": "time"}, "Give only one"),
        ({"refund": [], "refund_value": "amount"}, "needs `refund` or `refund_time`"),
        ({"blank_values": ["free"]}, "list numbers"),
        ({"value": "amuont"}, "amuont"),
    ],
)
def test_a_spec_that_does_not_add_up_is_refused(change, message, tmp_path):
    spec = {key: value for key, value in (JOINED | change).items() if value is not None}
    with pytest.raises(GdfmError, match=message):
        preprocess(spec, orders_log(tmp_path), tmp_path / "data")


def test_the_draft_of_the_refunds_case_gives_its_figures(tmp_path):
    raw = real_slice("../cases/refunds/log")
    preprocess(init(raw, tmp_path / "spec.yaml"), raw, tmp_path / "data")
    query = "select sum(label), sum(value), sum(net_label), sum(net_value) from clicks"
    assert rows(tmp_path / "data", query) == [(300, 14_970, 275, 13_125)]


def test_a_draft_finds_the_money_in_a_click_s_row(tmp_path):
    log = sales_log(30, 200).select(
        "campaign",
        "cpc",
        clicked_at="at",
        bought_at="bought",
        order_refunded_at="refunded",
        price=pl.col("cpc") * 20,
        revenue="amount",
    )
    spec = yaml.safe_load(init(save(log, tmp_path / "a.csv"), tmp_path / "a.yaml").read_text())
    found = [
        spec[key] for key in ("conversion_time", "refund_time", "value", "blank_values", "cost")
    ]
    assert found == ["bought_at", "order_refunded_at", "revenue", [0], "cpc"]
    assert "actions" not in spec and "revenue" not in spec["features"]

    unsold = log.with_columns(bought_at=None, order_refunded_at=None)
    assert (
        "No conversion" in init(save(unsold, tmp_path / "c.csv"), tmp_path / "c.yaml").read_text()
    )

    mixed = log.with_columns(
        currency=pl.when(campaign="dear").then(pl.lit("JPY")).otherwise(pl.lit("EUR"))
    )
    text = init(save(mixed, tmp_path / "b.csv"), tmp_path / "b.yaml").read_text()
    assert "currency varies" in text and "value" not in yaml.safe_load(text)


def test_old_refunds_that_are_sent_again_count_once(tmp_path):
    log = sales_log(30, 100).with_row_index("id").with_columns(pl.col("id").cast(pl.String))
    spec = SPEC | {"click_id": "id", "label_window": "2d"}
    preprocess(spec, log, tmp_path / "once", until=end_of(30))
    preprocess(spec, log, tmp_path / "data", until=end_of(20))
    again = append(tmp_path / "data", log.reverse(), until=end_of(30))
    assert again["appended"]["restated_orders"] == 0
    fates = "select fate = 'counted', count(*) from refunds group by 1 order by 1"
    assert rows(tmp_path / "data", fates) == rows(tmp_path / "once", fates)


def test_amounts_that_cannot_be_added_up_are_named(tmp_path):
    log = sales_log(30, 50).select("campaign", "at", "bought", "refunded", revenue="amount")
    sign = pl.when(campaign="dear").then(pl.lit("¥")).otherwise(pl.lit("$"))
    for name, text, comment in (
        ("a", sign, "currency varies"),
        ("b", pl.lit("EUR "), "Not all of"),
    ):
        spelled = log.with_columns(
            revenue=pl.when(pl.col("revenue") > 0).then(text + pl.col("revenue").cast(pl.String))
        )
        draft = init(save(spelled, tmp_path / f"{name}.csv"), tmp_path / f"{name}.yaml").read_text()
        assert comment in draft and "value" not in yaml.safe_load(draft)
    spec = {key: SPEC[key] for key in SPEC if key != "cost"} | {"value": "revenue"}
    with pytest.raises(GdfmError, match=r"revenue has amounts in \$ and ¥"):
        preprocess(spec, tmp_path / "a.csv", tmp_path / "data")

    log = log.with_columns(back=pl.when(pl.col("bought").is_not_null()).then(1))
    count = log["back"].count() - log["refunded"].count()
    warnings = preprocess(spec | {"refund_value": "back"}, log, tmp_path / "data")["warnings"]
    assert any(
        text.startswith(f"{count} row(s) have a refunded amount but no") for text in warnings
    )
