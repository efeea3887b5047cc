"""The spec's `deleted`: marked versions, tombstones, and rows that come back."""

import sqlite3
from contextlib import closing

import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, preprocess, rebuild

from helpers import rows, write_lines
from plain_log import save

DAY = 86_400
START = 1_709_251_200
END = START + 200 * DAY  # so the deletions come long after W + 90 days
COMMON = {"time_format": "seconds", "label_window": "1d", "pretraining": "1d", "deleted": "gone"}
COMMON |= {"where": "status is distinct from 'rejected'"}
CLICKS = COMMON | {"shape": "clicks", "click_id": "id", "click_time": "at"}
CLICKS |= {"conversion_time": "sold"}
JOINED = CLICKS | {"shape": "joined", "conversion_id": "order", "value": "amount"}
NAMES = ["id", "at", "sold", "order", "sku", "amount", "status", "gone", "written"]
TYPES = dict.fromkeys(NAMES, pl.Int64) | dict.fromkeys(["id", "order", "sku", "status"], pl.String)
TYPES["gone"] = pl.Boolean

# Each record's three versions: its row, that row marked, a tombstone, or its order rejected.
STORIES = {
    "kept": ("row", None, None),
    "marked": ("row", "marked", None),
    "buried": ("row", "tombstone", None),
    "zeroed": ("row", "zeros", None),
    "unmarked": ("row", "marked", "row"),
    "unburied": ("row", "tombstone", "row"),
    "twice": ("row", "row", "tombstone"),
    "never seen": (None, "tombstone", None),
}
STANDING = ["kept", "unburied", "unmarked"]
LABELS = "select id, coalesce(delay_s >= 0, false) from delays where id <> 'last' order by id"


def versions(step, key="id"):
    found = []
    for place, (name, story) in enumerate(STORIES.items()):
        at, written = START + 60 * place, END + step
        row = {"id": name, "at": at, "sold": at + 9, "order": name, "sku": "a", "amount": 10}
        row |= {"gone": False, "written": written}
        kinds = {
            "row": row,
            "marked": row | {"gone": True},
            "tombstone": {key: name, "gone": True},
            "zeros": {key: name, "gone": True, "at": 0, "sold": 0, "amount": 0},
        }
        found += [kinds[story[step]]] if story[step] else []
    return found


def table(found, *names):
    return pl.DataFrame(found, TYPES).select(names or NAMES)


def load(spec, deliveries, tmp_path):
    """Load each delivery's tables in turn, as files."""
    data = tmp_path / "data"
    for number, tables in enumerate(deliveries):
        paths = [save(t, tmp_path / f"{number}-{n}.csv") for n, t in enumerate(tables)]
        if number:
            append(data, paths, until=END + 9)
        else:
            preprocess(spec, paths, data, until=END + 9)
    return data


def grouped(steps, loads):
    return steps if loads == 3 else [[pl.concat(kind) for kind in zip(*steps, strict=True)]]


LAST = [{"id": "last", "at": END, "gone": False}]
WAYS = pytest.mark.parametrize(
    ("loads", "dated"), [(1, {}), (1, {"updated_time": "written"}), (3, {})]
)


@WAYS
def test_a_lead_goes_with_its_order_but_outlives_a_rejection(loads, dated, tmp_path):
    sale = {"id": "rejected", "at": START, "sold": START + 9, "written": END}
    more = [[*LAST, sale], [sale | {"status": "rejected", "written": END + 1}], []]
    steps = [[table(versions(step) + more[step])] for step in range(3)]
    data = load(CLICKS | dated, grouped(steps, loads), tmp_path)
    expected = sorted([(name, True) for name in STANDING] + [("rejected", False)])
    assert rows(data, LABELS) == expected
    if loads == 3:
        assert rows(data, "select click_id from delays where id = 'unburied'") == [(6,)]
        rebuild(data)
        assert rows(data, LABELS) == expected


