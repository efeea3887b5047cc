"""`gdfm training-set`, against rows worked on paper and logs whose true rates are known."""

import shutil

import numpy as np
import polars as pl
import pytest
from sales_log import SPEC as SALES
from sales_log import START, TRUTH, end_of, sales_log

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import Predictor, append, forget, preprocess, training_set
from gdfm.training import train

from helpers import ROOT, SMALL_NETWORK, fingerprints, predictions, rows, write_lines
from reference import DAY

STORED = ROOT / "tests" / "stored"
SPEC = {
    "shape": "clicks",
    "click_id": "id",
    "click_time": "time",
    "conversion_time": "won",
    "lost_time": "lost_at",
    "time_format": "seconds",
    "features": {"label": "category", "weight": "number", "tags": "list", "ad": "hash"},
    "time_features": ["hour"],
    "history": ["user"],
    "label_window": "1000s",
    "pretraining": "1min",
}
HEADER = "id,time,won,lost_at,user,label,weight,tags,ad"
LOG = [
    HEADER,
    "007,0,100,,ann,=1+1,0.123456789,b|a,00c0ffee",
    "008,50,,,ann,007,2,,1f",
    "009,3600,4500,,bob,x,3,a,1f",
    "010,4200,4300,,ann,x,4,a,1f",
    "011,4400,,4450,ann,x,5,a,1f",
    "012,4600,,,bob,x,,a,",
]


@pytest.fixture
def data(tmp_path):
    log, folder = write_lines(tmp_path / "log.csv", LOG), tmp_path / "data"
    preprocess(SPEC, log, folder, until=4700, conversions_until=4700)
    return folder


def table_of(data, folder, **options):
    training_set(data, folder / "table.parquet", **options)
    return pl.read_parquet(folder / "table.parquet")


def chances(table):
    """Return each click's columns with the weight of its label 1."""
    positive = (pl.col("weight") * pl.col("label")).sum().over("click_id")
    return table.with_columns(chance=positive).unique("click_id", maintain_order=True)


def test_rows_worked_on_paper(data, tmp_path):
    table = table_of(data, tmp_path)
    assert table.columns == [
        *("click_id", "raw_click_id", "click_time_s", "raw_label", "raw_weight", "tags", "ad"),
        *("click_hour", "user_past_click", "user_past_conversion", "user_past_lost"),
        *("user_since_click_s", "user_since_action_s", "label", "weight"),
    ]
    first = (0, "007", 0, "=1+1", 0.123456789, '["a","b"]', "00c0ffee", 0, 0, 0, 0, None, None)
    assert table.row(0) == (*first, 1, 1.0)
    names = "raw_click_id", "click_hour", "user_past_click", "user_past_conversion"
    assert table.select(*names, "user_since_action_s", "label").rows()[1:] == [
        ("008", 0, 1, 0, None, 0),
        ("009", 1, 0, 0, None, 1),
        ("010", 1, 2, 1, 4100, 1),
        ("011", 1, 3, 2, 100, 0),
        ("012", 1, 1, 1, 100, 0),
        ("012", 1, 1, 1, 100, 1),
    ]
    assert table["weight"][:5].to_list() == [1] * 5
    assert table["weight"][5:].sum() == pytest.approx(1)


def test_a_csv_keeps_text_and_digits_and_may_be_written_again(data, tmp_path, gdfm):
    for _ in range(2):
        status, out, _ = gdfm("training-set", data, "--out", tmp_path / "table.csv")
        assert status == 0 and "Wrote 7 rows for 6 clicks" in out
    lines = (tmp_path / "table.csv").read_text().splitlines()
    assert lines[1].startswith("0,007,0,'=1+1,0.123456789,")
    assert lines[2].startswith("1,008,50,007,")


def test_as_of_knows_no_later_click_conversion_or_loss(data, tmp_path):
    late = write_lines(tmp_path / "late.csv", [HEADER, "013,4000,,,cy,x,1,a,1f", "014,4800,,,,,,,"])
    append(data, late, until=4900)
    assert "013" in table_of(data, tmp_path)["raw_click_id"]
    assert table_of(data, tmp_path, as_of=4420).select("raw_click_id", "label").rows() == [
        *(("007", 1), ("008", 0), ("009", 0), ("009", 1), ("010", 1), ("011", 0), ("011", 1))
    ]


