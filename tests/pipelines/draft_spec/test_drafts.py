"""A draft that an expert would sign. The logs are made up, but for those in ../shared/data."""

import random
import re
from datetime import timedelta

import duckdb
import polars as pl
import pytest
import yaml

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import init, preprocess, report
from gdfm.training import train

from helpers import SMALL_NETWORK, real_slice, rows
from plain_log import SPEC, as_events, clicks, counts, joined, save

SOLD = pl.col("bought_at").is_not_null()
N = pl.int_range(pl.len())


def draft(raw, tmp_path):
    text = init(raw, tmp_path / "spec.yaml").read_text()
    return yaml.safe_load(text), " ".join(re.sub(r"(?m)^ *#", "", text).split())


def prepared(spec, raw, tmp_path):
    return preprocess(spec | {"label_window": "3d"}, raw, tmp_path / "data")


def accepted(tmp_path, field):
    """The draft, with the field that it offers."""
    return yaml.safe_load((tmp_path / "spec.yaml").read_text().replace(f"# {field}:", f"{field}:"))


def test_an_id_that_exists_only_after_login_is_passed_over(tmp_path):
    events = (
        as_events(clicks())
        .rename({"user": "device_id"})
        .with_columns(
            user_id=pl.when(what="buy").then("u" + pl.col("device_id")),
            item="sku" + pl.col("device_id").str.tail(1),
        )
    )
    raw = save(events, tmp_path / "log.csv")
    spec, notes = draft(raw, tmp_path)
    assert (spec["user"], spec["item"]) == ("device_id", "item")
    assert "user_id is blank on more rows" in notes
    assert counts(prepared(spec, raw, tmp_path)) == (1_500, 300)
    with pytest.raises(GdfmError, match="user_id is blank on most of one of them"):
        init(events.select("at", "what", "user_id", "campaign"), tmp_path / "other.yaml")


def test_neither_a_campaign_nor_a_count_is_an_item(tmp_path):
    events = as_events(clicks()).with_columns(
        campaign=pl.when(what="buy").then(pl.lit("direct")).otherwise("campaign"),
        item_count=N % 4,
        product_id=pl.when(what="view").then(N % 50),
    )
    spec, _ = draft(events, tmp_path)
    assert "item" not in spec and spec["history"] == ["user"]
    assert counts(prepared(spec, events, tmp_path)) == (1_500, 300)


def test_a_log_of_only_users_and_behaviours_is_drafted(tmp_path):
    events = as_events(clicks()).drop("campaign")
    assert counts(prepared(draft(events, tmp_path)[0], events, tmp_path)) == (1_500, 300)


def test_ids_with_other_names_are_found_by_their_values(tmp_path):
    number = pl.col("user").str.slice(1).cast(int)
    events = as_events(clicks()).with_columns(kunde=number % 97, tour_id=number % 89).drop("user")
    spec, _ = draft(events, tmp_path)
    assert (spec["user"], spec["item"]) == ("kunde", "tour_id")


@pytest.mark.parametrize("nobody", [None, "0", "unknown"])
def test_a_placeholder_user_joins_nothing(nobody, tmp_path):
    has_none = pl.col("user").str.slice(1).cast(int) % 3 == 0
    events = as_events(clicks()).with_columns(
        user=pl.when(has_none).then(pl.lit(nobody)).otherwise("user")
    )
    raw = save(events, tmp_path / "log.csv")
    spec, _ = draft(raw, tmp_path)
    manifest = prepared(spec, raw, tmp_path)
    assert spec["blank_ids"] == [nobody or ""]
    assert (*counts(manifest), manifest["summary"]["conversions_without_id"]) == (1_500, 200, 100)


