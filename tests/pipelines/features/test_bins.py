"""A table and a request get the bins that the rules' words give."""

import hashlib
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.spec.model import Feature
from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.features.bins import Binning, binned_features

from plain_log import SPEC

TEXTS = [f"Zoë {n}" for n in range(3_000)]
EDGES = {"rule": "intervals", "first_bin": 1, "blank_bin": 9}


def md5(text):
    return int(hashlib.md5(text.encode()).hexdigest()[:8], 16)


def table_bins(folder, rows, feature, rule, zone="UTC"):
    spec = replace(load_spec(SPEC), features=[feature], time_zone=zone)
    with open_engine(folder) as engine:
        return rows.select(binned_features(engine, rows, spec, {"x": rule}))["x"].to_list()


@pytest.mark.parametrize(
    ("kind", "rule", "values", "expected"),
    [
        ("number", EDGES | {"edges": [0.5, 2.0]}, [-1.0, 0.5, 0.6, 2.0, 2.1], [1, 1, 2, 2, 3]),
        ("number", EDGES | {"edges": [2**53]}, [2**53, 2**53 + 1], [1, 2]),
        ("number", EDGES | {"edges": []}, [3.5], [1]),
        ("id", {"rule": "modulo", "bins": 10}, [-1, 0, 2**53 + 1], [9, 0, 3]),
        ("text", {"rule": "md5", "bins": 97}, TEXTS, [md5(text) % 97 for text in TEXTS]),
        (
            "category",
            {"rule": "vocabulary", "bins": 50, "values": TEXTS[:2]},
            TEXTS,
            [1, 2, *(3 + md5(text) % 47 for text in TEXTS[2:])],
        ),
    ],
)
def test_each_rule_gives_a_table_and_a_request_the_same(tmp_path, kind, rule, values, expected):
    rows, binning = pl.DataFrame({"raw": [*values, None]}), Binning(rule)
    blank = rule.get("blank_bin", 0)
    assert table_bins(tmp_path, rows, Feature("x", "raw", kind, 100), rule) == [*expected, blank]
    is_text = isinstance(values[0], str)
    bins = binning.of_texts(values) if is_text else binning.of_numbers(np.array(values))
    assert bins.tolist() == expected


def test_the_clock_follows_the_zone_across_a_change_of_clocks(tmp_path):
    zone, times_s = "America/New_York", range(1_709_900_000, 1_710_600_000, 1_799)
    moments = [datetime.fromtimestamp(time_s, ZoneInfo(zone)) for time_s in times_s]
    rows = pl.DataFrame({"click_time_s": times_s})
    for source, bins, expected in (
        ("click_hour", 24, [moment.hour for moment in moments]),
        ("click_weekday", 7, [moment.weekday() for moment in moments]),
    ):
        feature, rule = Feature("x", source, "clock", bins), {"rule": "modulo", "bins": bins}
        assert table_bins(tmp_path, rows, feature, rule, zone) == expected
