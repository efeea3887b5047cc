"""Logs that give a conversion's delay and a flag, in place of its time."""

from datetime import timedelta

import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, preprocess

from helpers import rows, write_lines
from own_logs import START

SPEC = """
shape: clicks
click_time: time
time_format: seconds
conversion_delay: delay
features: {ad: text}
label_window: 2d
pretraining: 1h
complete_until: 2024-03-09
"""
DELAYS = "select delay_s from delays order by click_id"


def prepare(tmp_path, cells, more="", **options):
    """Each of `cells` is one click's delay and flag."""
    (tmp_path / "spec.yaml").write_text(SPEC + more)
    lines = ["time;ad;delay;sold", *(f"{START + n};a;{text}" for n, text in enumerate(cells))]
    raw = write_lines(tmp_path / "log.csv", lines)
    return preprocess(tmp_path / "spec.yaml", raw, tmp_path / "data", **options)


@pytest.mark.parametrize(
    ("more", "delays", "expected"),
    [
        ("", ["0", "90", "90.9", "", "-1", "-0.5", "NULL"], [0, 90, 90, None, None, None, None]),
        ("delay_unit: Minutes", ["4.35", "2880", "2881", "0,5"], [261, 172_800, None, 30]),
        ("delay_unit: days\nblank_times: [0]", ["0", "0.00", "1.5"], [None, None, 129_600]),
        ("delay_unit: milliseconds", ["999", "1000", "61999"], [0, 1, 61]),
    ],
    ids=range(4),
)
def test_delays_on_paper(more, delays, expected, tmp_path):
    prepare(tmp_path, [f"{delay};" for delay in delays], more)
    assert rows(tmp_path / "data", DELAYS) == [(delay,) for delay in expected]


def test_a_delay_that_is_no_number_or_ends_after_2100_is_a_bad_row(tmp_path):
    prepare(tmp_path, ["5;", "soon;", f"{START * 1000};", "1e300;"], max_bad_share=1)
    assert rows(tmp_path / "data", "select line, detail from quarantine") == [
        (3, "delay is 'soon', not a number of seconds"),
        (4, "the delay ends after 2100; check delay_unit"),
        (5, "the delay ends after 2100; check delay_unit"),
    ]


@pytest.mark.parametrize("more", ["", "blank_times: [-1]", "decimal: ','", "segments: [delay]"])
def test_a_parquet_duration_has_its_own_unit(more, tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC + more)
    log = {"time": [START, START], "ad": "a", "delay": [timedelta(seconds=7.5), None]}
    pl.DataFrame(log).write_parquet(tmp_path / "log")
    preprocess(tmp_path / "spec.yaml", tmp_path / "log", tmp_path / "data")
    assert rows(tmp_path / "data", DELAYS) == [(7,), (None,)]


def test_a_flag_that_says_no_denies_a_delay_and_disagreements_are_counted(tmp_path):
    cells = ["5;1", "5;TRUE", "-1;1", ";yes", ";2", "5;", "5;no", ";", "-1;0.0", ";maybe"]
    manifest = prepare(tmp_path, cells, "converted: sold", max_bad_share=1, until=START + 100)
    data = tmp_path / "data"
    assert [delay for (delay,) in rows(data, DELAYS)] == [
        5,
        5,
        None,
        None,
        None,
        5,
        None,
        None,
        None,
    ]
    assert rows(data, "select detail from quarantine") == [
        ("sold is 'maybe', not a flag such as 1 or 0",)
    ]
    assert manifest["warnings"][:3] == [
        "3 row(s) are marked as converted, but have no conversion time or delay.",
        "1 row(s) have a conversion time or delay, but are not marked as converted.",
        "1 row(s) have a conversion time or delay, but are marked as not converted.",
    ]
    more = write_lines(tmp_path / "more.csv", ["time,ad,delay,sold", f"{START + 200},a,,1"])
    summary = append(data, more, until=START + 300)["summary"]
    assert (summary["conversions_without_time"], summary["conversions_without_flag"]) == (4, 1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("features", "conversion_time: t\nfeatures", "conversion_delay: takes the place of"),
        ("conversion_delay: delay", "", "conversion_time: is missing.*conversion_delay"),
        ("conversion_delay:", "delay_unit: days\nconversion_time:", "delay_unit: needs"),
        ("features", "delay_unit: hour\nfeatures", "delay_unit: .*Did you mean 'hours'"),
        ("{ad: text}", "{Delay: number}", "features.Delay: tells what became of the click"),
        ("{ad: text}", "{sold: id}\nconverted: sold", "features.sold: tells what became"),
        ("clicks", "joined", "conversion_delay: belongs to the shape clicks"),
    ],
    ids=range(7),
)
def test_a_wrong_spec(old, new, message, tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC.replace(old, new))
    with pytest.raises(GdfmError, match=message):
        preprocess(tmp_path / "spec.yaml", "unread", tmp_path / "data")