@pytest.mark.parametrize("shape", ["clicks", "events", "joined"])
def test_failed_orders_are_left_out_and_refunded_ones_pointed_at(shape, tmp_path):
    log = clicks()
    statuses = {0: "Refunded", 1: "Failed", 2: "cancelled "}
    status = (N % 5).replace_strict(statuses, default="paid")
    views, sales = joined(log)
    sales = sales.with_columns(status=status)
    tables = {
        "clicks": {"log": log.join(sales, "click_id", "left").drop("bought_at_right")},
        "joined": {"clicks": views, "sales": sales},
        "events": {
            "log": as_events(log).with_columns(status=pl.when(what="buy").then(status)),
        },
    }[shape]
    raw = [save(table, tmp_path / f"{name}.csv") for name, table in tables.items()]
    spec, notes = draft(raw, tmp_path)
    assert "120 of 300 conversions that were read are cancelled or failed, and are left" in notes
    assert "Check status: 60 of 300 conversions that were read are refunded" in notes
    assert counts(prepared(spec, raw, tmp_path)) == (1_500, 180)


def test_an_offered_line_leaves_the_refunded_out(tmp_path):
    views, sales = joined(clicks())
    sales = sales.with_columns(
        status=(N % 5).replace_strict({0: "refunded", 1: "cancelled"}, default="active")
    )
    raw = [save(views, tmp_path / "clicks.csv"), save(sales, tmp_path / "sales.csv")]
    spec, _ = draft(raw, tmp_path)
    assert counts(prepared(spec, raw, tmp_path)) == (1_500, 300)  # a subscription was sold
    assert counts(prepared(accepted(tmp_path, "where"), raw, tmp_path)) == (1_500, 180)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_kinds_and_what_is_left_out(suffix, tmp_path):
    rng, log = random.Random(0), clicks()
    tags = pl.Series([rng.sample("abcdefg", rng.randrange(1, 4)) for _ in range(len(log))])
    log = log.with_columns(
        nb_clicks_1week=N % 41 - 1,
        seen_earlier=pl.Series([int(rng.expovariate(0.4)) for _ in range(len(log))]),
        nights=N % 6,
        advertiser=N % 31,
        event_date=pl.col("clicked_at").dt.strftime("%Y%m%d").cast(int),
        day_number=pl.col("clicked_at").dt.ordinal_day(),
        day_of_week=pl.col("clicked_at").dt.weekday(),
        click_hour=pl.col("clicked_at").dt.hour(),
        tags=tags.list.join("|") if suffix == ".csv" else tags,
        # Not every sale has it, and some rows that have it lack their time.
        product_price=pl.when(SOLD & (N % 4 > 0) | (N % 150 == 1)).then(N / 7).otherwise(0),
        customer_id=pl.when(SOLD).then(N % 200),
    )
    spec, notes = draft(save(log, tmp_path / f"log{suffix}"), tmp_path)
    assert {name: feature["kind"] for name, feature in spec["features"].items()} == {
        **dict.fromkeys(["campaign", "country", "advertiser", "day_of_week"], "category"),
        **dict.fromkeys(["nb_clicks_1week", "seen_earlier", "nights"], "number"),
        "tags": "list",
    }
    assert "Left out customer_id: it tells whether the click converted" in notes
    assert spec["value"] == "product_price"
    assert spec["time_features"] == ["hour", "weekday"] and "history" not in spec


@pytest.mark.parametrize("kind", ["number", "category", "text"])
def test_validation_warns_of_an_amount_that_only_sales_have(kind, tmp_path):
    log = clicks(6_000, gap_s=203).with_columns(
        price=pl.when(SOLD & (N % 3 > 0)).then(N / 7).otherwise(0)
    )
    spec = SPEC | {"features": {"price": kind, "campaign": "category"}, "label_window": "1d"}
    assert "The label is given away by price." in preprocess(spec, log, tmp_path)["warnings"]


