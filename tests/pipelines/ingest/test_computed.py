"""The spec's `columns`, `where` and `unnest`, against values worked out on paper."""

import json
from datetime import timedelta

import duckdb
import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.spec.loading import load_spec
from gdfm.pipelines import append, preprocess, validate
from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.ingest.computed.sandbox import sandbox
from gdfm.pipelines.ingest.reading import read_log
from gdfm.pipelines.sources.source import local_source

from helpers import rows, stored_tables, write_lines
from plain_log import CLOCK, FIRST, JOINED, SPEC, clicks, counts, joined, save

FORMATS = [".csv", ".jsonl", ".parquet"]


@pytest.fixture
def compute(tmp_path):
    """The values of one expression over a file, and the details of the rows that fail."""

    def run(sql, path, kind="text", **more):
        fields = SPEC | {"features": {"x": kind}} | more
        columns = {"clicked_at": "'2024-03-01 10:00'", "bought_at": "null"}
        spec = load_spec(fields | {"columns": columns | more.get("columns", {}) | {"x": sql}})
        with open_engine(tmp_path) as engine:
            [parsed] = [
                file.typed(chunk.split(), spec)
                for file, chunk in read_log(engine, local_source(path), spec)
            ]
        return parsed.rows["x"].to_list(), parsed.faults["detail"].to_list()

    return run


GOODS = pl.DataFrame(
    {
        "price": [9.5, 100.0, None],
        "Qty": [2, 15, 3],
        "zip": ["01234", "99999", None],
        "paid": [True, False, None],
        "at": [FIRST, FIRST + timedelta(hours=25), None],
    }
)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("price * qty", ["19", "1500", None]),
        ("coalesce(price, 0) + 1", ["10.5", "101", "1"]),
        ("price > qty", ["true", "true", None]),  # as text, '100.0' is below '15'
        ("greatest(price, qty)", ["9.5", "100", "3"]),
        ("qty // 2", ["1", "7", "1"]),
        ("qty in (2, 3)", ["true", "false", "true"]),
        ("left(zip, 2)", ["01", "99", None]),
        ("concat(zip, '-', round(price)::int)", ["01234-10", "99999-100", "-"]),
        ("case when paid then 'yes' else zip end", ["yes", "99999", None]),
        ('hour("at" + interval 2 hour)', ["2", "3", None]),
        ("strftime(\"at\", '%d') || zip", ["0101234", "0299999", None]),
        ("\"at\" >= '2024-03-02'", ["false", "true", None]),
        ("coalesce(gone, zip)", ["01234", "99999", None]),
        ("list_sum([n * 2 for n in range(qty) if n < 3])", ["2", "6", "6"]),
    ],
)
def test_an_expression_gives_the_same_in_every_format(compute, tmp_path, suffix, sql, expected):
    assert compute(sql, save(GOODS, tmp_path / f"log{suffix}")) == (expected, [])


def test_numbers_keep_the_file_s_decimal_mark_on_the_way_in_only(compute, tmp_path):
    path = write_lines(tmp_path / "log", ["a;b", "1,5;1.000", "2,468;1"])
    assert compute("a * b / 2", path, "number", decimal=",") == ([750, 1.234], [])
    assert compute("coalesce(c, a)", path, "number", decimal=",") == ([1.5, 2.468], [])


def test_a_column_may_replace_one_that_it_reads_and_feed_the_next(compute, tmp_path):
    path = write_lines(tmp_path / "log", ["cents,b", "1500,1", "1550,1"])
    assert compute("cents // 10", path, columns={"cents": "cents / 100"}) == (["1", "1.55"], [])


