"""Which rows are conversions, and which columns only restate that. The logs are made up.

Each has the same 1,000 leads: every fifth is won, and the two after it are lost.
"""

import logging
import re
import shlex
from datetime import datetime, timedelta

import polars as pl
import pyarrow as pa
import pytest
import yaml

from gdfm import Log
from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.spec.assignments import parse_fields
from gdfm.pipelines import init, preprocess

from helpers import rows
from plain_log import save

n, created, closed = pl.col("n"), pl.col("created_at"), pl.col("closed_at")
WON, LOST = n % 5 == 0, (n % 5).is_in([1, 2])
LEADS = (
    pl.DataFrame({"n": range(1_000)})
    .with_columns(created_at=datetime(2024, 1, 1) + pl.duration(seconds=n * 6_007))
    .with_columns(
        source=(n % 3).replace_strict({0: "ads", 1: "seo", 2: "mail"}),
        closed_at=created + pl.duration(seconds=600 + (n < 950) * (n * 7_919 % 200_000)),
    )
)
BOUGHT = pl.when(WON).then(closed)
WAIT = pl.when(WON).then(closed).otherwise(created.max() + timedelta(hours=1)) - created


def by_fate(won, lost, still_open):
    def one_of(values):
        return (n // 5 % len(values)).replace_strict(dict(enumerate(values)))

    return pl.when(WON).then(one_of(won)).when(LOST).then(one_of(lost)).otherwise(still_open)


def deals(**columns):
    return LEADS.select(created, "source", pl.when(WON | LOST).then(closed), **columns)


def leads(**columns):
    return LEADS.select(created, "source", **columns)


def drafted(raw, tmp_path, **fields):
    return yaml.safe_load(init(raw, tmp_path / "spec.yaml", fields=fields).read_text())


def counted(raw, tmp_path, **fields):
    spec = drafted(raw, tmp_path, **fields)
    preprocess(spec, raw, tmp_path / "data")
    return spec, rows(tmp_path / "data", "select count(*), count_if(label = 1) from clicks")[0]


OUTCOMES = {
    "is_lost": LOST,
    "lost_reason": by_fate([""], ["price", "timing"], pl.lit("")),
    "success": by_fate(["Y"], ["N"], None),
    "disposition": by_fate(["Sale"], ["No answer", "Not interested"], None),
    "stage": by_fate(["Won", "Onboarding", "Live"], ["Lost"], pl.lit("Demo")),
}


@pytest.mark.parametrize(
    ("name", "is_stated"), [*((name, True) for name in OUTCOMES), ("is_lost", False)]
)
def test_a_plain_outcome_tells_the_closed_apart(name, is_stated, tmp_path):
    log = deals(**{name: OUTCOMES[name]})
    raw = save(log, tmp_path / "log.csv") if is_stated else log
    spec, found = counted(raw, tmp_path, conversion_time="closed_at" if is_stated else None)
    assert found == (1_000, 200)
    assert [*spec["features"]] == ["source"] and spec["lost_time"]


@pytest.mark.parametrize(
    ("name", "values", "answer"),
    [
        ("statecode", by_fate([1], [2], 0), "1"),
        ("stage", by_fate(["Won", "Phase B"], ["Lost"], pl.lit("Demo")), "[Won, Phase B]"),
    ],
)
def test_an_unclear_outcome_is_asked_about(name, values, answer, tmp_path):
    log = deals(**{name: values})
    with pytest.raises(GdfmError, match=f"Which values of {name} .* mean won") as asked:
        drafted(log, tmp_path, conversion_time="closed_at")
    field = shlex.split(str(asked.value))[-1].partition("=")[0]
    assert counted(log, tmp_path, **parse_fields([f"{field}={answer}"]))[1] == (1_000, 200)


def test_the_outcome_of_joined_deals(tmp_path):
    tables = [leads(lead_id=n + 5_000), deals(lead_id=n + 5_000, is_lost=LOST).drop("source")]
    assert counted(tables, tmp_path, conversion_time="closed_at")[1] == (1_000, 200)


def test_a_column_that_open_rows_share_is_no_outcome(tmp_path):
    log = leads(closed_at=BOUGHT, state=(n % 7).replace_strict({0: "NY"}, default="TX"))
    spec = drafted(log, tmp_path, conversion_time="closed_at")
    assert "columns" not in spec and "state" in spec["features"]


@pytest.mark.parametrize(
    ("columns", "fields"),
    [
        (
            {"duration": WAIT.dt.total_seconds(), "converted": WON},
            {"conversion_delay": "duration", "converted": "converted"},
        ),
        ({"T": WAIT.dt.total_seconds() / 86_400, "E": pl.when(WON).then(1)}, {}),
        ({"delay": WAIT, "converted": WON}, {}),
        ({"delay_days": pl.when(WON).then(WAIT).otherwise(timedelta(0))}, {}),
    ],
)
def test_a_duration_on_every_row(columns, fields, tmp_path):
    spec, found = counted(leads(price=9.5 + n % 4, **columns), tmp_path, **fields)
    assert found == (1_000, 200)
    assert spec["label_window"] == "3d" and [*spec["features"]] == ["source", "price"]


def test_a_guessed_flag_takes_no_conversion_away(tmp_path):
    spec, found = counted(leads(bought_at=BOUGHT, label=WON & (n % 50 > 0)), tmp_path)
    assert found == (1_000, 200) and [*spec["features"]] == ["source"]


def test_what_restates_a_later_event_is_no_feature(tmp_path):
    has_cart = WON | LOST
    log = leads(
        bought_at=BOUGHT,
        cart_time=pl.when(has_cart).then(created + timedelta(minutes=5)),
        added_to_cart=has_cart,
        rep=pl.when(has_cart).then((n % 4).cast(str)).otherwise(pl.lit("none")),
        size=has_cart * n * 1.5,
        duration=WAIT.dt.total_seconds() / 3_600,
        price=9.5 + n % 4,
    )
    assert [*drafted(log, tmp_path)["features"]] == ["source", "price"]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"click_time": "created_at", "conversion_time": "bought"},
        {"click_time": "created_at", "conversion_time": "bought", "user": "user_id"},
    ],
)
def test_unnamed_tables_that_share_only_a_user(fields, tmp_path):
    orders = LEADS.filter(WON).select(user_id=n % 501, bought=created + timedelta(minutes=9))
    assert counted([orders, leads(user_id=n % 501)], tmp_path, **fields)[1] == (1_000, 200)


