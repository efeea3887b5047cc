"""A daily file of costs is read without a spec, or refused with the cause."""

from datetime import date

import polars as pl
import pytest
from ad_reports import GOOGLE, GOOGLE_ROWS, META, META_ROWS

from gdfm.data_contracts import GdfmError
from gdfm.pipelines.totals.spend import read_spend

from helpers import write_lines

HEADER = "date,campaign,cost"


def read(folder, lines, segments=("campaign",)):
    costs = read_spend(write_lines(folder / "spend.csv", lines), list(segments), "Asia/Tokyo")
    return [(str(day), *rest) for day, *rest in costs.rows()]


def test_the_platforms_exports(tmp_path):
    assert read(tmp_path, GOOGLE) == [(*row[:2], row[-1]) for row in GOOGLE_ROWS]
    assert read(tmp_path, GOOGLE, []) == [("2024-03-01", [], 1_105), ("2024-03-02", [], 8)]
    assert read(tmp_path, META, ["campaign name"]) == [(*row[:2], row[-1]) for row in META_ROWS]
    assert read(tmp_path, META, []) == [("2024-03-01", [], 10.25), ("2024-03-02", [], 25.25)]


@pytest.mark.parametrize("day", ["13/03/2024", '"Wed, Mar 13, 2024"', "20240313", "13-Mar-24"])
def test_spellings(tmp_path, day):
    lines = [HEADER, f'{day},1e5,"$1,200"', f"{day},1e5,$3", f"{day},,--", f"{day},b,", "Total,,9"]
    assert read(tmp_path, lines) == [("2024-03-13", [None], 0), ("2024-03-13", ["1e5"], 1_203)]


def test_parquet(tmp_path):
    table = pl.DataFrame({"Day": [date(2024, 3, 1)], "Campaign": [7], "Spend": [1.234]})
    table.write_parquet(tmp_path / "spend.parquet")
    costs = read_spend(tmp_path / "spend.parquet", ["campaign"], "America/New_York")
    assert costs.rows() == [(date(2024, 3, 1), ["7"], 1.234)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([HEADER, "01/03/2024,a,1", "02/03/2024,a,1"], "may be %d/%m/%Y or %m/%d/%Y"),
        ([HEADER, '2024-03-01,a,"1,234"'], "two different numbers.\nWrite the costs without"),
        ([HEADER, "2024-03-01,a,1", "2024-03-02,a,tbd"], "line 3 of .*cost is 'tbd'"),
        ([HEADER, "2024-03-01,a,1", "2024-13-45,a,1"], "line 3 of .*date is '2024-13-45'"),
        ([HEADER, "2024-03-01,a,$1", "2024-03-02,a,€1"], r"amounts in \$ and €"),
        ([HEADER, "2024-03-04 - 2024-03-10,a,1"], "by week"),
        ([HEADER, "2024-03-01,a,n/a"], "line 2 of .*cost is 'n/a'"),
        ([HEADER], "no row with a cost"),
        (["date,channel,cost", "2024-03-01,a,1"], "no column 'campaign'"),
        (["date,campaign,cost per click", "2024-03-01,a,1"], "no cost column"),
        ([f"{HEADER},spend", "2024-03-01,a,1,2"], "both cost and spend"),
    ],
)
def test_refusals(tmp_path, lines, message):
    with pytest.raises(GdfmError, match=message):
        read(tmp_path, lines)
