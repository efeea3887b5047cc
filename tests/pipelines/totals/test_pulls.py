"""Pulls are stored, appended to and resolved, and the other commands know such a dataset."""

import json
import shutil
import time

import pytest
from ad_reports import HEADER, SPEC, counts, pull

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, preprocess, status, validate
from gdfm.pipelines.totals.store import is_totals, open_totals
from gdfm.pipelines.totals.summary import describe_totals

from helpers import ROOT, fingerprints

FIRST = ("2024-03-01,a,1", "2024-03-01,b,2")
SECOND = ("2024-03-01,a,3", "2024-03-01,b,2", "2024-03-02,a,1")
BOTH = ["03-01 a 03-02 1", "03-01 a 03-05 3", "03-01 b 03-02 2", "03-01 b 03-05 2"]
BOTH += ["03-02 a 03-05 1"]


@pytest.fixture
def raw(tmp_path):
    pull(tmp_path / "raw", "r-2024-03-02.csv", *FIRST)
    pull(tmp_path / "raw", "r-2024-03-05.csv", *SECOND)
    return tmp_path / "raw"


@pytest.fixture
def data(tmp_path, raw):
    preprocess(SPEC, raw, tmp_path / "data")
    return tmp_path / "data"


def test_a_file_for_each_pull(data, raw):
    totals = open_totals(data)
    assert counts(data) == BOTH
    assert totals.reports["reported_s"][0] == 1_709_337_600
    assert (totals.segments, totals.period_days, totals.warnings) == (["campaign"], 1, [])
    assert (totals.has_clicks, totals.has_value, totals.has_cost) == (False, False, False)
    assert totals.sources == sorted(map(str, raw.iterdir()))
    assert is_totals(data)
    assert not is_totals(raw)


def test_one_pull_says_what_is_needed_and_pulls_may_come_in_any_order(tmp_path, raw):
    data = tmp_path / "data"
    said = describe_totals(preprocess(SPEC, raw / "r-2024-03-05.csv", data))
    assert "Pull the same report again on later days" in said
    said = describe_totals(append(data, raw))
    assert "now has 6 conversions in 2 segment(s) and 2 day(s)" in said
    assert "Warning" not in said
    assert counts(data) == BOTH
    with pytest.raises(GdfmError, match="appended to 1 time"):
        preprocess(SPEC, raw, data)
    preprocess(SPEC, raw, data, force=True)
    assert len(list((data / "reports").iterdir())) == 1


def test_copies_count_once_but_an_unchanged_later_pull_is_a_pull(data, raw):
    before = fingerprints(data)
    pull(raw, "r-2024-03-05 (1).csv", *SECOND)
    pull(raw, "r-2024-03-02.csv", *FIRST)
    assert "nothing new" in describe_totals(append(data, raw))
    assert fingerprints(data) == before
    result = append(data, pull(raw, "other-2024-03-05.csv", *reversed(SECOND)))
    assert (result["appended"]["repeats"], result["warnings"], counts(data)) == (3, [], BOTH)
    append(data, pull(raw, "r-2024-03-06.csv", *SECOND))
    assert "03-01 a 03-06 3" in counts(data)


def test_the_later_of_two_pulls_of_a_date_wins_and_both_are_named(data, raw):
    pull(raw, "r-2024-03-05.csv", "2024-03-01,a,4", *SECOND[1:])
    [warning] = append(data, raw)["warnings"]
    assert "disagree in 1 row(s), on 2024-03-05" in warning
    assert "conversions of 'a' for 2024-03-01: 3 in line 2 of" in warning
    assert "03-01 a 03-05 4" in counts(data)
    append(data, pull(raw, "r-2024-03-05.csv", *SECOND))
    assert counts(data) == BOTH


def test_files_of_one_date_win_in_natural_order_and_accounts_add_up(tmp_path):
    for ending, count in (("", 1), (" (9)", 2), (" (10)", 3)):
        pull(tmp_path / "raw", f"2024-03-02{ending}.csv", f"2024-03-01,a,{count}")
    pull(tmp_path / "raw", "other account 2024-03-02.csv", "2024-03-01,b,5")
    preprocess(SPEC, tmp_path / "raw", tmp_path / "data")
    assert counts(tmp_path / "data") == ["03-01 a 03-02 3", "03-01 b 03-02 5"]


def test_a_segment_that_vanishes_is_named_but_not_a_day_that_drops_out(data, raw, gdfm):
    assert append(data, pull(raw, "2024-03-08.csv", "2024-03-02,a,2"))["warnings"] == []
    [warning] = append(data, pull(raw, "2024-03-09.csv", "2024-03-01,a,3"))["warnings"]
    assert warning.startswith("1 segment(s) vanished from later pulls of the same periods: 'b'.")
    sql = "select campaign, sum(conversions) as n from totals group by 1 order by 1"
    assert gdfm("query", data, sql, "--format", "csv")[1].split() == [
        "campaign,n",
        "a,5.0",
        "b,2.0",
    ]


