"""A table is its current version, in whatever it is kept, and only its changes are read."""

import random
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

import duckdb
import polars as pl
import pytest
import xlsxwriter

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, forget, preprocess, rebuild, validate
from gdfm.pipelines.sources import database_files
from gdfm.pipelines.sources.databases import Database

from helpers import fingerprints, rows

START, HOUR, DAY = datetime(2024, 3, 1), timedelta(hours=1), timedelta(days=1)
SPEC = {
    "click_time": "at",
    "conversion_time": "sold",
    "value": "amount",
    "features": {"site": "category"},
    "label_window": "10d",
    "pretraining": "2d",
    "time_format": "iso",
}
SPECS = {
    "ids": SPEC | {"shape": "clicks", "click_id": "id"},
    "no ids": SPEC | {"shape": "clicks"},
    "joined": SPEC | {"shape": "joined", "click_id": "id", "conversion_id": "order"},
}
TYPES = {"id": pl.Int64, "at": pl.Datetime, "site": pl.String, "sold": pl.Datetime}
TYPES |= {"amount": pl.Float64, "order": pl.String, "written": pl.Datetime}
CLICKS = """select epoch_ms(click_time_s * 1000), coalesce(label, 0), conversion_delay_s,
    coalesce(value, 0) from clicks order by all"""


def draw(rng, first_id, count, first_day, days):
    log = []
    for number in range(first_id, first_id + count):
        at = START + first_day * DAY + timedelta(seconds=rng.randrange(days * 86_400))
        log.append(
            {"id": number, "at": at, "site": rng.choice("abc"), "sold": None, "amount": None}
        )
        if rng.random() < 0.3:
            sell(log[-1], rng.randrange(1, 48) * HOUR, rng.randrange(100, 9_999) / 100)
    return sorted(log, key=lambda click: click["at"])


def sell(click, delay, amount):
    click.update(sold=click["at"] + delay, amount=amount)


def expected(log):
    delays = [click["sold"] and (click["sold"] - click["at"]).total_seconds() for click in log]
    views = [(c["at"], int(bool(d)), d, c["amount"] or 0) for c, d in zip(log, delays, strict=True)]
    return sorted(views, key=lambda click: (click[0], click[1], click[2] or 0, click[3]))


def tables_of(log, kind="ids"):
    whole = pl.DataFrame(log, {name: TYPES[name] for name in (log[0] if log else TYPES)})
    if kind != "joined":
        return {"clicks": whole if kind == "ids" else whole.drop("id")}
    orders = whole.drop_nulls("sold").select("id", "sold", "amount", order=pl.format("o{}", "id"))
    return {"clicks": whole.select("id", "at", "site"), "orders": orders}


def save_csv(folder, tables):
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv", datetime_format="%Y-%m-%d %H:%M:%S")
    return [folder / f"{name}.csv" for name in tables]


def save_workbook(folder, tables):
    with xlsxwriter.Workbook(folder / "shop.xlsx") as book:
        for name, table in tables.items():
            table.write_excel(book, name)
    return [f"{folder}/shop.xlsx#{name}" for name in tables]


def save_sqlite(folder, tables):
    with closing(sqlite3.connect(folder / "shop.db")) as database, database:
        for name, table in tables.items():
            database.execute(f"drop table if exists {name}")
            database.execute(f"create table {name} {tuple(table.columns)}")
            values = table.with_columns(pl.col(pl.Datetime).dt.strftime("%F %T")).rows()
            database.executemany(
                f"insert into {name} values (?{', ?' * (table.width - 1)})", values
            )
    return [f"{folder}/shop.db#{name}" for name in tables]


def save_duckdb(folder, tables):
    with duckdb.connect(folder / "shop.duckdb") as database:
        for name, table in tables.items():
            database.register("saved", table)
            database.execute(f"create or replace table {name} as from saved")
    return [f"{folder}/shop.duckdb#{name}" for name in tables]


@pytest.fixture
def save_postgres(server, shop):
    def save(folder, tables):
        with server.cursor(shop) as cursor:
            for name, table in tables.items():
                cursor.adbc_ingest(name, table.to_arrow(), "replace")
        return [f"{server.url(shop)}#{name}" for name in tables]

    return save


@pytest.fixture(params=["sqlite", "duckdb", pytest.param("postgres", marks=pytest.mark.slow)])
def save(request):
    savers = {"sqlite": save_sqlite, "duckdb": save_duckdb}
    return savers.get(request.param) or request.getfixturevalue("save_postgres")


