"""A log that is appended piece by piece equals the same log prepared at once."""

import random
import shutil

import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, preprocess, validate
from gdfm.sql import connect
from gdfm.training import train

from helpers import (
    SMALL_NETWORK,
    fingerprints,
    predictions,
    published_spec,
    rows,
    stored_tables,
    write_lines,
)
from own_logs import (
    DAY,
    HOUR,
    PRETRAINING,
    START,
    W,
    shop,
    tables,
    write_csv,
    write_spec,
)

TIMELESS = ("seconds", "dataset_version_id", "file_sha256")
JOINED = """
shape: joined
click_id: id
click_time: time
conversion_time: sold
time_format: seconds
features: {ad: id}
start: 0
label_window: 1h
revealing_times: [1min, 10min]
pretraining: 1h
"""


def grows_alike(spec, pieces, tmp_path, method, protocol=None, lags=False):
    """`pieces` are (files, until). Training carries on after each; returns the last manifest."""
    options = {"method": method, "settings": SMALL_NETWORK}
    grown, whole, (first, until), *rest = tmp_path / "grown", tmp_path / "whole", *pieces
    preprocess(spec, first, grown, until=until, protocol=protocol)
    train(grown, tmp_path / "resumed", resume=True, **options)
    for files, until in rest:
        manifest = append(grown, files, until=until)
        resumed = train(grown, tmp_path / "resumed", resume=True)
    at_once = preprocess(
        spec, [f for files, _ in pieces for f in files], whole, until=until, protocol=protocol
    )
    unbroken = train(whole, tmp_path / "unbroken", **options)

    assert stored_tables(grown) == stored_tables(whole)
    for key in ("click", "held_back", "quarantined"):
        assert manifest["accounting"][key] == at_once["accounting"][key]
    ours, theirs = predictions(tmp_path / "resumed"), predictions(tmp_path / "unbroken")
    assert unbroken["scored_clicks"] > 50
    if lags:  # each load has moved the watermark at a moment of its own
        assert ours["click_id"] == theirs["click_id"]
        assert (pl.Series(ours["p"]) - pl.Series(theirs["p"])).abs().mean() < 0.005
    else:
        assert ours == theirs
        assert resumed | dict.fromkeys(TIMELESS) == unbroken | dict.fromkeys(TIMELESS)
    assert set(grown.rglob("*.parquet")) == {grown / name for name in manifest["file_sizes"]}
    return grown, whole


@pytest.mark.parametrize(
    ("shape", "changes", "method"),
    [
        ("clicks", {"conversion_id": None, "outcome": None}, "defer"),
        ("clicks", {}, "vanilla"),
        ("events", {}, "gdfm"),
        ("events", {"attribution": "first"}, "sequential"),
        ("joined", {"outcome": None}, "dfm"),
    ],
)
@pytest.mark.parametrize("lags", [False, True])
def test_random_cuts_of_each_shape(shape, changes, method, lags, tmp_path):
    rng = random.Random(f"{shape}{method}")
    views, actions = shop(seed=rng.randrange(100))
    files = tables(shape, views, actions if lags else [a | {"reported": None} for a in actions])
    cuts = sorted(
        START + rng.randrange(PRETRAINING + W, 3 * DAY, 300) - rng.randrange(2) for _ in range(2)
    )
    pieces, taken = [], 0
    for number, until in enumerate([*cuts, START + 3 * DAY + HOUR]):
        reach = max(taken, until + rng.choice([0, 5 * HOUR]))  # a file may run past its --until
        paths = [
            write_csv(
                tmp_path / f"{name}{number}.csv",
                [r for r in log if taken < r["due"] <= reach],
                log[0],
            )
            for name, log in files.items()
        ]
        pieces.append((paths, until))
        taken = reach
    grown, _ = grows_alike(
        write_spec(tmp_path / "spec.yaml", shape, **changes), pieces, tmp_path, method, lags=lags
    )
    validate(grown)


