"""One file's lines become the right figures, however the platform has written them."""

from datetime import UTC, date, datetime

import polars as pl
import pytest
from ad_reports import HEADER, SPEC, counts, figures, pull

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import preprocess
from gdfm.pipelines.totals import cells
from gdfm.pipelines.totals.pull_dates import date_in_name, day_orders
from gdfm.pipelines.totals.store import open_totals


@pytest.fixture
def read(tmp_path):
    def prepare(*lines, header=HEADER, **fields):
        file = pull(tmp_path, "2024-03-31.csv", *lines, header=header)
        prepare.result = preprocess(SPEC | fields, file, tmp_path / "data")
        return [row.replace(" 03-31", "") for row in counts(tmp_path / "data")]

    return prepare


@pytest.mark.parametrize("where", ["", "campaign is distinct from 'x'"])
def test_segment_names_stay_text(read, where):
    names = ["007", "1e5", "7", "7.0", "=1+1", "NA", "Total", "Total Fitness", "null"]
    lines = [f"2024-03-01,{name},{2**n}" for n, name in enumerate(["", *names])]
    assert read(*lines, where=where) == [
        f"03-01 {name} {2**n}" for n, name in enumerate([None, *names])
    ]


@pytest.mark.parametrize(
    "total",
    ["Grand total,,5", "Total,5", ",,5", "2024-03-01,Total,5", "2024-03-01,Total: Account,9"],
)
def test_a_total_row_is_counted_and_left_out(read, total):
    assert read("2024-03-01,a,2", "2024-03-01,b,3", total) == ["03-01 a 2", "03-01 b 3"]
    assert read.result["inputs"][0]["accounting"] == {"heading": 1, "totals": 1, "read": 2}


def test_a_total_is_known_although_where_leaves_out_one_of_its_parts(read):
    lines = ["2024-03-01,a,2", "2024-03-01,b,3", "2024-03-01,Total,5"]
    assert read(*lines, where="campaign <> 'b'") == ["03-01 a 2"]


def test_finer_rows_add_up_but_not_their_subtotal_or_their_copies(read):
    lines = ["2024-03-01,a,phone,2", "2024-03-01,a,desk,2", "2024-03-01,a,Total,4"]
    lines += ["2024-03-01,b,desk,1", "2024-03-01,b,desk,1"]
    assert read(*lines, header="day,campaign,device,conversions") == ["03-01 a 4", "03-01 b 1"]
    lines = ["2024-03-01,a,11,2", "2024-03-01,a,12,2"]
    assert read(*lines, header="day,campaign,conversion_action_id,conversions") == ["03-01 a 4"]
    assert read("2024-03-01,a,2", "2024-03-01,b,2", ",,4", segments=[]) == ["03-01  4"]


def test_rows_that_differ_only_in_figures_are_two_pulls(read):
    lines = ["2024-03-01,a,2,100", "2024-03-01,a,3,120"]
    assert read(*lines, header=f"{HEADER},impressions") == ["03-01 a 3"]
    assert "2 in line 2 of" in read.result["warnings"][0]
    assert "export a column that tells them apart" in read.result["warnings"][0]


def test_a_row_s_own_id_does_not_make_two_pulls_add_up(read):
    times = ["09:00:00", "09:00:01", "17:00:00", "17:00:01"]
    lines = [f"2024-03-01,a,{2**n},{n},2024-03-31 {at}" for n, at in enumerate(times)]
    assert read(*lines, header=f"{HEADER},id,at", reported_time="at") == ["03-01 a 12"]


def test_a_day_without_a_midnight(read):
    fields = {"reported_time": "at", "time_zone": "America/Santiago"}
    rows = read("2024-09-08,a,1,2024-09-08", header=f"{HEADER},at", **fields)
    assert rows == ["09-08 a 09-08 1"]


def test_computed_columns_may_merge_segments(read):
    lines = ["2024-03-01,a,2,1", "2024-03-01,A,2,1"]
    columns = {"campaign": "lower(campaign)", "conversions": "web + app"}
    assert read(*lines, header="day,campaign,web,app", columns=columns) == ["03-01 a 6"]


def test_figures_as_a_german_spreadsheet_writes_them(read, tmp_path):
    lines = ["01.03.2024;a;1,5;1.200;1.234,50 €", "02.03.2024;a;-;3;"]
    header = "day;campaign;conversions;clicks;cost"
    read(*lines, header=header, clicks="clicks", cost="cost", time_format="%d.%m.%Y")
    assert figures(tmp_path / "data") == [
        ("2024-03-01", ["a"], 1.5, 1_200, None, 1_234.5),
        ("2024-03-02", ["a"], 0, 3, None, None),
    ]


