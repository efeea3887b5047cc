"""`init` drafts a report of totals so that it needs no edit, and leaves click logs alone."""

from datetime import date, timedelta

import polars as pl
import pytest
import yaml
from ad_reports import GOOGLE, GOOGLE_ROWS, META, META_ROWS, figures, pull

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import init, preprocess
from gdfm.pipelines.totals.store import open_totals

from helpers import real_slice, write_lines


def draft(raw, folder, **options):
    return yaml.safe_load(init(raw, folder / "spec.yaml", **options).read_text())


@pytest.mark.parametrize(("lines", "expected"), [(GOOGLE, GOOGLE_ROWS), (META, META_ROWS)])
def test_the_platforms_exports(tmp_path, lines, expected):
    file = write_lines(tmp_path / "Campaign report.csv", lines)
    assert draft(file, tmp_path)["label_window"] == "30d"
    preprocess(tmp_path / "spec.yaml", file, tmp_path / "data")
    assert figures(tmp_path / "data") == expected


def test_large_counts_are_no_times(tmp_path):
    lines = ["2024-03-01,12,45123,1.5e+02,1234567890", "2024-03-02,13,45200,20,1234567891"]
    file = pull(tmp_path, "r.csv", *lines, header="Day,Campaign,Results,Cost,Impressions")
    spec = draft(file, tmp_path)
    assert (spec["conversions"], spec["cost"], spec["segments"]) == (
        "Results",
        "Cost",
        ["Campaign"],
    )


def test_weeks_as_ranges_below_a_nameless_total(tmp_path):
    header = "Campaign name,Week,Purchases,Reporting starts,Reporting ends"
    lines = [",,5,2024-03-03,2024-03-16", "a,2024-03-03 - 2024-03-09,2,2024-03-03,2024-03-09"]
    lines.append("a,2024-03-10 - 2024-03-16,3,2024-03-10,2024-03-16")
    file = pull(tmp_path, "2024-03-17.csv", *lines, header=header)
    assert draft(file, tmp_path)["period"] == "Week"
    result = preprocess(tmp_path / "spec.yaml", file, tmp_path / "data")
    assert (result["period_days"], result["summary"]["conversions"]) == (7, 5)


@pytest.mark.parametrize(
    ("pulls", "covered", "growing", "window"),
    [(12, 10, 4, "4d"), (12, 7, 20, "7d"), (5, 10, 20, "30d")],
)
def test_the_window_is_as_long_as_the_figures_change(tmp_path, pulls, covered, growing, window):
    days = [date(2024, 3, 1) + timedelta(n) for n in range(pulls + 1)]
    for end in range(1, pulls + 1):
        ages = range(1, min(end, covered) + 1)
        lines = (f"{days[end - age]},a,{min(age, growing)}" for age in ages)
        pull(tmp_path / "raw", f"{days[end]}.csv", *lines)
    assert draft(tmp_path / "raw", tmp_path)["label_window"] == window


def test_ambiguous_dates_need_a_format_and_unclear_names_are_noted(tmp_path):
    file = pull(tmp_path, "2024-03-01_2024-03-02.csv", "01/03/2024,a,1", "02/03/2024,a,1")
    with pytest.raises(GdfmError, match="--time-format"):
        draft(file, tmp_path)
    assert draft(file, tmp_path, time_format="%d/%m/%Y")["time_format"] == "%d/%m/%Y"
    assert "Before preparing" in (tmp_path / "spec.yaml").read_text()
    preprocess(tmp_path / "spec.yaml", file, tmp_path / "data", until="2024-03-03")


@pytest.mark.parametrize(("column", "value"), [("bought_on", "2024-03-29"), ("delay_days", "2")])
def test_a_click_log_with_mere_dates_is_no_report(tmp_path, column, value):
    lines = [
        f"2024-03-{1 + n % 28:02},{'abc'[n % 3]},{int(n % 5 == 0)},{value * (n % 5 == 0)}"
        for n in range(300)
    ]
    file = pull(tmp_path, "clicks.csv", *lines, header=f"date,campaign,conversions,{column}")
    assert draft(file, tmp_path)["shape"] == "clicks"


def test_german_hospital_admissions(tmp_path):
    raw = real_slice("germany_admissions.parquet")
    spec = draft(raw, tmp_path)
    assert (spec["label_window"], spec["segments"]) == ("40d", ["age_group"])
    assert preprocess(tmp_path / "spec.yaml", raw, tmp_path / "data")["warnings"] == []
    groups = pl.read_parquet(raw).filter(pl.col("age_group") != "00+")
    reports = open_totals(tmp_path / "data").reports
    assert (len(reports), reports["conversions"].sum()) == (len(groups), groups["admissions"].sum())
    del spec["where"]
    [warning] = preprocess(spec, raw, tmp_path / "data")["warnings"]
    assert "'00+' has about the sum of the others" in warning
