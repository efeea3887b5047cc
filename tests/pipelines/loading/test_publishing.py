"""What is in the output folder after good and bad runs."""

import json
import re
import shutil

import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.support.output import claim_output
from gdfm.pipelines import preprocess, validate
from gdfm.pipelines.loading.period import parse_until
from gdfm.pipelines.transform import parts

from helpers import criteo_line, fingerprints, rows, write_lines
from reference import DAY, TAOBAO_START


@pytest.fixture
def earlier(criteo_data, tmp_path):
    return shutil.copytree(criteo_data, tmp_path / "data")


def test_too_many_bad_rows_fail_until_they_are_allowed(earlier, tmp_path, gdfm):
    before = fingerprints(earlier)
    raw = write_lines(tmp_path / "log", [*map(criteo_line, range(9)), criteo_line(9, 2)])

    status, _, error = gdfm("preprocess", "criteo", raw, "--out", earlier)
    assert status == 1
    assert re.search(r"10.00%.*--max-bad-share 0.01.*line 10 .*conversion_before_click", error)
    assert fingerprints(earlier) == before
    assert pl.read_parquet(tmp_path / "data.failed/quarantine.parquet")["line"].to_list() == [10]

    manifest = preprocess("criteo", raw, earlier, max_bad_share=0.1)
    assert rows(earlier, "select count(*) from clicks") == [(9,)]
    assert set(earlier.rglob("*.parquet")) == {earlier / name for name in manifest["file_sizes"]}
    assert not (tmp_path / "data.failed").exists()


def test_a_broken_contract_publishes_nothing_and_leaves_the_report(earlier, tmp_path, monkeypatch):
    write_table = parts.write_table

    def forgetful(path, table, *rest):
        if "conversion_at_900s" in table.columns:
            table = table.with_columns(conversion_at_900s=False)
        write_table(path, table, *rest)

    monkeypatch.setattr(parts, "write_table", forgetful)
    before = fingerprints(earlier)
    with pytest.raises(GdfmError, match="snapshots: stays_visible fails"):
        preprocess("criteo", write_lines(tmp_path / "log", [criteo_line(1, 2)]), earlier)
    assert fingerprints(earlier) == before
    report = tmp_path / "data.failed" / "validation"
    assert "Failed." in (report / "index.html").read_text()


def test_the_report_needs_no_network(criteo_data, tmp_path):
    page = (criteo_data / "validation" / "index.html").read_text()
    assert "<b>Passed" in page
    assert re.findall(r'(?:href|src)="([^"]*)"|url\(|@import', page) == re.findall(
        'href="(#[^"]*)"', page
    )
    validate(criteo_data, out=tmp_path, data_docs=True)
    suites = (tmp_path / "validation" / "data_docs" / "expectations").iterdir()
    assert {path.stem for path in suites} == {"clicks", "outcomes", "snapshots", "counts"}


def test_a_folder_of_other_files_is_left_alone(criteo_log, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(GdfmError, match="not a gdfm dataset"):
        preprocess("criteo", criteo_log, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["manifest.json"]


def test_a_second_writer_is_refused(criteo_log, earlier):
    with claim_output(earlier, "dataset"), pytest.raises(GdfmError, match="Another gdfm process"):
        preprocess("criteo", criteo_log, earlier)


def test_a_cut_off_or_newer_dataset_is_named_not_read(earlier):
    victim = next((earlier / "outcomes").rglob("*.parquet"))
    victim.write_bytes(victim.read_bytes()[:-1])
    with pytest.raises(GdfmError, match=victim.name):
        rows(earlier, "from counts")
    (earlier / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(GdfmError, match="format version 99"):
        rows(earlier, "from counts")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "loose"}, "paper, strict"),
        ({"memory_limit": "lots"}, "not a size"),
        ({"memory_limit": "1MB"}, "too small"),
        ({"max_bad_share": 5}, "from 0 to 1"),
        ({"until": "2017-11-30"}, "has no dates"),
        ({"until": -5}, "before the log starts"),
    ],
)
def test_bad_options(options, message, criteo_log, tmp_path):
    with pytest.raises(GdfmError, match=message):
        preprocess("criteo", criteo_log, tmp_path, **options)


def test_spellings_of_until():
    spec, day_five = load_spec("taobao"), TAOBAO_START + 5 * DAY
    for text in (
        day_five,
        "5d",
        "120 H",
        "2017-11-30",
        "2017-11-30T00:00+08:00",
        "2017-11-29 16:00:00Z",
    ):
        assert parse_until(text, spec) == day_five
    for text, message in (("30/11/2017", "not a time"), (day_five * 1000, "must count seconds")):
        with pytest.raises(GdfmError, match=message):
            parse_until(text, spec)


def test_unchanged_inputs_are_not_prepared_again(tmp_path):
    raw, data = write_lines(tmp_path / "log", [criteo_line(1)]), tmp_path / "data"

    def version(**options):
        return preprocess("criteo", raw, data, **options)["version_id"]

    versions = [version(), version(), version(until=5)]
    write_lines(raw, [criteo_line(2)])
    versions.append(version(until=5))
    next((data / "clicks").rglob("*.parquet")).unlink()
    versions.append(version(until=5))
    assert versions[0] == versions[1] and len(set(versions)) == 4