def funnel(*steps):
    reached = (n >= 0, WON | LOST, WON)
    return pl.concat(
        LEADS.filter(rows).select(user_id=n, time=created + timedelta(hours=i), event=pl.lit(step))
        for i, (step, rows) in enumerate(zip(steps, reached, strict=True))
    )


def test_steps_follow_the_data(tmp_path):
    spec = drafted(funnel("install", "registration", "first_deposit"), tmp_path / "a")
    assert (spec["click"], spec["conversion"]) == ("install", "first_deposit")
    with pytest.raises(GdfmError, match=r"is the conversion\? It may be 'kyc'"):
        drafted(funnel("install", "registration", "kyc"), tmp_path)
    spec = drafted(funnel("invited", "registration", "view"), tmp_path, conversion="registration")
    assert spec["click"] == "invited"


def test_conversions_that_all_miss_their_clicks_are_asked_about(tmp_path):
    log = leads(bought_at=pl.when(WON).then(created - timedelta(days=1)))
    with pytest.raises(GdfmError, match=r"None of the 200 conversions .* click_time 'created_at'"):
        drafted(log, tmp_path, conversion_time="bought_at")


@pytest.mark.parametrize(("offset", "zone"), [("+09:00", "Etc/GMT-9"), ("+05:30", "UTC")])
def test_a_fixed_offset_is_drafted_by_its_name(offset, zone, tmp_path):
    zoned = pa.timestamp("us", offset)
    schema = pa.schema({"created_at": zoned, "source": pa.string(), "bought_at": zoned})
    assert drafted(leads(bought_at=BOUGHT).to_arrow().cast(schema), tmp_path)["time_zone"] == zone


def test_listed_features_a_zone_and_the_remarks(caplog):
    log = leads(bought_at=BOUGHT, price=9.5 + n % 4, status=by_fate(["paid", "failed"], [""], None))
    log = log.with_columns(pl.col(pl.Datetime).dt.replace_time_zone("Asia/Tokyo"))
    with caplog.at_level(logging.WARNING):
        found = Log(log, features=["price"])
    assert found.guesses["features"].value == {"price": {"kind": "number", "bins": 32}}
    assert found.guesses["time_zone"].value == "Asia/Tokyo"
    assert found.query("select count_if(label = 1) from clicks").item() == 100
    check, *others = found.remarks
    assert check.startswith("Check status: 100 of 200") and check in caplog.text
    assert re.fullmatch(r"How far .* `complete_until: .*`\.", others[-1])
    assert others[-1] not in caplog.text
    assert all(remark in repr(found) and remark in found._repr_html_() for remark in found.remarks)
