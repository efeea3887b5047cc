"""Single requests, threads, kept columns and large exports. Logs are simulated."""

import json
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import Predictor, append, export, predict, preprocess
from gdfm.pipelines.serving import exporting
from gdfm.training import train

import plain_log
from helpers import SMALL_NETWORK, text_of, write_lines
from plain_log import save
from ported import check_vectors

KINDS = {"campaign": "category", "country": "text", "price": "number", "ad": "id", "key": "hash"}
KINDS |= {"tags": "list", "device.type": "category"}
SPEC = plain_log.SPEC | {
    "features": {name: {"kind": kind, "bins": 23} for name, kind in KINDS.items()},
    "time_features": ["hour", "weekday"],
    "time_zone": "America/New_York",
    "value": "amount",
    "history": ["campaign", "ad", "key"],
    "blank_ids": ["AD1", 7],
}
LOG = plain_log.clicks().with_columns(
    price=pl.int_range(pl.len()) % 97 / 4,
    ad=pl.int_range(pl.len()) % 31,
    key=pl.lit("00c0ffee"),
    amount=9,
    tags=pl.format("ad{}|t{}", pl.int_range(pl.len()) % 5, pl.int_range(pl.len()) % 3),
    **{"device.type": pl.lit("phone")},
)
ODD = [
    *(None, "", " ", "NULL", "na", "n/a", "None", float("nan"), True, "TRUE", 0, 7, -3, 2**63, 1.5),
    *(
        7.0,
        "7",
        "007",
        "-7",
        "7.0",
        "7.00",
        "1,5",
        "1.234",
        "1e+05",
        "2.385E+16",
        "$4",
        " ad1",
        "ad1",
    ),
    *(
        "AD1",
        "a+b",
        "Zoë",
        "Zoe\u0308",
        "São Tomé",
        "\ufffd",
        "a\tb",
        "ff",
        "FFFFFFFF",
        "123456789",
        [],
    ),
]
ODD += [0.0, -0.0, 1e14, 1e15, False, "100", "7.000", "ad2 ", " null", "\u00a0ad2", "0" * 32, "ad2"]
ODD += ["c0ffee", "t1; ad2,,", "[t1]", ["t1", " ad2", "t1", "null", "None", "7.0"], ["a,b"], [7]]
TIMES = [
    *("2024-03-10 01:59", "2024-03-10 06:59:59 UTC", "2024-03-10T12:00:00.123456789-0330"),
    *("2024-03-10 12:00+05", "2024-11-03 05:30:00Z", "2024-11-03 06:30:00Z"),
    *(
        "2024-03-10 01:59:59",
        "2024-03-10 02:30:00",
        "2024-11-03T01:30:00",
        "2024-03-01T23:59:59.9Z",
    ),
    *("2024-03-01 12:00:00+05:30", "2024-02-30 12:00:00", "2024-03-01", 1_709_251_200, None),
    *(datetime(2024, 3, 10, 2, 30), datetime(2024, 7, 1, 3), datetime(2024, 7, 1, 3, tzinfo=UTC)),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    preprocess(SPEC, LOG, folder / "data")
    train(folder / "data", folder / "run", method="sequential", settings=SMALL_NETWORK)
    return folder / "run"


def test_a_request_scores_exactly_as_a_table_does(run):
    model, usual = Predictor(run), LOG.row(905, named=True)
    scorer, quick = model._model.in_use.scorer, 0
    changes = [{name: value} for name in KINDS for value in ODD] + [
        {"clicked_at": t} for t in TIMES
    ]
    changes += [{"device": {"type": value}} for value in ("phone", "tv", None)]
    for change in changes:
        base = {k: v for k, v in usual.items() if k != "device.type" or "device" not in change}
        if scorer._plain.bins([click := base | change]) is not None:
            quick += 1
            assert model.score([click]).equals(scorer.score_any([click])), change
    assert quick > 230
    for size in (1, 7, 300):
        clicks = [
            {name.upper(): value for name, value in row.items()} for row in LOG[:size].to_dicts()
        ]
        assert scorer._plain.bins(clicks) is not None
        assert model.score(clicks).equals(model.score(LOG)[:size])
    with pytest.raises(GdfmError, match="have no 'price'"):
        model.score([{name: value for name, value in usual.items() if name != "price"}])
    assert pickle.loads(pickle.dumps(model)).score([usual]).equals(model.score([usual]))


def test_a_request_s_time_in_the_log_s_own_format(tmp_path):
    spec = plain_log.SPEC | {"time_format": "%d/%m/%Y %H:%M", "history": ["campaign"]}
    log = LOG.with_columns(pl.col("clicked_at", "bought_at").dt.to_string(spec["time_format"]))
    preprocess(spec | {"time_features": ["hour", "weekday"]}, log, tmp_path / "data")
    train(tmp_path / "data", tmp_path / "run", method="pretrain", settings=SMALL_NETWORK)
    model = Predictor(tmp_path / "run")
    assert model._model.in_use.scorer._plain.bins(log.to_dicts()) is not None
    assert model.score(log.to_dicts()).equals(model.score(log))


@pytest.mark.parametrize("preset", ["paper", "tuned"])
def test_criteo_s_requests_score_as_its_file(preset, criteo_data, criteo_log, tmp_path):
    train(criteo_data, tmp_path / "run", method="pretrain", preset=preset)
    lines, model = text_of(criteo_log).splitlines()[:40], Predictor(tmp_path / "run")
    predict(
        tmp_path / "run",
        write_lines(tmp_path / "log", lines),
        tmp_path / "p.parquet",
        keep=["campaign"],
    )
    scores = pl.read_parquet(tmp_path / "p.parquet")
    names = [column.source for column in model._model.in_use.scorer.model.spec.raw_columns]
    clicks = [dict(zip(names, line.split("\t"), strict=True)) for line in lines]
    assert model._model.in_use.scorer._plain.bins(clicks) is not None
    assert [model.score([click])["p"][0] for click in clicks] == scores["p"].to_list()
    assert scores["campaign"].fill_null("").to_list() == [click["campaign"] for click in clicks]


def test_threads_share_a_model_while_its_history_is_appended_to(tmp_path):
    data = tmp_path / "data"
    preprocess(plain_log.SPEC | {"history": ["country"]}, LOG, data, until="12d")
    train(data, tmp_path / "run", method="sequential", settings=SMALL_NETWORK)
    model, clicks = Predictor(tmp_path / "run"), LOG[:1_000].sample(40, seed=0).to_dicts()
    expected = model.score(clicks)["p"].to_list()
    with ThreadPoolExecutor(4) as pool:
        scores = pool.map(lambda click: model.score([click])["p"][0], clicks * 3)
        manifest = append(data, [], until="13d")
        assert list(scores) == expected * 3
    assert len(list(data.rglob("*.parquet"))) == len(manifest["file_sizes"])


def test_threads_get_their_own_scores(run):
    model, rows = Predictor(run), random.Random(0).choices(range(len(LOG)), k=400)
    with ThreadPoolExecutor(8) as pool:
        scores = pl.concat(pool.map(lambda row: model.score([LOG.row(row, named=True)]), rows))
    assert scores.equals(model.score(LOG)[rows])


def test_kept_columns_stand_beside_their_scores(run, tmp_path):
    log = LOG[:6].with_columns(
        click_id=pl.Series(["007", "=1+1", "-5", "NULL", "bad", "a,b"]),
        source=pl.lit("google"),
        ad=pl.Series(["1", "2", "3", "4", "x", "6"]),
    )
    files = [save(log[:3], tmp_path / "a.csv"), save(log[3:], tmp_path / "b.parquet")]
    keep = ["Click ID", "source", "raw_source", "campaign"]
    for name in ("p.parquet", "p.csv"):
        predict(run, files, tmp_path / name, keep=keep, max_bad_share=0.5)
    scores = pl.read_parquet(tmp_path / "p.parquet")
    assert scores.columns == ["line", "p", "expected_value", *keep]
    assert scores.select(keep).rows() == [
        (row["click_id"], str(files[n // 3]), "google", row["campaign"])
        for n, row in enumerate(log.to_dicts())
    ]
    assert scores["p"].is_null().arg_true().to_list() == [4]
    assert pl.read_csv(tmp_path / "p.csv")["Click ID"].to_list()[:3] == ["007", "'=1+1", "-5"]
    with pytest.raises(GdfmError, match=r"a\.csv has no column 'clickid2'"):
        predict(run, files, tmp_path / "p.csv", keep=["clickid2"])


def test_a_large_model_is_exported_with_all_its_weights(run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(exporting, "_MOST_BYTES_IN_ONE_FILE", 0)
        export(run, tmp_path)
    assert (tmp_path / "model.onnx.data").stat().st_size > 1_000
    check_vectors(tmp_path)
    assert not (export(run, tmp_path) / "model.onnx.data").exists()
    vectors = json.loads((tmp_path / "test_vectors.json").read_text())["vectors"]
    assert np.std([vector["scores"][0] for vector in vectors]) > 0
