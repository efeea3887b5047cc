"""Finding and reading the tables of PostgreSQL, DuckDB and SQLite, and keeping passwords secret."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import polars as pl
import pytest
from postgres_server import PASSWORD

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, init, preprocess
from gdfm.pipelines.cli import main
from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.ingest.reading import open_table
from gdfm.pipelines.sources import database_files
from gdfm.pipelines.sources.finding import find_sources
from gdfm.pipelines.sources.source import snapshots
from gdfm.pipelines.totals.spend import read_spend

from helpers import fingerprints, rows

SPEC = {"shape": "clicks", "click_id": "id", "click_time": "at", "conversion_time": "sold"}
SPEC |= {"features": {"site": "category"}, "label_window": "2d", "pretraining": "1d"}
SPEC |= {"time_format": "iso"}
CLICKS = """
    create table clicks as
    select n as id, timestamptz '2024-03-01Z' + n * interval '17 minutes' as "at",
        's' || n % 3 as site,
        timestamptz '2024-03-01 00:05Z' + case when n % 4 = 0 then n end * interval '17m' as sold
    from generate_series(1, 500) as numbers (n)
"""


def cells(raw, folder):
    """Return a source's rows as a log's text columns would have them."""
    (source,) = find_sources(raw).sources
    with open_engine(folder) as engine:
        table = open_table(engine, source)
        chunks = table.chunks(dict.fromkeys(table.names, "list"))
        found = pl.concat(chunk.split().rows for chunk in chunks).drop("line")
    return [dict(zip(table.names, row, strict=True)) for row in found.rows()]


def sqlite_file(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return path


@pytest.mark.slow
def test_postgres_types_read_as_a_file_would_spell_them(server, shop, tmp_path):
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    columns = {
        "big": ("123456789012345678901234567890::numeric", "123456789012345678901234567890"),
        "price": ("12.50::numeric(8, 2)", "12.50"),
        "cash": ("'1234.5'::money", "1234.50"),
        "rate": ("0.1::real", "0.1"),
        "uuid": (f"'{uuid}'::uuid", uuid),
        "zoned": ("timestamptz '2024-03-01 10:00+02'", "2024-03-01 08:00:00+00"),
        "wall": ("timestamp '2024-03-01 10:00'", "2024-03-01 10:00:00"),
        "never": ("timestamptz 'infinity'", None),
        "day": ("date '2024-03-01'", "2024-03-01"),
        "wait": ("interval '1 day 2 seconds'", "86402.0"),
        "stage": ("'won'::stage", "won"),
        "code": ("7::code", "7"),
        "json": ("""'{"a": 1}'::jsonb""", '{"a": 1}'),
        "tags": ("array['a,b', 'c']", '["a,b","c"]'),
        "flag": ("true", "true"),
        'odd ""; name%s $1?': ("'é'::varchar(3)", "é"),
    }
    selected = ", ".join(f'{sql} as "{name}"' for name, (sql, _) in columns.items())
    types = ["create type stage as enum ('won')", "create domain code as int"]
    server.run(shop, *types, f"create table kinds as select {selected}")
    right = {name.replace('""', '"'): text for name, (_, text) in columns.items()}
    assert cells(server.url(shop), tmp_path) == [right]


@pytest.mark.slow
def test_a_postgres_table_is_found_by_its_name_and_only_read(server, shop, tmp_path):
    server.run(
        shop,
        "create schema crm",
        "create table leads as select 1 as n",
        "create table crm.leads as select 2 as n",
        'create view crm."Odd""; drop table leads; --" as select 3 as n',
        "create sequence counter",
        "create view writes as select nextval('counter') as n",
    )
    url = server.url(shop)
    for name, n in {
        "leads": 1,
        "Public.Leads": 1,
        "crm.leads": 2,
        'crm.Odd"; drop table leads; --': 3,
    }.items():
        assert cells(f"{url}#{name}", tmp_path) == [{"n": str(n)}]
    with pytest.raises(GdfmError, match=r"has 4 tables.*\n.*leads, writes, crm.Odd"):
        find_sources(url)
    with pytest.raises(GdfmError, match="Did you mean 'leads'"):
        find_sources(f"{url}#laeds")
    with pytest.raises(GdfmError, match="read-only transaction"):
        cells(f"{url}#writes", tmp_path)

    first, second = sources = find_sources([f"{url}#leads", f"{url}#crm.leads"]).sources
    with snapshots(sources):
        assert sum(map(len, first.rows.read(["n"]))) == 1
        server.run(shop, "insert into crm.leads values (5)")
        assert sum(map(len, second.rows.read(["n"]))) == 1
    assert sum(map(len, second.rows.read(["n"]))) == 2


@pytest.mark.slow
def test_a_password_is_kept_nowhere_and_may_change(server, shop, tmp_path, monkeypatch, capfd):
    first, second = "zq1@zq2/zq3#zq4?zq5", "zq6&zq7"
    login = f"create user {shop} password '{first}'"
    server.run(shop, CLICKS, login, f"grant select on clicks to {shop}")
    address, data, spec = f"127.0.0.1:{server.port}/{shop}", tmp_path / "data", tmp_path / "s.yaml"
    url = f"postgresql://{shop}:{first}@{address}#clicks"
    init(url, spec)
    assert main(["preprocess", str(spec), url, "--out", str(data)]) == 0
    assert rows(data, "select count(*) from clicks") == [(500,)]

    server.run(shop, f"alter user {shop} password '{second}'")
    assert main(["append", str(data), url]) == 1
    assert "password authentication failed" in (printed := "".join(capfd.readouterr()))
    url = f"postgres://{address}?user={shop}&password={second}#clicks"
    assert len(append(data, url)["inputs"]) == 1
    (tmp_path / "pgpass").touch(0o600)
    (tmp_path / "pgpass").write_text(f"127.0.0.1:*:*:{shop}:{second}\n")
    for name, value in (("PGPASSFILE", str(tmp_path / "pgpass")), ("PGPASSWORD", second)):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            assert append(data, f"postgresql://{shop}@{address}")["appended"] is None
    (tmp_path / "pgpass").unlink()

    server.run(shop, "alter table clicks drop column site")
    assert main(["append", str(data), url]) == 1
    for unread in (f"mysql://ann:{first}@db", f"host=db password={second}", str(Path(url))):
        assert main(["append", str(data), unread]) == 1
    assert any("gdfm append" in page.read_text() for page in tmp_path.rglob("*.html"))
    assert "zq" not in printed + "".join(capfd.readouterr())
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        is_parquet = path.suffix == ".parquet"
        text = str(pl.read_parquet(path).rows()).encode() if is_parquet else path.read_bytes()
        assert not any(f"zq{n}".encode() in text for n in range(1, 8)), path


@pytest.mark.slow
@pytest.mark.parametrize("query", ["row_key from", "as c0"])
def test_a_connection_that_drops_changes_nothing(query, server, shop, tmp_path):
    """The server ends it after it has sent most of the keys, or of the new rows."""
    server.run(
        shop,
        CLICKS,
        "create table fuse as select 0 as id",
        """create function site(id int, site text) returns text language plpgsql stable as $$ begin
            if id = 490 and current_query() like (select '%' || query || '%' from fuse) then
                perform pg_terminate_backend(pg_backend_pid());
            end if;
            return site;
        end $$""",
        "alter table fuse add query text",
        'create view log as select id, "at", site(id, site), sold from clicks',
    )
    url, data = f"{server.url(shop)}#log", tmp_path / "data"
    preprocess(SPEC, url, data)
    before = fingerprints(data)
    server.run(
        shop,
        "update clicks set site = 'new' where id > 100",
        f"update fuse set query = '{query}%is null'",
    )
    with pytest.raises(GdfmError, match="cannot be read") as failure:
        append(data, url)
    assert PASSWORD not in str(failure.value)
    assert fingerprints(data) == before
    server.run(shop, "update fuse set query = null")
    assert append(data, url)["appended"]["restated_clicks"] == 400


def test_sqlite_s_mixed_cells_and_its_write_ahead_log_are_read(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop#1.db", isolation_level=None)) as writer:
        writer.executescript("""
            pragma journal_mode = wal; create table "a""b" (n);
            insert into "a""b" values (9007199254740993), (0.1 + 0.2), ('007'), (null), (x'0aff');
            begin; insert into "a""b" values ('not committed');
        """)
        assert find_sources(tmp_path).unread == []
        for raw in (tmp_path, tmp_path / "shop#1.db", f'{tmp_path}/shop#1.db#a"b'):
            found = [row["n"] for row in cells(raw, tmp_path)]
            assert found == ["9007199254740993", "0.30000000000000004", "007", None, "0aff"]


def test_reading_leaves_the_locks_of_this_process_s_own_connection(tmp_path):
    path = tmp_path / "shop.db"
    script = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1])\n"
    script += "print(db.execute('select count(*) from t').fetchone()[0]); db.close()"
    with closing(sqlite3.connect(path, isolation_level=None)) as own:
        own.executescript("pragma journal_mode = wal; create table t as select 1 as n")
        assert cells(path, tmp_path) == [{"n": "1"}]
        for count in (1, 2):  # a process that takes itself for the last one deletes the log
            assert int(subprocess.check_output([sys.executable, "-c", script, path])) == count
            own.execute("insert into t values (2)")


def test_a_bad_row_is_named_by_its_place_and_quarantined_once(tmp_path, monkeypatch):
    monkeypatch.setattr(database_files, "BATCH_ROWS", 64)
    script = """
        create table clicks as with recursive numbers (n) as (
            select 1 union all select n + 1 from numbers where n < 300
        )
        select n as id, datetime('2024-03-01', n || ' hours') as at, 'a' as site, null as sold
        from numbers;
        update clicks set at = 'soon' where id = 200
    """
    path, data = sqlite_file(tmp_path / "shop.sqlite", script), tmp_path / "data"
    preprocess(SPEC, path, data)
    assert append(data, path)["appended"] is None
    ((source, line, text),) = rows(data, "select source, line, text from quarantine")
    assert (source, line, json.loads(text)["id"]) == (f"{path}#clicks", 200, "200")
    sqlite_file(path, "update clicks set at = '2024-03-09 08:00:00' where id = 200")
    assert append(data, path)["appended"]["clicks"] == 1
    assert json.loads((data / "manifest.json").read_text())["format_version"] == 4


def test_duckdb_s_types_views_and_locks(tmp_path):
    path = tmp_path / "shop.duckdb"
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with duckdb.connect(path) as database:
        database.execute(f"""
            create schema crm;
            create table crm.leads as select {{'id': 7, 'tags': ['a']}} as user,
                'won'::enum('won') as stage,
                123456789012345678901234567890::hugeint as big,
                timestamptz '2024-03-01 10:00:00+02' as "at";
            create view inside as select stage from shop.crm.leads;
            create view outside as from '{tmp_path}/other.csv'
        """)
    right = {"user.id": "7", "user.tags": '["a"]', "stage": "won"}
    right |= {"big": "123456789012345678901234567890", "at": "2024-03-01 08:00:00+00"}
    before = path.read_bytes()
    assert cells(f"{path}#leads", tmp_path) == [right]
    assert cells(f"{path}#inside", tmp_path) == [{"stage": "won"}]
    with pytest.raises(GdfmError, match="A view may read no other file"):
        cells(f"{path}#outside", tmp_path)
    assert path.read_bytes() == before

    script = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(GdfmError, match="Close the connection that writes to it"):
            find_sources(f"{path}#leads")
        writer.communicate(b"\n")


def test_totals_and_spend_come_from_tables(tmp_path):
    script = """
        create table report (day, pulled, conversions);
        insert into report values ('2024-03-01', '2024-03-02', 3), ('2024-03-01', '2024-03-03', 5);
        create table spend (day, cost);
        insert into spend values ('2024-03-01', 1.5), ('2024-03-01', 2)
    """
    path, data = sqlite_file(tmp_path / "ads.db", script), tmp_path / "data"
    spec = {"shape": "totals", "period": "day", "conversions": "conversions"}
    preprocess(spec | {"reported_time": "pulled", "label_window": "7d"}, f"{path}#report", data)
    assert append(data, f"{path}#report")["appended"] is None
    sqlite_file(path, "insert into report values ('2024-03-01', '2024-03-04', 6)")
    assert append(data, f"{path}#report")["appended"]["figures"] == 1
    assert read_spend(f"{path}#spend", [], "UTC")["cost"].to_list() == [3.5]


def test_a_name_after_a_plain_file_is_refused(tmp_path):
    (tmp_path / "log.csv").write_text("a,b\n1,2\n")
    (tmp_path / "log.csv#2").write_text("a,b\n3,4\n")
    assert cells(tmp_path / "log.csv#2", tmp_path) == [{"a": "3", "b": "4"}]
    with pytest.raises(GdfmError, match="only a workbook or a database takes a #NAME"):
        cells(tmp_path / "log.csv#3", tmp_path)
