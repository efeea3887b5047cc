"""Ordinary requests that must not lose a file, a row or a join."""

import datetime as dt
import json
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import preprocess
from gdfm.pipelines.reports.comparison.outside import judge_outside_scores
from gdfm.training import train
from gdfm.training.data.dataset import Dataset

from helpers import SMALL_NETWORK, fingerprints, rows

SPEC = {
    "shape": "clicks",
    "click_id": "id",
    "click_time": "at",
    "conversion_time": "sold",
    "features": {"site": "category"},
    "label_window": "1h",
    "pretraining": "6h",
    "stream_window": "6h",
}
START = dt.datetime(2024, 3, 1)


def shop_log(clicks=2_000):
    """Its ids are those of the rows, shuffled, and `p` is the true chance."""
    rng = np.random.default_rng(0)
    p = rng.choice([0.05, 0.5], clicks)
    at = pl.Series([START + dt.timedelta(minutes=n) for n in range(clicks)])
    log = pl.DataFrame({"id": rng.permutation(clicks), "at": at, "site": p.astype(str), "p": p})
    sold = pl.col("at") + dt.timedelta(seconds=30)
    return log.with_columns(sold=pl.when(pl.Series(rng.random(clicks) < p)).then(sold))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    shop_log().drop("p").write_csv(folder / "log.csv")
    shop_log(5).select("site").write_csv(folder / "new.csv")
    preprocess(SPEC, folder / "log.csv", folder / "data")
    train(folder / "data", folder / "run", settings=SMALL_NETWORK)
    return folder


def test_the_default_method_suits_the_dataset_and_a_run_keeps_its_own(shop, sparse_data, tmp_path):
    assert json.loads((shop / "run" / "metrics.json").read_text())["method"] == "sequential"
    assert train(sparse_data, tmp_path / "paper", settings=SMALL_NETWORK)["method"] == "gdfm"
    train(shop / "data", tmp_path / "run", method="vanilla", settings=SMALL_NETWORK)
    assert train(shop / "data", tmp_path / "run", resume=True)["method"] == "vanilla"


def test_no_result_replaces_a_log_or_a_stored_file(shop, gdfm, tmp_path):
    (tmp_path / "link.csv").symlink_to(shop / "log.csv")
    shop_log(5).drop("p").write_parquet(tmp_path / "unread.parquet")
    stored = [next((shop / "data" / "clicks").rglob("*.parquet")), shop / "run/windows.parquet"]
    before = fingerprints(shop) | fingerprints(tmp_path)
    for out in (shop / "log.csv", tmp_path / "link.csv", tmp_path / "unread.parquet", *stored):
        for command in (("predict", shop / "run", shop / "new.csv"), ("forecast", shop / "data")):
            status, _, error = gdfm(*command, "--out", out)
            assert status and "Give another file" in error, (command, out)
    assert fingerprints(shop) | fingerprints(tmp_path) == before
    for _ in range(2):  # its own result it may replace
        assert gdfm("predict", shop / "run", shop / "new.csv", "--out", tmp_path / "p.csv")[0] == 0


def test_a_url_as_output_is_refused(shop, gdfm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in (
        ("predict", shop / "run", shop / "new.csv"),
        ("forecast", shop / "data"),
        ("report", shop / "data"),
        ("validate", shop / "data"),
        ("train", shop / "data"),
        ("compare", shop / "data"),
        ("export", shop / "run"),
        ("init", shop / "log.csv"),
        ("preprocess", "criteo", shop / "log.csv"),
        ("simulate", "criteo", "--rows", 10),
    ):
        status, _, error = gdfm(*command, "--out", "s3://bucket/p.csv")
        assert status and "s3://bucket/p.csv is a URL" in error, command
    assert not list(tmp_path.iterdir())


def test_scores_with_the_log_s_own_ids_are_joined_by_those(shop, tmp_path):
    def judged(scores):
        scores.write_csv(tmp_path / "scores.csv")
        return judge_outside_scores(Dataset(shop / "data"), "x", tmp_path / "scores.csv").metrics

    log = shop_log()
    scored = log.filter(pl.col("at") >= START + dt.timedelta(hours=7)).head(-60)
    truth = log_loss(scored["sold"].is_not_null(), scored["p"])
    for name in ("id", "raw_click_id"):
        metrics = judged(log.select(pl.col("id").alias(name), "p"))
        assert metrics["pooled"]["log_loss"] == pytest.approx(truth, abs=2e-3)
    with pytest.raises(GdfmError, match="could be the log's own ids"):
        judged(log.select("p", click_id="id"))


@pytest.mark.parametrize(("zone", "offset_s"), [("+05:30", 19_800), ("-03:30", -12_600)])
def test_parquet_times_with_an_offset_for_a_zone(zone, offset_s, tmp_path, gdfm):
    local = START.replace(tzinfo=dt.timezone(dt.timedelta(seconds=offset_s)))
    times = pa.array([local + dt.timedelta(minutes=n) for n in range(60)], pa.timestamp("us", zone))
    sold = pa.array([local + dt.timedelta(minutes=1), *[None] * 59], times.type)
    log = pa.table({"id": range(60), "at": times, "sold": sold, "site": list("ab") * 30})
    pq.write_table(log, tmp_path / "log.parquet")
    for n, raw in enumerate((tmp_path / "log.parquet", log)):
        preprocess(SPEC, raw, tmp_path / f"data-{n}")
        assert rows(tmp_path / f"data-{n}", "select click_time_s, delay_s from delays limit 1") == [
            (1_709_251_200 - offset_s, 60)
        ]
    assert gdfm("init", tmp_path / "log.parquet", "--out", tmp_path / "spec.yaml")[0] == 0


@pytest.mark.parametrize("cell", ["x" * 70_000, 'a, "b"\n' * 1_000, "é," * 500_000], ids=len)
@pytest.mark.parametrize("row", [0, 30])
@pytest.mark.parametrize("writer", ["write_csv", "write_ndjson"])
def test_a_long_cell_in_an_unused_column(cell, row, writer, tmp_path):
    log = shop_log(50).with_columns(note=pl.Series([""] * 50).scatter(row, cell))
    getattr(log, writer)(tmp_path / "log")
    summary = preprocess(SPEC, tmp_path / "log", tmp_path / "data")["summary"]
    assert (summary["clicks"], summary["conversions"]) == (50, log["sold"].count())


def test_the_server_that_a_flow_starts_for_itself_sends_no_analytics():
    code = (
        "import gdfm.pipelines.flows, prefect.settings as settings;"
        "print(settings.get_current_settings().server.analytics_enabled)"
    )
    environment = {name: its for name, its in os.environ.items() if "ANALYTICS" not in name}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == "False"
