"""Users' own logs in the three shapes, against the slow reference and rows worked out on paper."""

import json
from collections import Counter

import pyarrow.parquet as pq
import pytest
import yaml
from sklearn.metrics import log_loss

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import preprocess, report
from gdfm.pipelines.engine import spill
from gdfm.pipelines.ingest import blocks
from gdfm.training import train

from helpers import ROOT, SMALL_NETWORK, rows, stored_tables, write_lines
from own_logs import DAY, DELTAS, START, W, expected_clicks, shop, tables, write_log, write_spec

CLICKS = "select clicks.*, raw_delay_s from clicks join delays using (click_id) order by click_id"
TINY = """
shape: clicks
click_time: time
conversion_time: bought
time_format: seconds
features: {ad: text}
label_window: 1h
revealing_times: [10min]
pretraining: 1h
"""


def prepare(tmp_path, lines, spec=TINY, **options):
    (tmp_path / "spec.yaml").write_text(spec)
    raw = write_lines(tmp_path / "log.csv", lines)
    return preprocess(tmp_path / "spec.yaml", raw, tmp_path / "data", **options)


@pytest.mark.parametrize(
    ("shape", "attribution"),
    [
        ("clicks", "last"),
        ("clicks", "first"),
        ("events", "last"),
        ("events", "first"),
        ("joined", None),
    ],
)
def test_each_shape_equals_the_reference(shape, attribution, tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "_SHARD_ROWS", 400)
    monkeypatch.setattr(blocks, "BLOCK_CHARS", 2**14)
    monkeypatch.setattr(blocks, "_PIECE_CHARS", 2**14)
    files, until = tables(shape, *shop(seed=len(shape))), START + 2 * DAY + 300
    spec = write_spec(tmp_path / "spec.yaml", shape, attribution=attribution)
    data = tmp_path / "data"
    manifest = preprocess(
        spec, write_log(tmp_path / "raw", files), data, until=until, conversions_until=until
    )

    expected = expected_clicks(shape, files, until, attribution)
    assert {row[3] for row in expected} == {None, 0, 1, 2}
    assert rows(data, CLICKS) == expected
    assert sum(manifest["accounting"].values()) == sum(len(table) + 1 for table in files.values())
    assert stored_tables(data)["snapshots"] == [
        (number, delta, time + delta, *(d is not None and d <= delta for d in (bought, carted)))
        for number, time, _, _, bought, carted, *_ in expected
        for delta in DELTAS
        if time + delta <= until
    ]
    assert {row[:4]: row[4] for row in rows(data, "from counts where n > 0")} == Counter(
        (action, delta, shown * (delay is not None and delay <= delta), label)
        for _, _, split, label, bought, carted, *_ in expected
        for action, delay, shown in (("conversion", bought, label), ("cart", carted, 1))
        for delta in DELTAS
        if split == "pretrain"
    )


def test_a_multi_class_outcome_trains_and_open_clicks_stay_out_of_the_scores(shop_data, tmp_path):
    labels = rows(
        shop_data,
        "select label, watched_s from clicks join delays using (click_id) order by click_id",
    )
    for method in ("gdfm", "sequential"):
        metrics = train(shop_data, tmp_path / method, method=method, settings=SMALL_NETWORK)
        scores = pq.read_table(tmp_path / method / "predictions.parquet").to_pylist()
        closed = [row for row in scores if labels[row["click_id"]][1] >= W]
        assert metrics["scored_clicks"] == len(closed) < len(scores)
        assert [row["p"] for row in scores] == pytest.approx(
            [r["p_small"] + r["p_large"] for r in scores], abs=1e-6
        )
        assert metrics["class_log_loss"] == pytest.approx(
            log_loss(
                [labels[row["click_id"]][0] for row in closed],
                [[1 - r["p_small"] - r["p_large"], r["p_small"], r["p_large"]] for r in closed],
            ),
            rel=1e-4,
        )
    with pytest.raises(GdfmError, match=r"fnw cannot learn .* multi-class.*gdfm"):
        train(shop_data, tmp_path / "fnw", method="fnw")


def test_criteo_s_spec_is_of_the_same_kind(criteo_log, tmp_path):
    spec = yaml.safe_load((ROOT / "data_contracts/specs/criteo.yaml").read_text())
    del spec["published"]
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    for name in ("criteo", tmp_path / "own.yaml"):
        preprocess(name, criteo_log, tmp_path / str(name)[-3:], protocol="strict", until="12d")
    assert stored_tables(tmp_path / "aml") == stored_tables(tmp_path / "teo")


def test_a_short_log_gets_its_dataset_and_report_and_train_says_what_is_missing(tmp_path, gdfm):
    t = START + 100
    manifest = prepare(tmp_path, ["time,bought,ad", f"{t},{t + 700},a", f"{t + 500},,b"])
    assert (manifest["spec"]["valid_from_s"], manifest["complete_until"]) == (START, t + 700)
    assert rows(tmp_path / "data", "select label from clicks") == [(1,), (None,)]
    assert rows(tmp_path / "data", "select click_id, delta_s, conversion from snapshots") == [
        (0, 600, False)
    ]
    assert manifest["warnings"] == ["The log is too short to train on."]
    assert "11.7 min" in report(tmp_path / "data").read_text()
    status, _, error = gdfm("train", tmp_path / "data", "--out", tmp_path / "run")
    assert status == 1
    assert "too short to train sequential on: pretraining takes the first 1 h" in error


