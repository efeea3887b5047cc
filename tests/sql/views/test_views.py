"""The views, on rows worked out on paper."""

import shutil

import pytest

from gdfm.pipelines import preprocess

from helpers import criteo_line, rows, write_lines
from reference import DAY, HOUR, TAOBAO_START


@pytest.fixture(scope="module")
def taobao(tmp_path_factory):
    folder = tmp_path_factory.mktemp("taobao")
    events = [
        (10_001, "pv", 1_000),
        (10_001, "pv", 5_000),  # a repeat
        (10_001, "buy", 900),  # before the view: 2 h, times 6
        (10_001, "cart", 400),  # before the view: 10 min
        (2, "pv", 2_000),
        (2, "buy", 2_601),  # just over 10 min, times 6
        (2, "fav", 1_999),  # before the view: 2 min
        (3, "pv", 5_607),
        (3, "buy", 5_607 + DAY),  # 6 d, capped at 3
        (3, "cart", 5_607 + 4 * DAY),  # not capped
        (4, "buy", 7_000),  # no view
    ]
    lines = [f"1001,{item},2005,{kind},{TAOBAO_START + time}" for item, kind, time in events]
    manifest = preprocess(
        "taobao", write_lines(folder / "log.csv", lines), folder / "data", protocol="strict"
    )
    return folder / "data", manifest


def test_taobao_repair(taobao):
    data, manifest = taobao
    assert rows(data, "select conversion_delay_s, cart_delay_s, fav_delay_s from clicks") == [
        (12 * HOUR, 600, None),
        (3_606, None, 120),
        (3 * DAY, 4 * DAY, None),
    ]
    assert rows(data, "select raw_delay_s, watched_s, item_id from delays") == [
        (-100, 3 * DAY + 4_607, 10_001),
        (601, 3 * DAY + 3_607, 2),
        (DAY, 3 * DAY, 3),
    ]
    fates = {fate: lines for fate, lines in manifest["accounting"].items() if lines}
    assert fates == {"click": 3, "action": 6, "repeat": 1, "action_without_click": 1}


def test_strict_history_knows_only_the_past(taobao):
    # At the third click the first is carted but not yet bought; the second was bought 1 s before.
    assert rows(taobao[0], "select columns('history_.*_[345]') from clicks") == [
        (0, 0, 0, 0, 0, 0, 0, 0, 0),
        (0, 0, 0, 0, 0, 0, 1, 5, 2),
        (0, 0, 0, 1, 5, 2, 2, 5, 1),
    ]


def test_features_have_the_smallest_type(taobao, criteo_data):
    types = {name: kind for name, kind, *_ in rows(taobao[0], "describe clicks")}
    types |= {name: kind for name, kind, *_ in rows(criteo_data, "describe clicks")}
    assert types["history_action_1"] == types["campaign_bin"] == "UTINYINT"  # 4 and 256 bins
    assert types["item_bin"] == types["integer_7_bin"] == "USMALLINT"


def test_criteo_delays_in_a_dataset_moved_to_an_awkward_path(tmp_path):
    lines = [
        criteo_line(10, 10 + 30 * DAY, campaign="00123456"),
        criteo_line(20, 21 + 30 * DAY, campaign="1234e567"),
        criteo_line(30, campaign=""),
    ]
    preprocess("criteo", write_lines(tmp_path / "log.txt", lines), tmp_path / "o'b $x [1]")
    moved = shutil.move(tmp_path / "o'b $x [1]", tmp_path / 'label=7 "a*" -- {{ b }}')
    assert rows(moved, "select delay_s, raw_delay_s, campaign from delays") == [
        (30 * DAY, 30 * DAY, "00123456"),
        (None, 30 * DAY + 1, "1234e567"),
        (None, None, None),
    ]
    assert rows(moved, "select label from clicks") == [(1,), (0,), (0,)]