def test_forgotten_ids_and_their_stand_ins_stay_out(data, tmp_path):
    forget(data, column="user", values=["ann"])
    forget(data, column="id", values=["009"])
    table = table_of(data, tmp_path)
    assert "009" not in table.write_csv() and "forgotten" not in table.write_csv()
    assert table.row(2, named=True).items() >= {"raw_click_id": None, "label": 1}.items()
    assert chances(table)["user_past_click"].to_list() == [None, None, 0, None, None, 1]


def test_what_cannot_work_is_refused(data, tmp_path, taobao_data):
    before = fingerprints(tmp_path)
    for out in (tmp_path / "log.csv", *data.glob("[co]*/**/*.parquet")):
        with pytest.raises(GdfmError, match="belongs to a log, its dataset or a run"):
            training_set(data, out)
    for folder, out, options, message in (
        (data, "table.txt", {}, "must name a .csv or .parquet"),
        (data, "table.csv", {"as_of": "soon"}, "--as-of"),
        (data, "table.csv", {"run": tmp_path}, "holds no model.pt"),
        (STORED / "totals-v1", "table.csv", {}, "needs a log of clicks"),
        (taobao_data, "table.csv", {"as_of": "2017-11-30"}, "--protocol strict"),
    ):
        with pytest.raises(GdfmError, match=message):
            training_set(folder, tmp_path / out, **options)
    assert fingerprints(tmp_path) == before


def check_against_the_view(data, tmp_path):
    about = training_set(data, tmp_path / "table.parquet")
    table = chances(pl.read_parquet(tmp_path / "table.parquet"))
    ids, labels = zip(*rows(data, "select click_id, label > 0 from clicks"), strict=True)
    assert table["click_id"].to_list() == list(ids)
    for chance, label in zip(table["chance"], labels, strict=True):
        assert 0 < chance < 1 if label is None else (chance > 0) == label
    return about


@pytest.mark.parametrize("name", ["v1", "v1/criteo", "v2/features", "v2/money", "v3/orders"])
def test_a_stored_dataset(name, tmp_path):
    data = shutil.copytree(STORED / name / "dataset", tmp_path / "data")
    about = check_against_the_view(data, tmp_path)
    assert any(its.endswith("_bin") for its in about["features"]) == (
        name not in ("v2/money", "v3/orders")
    )


@pytest.mark.parametrize("name", ["shop_data", "taobao_data", "criteo_data", "sparse_data"])
def test_event_logs_classes_and_benchmarks(name, request, tmp_path):
    check_against_the_view(request.getfixturevalue(name), tmp_path)


def true_chances(log, watermark_s):
    """Return p(1 − F) / (1 − pF) of each click, from the simulation's rates and delays."""
    its = log.join(TRUTH, "campaign", maintain_order="left")
    left = np.exp(-(watermark_s - its["at"]).clip(0) / its["delay_s"])
    return its["rate"] * left / (1 - its["rate"] * (1 - left))