def test_criteo_day_by_day(criteo_log, tmp_path):
    lines = criteo_log.read_text().splitlines()
    clock = {"label_window": "2d", "revealing_times": ["0s", "1h"], "pretraining": "2d"}
    spec = published_spec(tmp_path, "criteo", stream_window="5h", **clock)
    pieces = []
    for first, last in ((0, 3), (4, 4), (5, 5), (6, 6)):
        days = [line for line in lines if first <= int(line.split("\t")[0]) // DAY <= last]
        pieces.append(([write_lines(tmp_path / f"{last}.txt", days)], (last + 1) * DAY - 1))
    grown, whole = grows_alike(spec, [*pieces, ([], 20 * DAY)], tmp_path, "fnw", "strict")
    assert rows(grown, "from delays") == rows(whole, "from delays")


@pytest.fixture(scope="module")
def first_hours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("joined")
    (folder / "spec.yaml").write_text(JOINED)
    raw = [
        write_lines(
            folder / "clicks.csv", ["id,time,ad", "old,0,1", "a,7000,1", "b,7000,1", "c,7300,1"]
        ),
        write_lines(folder / "sales.csv", ["id,sold"]),
    ]
    preprocess(folder / "spec.yaml", raw, folder / "data", until=7_200)
    return folder


@pytest.fixture
def data(first_hours, tmp_path):
    return shutil.copytree(first_hours / "data", tmp_path / "data")


def test_late_rows_on_paper(data, tmp_path, gdfm):
    raw = [
        write_lines(tmp_path / "more.csv", ["id,time,ad", "late,7200,1", "d,7201,1"]),
        write_lines(tmp_path / "sales.csv", ["id,sold", "a,7030", "old,100", "c,7310", "b,9000"]),
    ]
    with connect(data) as reader:
        status, out, _ = gdfm("append", data, *raw, "--until", 8_000)
        assert reader.sql("select count(label) from clicks").fetchall() == [(1,)]
    del reader
    assert status == 0 and "Added 3 clicks and 3 orders; restated 0 clicks and 0 orders" in out
    # Each goes to its true place, and the late click takes the next free id.
    assert rows(data, "select click_id, id, delay_s from delays") == [
        (0, "old", 100),
        (1, "a", 30),
        (2, "b", None),
        (3, "late", None),
        (4, "d", None),
        (5, "c", 10),
    ]
    assert rows(data, "select conversion from snapshots where click_id = 1") == [(True,), (True,)]
    assert rows(data, "select order_time_s, known_time_s from orders") == [
        (100, 7_201),
        (7_030, 7_201),
        (7_310, 7_310),
    ]
    assert not rows(data, "from quarantine")

    before = fingerprints(data)
    copy = shutil.copy(raw[1], tmp_path / "renamed.csv")
    assert "nothing new" in gdfm("append", data, *raw, copy, "--until", 8_000)[1]
    (tmp_path / "quiet").mkdir()
    assert append(data, tmp_path / "quiet", until="latest")["appended"] is None
    after = fingerprints(data)
    assert after.items() < before.items()  # and the reader's old files have been swept away
    assert append(data, raw, until=9_000)["appended"]["conversions"] == 1


def test_a_file_that_has_grown_adds_only_its_new_lines(data, first_hours, tmp_path):
    grown = tmp_path / "clicks.csv"
    grown.write_text((first_hours / "clicks.csv").read_text() + "d,7400,1\ne,7500,1\n")
    manifest = append(data, grown, until="latest")
    assert rows(data, "select id from delays") == [("old",), ("a",), ("b",), ("c",), ("d",)]
    assert (manifest["complete_until"], manifest["accounting"]["read_before"]) == (7_499, 4)
    assert manifest["accounting"]["held_back"] == 1


def test_a_row_that_is_exported_again_brings_its_conversion(tmp_path):
    spec = JOINED.replace("joined", "clicks")
    (tmp_path / "spec.yaml").write_text(spec)
    first = write_lines(tmp_path / "1.csv", ["id,time,sold,ad", "a,10,,1"])
    preprocess(tmp_path / "spec.yaml", first, tmp_path / "data", until=100)
    manifest = append(
        tmp_path / "data",
        write_lines(tmp_path / "2.csv", ["id,time,sold,ad", "a,10,150,1", "b,20,,1"]),
        until=200,
    )
    assert rows(tmp_path / "data", "select id, delay_s from delays") == [("a", 140), ("b", None)]
    assert (manifest["accounting"]["repeat"], manifest["accounting"]["click"]) == (1, 2)


def test_a_refused_append_changes_nothing(data, criteo_data, taobao_data, tmp_path):
    before = fingerprints(data)
    raw = write_lines(tmp_path / "more.csv", ["id,time,ad", "d,7400,1", "e,7400,x"])
    for target, until, message in (
        (data, 8_000, r"(?s)Validation failed.*1 rows \(50.00%\) are bad.*line 3"),
        (data, 4 * 10**9, "in the future"),
        (criteo_data, 10**7, "--protocol strict"),
        (taobao_data, 10**7, "cannot be appended to"),
        (tmp_path, 10**7, "not a prepared dataset"),
    ):
        with pytest.raises(GdfmError, match=message):
            append(target, raw, until=until)
    assert fingerprints(data) == before


def test_watched_files_with_a_broken_clock_and_no_click_ids(tmp_path):
    spec, data = tmp_path / "spec.yaml", tmp_path / "data"
    spec.write_text(JOINED.replace("joined", "clicks").replace("click_id: id\n", ""))
    hosts = [tmp_path / host / "clicks.csv" for host in "ab"]

    def write(hours, first=0):
        for ad, path in enumerate(hosts):
            path.parent.mkdir(exist_ok=True)
            times = [20 * HOUR, *range(first, hours * HOUR, 60)]
            write_lines(path, ["time,sold,ad", *(f"{time},,{ad}" for time in times)])

    write(3)
    preprocess(spec, hosts, data, until="2h")
    assert append(data, hosts, until="latest-30min")["complete_until"] == 3 * HOUR - 61 - 1_800
    write(4)
    assert append(data, hosts, until="latest")["complete_until"] == 4 * HOUR - 61
    assert rows(data, "select count(*), count(distinct (click_time_s, ad)) from delays") == [
        (478, 478)
    ]
    write(5, first=HOUR)
    append(data, hosts, until="latest")  # each file has moved on, and its first hour stays
    assert rows(data, "select count(*), count(distinct (click_time_s, ad)) from delays") == [
        (598, 598)
    ]
    with pytest.raises(GdfmError, match="appended to 3 time"):
        preprocess(spec, hosts, data)
