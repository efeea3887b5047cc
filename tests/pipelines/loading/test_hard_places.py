"""Damaged files, folders that cannot be written, and file systems without locks."""

import errno
import fcntl
import json
import os
import re
import shutil
import stat
import subprocess
import sys
import time

import pytest
from live_shop import Shop

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.store import open_version
from gdfm.data_contracts.support.output import claim_output, is_ours
from gdfm.pipelines import append, preprocess
from gdfm.pipelines.ingest import parquet

import plain_log
from helpers import fingerprints, rows, write_lines
from plain_log import SPEC, counts, save

DEEP = '{"a":' * 10_000 + "1" + "}" * 10_000


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("live")).start().folder


@pytest.fixture
def shop(started, tmp_path):
    return Shop(shutil.copytree(started, tmp_path / "shop"))


def test_a_deeply_nested_line_is_a_bad_row(tmp_path, gdfm):
    log = save(plain_log.clicks(), tmp_path / "log.jsonl")
    wide = json.dumps({"clicked_at": "2024-03-02", "campaign": "[{" * 500, "tags": [[]] * 500})
    lines = [DEEP, *log.read_text().splitlines(), '{"b":' + "[" * 5_000 + "]" * 5_000 + "}", wide]
    manifest = preprocess(SPEC, write_lines(log, lines), tmp_path / "data")
    assert (counts(manifest), manifest["quarantine_reasons"]) == ((1_501, 300), {"bad_json": 2})
    assert gdfm("init", log, "--out", tmp_path / "spec.yaml")[0] == 0


def test_no_field_of_a_damaged_index_gives_a_traceback(shop, gdfm):
    for path in (
        shop.data / "manifest.json",
        shop.models / "published.json",
        shop.run / "metrics.json",
    ):
        whole = json.loads(text := path.read_text())
        texts = [DEEP, "[]", text[:50]]
        if path.parent != shop.run:
            texts += [
                json.dumps(whole | {key: odd})
                for key in whole
                for odd in (None, [None])
                if key != "stays"
            ]
        texts += [json.dumps(whole | {"parts": []})] * (path.parent == shop.data)
        for damaged in texts:
            path.write_text(damaged)
            status, _, error = gdfm("status", shop.data, "--run", shop.run, "--models", shop.models)
            assert status == 1 and str(path) in error, damaged[:300]
        path.write_text(text)


def test_a_message_names_only_flags_that_its_command_has(shop, gdfm):
    other = write_lines(shop.folder / "notes.txt", ["mine"]).parent
    preprocess(SPEC, plain_log.clicks(50), shop.folder / "short")
    refresh = ["refresh", shop.data, "--run", shop.run, "--models", shop.models]
    for words in (
        [*refresh, "--models", other],
        [*refresh, "--run", other],
        [*refresh, "--method", "fnw"],
        [*refresh, "--forecast", shop.folder / "f.csv", "--forecast-by", "nope"],
        ["refresh", shop.folder / "short", *refresh[2:]],
        ["rebuild", shop.data, shop.incoming, "--run", other],
        ["train", shop.folder / "short", "--out", shop.folder / "new", "--resume"],
    ):
        status, _, error = gdfm(*words)
        flags = subprocess.check_output(
            [sys.executable, "-c", "from gdfm.pipelines.cli import main; main()", words[0], "-h"],
            text=True,
        )
        assert status == 1 and all(flag + " " in flags for flag in re.findall(r"--[a-z-]+", error))


def test_a_read_only_folder_is_read_and_not_written(shop):
    # Root may write anywhere, unless it gives that right up.
    as_user = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    shop.log([14])
    script = """
import sys
from gdfm.pipelines.cli import main
for line in sys.stdin:
    print("status", main([*line.split(), "-q"]), file=sys.stderr)
"""
    readers = [
        "query data conversion_rates",
        "status data --run run --models models",
        "rollback models --list",
    ]
    writers = [
        *("append data incoming --until latest", "refresh data incoming --run run --models models"),
        *("validate data", "report data", "rollback models", "rebuild data incoming"),
        *("forecast data --out f.csv", "predict run incoming/014-clicks.csv --out p.csv"),
        *("export run --out onnx", "train data --out run", "init incoming --out spec.yaml"),
    ]
    before = fingerprints(shop.folder)
    subprocess.run(["chmod", "-R", "a-w", shop.folder], check=True)
    try:
        command, text = [*as_user, sys.executable, "-c", script], "\n".join(readers + writers)
        done = subprocess.run(command, input=text, cwd=shop.folder, capture_output=True, text=True)
    finally:
        subprocess.run(["chmod", "-R", "u+w", shop.folder], check=True)
    assert re.findall(r"status (\d)", done.stderr) == ["0"] * len(readers) + ["1"] * len(writers), (
        done.stderr
    )
    assert done.stderr.count("cannot be written") >= len(writers) - 1, done.stderr
    assert fingerprints(shop.folder) == before


def test_a_reader_is_seen_through_a_regular_file(tmp_path, monkeypatch):
    """As on NFS, where a folder's lock stays on its own machine."""
    flock = fcntl.flock
    monkeypatch.setattr(
        fcntl, "flock", lambda fd, how: stat.S_ISDIR(os.fstat(fd).st_mode) or flock(fd, how)
    )
    preprocess(SPEC, plain_log.clicks(), tmp_path, until="9d")
    reader = open_version(tmp_path)
    append(tmp_path, [], until="10d")
    reader.check_files()
    del reader
    assert len(append(tmp_path, [], until="11d")["file_sizes"]) == len(
        list(tmp_path.rglob("*.parquet"))
    )


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_folder_stays_ours_and_a_reader_has_a_day(code, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with claim_output(tmp_path / "page", "report"):
        write_lines(tmp_path / "page" / "index.html", [])
        with (
            pytest.raises(GdfmError, match="Another gdfm"),
            claim_output(tmp_path / "page", "report"),
        ):
            pass
    assert is_ours(tmp_path / "page", "report")

    data = tmp_path / "data"
    preprocess(SPEC, plain_log.clicks(), data, until="9d")
    for path in data.rglob("*.parquet"):
        os.utime(path, (0, 0))
    reader = open_version(data)
    manifest = append(data, [], until="10d")
    reader.check_files()
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 90_000)  # noqa: B008
    append(data, [], until="10d")
    assert len(list(data.rglob("*.parquet"))) == len(manifest["file_sizes"]) and rows(
        data, "from clicks"
    )


def test_a_disk_s_error_in_a_parquet_file_is_not_taken_for_damage(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Failed to read")

    log = save(plain_log.clicks(), tmp_path / "log.parquet")
    monkeypatch.setattr(parquet, "flattened", fail)  # it is called while the file is being read
    with pytest.raises(OSError, match=r"Input/output error.*log\.parquet"):  # which a flow retries
        preprocess(SPEC, log, tmp_path / "data")