@pytest.fixture
def fetched(monkeypatch):
    """Counts the whole rows and the bare keys that leave a database."""
    counts, batches = {"rows": 0, "keys": 0}, Database.batches

    def counted(self, query):
        for batch in batches(self, query):
            if "row_key" in batch.column_names:
                counts["rows" if "c0" in batch.column_names else "keys"] += len(batch)
            yield batch

    monkeypatch.setattr(Database, "batches", counted)
    return counts


def change(rng, log, day):
    """Fill in, restate and take back orders, delete clicks, and add late and new ones."""
    inner = [click for click in log if click["at"] > START + 4 * DAY]
    sold, unsold = ([c for c in inner if bool(c["sold"]) == is_sold] for is_sold in (True, False))
    for click in rng.sample(unsold, 5):
        sell(click, rng.randrange(1, 48) * HOUR, 12.5)
    for click in sold[:4]:  # the same ones each time
        click["amount"] += 1
    for click in rng.sample(sold[4:], 3):
        click.update(sold=None, amount=None)
    for click in rng.sample(inner, 6):
        log.remove(click)
    twin = log[len(log) // 2] | {"id": day * 1_000 + 900, "sold": None, "amount": None}
    log += [twin, *draw(rng, day * 1_000, 4, 5, 10), *draw(rng, day * 1_000 + 4, 20, day, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", SPECS)
def test_every_source_gives_the_same_views_also_after_changes(kind, save_postgres, tmp_path):
    savers = [save_csv, save_workbook, save_sqlite, save_duckdb, save_postgres]
    if kind != "ids":  # how a file replaces its earlier self has tests of its own
        savers = [save_postgres] if kind == "joined" else [save_sqlite]
    rng = random.Random(kind)
    log, until = draw(rng, 0, 300, 0, 20), "2024-04-30"
    for day in (None, 20, 21):
        if day:
            change(rng, log, day)
        views = []
        for saver in savers:
            data, raw = tmp_path / saver.__name__, saver(tmp_path, tables_of(log, kind))
            if day:
                manifest = append(data, raw, until=until)
            else:
                manifest = preprocess(SPECS[kind], raw, data, until=until)
            assert rows(data, CLICKS) == expected(log), saver.__name__
            assert sum(manifest["accounting"].values()) == sum(
                i["lines"] for i in manifest["inputs"]
            )
            views.append(
                [
                    rows(data, f"from {view} order by all")
                    for view in ("clicks", "snapshots", "orders")
                ]
            )
        assert all(view == views[0] for view in views)
    validate(data)
    # An updated click keeps its number, with or without an id.
    assert rows(data, "select sum(withdrawn_clicks) from loads") == [(12,)]


def test_only_what_has_changed_is_fetched_and_stored(save, fetched, tmp_path):
    log, data = draw(random.Random(0), 0, 400, 0, 300), tmp_path / "data"
    log = [click | {"written": click["at"]} for click in log]
    raw = save(tmp_path, tables_of(log))
    preprocess(SPECS["ids"] | {"updated_time": "written"}, raw, data)
    before, fetched["rows"] = fingerprints(data), 0
    assert append(data, raw)["appended"] is None
    assert fingerprints(data) == before
    # The look-back is W and 90 days, and at most two more for zones and whole days.
    ages = [(log[-1]["at"] - click["at"]).days for click in log]
    assert fetched["rows"] == 0
    assert sum(age < 100 for age in ages) <= fetched["keys"] <= sum(age < 105 for age in ages)

    ancient, silent, weeks_old = log[20], log[30], log[-60]
    ancient.update(sold=ancient["at"] + HOUR, amount=7.0, written=log[-1]["at"])
    sell(weeks_old, HOUR, 8.0)
    del log[-30]
    right = expected(log)
    sell(silent, 2 * HOUR, 9.0)
    manifest = append(data, save(tmp_path, tables_of(log)))
    assert fetched["rows"] == manifest["inputs"][-1]["lines"] == 2
    assert rows(data, CLICKS) == right
    append(data, raw, look_back="999d")
    assert rows(data, CLICKS) == expected(log)


def test_the_edge_of_the_look_back_is_not_taken_for_the_table_s_old_end(save, tmp_path):
    log, data = draw(random.Random(4), 0, 300, 0, 30), tmp_path / "data"
    preprocess(SPECS["ids"], save(tmp_path, tables_of(log)), data, until="2024-03-31")
    # The look-back starts on 25 March, a day before five days before the end.
    log = [click for click in log if not 25 <= click["at"].day <= 27]
    append(data, save(tmp_path, tables_of(log)), until="2024-04-30", look_back="5d")
    assert rows(data, CLICKS) == expected(log)


@pytest.mark.parametrize("kind", ["no ids", "joined"])
def test_rows_that_retention_drops_stay_and_are_not_read_again(kind, tmp_path):
    log, data = draw(random.Random(1), 0, 400, 0, 20), tmp_path / "data"
    raw = save_sqlite(tmp_path, tables_of(log, kind))
    preprocess(SPECS[kind], raw, data, until="2024-04-30")
    del log[300]
    # Orders go with their clicks, so some that are later than the table's first go too.
    kept = [log[3]] * (kind == "no ids") + [c for c in log if c["at"] > START + 6 * DAY]
    append(data, save_sqlite(tmp_path, tables_of(kept, kind)))
    assert rows(data, CLICKS) == expected(log)
    assert append(data, raw)["appended"] is None
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database, database:
        database.execute("delete from clicks")  # as a sync that starts anew does
    append(data, raw)
    assert rows(data, CLICKS) == expected(log)
    del log[250]
    append(data, save_sqlite(tmp_path, tables_of(log, kind)))
    assert rows(data, CLICKS) == expected(log)


def test_a_stray_old_row_does_not_turn_retention_into_deletion(tmp_path):
    rng, data = random.Random(5), tmp_path / "data"
    log, later, late = draw(rng, 0, 300, 0, 10), draw(rng, 300, 60, 10, 2), draw(rng, 400, 1, 1, 1)
    preprocess(SPECS["no ids"], save_sqlite(tmp_path, tables_of(log, "no ids")), data)
    updated = next(click for click in log[100:] if not click["sold"])
    sell(updated, HOUR, 5.0)
    # A staging table holds one batch, with a late and an updated row. Then an old row is restored.
    for table in ([*late, updated, *later], later, [log[5], *later[:30], *later[31:]]):
        append(data, save_sqlite(tmp_path, tables_of(table, "no ids")), until="2024-04-30")
    del later[30]
    assert rows(data, CLICKS) == expected(log + late + later)


@pytest.mark.parametrize("days", [20, 150])
def test_a_table_that_is_half_filled_again_is_refused(days, tmp_path):
    log, data = draw(random.Random(6), 0, 400, 0, days), tmp_path / "data"
    preprocess(SPECS["ids"], save_sqlite(tmp_path, tables_of(log)), data)
    before = fingerprints(data)
    changes_only = log[::4] + draw(random.Random(7), 400, 300, days, 1)
    for part in (log[:150], changes_only, log[::3]):
        with pytest.raises(GdfmError, match=r"shop\.db#clicks has .*\nIf it is being filled"):
            append(data, raw := save_sqlite(tmp_path, tables_of(part)))
    assert fingerprints(data) == before
    if days == 20:
        rebuild(data, raw, force=True)
        assert rows(data, "select count(*) from clicks") == [(len(log[::3]),)]


def test_equal_rows_of_an_event_log_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(database_files, "BATCH_ROWS", 7)
    spec = {
        "shape": "events",
        "event_time": "at",
        "user": "id",
        "item": "site",
        "behaviour": "what",
    }
    spec |= {"click": "view", "conversion": "buy", "features": {"site": "category"}}
    spec |= {"label_window": "1d", "pretraining": "1d", "time_format": "iso"}
    log, data = draw(random.Random(2), 0, 60, 0, 5), tmp_path / "data"

    def saved(copies):
        events = tables_of(log + [log[30]] * copies)["clicks"].select("id", "at", "site")
        return save_sqlite(tmp_path, {"events": events.with_columns(what=pl.lit("view"))})

    preprocess(spec, saved(1), data)
    for copies in (3, 0):
        append(data, saved(copies))
        assert rows(data, "select count(*) from clicks") == [(60 + copies,)]


def test_forgetting_and_rebuilding_keep_a_table_s_place(tmp_path):
    rng, data = random.Random(3), tmp_path / "data"
    log = draw(rng, 0, 300, 0, 20)
    raw = save_sqlite(tmp_path, tables_of(log))
    preprocess(SPECS["ids"], raw, data, until="2024-04-30")
    forgotten, deleted = log[10], log.pop(200)
    change(rng, log, 20)
    append(data, save_sqlite(tmp_path, tables_of(log)))
    forget(data, column="id", values=[forgotten["id"], deleted["id"]])
    rebuild(data)
    assert rows(data, CLICKS) == expected(log)
    assert append(data, raw)["appended"] is None
    change(rng, log, 21)
    append(data, save_sqlite(tmp_path, tables_of([c for c in log if c is not forgotten])))
    assert rows(data, CLICKS) == expected(log)
    keys = pl.read_parquet(data / "row_keys" / "*.parquet")
    assert len(keys) == len(log) - 1
    log.remove(forgotten)
    rebuild(data, raw)
    assert rows(data, CLICKS) == expected(log)
