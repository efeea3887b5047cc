"""Wide decimals, and times that bring their own zone or format."""

from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.spec.loading import load_spec
from gdfm.pipelines import preprocess
from gdfm.pipelines.ingest.rows import type_texts
from gdfm.pipelines.ingest.times import fitting_formats, to_seconds

from helpers import rows, write_lines
from plain_log import EVENTS, JOINED, SPEC

NOON = datetime(2024, 3, 14, 12, tzinfo=UTC)
NOON_S = int(NOON.timestamp())
BIGNUMERIC, NUMERIC = pa.decimal256(76, 38), pa.decimal128(38, 9)


def decimals(values, kind):
    return pa.array([None if value is None else Decimal(value) for value in values], kind)


@pytest.mark.parametrize(
    ("kind", "digits", "columns"),
    [
        (BIGNUMERIC, 38, {}),
        (BIGNUMERIC, 38, {"click_id": "coalesce(click_id, id)", "cost": "cost * 1"}),
        (NUMERIC, 29, {}),
        (pa.decimal128(22, 3), 19, {}),
    ],
)
def test_decimal_ids_keep_every_digit_and_join_text(tmp_path, kind, digits, columns):
    ids = [10 ** (digits - 1) + n for n in range(3)] + [0]
    clicks = {"click_id": decimals(ids, kind), "clicked_at": [NOON] * 4}
    clicks |= {"campaign": decimals(ids, kind), "cost": decimals(["0.25", 100, None, 0], kind)}
    pq.write_table(pa.table(clicks), tmp_path / "clicks.parquet")
    sales = [f"{ids[n]},2024-03-14 12:0{n}:00" for n in (1, 3)]
    write_lines(tmp_path / "sales.csv", ["click_id,bought_at", *sales])
    spec = JOINED | {"features": {"campaign": "category"}, "cost": "cost", "columns": columns}
    preprocess(spec, tmp_path / "*.*", tmp_path / "data")
    query = "select raw_click_id, campaign, delay_s, cost from delays order by click_id"
    texts = list(map(str, ids))
    right = zip(texts, texts, [None, 60, None, 180], [0.25, 100, None, 0], strict=True)
    assert rows(tmp_path / "data", query) == list(right)


def test_wide_decimals_inside_a_list(tmp_path):
    item = pa.list_(pa.struct({"id": BIGNUMERIC, "price": BIGNUMERIC}))
    first, second = ({"id": Decimal(10**30 + n), "price": Decimal("19.99")} for n in (1, 2))
    log = {"at": [NOON] * 2, "user": ["u"] * 2, "what": ["view", "buy"], "campaign": ["a"] * 2}
    log["items"] = pa.array([[first, second], [first]], item)
    pq.write_table(pa.table(log), tmp_path / "log.parquet")
    spec = EVENTS | {"unnest": "items", "item": "items.id", "value": "items.price"}
    preprocess(spec, tmp_path / "log.parquet", tmp_path / "data")
    found = rows(tmp_path / "data", 'select "items.id", value from delays order by 1')
    assert found == [(str(10**30 + 1), 19.99), (str(10**30 + 2), None)]


@pytest.mark.parametrize(
    ("time_format", "texts"),
    [
        ("iso", ["2024-03-14 05:00:00 America/Los_Angeles", "2024-03-14T17:00:00 Etc/GMT-5"]),
        ("%m/%d/%Y %I:%M:%S %p", ["03/14/2024 5:30:00 PM+0530", "3/14/2024 12:00:00 PM GMT"]),
        (
            "%d.%m.%Y %H:%M",
            ["14.03.2024 09:00 America/Argentina/Cordoba", "14.03.2024 7:00 -05:00"],
        ),
    ],
)
def test_a_time_s_own_zone_overrides_the_file_s(time_format, texts):
    assert to_seconds(pl.Series(texts), time_format, "Asia/Tokyo").to_list() == [NOON_S] * 2


def test_a_zone_in_doubt_is_not_guessed():
    texts = [f"2024-03-14 05:00:00 {zone}" for zone in ("CST", "Mars/Olympus", "posix/UTC")]
    texts.append("2024-03-10 02:30:00 America/Chicago")  # the clocks skipped it
    assert not to_seconds(pl.Series(texts), "iso", "UTC").count()


def test_a_draft_finds_the_same_format_for_times_with_zones():
    texts = pl.Series([f"03/{day}/2024 17:00:00" for day in range(10, 30)])
    assert fitting_formats(texts + " +0500") == fitting_formats(texts) != []


def test_each_time_takes_the_first_format_that_reads_it():
    spec = load_spec(SPEC | {"time_format": ["iso", "%d.%m.%Y %H:%M:%S", "%d.%m.%Y"]})
    bought = pl.Series(["14.03.2024 12:00:00", "2024-03-14 12:00:00", "14.03.2024", "03/14/2024"])
    texts = {"clicked_at": pl.Series(["2024-03-01"] * 4), "bought_at": bought, "campaign": bought}
    parsed = type_texts(texts, spec, spec.raw_columns)
    assert parsed.rows["conversion_time_s"].to_list() == [NOON_S, NOON_S, NOON_S + 43_199]
    assert "not an ISO 8601 time or a time like %d.%m.%Y %H" in parsed.faults["detail"].item()


ADJUSTED = JOINED | {"behaviour": "kind", "conversion": "sale", "conversion_id": "order"}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (SPEC | {"time_format": ["seconds", "iso"]}, "time_format: a list may hold only"),
        (ADJUSTED | {"retract": "x", "conversion_id": None}, "retract: needs `conversion_id`"),
        (ADJUSTED | {"retract": "Sale"}, "retract: 'sale' stands for something else"),
        (ADJUSTED | {"restate": "x"}, "restate: needs `value`"),
    ],
)
def test_a_spec_that_cannot_work_is_refused(spec, message):
    with pytest.raises(GdfmError, match=message):
        load_spec(spec)
