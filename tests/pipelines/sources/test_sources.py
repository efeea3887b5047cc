"""Folders, partitions, Delta tables, S3 and tables in memory all give the same log."""

import json
import struct
import subprocess
import sys
import zlib
from datetime import timedelta

import boto3
import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake
from moto.server import ThreadedMotoServer

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, preprocess
from gdfm.pipelines.sources.finding import find_sources

from helpers import rows, stored_tables
from plain_log import JOINED, SPEC, clicks, counts, joined, save

BY_COUNTRY = SPEC | {"features": {"campaign": "text", "country": "text"}}
COUNTRIES = [("DE", 500), ("FR", 500), ("São Tomé", 500)]


def countries(data):
    return rows(data, "select country, count(*) from delays group by 1 order by 1")


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")


def found(folder, raw):
    result = find_sources(raw)
    names = [source.name for source in result.sources], result.unread
    return [[name.removeprefix(f"{folder}/") for name in some] for some in names]


def test_each_file_of_a_folder_is_read_or_named_or_a_leftover(tmp_path):
    read = ["a.csv", "day=1/hour=2/b.csv", "day=1/late/c.csv", "license_clicks.csv", "readme.csv"]
    named = ["LICENSE", "README.txt", "_old.csv", "d.csv.part", "notes.md"]
    leftovers = ["_SUCCESS", ".a.csv.crc", "_temporary/0/x.csv", "day=1/_temporary/x", ".git/x"]
    touch(tmp_path, *read, *named, *leftovers, "march/e.csv")
    assert found(tmp_path, tmp_path) == [read, sorted([*named, "march/"])]
    assert found(tmp_path, f"{tmp_path}/*") == found(tmp_path, tmp_path)
    assert found(tmp_path, f"{tmp_path}/**") == [sorted([*read, "march/e.csv"]), named]
    assert found(tmp_path, f"{tmp_path}/m*") == [["march/e.csv"], []]
    assert found(tmp_path, tmp_path / "_old.csv") == [["_old.csv"], []]


def test_a_folder_of_plain_subfolders_says_how_to_read_them(tmp_path):
    touch(tmp_path, "2024-03/a.csv")
    with pytest.raises(GdfmError, match=r"no log in .*\nNot read: .*2024-03/.*\*\*"):
        find_sources(tmp_path)


def test_what_was_not_read_is_a_warning_of_the_dataset(tmp_path):
    save(clicks(), tmp_path / "log" / "a.csv")
    touch(tmp_path / "log", "more/b.csv")
    warnings = preprocess(SPEC, tmp_path / "log", tmp_path / "data")["warnings"]
    assert any("not read" in warning and "more/" in warning for warning in warnings)


@pytest.mark.parametrize("marker", ["metadata/v1.metadata.json", ".hoodie/hoodie.properties"])
def test_a_table_of_another_format_is_refused(tmp_path, marker):
    touch(tmp_path, marker, "day=1/a.parquet")
    with pytest.raises(GdfmError, match="Iceberg or Hudi"):
        find_sources(tmp_path)


def test_other_urls_are_refused_before_anything_is_asked():
    with pytest.raises(GdfmError, match="only s3://"):
        find_sources("gs://bucket/log")


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".jsonl"])
def test_a_partition_s_value_is_a_column(tmp_path, suffix):
    for (country,), part in clicks().group_by("country"):
        folder = tmp_path / "log" / f"Country={country.replace('ã', '%C3%A3')}"
        save(part.drop("country"), folder / f"part-0{suffix}")
    assert counts(preprocess(BY_COUNTRY, tmp_path / "log", tmp_path / "data")) == (1_500, 300)
    assert countries(tmp_path / "data") == COUNTRIES


def test_partitions_may_hold_the_same_rows_and_a_file_s_own_column_wins(tmp_path):
    for country in ("DE", "__HIVE_DEFAULT_PARTITION__"):
        save(clicks().drop("country"), tmp_path / "log" / f"country={country}" / "0.csv")
    save(clicks().with_columns(country=pl.lit("IT")), tmp_path / "log" / "country=XX" / "0.csv")
    preprocess(BY_COUNTRY, tmp_path / "log", tmp_path / "data")
    assert countries(tmp_path / "data") == [("DE", 1_500), ("IT", 1_500), (None, 1_500)]


@pytest.mark.parametrize("way", ["folder", "glob", "shell"])
def test_a_delta_table_gives_its_current_files(tmp_path, way):
    table = tmp_path / "a table"
    write_deltalake(table, clicks(900), partition_by="country")
    write_deltalake(table, clicks(), partition_by="country", mode="overwrite")
    raw = {"folder": table, "glob": f"{table}/**/*.parquet", "shell": sorted(table.iterdir())}[way]
    assert counts(preprocess(BY_COUNTRY, raw, tmp_path / "data")) == (1_500, 300)
    assert countries(tmp_path / "data") == COUNTRIES


def test_a_delta_table_is_appended_as_it_grows_and_a_later_column_is_blank_before(tmp_path):
    table, data, log = tmp_path / "table", tmp_path / "data", clicks()
    write_deltalake(table, log[:500].drop("country"))
    write_deltalake(table, log[500:1_000], mode="append", schema_mode="merge")
    preprocess(BY_COUNTRY, table, data, until=log["clicked_at"][999].isoformat())
    write_deltalake(table, log[1_000:], mode="append")
    end = log["clicked_at"][-1] + timedelta(days=3)
    assert counts(append(data, table, until=end.isoformat())) == (1_500, 300)
    assert rows(data, "select count(*) from delays where country is null") == [(500,)]