@pytest.mark.parametrize("sql", ["a + 1", "a::int + 1"])
def test_a_row_that_fails_is_a_bad_row_and_the_others_stand(compute, tmp_path, sql):
    values, [detail] = compute(sql, write_lines(tmp_path / "log", ["a,b", "1,x", "oops,x", "3,x"]))
    assert values == ["2", "4"]
    assert detail.startswith("columns.x cannot be worked out from a 'oops'")


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_structs_and_lists_are_reached_as_in_a_warehouse(compute, tmp_path, suffix):
    params = [[{"key": "page", "value": {"text": "/a"}}, {"key": "n", "value": {"text": "1"}}], []]
    log = pl.DataFrame({"device": [{"os": "iOS"}, {"os": None}], "params": params})
    path = save(log, tmp_path / f"log{suffix}")
    assert compute("lower(device.os)", path) == (["ios", None], [])
    assert compute("len(params)", path) == (["2", "0"], [])
    for sql in (
        "(select p.value.text from unnest(params) as _(p) where p.key = 'page')",
        "list_filter(params, lambda p: p.key = 'page')[1].value.text",
    ):
        assert compute(sql, path) == (["/a", None], [])


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("(select content from read_text('{folder}/secret'))", "no table or file"),
        ("(select max(column0) from '{folder}/secret')", "no table or file"),
        ("(select count(*) from cells)", "no table or file"),
        ("(with t as (select 1) from t)", "its own row"),
        ("1; copy (select 1) to '{folder}/written'", "expression"),
        ("1 from range(3)", "one expression"),
        ("1, 2", "one expression"),
        ("getenv('HOME')", "the same value every time"),
        ("current_setting('home_directory')", "the same value every time"),
        ("random()", "the same value every time"),
        ("current_date", "the same value every time"),
        ("lag(qty) over ()", "its own row"),
        ("columns(*)", "its own row"),
        ("unnest([1, 2])", "one value for a row"),
        ("sum(qty)", "cannot be worked out"),
        ("nosuch(qty)", "nosuch does not exist"),
        ("qty +", "not an SQL expression"),
        ("prise * 2", "no column 'prise'. Did you mean 'price'"),
        ("-" * 900 + "(" * 900 + "1", "SQL expression|one expression"),
    ],
    ids=lambda text: text[:30],
)
def test_sql_that_goes_beyond_its_row_is_refused(compute, tmp_path, sql, cause):
    (tmp_path / "secret").write_text("secret")
    with pytest.raises(GdfmError, match=cause):
        compute(sql.format(folder=tmp_path), save(GOODS, tmp_path / "log.parquet"))
    assert not (tmp_path / "written").exists()


def test_the_database_itself_reaches_no_file(tmp_path):
    (tmp_path / "secret").write_text("secret")
    for sql in (f"from read_text('{tmp_path}/secret')", "set enable_external_access = true"):
        with pytest.raises(duckdb.Error), sandbox().cursor() as cursor:
            cursor.execute(sql).fetchall()


@pytest.mark.parametrize("suffix", FORMATS)
def test_where_leaves_rows_out_without_calling_them_bad(tmp_path, suffix):
    log = clicks().with_columns(pl.col("clicked_at").cast(pl.String))
    log = log.with_columns(
        clicked_at=pl.when(pl.col("country") == "FR").then(None).otherwise("clicked_at")
    )
    spec = SPEC | {"where": "country <> 'FR'"}
    manifest = preprocess(spec, save(log, tmp_path / f"log{suffix}"), tmp_path / "data")
    assert counts(manifest) == (1_000, 200)
    assert (manifest["accounting"]["left_out"], manifest["accounting"]["quarantined"]) == (500, 0)


def test_each_part_of_a_joined_log_s_where_goes_to_the_files_with_its_columns(tmp_path):
    ads, sales = joined(clicks())
    sales = sales.with_columns(status=pl.Series(["rejected", "ok", "ok", "ok", "ok"] * 60))
    spec = JOINED | {"where": "status <> 'rejected' and campaign <> 'none'"}
    assert counts(preprocess(spec, [ads, sales], tmp_path / "data")) == (1_500, 240)
    with pytest.raises(GdfmError, match=r"No file has the columns of.*statuss"):
        preprocess(spec | {"where": "statuss = 'ok'"}, [ads, sales], tmp_path / "other")
    renamed = {"later": sales.rename({"status": "state"})}
    with pytest.raises(GdfmError, match=r"later lacks a column of .*status"):
        append(tmp_path / "data", renamed, until="30d")


def funnel():
    """Each user views two items, and every third buys the second and one that was not viewed."""
    events = []
    for n in range(300):
        at = FIRST + timedelta(hours=n)
        viewed = [{"id": f"i{n % 9}", "price": 1.5}, {"id": "both", "price": 2.0}]
        events.append({"at": at, "who": f"u{n}", "what": "view", "items": viewed})
        events.append({"at": at, "who": f"u{n}", "what": "scroll", "items": [] if n % 2 else None})
        if n % 3 == 0:
            bought = [viewed[1], {"id": "new", "price": None}]
            events.append(
                {"at": at + timedelta(hours=1), "who": f"u{n}", "what": "buy", "items": bought}
            )
    return pl.DataFrame(events)


EVENTS = CLOCK | {
    "shape": "events",
    "event_time": "at",
    "user": "who",
    "behaviour": "what",
    "click": "view",
    "conversion": "buy",
    "ignore": "scroll",
}
BY_ITEM = EVENTS | {
    "unnest": "items",
    "item": "items.id",
    "columns": {"cents": "items.price * 100"},
    "features": {"cents": "number"},
    "segments": ["cents"],
}


@pytest.mark.parametrize("suffix", FORMATS)
def test_unnest_gives_a_row_for_each_element(tmp_path, suffix, in_small_pieces):
    log = funnel()
    if suffix == ".csv":
        log = log.with_columns(items=pl.Series(map(json.dumps, log["items"].to_list())))
    manifest = preprocess(BY_ITEM, save(log, tmp_path / f"log{suffix}"), tmp_path / "data")
    fates = {fate: n for fate, n in manifest["accounting"].items() if n and fate != "heading"}
    assert fates == {"click": 600, "action": 100, "action_without_click": 100, "ignored": 300}
    by_price = "select cents, count(*), count(*) filter (delay_s >= 0) from delays group by 1"
    assert sorted(rows(tmp_path / "data", by_price)) == [(150, 300, 0), (200, 300, 100)]
    assert validate(tmp_path / "data")["checks"]