@pytest.mark.parametrize(
    ("periods", "expected", "days"),
    [
        (["2024-03-06", "2024-03-13"], ["03-06", "03-13"], 7),
        (["2024-03-06", "2024-03-07", "2024-03-13"], ["03-06", "03-07", "03-13"], 1),
        (["2024-03-04 - 2024-03-10"], ["03-04"], 7),
        (["2024-03-01 - 2024-03-02", "2024-03-03 – 2024-03-09", "2024-03-10 to 2024-03-11"],
         ["03-03", "03-10"], 7),
    ],
)  # fmt: skip
def test_days_and_weeks_are_told_by_the_periods(read, tmp_path, periods, expected, days):
    rows = read(*(f"{p},a,1" for p in periods), header="date,campaign,conversions", period="date")
    assert rows == [f"{period} a 1" for period in expected]
    assert open_totals(tmp_path / "data").period_days == days


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["2024-03-01,a,many"], "line 2 of .*conversions is 'many', not a number"),
        (["2024-03-01,a,-1"], "not a number from 0"),
        (["2024-03-01,a,NA"], "conversions is 'NA'"),
        (["2024-03-01,a,1", ",a,1"], "line 3 of .*day is blank"),
        (['2024-03-01,a,"1,234"'], "reads as two different numbers"),
        (["13/03/2024,a,1"], "set time_format to '%d/%m/%Y'"),
        (["2024-04-02,a,1"], "2024-04-02 is after its pull on 2024-03-31"),
        (["2024-02-01 - 2024-02-29,a,1"], "not a day or a week"),
        (["2024-01-01,a,1", "2024-02-01,a,1", "2024-03-01,a,1"], "one date in each month"),
        ([], "No row has figures"),
    ],
)
def test_what_cannot_be_right_is_refused(read, tmp_path, lines, message):
    with pytest.raises(GdfmError, match=message):
        read(*lines)
    assert not (tmp_path / "data").exists()


def test_a_missing_column_and_too_many_rows_are_refused(read, monkeypatch):
    with pytest.raises(GdfmError, match="Did you mean 'conversion'"):
        read("2024-03-01,a,1", header="day,campaign,conversion")
    monkeypatch.setattr(cells, "MAX_ROWS", 2)
    with pytest.raises(GdfmError, match="more than 2 rows"):
        read("2024-03-01,a,1", "2024-03-02,a,1")


def test_a_date_stays_itself_and_a_time_moves_to_the_spec_s_zone(tmp_path):
    table = pl.DataFrame({"campaign": [7, 7], "conversions": [1, 2]}).with_columns(
        day=datetime(2024, 3, 1, tzinfo=UTC),
        at=pl.Series([datetime(2024, 3, 2, hour, tzinfo=UTC) for hour in (3, 15)]),
    )
    spec = SPEC | {"reported_time": "at", "time_zone": "America/New_York"}
    preprocess(spec, table, tmp_path)
    assert counts(tmp_path) == ["03-01 7 03-01 1", "03-01 7 03-02 2"]


@pytest.mark.parametrize(
    "name",
    [
        *("report_2024-03-15.csv", "20240315.csv.gz", "r_20240315T0930.csv", "r202403150930.csv"),
        *("r 2024_3_15 (1).csv", "15.03.2024.csv", "03-15-2024.csv", "Acme-Mar-15-2024.csv"),
        *("15 March 2024.csv", "March 15, 2024.csv", "2024-03-15/report.csv"),
        *("2024-03-01_2024-03-14_2024-03-15.csv", "2024-03-01 pulled on 2024-03-15.csv"),
        "123-456-7890_2024-03-15.csv",
    ],
)
def test_the_date_in_a_name(name):
    assert date_in_name(name, day_orders([name], "iso"), None) == date(2024, 3, 15)


def test_an_unclear_name_is_refused_unless_something_settles_it():
    either, name = day_orders([], "iso"), "04-03-2024.csv"
    assert date_in_name("account 1234567890.csv", either, None) is None
    with pytest.raises(GdfmError, match="two dates"):
        date_in_name("Acme-Mar-1-2024-Mar-14-2024.csv", either, None)
    with pytest.raises(GdfmError, match="day or its month first"):
        date_in_name(name, either, date(2024, 3, 3))
    assert date_in_name(name, either, date(2024, 4, 2)) == date(2024, 4, 3)
    assert date_in_name(name, day_orders(["13-03-2024.csv"], "iso"), None) == date(2024, 3, 4)
    assert date_in_name(name, day_orders([], "%d/%m/%Y"), None) == date(2024, 3, 4)