def test_rows_that_a_deletion_vector_marks_are_left_out(tmp_path):
    table = tmp_path / "table"
    write_deltalake(table, clicks())
    first = (table / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    [added] = [json.loads(line)["add"] for line in first if '"add"' in line]
    # A 64-bit roaring bitmap of the rows 0, 1 and 5, laid out as Delta's protocol has it.
    bitmap = struct.pack("<IQIIIHHI3H", 1_681_511_377, 1, 0, 12_346, 1, 0, 2, 16, 0, 1, 5)
    framed = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (table / "_vector.bin").write_bytes(framed)
    vector = {"storageType": "p", "pathOrInlineDv": (table / "_vector.bin").as_uri(), "offset": 1}
    features = {f"{side}Features": ["deletionVectors"] for side in ("reader", "writer")}
    actions = [
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector | {"sizeInBytes": 38, "cardinality": 3}}},
    ]
    (table / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert DeltaTable(table).version() == 1
    manifest = preprocess(SPEC, table, tmp_path / "data")
    assert (*counts(manifest), manifest["accounting"]["deleted"]) == (1_497, 298, 3)


def test_a_damaged_delta_table_is_refused(tmp_path):
    write_deltalake(tmp_path / "table", clicks())
    next((tmp_path / "table").glob("*.parquet")).unlink()
    with pytest.raises(GdfmError, match="lacks its file"):
        find_sources(tmp_path / "table")
    (tmp_path / "table" / "_delta_log" / f"{0:020}.json").write_text("{")
    with pytest.raises(GdfmError, match="Delta table that cannot be read"):
        find_sources(tmp_path / "table")


@pytest.mark.parametrize("convert", ["lazy", "clone", "to_pandas", "to_arrow"])
def test_a_table_in_memory_gives_what_its_file_does(tmp_path, convert):
    preprocess(BY_COUNTRY, save(clicks(), tmp_path / "log.csv"), tmp_path / "file")
    preprocess(BY_COUNTRY, getattr(clicks(), convert)(), tmp_path / "table")
    assert stored_tables(tmp_path / "table") == stored_tables(tmp_path / "file")


def test_tables_come_as_a_list_or_by_name_and_append_once(tmp_path):
    ads, sales = joined(clicks())
    assert counts(preprocess(JOINED, [ads, sales.to_pandas()], tmp_path / "a")) == (1_500, 300)
    named = {"ads": ads[:700], "sales": sales}
    manifest = preprocess(JOINED, named, tmp_path / "b", until=ads["clicked_at"][699].isoformat())
    assert [source["source"] for source in manifest["inputs"]] == ["ads", "sales"]
    assert counts(append(tmp_path / "b", ads[700:], until="30d")) == (1_500, 300)
    assert append(tmp_path / "b", ads[700:], until="latest")["appended"] is None
    with pytest.raises(GdfmError, match="A log is a path, or a"):
        preprocess(SPEC, [{"clicked_at": 1}], tmp_path / "c")


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    client = boto3.client("s3")
    client.create_bucket(Bucket="logs")

    def upload(folder):
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            client.upload_file(str(path), "logs", str(path.relative_to(tmp_path)))
        return f"s3://logs/{folder.name}"

    yield upload
    server.stop()


def test_s3_folders_globs_and_delta_tables(tmp_path, bucket):
    for (country,), part in clicks().group_by("country"):
        name = "0.csv" if country == "DE" else "0.parquet"
        save(part.drop("country"), tmp_path / "plain" / f"country={country}" / name)
    touch(tmp_path / "plain", "_SUCCESS", "_temporary/0.csv")
    write_deltalake(tmp_path / "delta", clicks(900))
    write_deltalake(tmp_path / "delta", clicks(), mode="overwrite")
    plain, delta = bucket(tmp_path / "plain"), bucket(tmp_path / "delta")
    for number, raw in enumerate([f"{plain}/", f"{plain}/*/0.*", delta]):
        assert counts(preprocess(BY_COUNTRY, raw, tmp_path / str(number))) == (1_500, 300)
        assert countries(tmp_path / str(number)) == COUNTRIES
    assert append(tmp_path / "0", plain, until="latest")["appended"] is None
    with pytest.raises(GdfmError, match="s3://logs/none matches no file"):
        find_sources("s3://logs/none")

    command = [f"{sys.prefix}/bin/gdfm", "init", plain, "--out", tmp_path / "spec.yaml"]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    assert "country" in (tmp_path / "spec.yaml").read_text()


def test_a_delta_table_s_change_feed_is_no_data(tmp_path):
    options = {"configuration": {"delta.enableChangeDataFeed": "true"}}
    clicks().write_delta(tmp_path / "t", delta_write_options=options)
    DeltaTable(tmp_path / "t").update({"campaign": "'x'"}, predicate="country = 'DE'")
    for raw in (tmp_path / "t/**/*.parquet", sorted((tmp_path / "t").rglob("*.parquet"))):
        assert counts(preprocess(SPEC, raw, tmp_path / "data")) == (1_500, 300)