def test_a_broken_clock_moves_neither_end_of_the_log(tmp_path):
    lines = ["time,bought,ad", *(f"{START + 60 * n},,a" for n in range(300))]
    lines += ["0,,a", f"{START + 40 * DAY},,a", f"{START + 5},4000000000,a"]
    with pytest.raises(GdfmError, match=r"`start: 2024-03-01 00:00:00\+00:00`"):
        prepare(tmp_path, lines)
    with pytest.raises(GdfmError, match=r"`complete_until: 2024-03-01 04:59:00\+00:00`"):
        prepare(tmp_path, lines, f"{TINY}start: 2024-03-01")
    manifest = prepare(
        tmp_path, lines, f"{TINY}start: 2024-03-01\ncomplete_until: 2024-03-01 04:59"
    )
    fates = {fate: count for fate, count in manifest["accounting"].items() if count}
    assert fates == {"click": 301, "heading": 1, "before_start": 1, "held_back": 1}
    assert (manifest["summary"]["conversions"], manifest["summary"]["open_clicks"]) == (0, 60)


def test_one_conversion_from_the_future_closes_no_click(tmp_path):
    lines = [f"{START + 60 * n},{START + 60 * n},a" for n in range(50)]
    manifest = prepare(
        tmp_path, ["time,bought,ad", *lines, f"{START},{START + 6_000},a", f"{START},,a"]
    )
    assert (manifest["complete_until"], manifest["summary"]["open_clicks"]) == (START + 49 * 60, 2)


def test_a_placeholder_for_a_conversion_id_is_warned_of(tmp_path):
    lines = [
        f"{START + n},{START + 99},a,{order}"
        for n, order in enumerate(["0", "0", "0", "(not set)", "(not set)"])
    ]
    manifest = prepare(tmp_path, ["time,bought,ad,order", *lines], f"{TINY}conversion_id: order")
    assert rows(tmp_path / "data", "select label from clicks") == [
        (None,),
        (None,),
        (1,),
        (1,),
        (1,),
    ]
    assert (
        "2 conversions are dropped, since another click's has the same id." in manifest["warnings"]
    )


def test_a_glob_of_files_in_several_formats(tmp_path):
    (tmp_path / "spec.yaml").write_text(TINY)
    (tmp_path / "a").mkdir()
    write_lines(tmp_path / "a" / "log-1", ["AD;Time;Bought", f"x;{START};"])
    write_lines(tmp_path / "a" / "log-2", [json.dumps({"time": START + 1, "ad": "y"})])
    for quiet in (3, 4):
        write_lines(tmp_path / "a" / f"log-{quiet}", ["time,bought,ad"])
    (tmp_path / "a" / "log-5").touch()
    manifest = preprocess(tmp_path / "spec.yaml", tmp_path / "*" / "log-*", tmp_path / "data")
    assert "1 input file(s) are empty." in manifest["warnings"]
    assert rows(tmp_path / "data", "select ad from delays") == [("x",), ("y",)]


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["time,bought,ad", f"{START},,a"], {"protocol": "paper"}, "only for the two benchmark"),
        (["time,bought,ad"], {}, "No click is left"),
        (["time,bougt,ad", f"{START},,a"], {}, "no column 'bought'. Did you mean 'bougt'"),
        ([json.dumps({"time": START, "ad": 1})], {}, "No row has the field 'bought'"),
        (
            ["time,bought,ad", f"{START}000,,a", f"{START}001,,a"],
            {},
            "set time_format to 'milliseconds'",
        ),
        (
            ["time,bought,ad", f"{START},,a", f"{START},{START - 3600},a"],
            {},
            "line 3 .*conversion_before_click.*one zone",
        ),
    ],
    ids=range(6),
)
def test_a_log_that_would_be_misread_is_refused(lines, options, message, tmp_path):
    with pytest.raises(GdfmError, match=message):
        prepare(tmp_path, lines, **options)
    assert not (tmp_path / "data").exists()


def test_joined_files_with_the_same_columns_must_be_named(tmp_path):
    spec = TINY.replace("clicks", "joined").replace("bought", "time") + "click_id: id\n"
    (tmp_path / "spec.yaml").write_text(spec)
    raw = [
        write_lines(tmp_path / "clicks.csv", ["id,time,ad", f"7,{START},a", f"8,{START + 9},a"]),
        write_lines(
            tmp_path / "Sales.csv",
            ["id,time,ad", f"7.0,{START + 5},a", f"8,{START + 5},a", f"9,{START},a"],
        ),
    ]
    with pytest.raises(GdfmError, match="conversion_files"):
        preprocess(tmp_path / "spec.yaml", raw, tmp_path / "data")
    (tmp_path / "spec.yaml").write_text(f"{spec}conversion_files: sales*")
    manifest = preprocess(tmp_path / "spec.yaml", raw, tmp_path / "data")
    assert rows(tmp_path / "data", "select id, delay_s from delays") == [("7", 5), ("8", None)]
    assert (
        manifest["accounting"]["action_before_click"]
        == manifest["accounting"]["action_without_click"]
        == 1
    )
    assert "2 of 3 conversions have no click before them." in manifest["warnings"]