def test_one_file_that_grows_and_pulls_that_are_held_back(tmp_path):
    spec, data, header = SPEC | {"reported_time": "at"}, tmp_path / "data", f"{HEADER},at"
    lines = [f"{line},2024-03-02" for line in FIRST] + [f"{line},2024-03-05" for line in SECOND]
    file = pull(tmp_path, "all.csv", *lines, header=header)
    assert "3 later row(s)" in describe_totals(preprocess(spec, file, data, until="2024-03-04"))
    assert counts(data) == [BOTH[0], BOTH[2]]
    append(data, [])
    assert counts(data) == BOTH
    more = ["2024-03-01,a,5,2024-03-06 17:00", "2024-03-01,a,4,2024-03-06 09:00"]
    result = append(data, pull(tmp_path, "all.csv", *lines, *more, header=header))
    assert result["appended"] == {"files": 1, "figures": 2, "repeats": 5}
    assert set(counts(data)) - set(BOTH) == {"03-01 a 03-06 5"}


def test_an_undated_file_is_dated_by_its_load(tmp_path):
    data = tmp_path / "data"
    preprocess(SPEC, pull(tmp_path, "latest.csv", *SECOND), data, until="2024-03-05")
    append(data, pull(tmp_path, "latest.csv", *FIRST), until="2024-03-02")
    assert counts(data) == BOTH
    assert append(data, pull(tmp_path, "copy.csv", *FIRST))["appended"] is None
    said = describe_totals(append(data, pull(tmp_path, "latest.csv", "2024-03-01,a,9")))
    assert "counts as pulled now" in said
    assert open_totals(data).reports["reported_s"].max() == pytest.approx(time.time(), abs=60)
    files = [pull(tmp_path, f"{name}.csv", f"2024-03-01,{name},1") for name in "xy"]
    with pytest.raises(GdfmError, match="one pull or several"):
        append(data, files)
    assert status(data)["problems"] == ["The last append failed."]


def test_bad_rows_stop_a_load_or_go_to_quarantine(data, raw, gdfm):
    file = pull(raw, "2024-03-06.csv", *SECOND, "2024-03-02,b,lots", "2024-03-02,c")
    with pytest.raises(GdfmError, match="2 of 5 rows cannot be read"):
        append(data, file)
    assert counts(data) == BOTH
    assert "line 5 of" in append(data, file, max_bad_share=0.5)["warnings"][0]
    out = gdfm("query", data, "select line, reason from quarantine", "--format", "csv")[1]
    assert out.split() == ["line,reason", "5,bad_value", "6,field_count"]
    assert append(data, pull(raw, file.name, *SECOND, "2024-03-02,b,1"))["warnings"] == []


def test_days_and_weeks_do_not_mix(data, raw):
    with pytest.raises(GdfmError, match="is by week"):
        append(data, pull(raw, "2024-03-12.csv", "2024-03-01 - 2024-03-07,a,9"))


def test_validate_and_status(data, gdfm):
    assert gdfm("validate", data)[:2] == (0, f"{data} passes all 7 checks.\n")
    assert "2 pull(s), the last of 2024-03-05" in gdfm("status", data)[1]
    assert status(data, max_age="2d")["problems"][0].startswith("The dataset is stale")
    [file] = (data / "reports").iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(GdfmError, match="has changed since it was written"):
        validate(data)
    manifest = json.loads((data / "manifest.json").read_text())
    for change, message in (({"format_version": 2}, "Upgrade gdfm"), ({"files": 1}, "damaged")):
        (data / "manifest.json").write_text(json.dumps(manifest | change))
        with pytest.raises(GdfmError, match=message):
            open_totals(data)


@pytest.mark.parametrize(
    "command",
    [
        "train DATA --out OUT",
        "compare DATA --out OUT",
        "refresh DATA RAW --run OUT --models OUT",
        "rebuild DATA",
        "forget DATA --column campaign --values RAW",
        "predict DATA RAW --out OUT",
    ],
)
def test_the_commands_that_need_clicks_say_so(data, raw, gdfm, command):
    paths = {"DATA": data, "RAW": raw / "r-2024-03-02.csv", "OUT": data.parent / "out"}
    code, _, error = gdfm(*(paths.get(word, word) for word in command.split()))
    assert code == 1
    assert "needs a log of clicks" in error
    assert not paths["OUT"].exists()


def test_neither_kind_of_dataset_replaces_the_other(data, raw, tmp_path):
    clicks = shutil.copytree(ROOT / "tests" / "stored" / "v1" / "dataset", tmp_path / "clicks")
    with pytest.raises(GdfmError, match="is a dataset of clicks"):
        preprocess(SPEC, raw, clicks, force=True)
    with pytest.raises(GdfmError, match="is a dataset of totals"):
        preprocess("criteo", raw, data, force=True)
    with pytest.raises(GdfmError, match="pretraining: belongs to a log of clicks"):
        preprocess(SPEC | {"pretraining": "1d"}, raw, data)


def test_the_stored_sample_opens_and_grows(tmp_path):
    data = shutil.copytree(ROOT / "tests" / "stored" / "totals-v1", tmp_path / "data")
    assert counts(data) == BOTH
    assert "line 5 of" in validate(data)["warnings"]["totals_1"]
    assert append(data, pull(tmp_path, "2024-03-02.csv", *FIRST))["appended"] is None
    append(data, pull(tmp_path, "2024-03-06.csv", "2024-03-02,a,2"))
    assert counts(data) == [*BOTH, "03-02 a 03-06 2"]