@pytest.mark.parametrize(
    ("name", "unit", "size_s", "none"),
    [("conversion_delay", "seconds", 1, -1), ("hours_to_booking", "hours", 3_600, 0)],
)
def test_a_delay_and_its_flag(name, unit, size_s, none, tmp_path):
    delay = (pl.col("bought_at") - pl.col("clicked_at")).dt.total_seconds() / size_s
    log = (
        clicks().with_columns(delay.fill_null(none).alias(name), is_booking=SOLD).drop("bought_at")
    )
    spec, _ = draft(log, tmp_path)
    assert (spec["conversion_delay"], spec["delay_unit"]) == (name, unit)
    assert spec["converted"] == "is_booking" and set(spec["features"]) == {"campaign", "country"}
    assert counts(prepared(spec, log, tmp_path)) == (1_500, 300)
    with pytest.raises(
        GdfmError, match="'is_booking' says whether a click converted, but not when"
    ):
        init(log.drop(name), tmp_path / "other.yaml")


def test_the_window_follows_the_delays_of_a_short_log(tmp_path):
    log = clicks(gap_s=200)
    spec, notes = draft(log, tmp_path)
    assert (spec["label_window"], spec["pretraining"]) == ("2d", "28h")
    assert "its metrics need more than 5.2 d" in notes and "1.7 d more" in notes
    assert counts(preprocess(spec, log, tmp_path / "data")) == (1_500, 300)


@pytest.mark.parametrize("form", ["hour", "spreadsheet", "date"])
def test_vague_times_are_drafted(form, tmp_path):
    times, log = pl.col("clicked_at", "bought_at"), clicks()
    spelled = {
        "hour": times.dt.strftime("%F %R").str.head(-3),
        "spreadsheet": times.dt.epoch("s") / timedelta(days=1).total_seconds() + 25_569,
        "date": pl.col("bought_at").dt.strftime("%F"),
    }
    raw = save(log.with_columns(spelled[form], salary=40_000 + N * 7 % 9_000), tmp_path / "log.csv")
    spec, _ = draft(raw, tmp_path)
    assert counts(prepared(spec, raw, tmp_path)) == (1_500, 300)


def to_a_model(name, tmp_path):
    raw = real_slice(name)
    spec, _ = draft(raw, tmp_path)
    manifest = preprocess(tmp_path / "spec.yaml", raw, tmp_path / "data")
    assert not [warning for warning in manifest["warnings"] if "given away" in warning]
    assert report(tmp_path / "data").is_file()
    metrics = train(tmp_path / "data", tmp_path / "run", method="pretrain", settings=SMALL_NETWORK)
    return raw, spec, counts(manifest), metrics["auc"]


def test_criteo_search_unedited(tmp_path):
    raw, spec, found, auc = to_a_model("criteo_search.parquet", tmp_path)
    assert not {"product_price", "SalesAmountInEuro", "Sale"} & set(spec["features"])
    assert spec["features"]["nb_clicks_1week"]["kind"] == "number"
    assert (spec["label_window"], spec["history"]) == ("30d", ["user_id"])
    sales = "count(*) filter (time_delay_for_conversion between 0 and 30 * 86400)"
    assert [found] == duckdb.execute(f"select count(*), {sales} from '{raw}'").fetchall()
    assert 0.65 < auc < 0.8


def test_the_ga4_funnel_unedited(tmp_path):
    raw, spec, found, auc = to_a_model("ga4_funnel.parquet", tmp_path)
    assert "item" not in spec and (spec["click"], spec["label_window"]) == ("session_start", "2h")
    counted = f"""
        with events as (select *, event_timestamp // 1000000 as s from '{raw}'),
        sessions as (from events where event_name = 'session_start'),
        orders as (
            from events where event_name = 'purchase'
            qualify coalesce(transaction_id, '(not set)') = '(not set)'
                or 1 = row_number() over (partition by transaction_id, user_pseudo_id order by s)
        )
        select (select count(*) from sessions), count(distinct (user_pseudo_id, started))
        from (
            select *, (
                select max(s) from sessions
                where sessions.user_pseudo_id = orders.user_pseudo_id and sessions.s <= orders.s
            ) as started
            from orders
        ) where s - started <= 7200
    """
    assert [found] == duckdb.execute(counted).fetchall()
    assert 0.6 < auc < 0.85


