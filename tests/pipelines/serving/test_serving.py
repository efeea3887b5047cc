"""`predict` gives the trainer's scores, and an export gives them with none of our code."""

import csv
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import Predictor, export, predict, preprocess
from gdfm.training import train

from helpers import SMALL_NETWORK, criteo_line, predictions, rows, write_lines
from own_logs import DAY, HOUR, START, shop
from ported import check_vectors, served

CLICK = {"item": 3, "brand": "acme", "price": 9.99}


@pytest.fixture(scope="module")
def run(shop_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(shop_data, folder, method="sequential", settings=SMALL_NETWORK, _until_s=START + 2 * DAY)
    return folder


def test_an_event_log_gets_the_scores_that_the_trainer_gave_with_its_last_weights(
    shop_data, run, tmp_path, gdfm
):
    raw = shop_data.parent / "raw" / "events.csv"
    assert gdfm("predict", run, raw, "--out", tmp_path / "p.csv")[0] == 0
    with raw.open(newline="") as file:
        views = [
            line for line, row in enumerate(csv.DictReader(file), start=2) if row["kind"] == "view"
        ]
    scores = pl.read_csv(
        tmp_path / "p.csv", schema_overrides=dict.fromkeys(["p", "p_small", "p_large"], pl.Float32)
    )
    assert scores["line"].to_list() == views
    since_s = START + 2 * DAY + 3 * HOUR  # by when the last window's sales have been reported
    [(last,)] = rows(shop_data, f"select count(*) from clicks where click_time_s >= {since_s}")
    trained = pl.DataFrame(predictions(run)).drop("click_id").tail(last)
    assert last > 100 and scores.drop("line").tail(last).rows() == trained.rows()

    clicks = shop(seed=0)[0]
    for given in (
        clicks,
        pl.DataFrame(clicks),
        pd.DataFrame(clicks),
        pl.DataFrame(clicks).to_arrow(),
    ):
        assert Predictor(run).score(given).equals(scores.drop("line"))


def test_criteo(criteo_log, criteo_data, tmp_path):
    train(criteo_data, tmp_path / "run", method="pretrain", settings=SMALL_NETWORK)
    raw = write_lines(
        tmp_path / "log",
        [*criteo_log.read_text().splitlines(), criteo_line(1, number="", campaign="ffffffff")],
    )
    predict(tmp_path / "run", raw, tmp_path / "p.parquet")
    *known, unseen = pl.read_parquet(tmp_path / "p.parquet")["p"]
    trained = predictions(tmp_path / "run")
    assert [known[number] for number in trained["click_id"]] == trained["p"]
    assert 0 < unseen < 1


@pytest.mark.parametrize("protocol", ["paper", "strict"])
def test_taobao_s_history_comes_from_the_dataset(protocol, taobao_log, tmp_path):
    preprocess("taobao", taobao_log, tmp_path / "data", protocol=protocol)
    train(tmp_path / "data", tmp_path / "run", method="pretrain", settings=SMALL_NETWORK)
    trained = predictions(tmp_path / "run")
    views = rows(
        tmp_path / "data", "select user_id, item_id, category_id, 'pv', click_time_s from delays"
    )
    lines = [",".join(map(str, views[number])) for number in reversed(trained["click_id"])]
    raw = write_lines(tmp_path / "views.csv", [*lines, "1,2,3,buy,1512000000"])
    (tmp_path / "data").rename(tmp_path / "moved")
    with pytest.raises(GdfmError, match="--data"):
        predict(tmp_path / "run", raw, tmp_path / "p.parquet")
    predict(tmp_path / "run", raw, tmp_path / "p.parquet", data=tmp_path / "moved")
    assert pl.read_parquet(tmp_path / "p.parquet")["p"].to_list() == trained["p"][::-1]


def test_only_features_are_needed_and_a_bad_row_keeps_its_place(run, tmp_path):
    raw = write_lines(
        tmp_path / "new.csv", ["Price;Brand;Item", "9,99;acme;3", "x;acme;3", ";never seen;"]
    )
    with pytest.raises(GdfmError, match=r"1 of 3 rows cannot be read.*line 3.*price is 'x'"):
        predict(run, raw, tmp_path / "p.csv")
    assert list(tmp_path.iterdir()) == [raw]
    assert predict(run, raw, tmp_path / "p.parquet", max_bad_share=0.5) == {
        "clicks": 3,
        "bad_rows": 1,
    }
    good, unseen = Predictor(run).score([CLICK, {"brand": "never seen"}])["p"]
    assert pl.read_parquet(tmp_path / "p.parquet")["line", "p"].rows() == [
        (2, good),
        (3, None),
        (4, unseen),
    ]
    assert Predictor(run).score([]).columns == ["p", "p_small", "p_large"]
    for clicks, message in (
        ("x.csv", "list of dicts"),
        (pd.DataFrame([CLICK, CLICK | {"brand": 3}]), "one type"),
        ([{"item": 3}], "no 'brand', 'price'"),
        ([CLICK | {"item": "x"}], "index 0: item is 'x'"),
    ):
        with pytest.raises(GdfmError, match=message):
            Predictor(run).score(clicks)
    with pytest.raises(GdfmError, match="is one of the logs"):
        predict(run, raw, raw)


def test_a_changed_or_hostile_model_is_named_not_read(run, tmp_path):
    content = (run / "model.pt").read_bytes()
    middle = content.index(b"model/data/0") if b"model/data/0" in content else len(content) // 2
    for damaged in (
        content[:-40],
        content[:middle] + b"\xff" * 300 + content[middle + 300 :],
        b"text",
    ):
        (tmp_path / "model.pt").write_bytes(damaged)
        with pytest.raises(GdfmError, match=r"model\.pt is cut off, has changed"):
            Predictor(tmp_path)
    torch.save({"format_version": 1, "code": shutil.Error()}, tmp_path / "model.pt")
    with pytest.raises(GdfmError, match="not written by gdfm"):
        Predictor(tmp_path)
    torch.save({"format_version": 99}, tmp_path / "model.pt")
    with pytest.raises(GdfmError, match="format version 99"):
        Predictor(tmp_path)


def test_onnx_runtime_agrees(run, tmp_path, gdfm):
    assert gdfm("export", run, "--out", tmp_path)[0] == 0
    check_vectors(tmp_path)
    for clicks in (shop(seed=0)[0], [CLICK]):
        assert (
            np.abs(served(tmp_path, clicks)[1] - Predictor(run).score(clicks).to_numpy()).max()
            < 1e-5
        )
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()


def test_the_benchmarks_and_the_other_network_export_too(criteo_data, taobao_data, tmp_path):
    for data, method in ((criteo_data, "gdfm-alt"), (taobao_data, "pretrain")):
        train(data, tmp_path / "run", method=method, settings=SMALL_NETWORK)
        check_vectors(export(tmp_path / "run", tmp_path / "export"))