def test_a_bad_element_is_quarantined_with_its_line_and_a_grown_file_adds_only_its_end(tmp_path):
    lines = funnel().write_ndjson().splitlines()
    lines[0] = lines[0].replace('"i0"', "null")
    lines[3] = json.dumps(json.loads(lines[3]) | {"items": "none of them"})
    path = write_lines(tmp_path / "log.jsonl", lines[:350])
    preprocess(BY_ITEM, path, tmp_path / "data", until="149h")
    append(tmp_path / "data", write_lines(path, lines), until="30d")
    preprocess(BY_ITEM, path, tmp_path / "whole", until="30d")
    assert rows(tmp_path / "data", "select line, text from quarantine") == [
        (1, lines[0]),
        (4, lines[3]),
    ]
    assert stored_tables(tmp_path / "data")["clicks"] == stored_tables(tmp_path / "whole")["clicks"]


def test_a_computed_list_can_be_unnested(tmp_path):
    log = clicks().with_columns(ads=pl.lit("a|b"))
    spec = SPEC | {"columns": {"ad": "string_split(ads, '|')"}, "unnest": "ad"}
    preprocess(spec | {"features": {"ad": "text"}}, log, tmp_path / "data")
    assert rows(tmp_path / "data", "select ad from delays order by click_id limit 3") == [
        ("a",),
        ("b",),
        ("a",),
    ]


def test_a_misspelt_field_of_the_elements_is_refused(tmp_path):
    with pytest.raises(GdfmError, match=r"No row has the field 'items\.prize'"):
        preprocess(BY_ITEM | {"columns": {"cents": "items.prize"}}, funnel(), tmp_path / "data")


@pytest.mark.parametrize(("attribution", "place"), [("last", 1), ("first", 0)])
def test_without_an_item_an_action_goes_to_a_click_of_its_user(tmp_path, attribution, place):
    log = funnel().explode("items", empty_as_null=True).unnest("items")
    spec = EVENTS | {"features": {"price": "text"}, "attribution": attribution}
    manifest = preprocess(spec, log, tmp_path / "data")
    assert (*counts(manifest), manifest["accounting"]["repeat"]) == (600, 100, 100)
    converted = "select distinct price from delays where delay_s >= 0"
    assert rows(tmp_path / "data", converted) == [(("1.5", "2.0")[place],)]


@pytest.mark.parametrize("suffix", FORMATS)
def test_times_without_a_zone_and_intervals(compute, tmp_path, suffix):
    times = pl.DataFrame({"t": [FIRST.replace(tzinfo=None)]}).with_columns(
        u=pl.col("t") + timedelta(hours=25)
    )
    path = save(times, tmp_path / f"log{suffix}")
    assert compute("epoch(t at time zone 'Asia/Tokyo')", path, "number")[0] == [
        FIRST.timestamp() - 9 * 3_600
    ]
    delayed = SPEC | {"conversion_time": None, "conversion_delay": "lag"}
    log = save(clicks(), tmp_path / f"clicks{suffix}")
    spec = delayed | {"columns": {"lag": "bought_at - clicked_at"}}
    assert counts(preprocess(spec, log, tmp_path / "data")) == (1_500, 300)
    with pytest.raises(GdfmError, match="cannot use age"):
        compute("year(age(t))", path)


def test_an_odd_list_spoils_only_its_own_row(compute, tmp_path):
    lists = [[{"sku": "a", "": 1}], ["x"], [{"sku": 2**63 + 1}, {"sku": "b"}], []]
    path = write_lines(tmp_path / "log", [json.dumps({"items": items}) for items in lists])
    values, faults = compute("items.sku", path, unnest="items")
    assert values == ["a", str(2**63 + 1), "b", None]
    assert faults == ["items is not a list of like elements"]


def test_a_sparse_file_may_lack_the_field_of_a_condition_that_keeps_blanks(tmp_path):
    views, sales = joined(clicks())
    marked = sales[:100].with_columns(status=pl.lit("rejected"))
    raw = [views, save(marked, tmp_path / "a.jsonl"), save(sales[100:], tmp_path / "b.jsonl")]
    spec = JOINED | {"where": "status is distinct from 'rejected'"}
    assert counts(preprocess(spec, raw, tmp_path / "data")) == (1_500, 200)
    with pytest.raises(GdfmError, match=r"b\.jsonl lacks a column"):
        preprocess(JOINED | {"where": "status = 'paid'"}, raw, tmp_path / "data")