def test_leads_among_the_sales_are_actions(tmp_path):
    views, sales = joined(clicks())
    kinds = pl.when(N % 3 == 0).then(pl.lit("Closed Won")).otherwise(pl.lit("Qualified Lead"))
    raw = {"clicks": views, "uploads": sales.with_columns(kinds.alias("Conversion Name"))}
    spec, _ = draft(raw, tmp_path)
    assert spec["actions"] == {"qualified_lead": "qualified lead"}
    assert counts(prepared(spec, raw, tmp_path)) == (1_500, 100)


def test_a_time_that_every_row_has_is_no_conversion(tmp_path):
    log = clicks().with_columns(
        check_out=pl.col("clicked_at") + timedelta(days=20), is_booking=SOLD
    )
    with pytest.raises(GdfmError, match="'is_booking' says whether a click converted"):
        draft(log.drop("bought_at"), tmp_path)
    with pytest.raises(GdfmError, match="only the sales"):
        draft(log.filter(SOLD), tmp_path)
    assert "300 of 300 clicks convert." in preprocess(SPEC, log.filter(SOLD), tmp_path)["warnings"]


def test_a_session_stands_in_for_a_user_and_a_blank_behaviour_is_ignored(tmp_path):
    events = (
        as_events(clicks())
        .rename({"user": "session", "what": "event"})
        .with_columns(
            pl.col("event").replace({"view": "Product Viewed", "buy": "Order Completed"}),
            aid=pl.col("session").str.slice(1).cast(int) % 37,
        )
    )
    events = pl.concat([events, events.head(400).with_columns(event=None)], how="vertical_relaxed")
    raw = save(events, tmp_path / "log.jsonl")
    spec, _ = draft(raw, tmp_path)
    assert (spec["user"], spec["item"], spec["ignore"]) == ("session", "aid", [""])
    manifest = prepared(spec, raw, tmp_path)
    assert (*counts(manifest), manifest["accounting"]["ignored"]) == (1_500, 300, 400)


def test_conversion_rows_that_repeat_their_click_s_time_are_events(tmp_path):
    log = clicks().rename({"clicked_at": "click_time", "click_id": "idfa"})
    events = pl.concat(
        [
            log.with_columns(kind=pl.lit("click"), created_at="click_time", bought_at=None),
            log.filter(SOLD).with_columns(kind=pl.lit("install"), created_at="bought_at"),
        ],
        how="vertical_relaxed",
    )
    raw = save(events.rename(lambda name: f"{{{name}}}"), tmp_path / "log.csv")
    assert counts(prepared(draft(raw, tmp_path)[0], raw, tmp_path)) == (1_500, 300)


def test_a_german_spreadsheet(tmp_path):
    log = clicks()
    sheet = log.select(
        Klickdatum=pl.col("clicked_at").dt.strftime("%d.%m.%Y"),
        Klickzeit=pl.col("clicked_at").dt.strftime("%T"),
        Kaufdatum=pl.col("bought_at").dt.strftime("%d.%m.%Y"),
        Kaufzeit=pl.col("bought_at").dt.strftime("%T"),
        Preis="0," + (N % 89 + 10).cast(str) + " €",
        Kundennummer=pl.when(N % 3 > 0).then(pl.lit("a99f")).otherwise((N % 700).cast(str)),
        orders=SOLD.sum().over(N % 700),
        Land="country",
    ).write_csv(separator=";")
    (raw := tmp_path / "log.csv").write_text(sheet, encoding="cp1252")
    with pytest.raises(GdfmError, match="is not UTF-8"):
        draft(raw, tmp_path)
    raw.write_text(sheet, encoding="utf-8")
    spec, notes = draft(raw, tmp_path)
    assert (spec["history"], spec["blank_ids"]) == (["Kundennummer"], ["a99f"])
    assert spec["features"]["Preis"]["kind"] == "number" and "Left out orders" in notes
    prepared(spec, raw, tmp_path)
    delays_s = (log["bought_at"] - log["clicked_at"]).dt.total_seconds().to_list()
    assert [s for (s,) in rows(tmp_path / "data", "select delay_s from delays")] == delays_s