@pytest.mark.parametrize("lag_days", [0, 2])
def test_an_open_click_has_its_true_chance(lag_days, tmp_path):
    log, watermark_s = sales_log(20, 6_000), end_of(20 - lag_days)
    known = log.with_columns(
        pl.when(pl.col("bought") <= watermark_s).then(pl.col("bought", "refunded"))
    )
    preprocess(SALES, known, tmp_path / "data", until=end_of(20), conversions_until=watermark_s)
    table = chances(table_of(tmp_path / "data", tmp_path))
    table = table.with_columns(truth=true_chances(log, watermark_s))
    sums = table.filter(pl.col("chance") < 1).group_by("campaign").agg(pl.sum("chance", "truth"))
    for _, chance, truth in sums.rows():
        assert chance == pytest.approx(truth, rel=0.12, abs=8)
    days = table.group_by((pl.col("click_time_s") - START) // DAY, maintain_order=True)
    final = log.group_by((pl.col("at") - START) // DAY, maintain_order=True).agg(
        (pl.col("bought") - pl.col("at") <= 7 * DAY).sum()
    )
    assert days.agg(pl.sum("chance"))["chance"].to_numpy() == pytest.approx(
        final["bought"], rel=0.1
    )


def test_the_past_is_as_a_dataset_that_ended_then_and_parts_change_nothing(tmp_path, request):
    log, then_s = sales_log(14, 150), end_of(11)
    log = log.with_columns(user=pl.int_range(pl.len()) % 37)
    spec = SALES | {"history": ["user"]}
    preprocess(spec, log, tmp_path / "then", until=then_s, conversions_until=then_s)
    expected = table_of(tmp_path / "then", tmp_path)
    request.getfixturevalue("in_small_pieces")
    assert len(preprocess(spec, log, tmp_path / "now", until=end_of(14))["parts"]) > 5
    found = table_of(tmp_path / "now", tmp_path, as_of=then_s)
    assert found.drop("weight").equals(expected.drop("weight"))
    assert found["weight"].to_numpy() == pytest.approx(expected["weight"].to_numpy())


def test_withdrawals_to_come_are_taken_off_and_the_past_knows_none(tmp_path):
    """Each order is rejected after three days with the chance 0.3. The log outlasts the memory."""
    rng, size = np.random.default_rng(0), 40_000
    clicks = pl.DataFrame(
        {"id": range(size), "at": np.sort(rng.integers(START, end_of(100), size)), "ad": "x"}
    )
    orders = clicks.filter(rng.random(size) < 0.4).select(
        "id", order="id", bought=pl.col("at") + 600, changed=pl.col("at") + 600, state=pl.lit("ok")
    )
    rejected = orders.filter(rng.random(len(orders)) < 0.3).with_columns(
        pl.col("changed") + 3 * DAY, state=pl.lit("no")
    )
    spec = {"shape": "joined", "click_id": "id", "click_time": "at", "conversion_time": "bought"}
    spec |= {"conversion_id": "order", "updated_time": "changed", "where": "state <> 'no'"}
    spec |= {"time_format": "seconds", "features": {"ad": "category"}, "label_window": "1d"}
    logs = {"clicks": clicks, "conversions": pl.concat([orders, rejected])}
    preprocess(spec | {"pretraining": "5d"}, logs, tmp_path / "data", until=end_of(100))
    table = chances(table_of(tmp_path / "data", tmp_path, as_of=end_of(95)))
    sold = table.join(orders, left_on="click_id", right_on="id", how="semi")
    young = sold.filter(pl.col("click_time_s").is_between(end_of(93), end_of(95) - 600))
    assert young["chance"].to_numpy() == pytest.approx(0.7, abs=0.06)
    old = sold.filter(pl.col("click_time_s") < end_of(88))
    is_rejected = old["click_id"].is_in(rejected["id"].implode())
    assert old["chance"].to_numpy() == pytest.approx(1.0 - is_rejected.to_numpy(), abs=1e-3)


def test_a_run_sees_the_same_inputs_and_gives_its_p(tmp_path):
    log = sales_log(21, 400).with_columns(user=pl.int_range(pl.len()) % 997)
    data, run = tmp_path / "data", tmp_path / "run"
    preprocess(
        SALES | {"history": ["user"], "time_features": ["weekday"]}, log, data, until=end_of(21)
    )
    train(data, run, method="sequential", settings=SMALL_NETWORK)
    last = chances(table_of(data, tmp_path, run=run)).tail(200).with_columns(at="click_time_s")
    model = Predictor(run)
    looked_up = model.score(log.tail(200).select("campaign", "at", "user"))["p"]
    assert model.score(last.with_columns(user=pl.lit("nobody")))["p"].equals(looked_up)

    scores = pl.DataFrame(predictions(run))
    by_parity = scores.with_columns(p=0.02 + 0.1 * (pl.col("click_id") % 2))
    by_parity.write_parquet(run / "predictions.parquet")
    last = chances(table_of(data, tmp_path, run=run)).tail(200).filter(pl.col("chance") < 1)
    even, odd = (last.filter(pl.col("click_id") % 2 == n)["chance"].mean() for n in (0, 1))
    assert odd / even == pytest.approx(6, rel=0.3)