@WAYS
def test_joined_clicks(loads, dated, tmp_path):
    sales = table(versions(0), "id", "sold", "order", "amount", "status")
    of_clicks = ("id", "at", "gone", "written")
    steps = [[table(versions(n) + LAST[n:], *of_clicks), sales[: 99 * (n == 0)]] for n in range(3)]
    data = load(JOINED | dated, grouped(steps, loads), tmp_path)
    assert rows(data, LABELS) == [(name, True) for name in STANDING]


@pytest.mark.parametrize("key", ["order", "id"])
@pytest.mark.parametrize("loads", [1, 3])
def test_joined_orders(loads, key, tmp_path):
    clicks = table(versions(0) + LAST, "id", "at")
    steps = [[clicks[: 99 * (n == 0)], table(versions(n, key)).drop("at")] for n in range(3)]
    spec = JOINED | ({"conversion_id": ""} if key == "id" else {"updated_time": "written"})
    data = load(spec, grouped(steps, loads), tmp_path)
    assert rows(data, LABELS) == [(n, n in STANDING) for n in sorted(STORIES) if n != "never seen"]
    assert rows(data, "select sum(value) from clicks") == [(30,)]


def test_a_tombstone_takes_all_of_an_order_s_items_or_the_one_that_it_names(tmp_path):
    spec = COMMON | {"shape": "events", "event_time": "at", "user": "user", "item": "item"}
    spec |= {"behaviour": "what", "click": "view", "conversion": "buy", "where": ""}
    spec |= {"conversion_id": "order", "value": "amount"}
    lines = ["at,user,item,what,order,amount,gone"]
    for user in "uv":
        for item, amount in (("a", 1), ("b", 10)):
            lines += [
                f"{START},{user},{item},view,,,",
                f"{START + 5},{user},{item},buy,{user},{amount},",
            ]
    preprocess(spec, write_lines(tmp_path / "1.csv", lines), data := tmp_path / "data")
    append(data, write_lines(tmp_path / "2.csv", [lines[0], ",,,,u,,true", ",,a,,v,,true"]))
    assert rows(data, "select count(*), sum(value) from clicks") == [(4, 10)]
    fates = "select fate, count(*) from orders group by 1 order by 1"
    assert rows(data, fates) == [("counted", 1), ("withdrawn", 3)]


def test_deletions_in_a_file_that_sorts_first(tmp_path):
    gone = save(pl.DataFrame({"id": ["kept"], "gone": True}), tmp_path / "deletes.jsonl")
    leads = save(table(versions(0)[:2]), tmp_path / "leads.jsonl")
    preprocess(CLICKS, [gone, leads], tmp_path / "data")
    assert rows(tmp_path / "data", LABELS) == [("marked", True)]


def test_a_database_s_rows_are_marked_and_unmarked_in_place(tmp_path):
    path, data = tmp_path / "crm.sqlite", tmp_path / "data"

    def change(sql):
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(sql)
        return f"{path}#leads"

    made = "create table leads (id text, at integer, sold integer, status text, gone integer);"
    values = ", ".join(f"('{id}', {START + n}, {START + 9}, 'ok', 0)" for n, id in enumerate("abc"))
    preprocess(CLICKS, change(f"{made} insert into leads values {values}"), data)
    marks = "update leads set gone = 1 where id < 'c'; update leads set at = null where id = 'a'"
    append(data, change(marks))
    assert rows(data, LABELS) == [("c", True)]
    append(data, change(f"update leads set gone = 0, at = {START} where id = 'a'"))
    assert rows(data, LABELS) == [("a", True), ("c", True)]
    append(data, change("delete from leads where gone"))
    assert rows(data, LABELS) == [("a", True), ("c", True)]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"deleted": "gone or removed"}, "No file has .* deleted: removed"),
        ({"updated_time": "writen"}, "No row has the field 'writen'"),
    ],
)
def test_a_column_that_no_file_has_is_refused(fields, message, tmp_path):
    log = [table(versions(0), "id", "at", "gone"), table(versions(0)).drop("at")]
    with pytest.raises(GdfmError, match=message):
        preprocess(JOINED | fields, log, tmp_path)
