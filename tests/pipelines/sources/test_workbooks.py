"""Workbooks as people keep them read as the same rows in CSV would."""

import zipfile
from datetime import date, datetime, time, timedelta

import polars as pl
import pytest
import xlsxwriter
import yaml

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import init, preprocess
from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.ingest.reading import open_table
from gdfm.pipelines.sources import workbooks
from gdfm.pipelines.sources.finding import find_sources

from helpers import rows

SPEC = {"shape": "clicks", "click_id": "id", "click_time": "at", "conversion_time": "sold"}
SPEC |= {"value": "amount", "features": {"site": "category"}, "time_format": "iso"}
SPEC |= {"label_window": "2d", "pretraining": "1d"}


def workbook(path, hidden=(), **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        for name, cells in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(cells):
                sheet.write_row(number, 0, row)
            if name in hidden:
                sheet.hide()
    return path


def column(raw, name, folder):
    (source,) = find_sources(raw).sources
    with open_engine(folder) as engine:
        (chunk,) = open_table(engine, source).chunks({name: "text"})
        return chunk.split().rows["c0"].to_list()


@pytest.mark.parametrize("decimal", [{}, {"decimal": ","}])
def test_a_kept_up_sheet_gives_its_rows_and_names_a_bad_one(decimal, tmp_path):
    body, right, texts = [], [], []
    for number in range(200):
        at = datetime(2024, 3, 10, 0, 0, 7) + number * timedelta(minutes=59)
        sold = at + timedelta(minutes=5) if number % 4 == 0 else None
        typed = at.strftime("%d/%m/%Y %H:%M:%S") if number % 3 == 0 else at
        amount = "4,50 €" if decimal and number == 8 else sold and 1.234
        site = ["a;b|c", 7, '"x", y'][number % 3]
        body.append([None, 10**14 + number, typed, site, sold, amount, "two\nlines"])
        value = 4.5 if isinstance(amount, str) else amount or 0
        right.append((at, sold and 300, value))
        texts.append((str(10**14 + number), str(site)))
    body[100:100] = [[], [None, 5, "soon", "a"]]
    header = [None, "ID", "At", "Site", "Sold", "Amount", "Notes"]
    sheet = [
        [],
        ["Clicks of March"],
        [],
        header,
        *body,
        [],
        [None, "Total", None, None, None, 61.7],
    ]
    (folder := tmp_path / "exports").mkdir()
    workbook(folder / "log.xlsx", hidden=["Lists"], Log=sheet, Empty=[], Lists=[["a", "b"]])
    (folder / "~$log.xlsx").write_bytes(b"\x03Ann")
    assert find_sources(folder).unread == []

    manifest = preprocess(SPEC | decimal, folder, data := tmp_path / "data", until="2024-04-01")
    found = """select epoch_ms(click_time_s * 1000), conversion_delay_s, coalesce(value, 0)
        from clicks order by 1"""
    assert rows(data, found) == right
    stored = pl.read_parquet(data / "clicks" / "*" / "*.parquet").sort("click_time_s")
    assert stored.select("id", "site").rows() == texts
    assert rows(data, "select line from quarantine") == [(106,)]
    assert manifest["accounting"]["totals"] == 1
    if not decimal:
        draft = yaml.safe_load(init(folder, tmp_path / "log.yaml").read_text())
        assert (draft["click_time"], draft["conversion_time"]) == ("At", "Sold")


def test_cells_keep_what_they_show(tmp_path):
    sheet = [
        ["day", "clock", "id", "micros"],
        [date(2024, 3, 1), time(10, 5), 1234567890123456789, 1709251200123450],
        ["25 March 2024", time(0, 0), "1234567890123456789", None],
        [date(2024, 3, 2), time(0, 1), -1234567890123456789, None],
    ]
    path = workbook(tmp_path / "log.xlsx", Log=sheet)
    assert column(path, "day", tmp_path) == ["2024-03-01", "2024-03-25", "2024-03-02"]
    assert column(path, "clock", tmp_path) == ["10:05:00", "00:00:00", "00:01:00"]
    rounded = "1.23456789012346E+18"
    assert column(path, "id", tmp_path) == [rounded, "1234567890123456789", f"-{rounded}"]
    assert column(path, "micros", tmp_path) == ["1709251200123450", None, None]


def test_an_error_or_a_formula_without_a_value_is_no_blank(tmp_path):
    not_calculated = "#NOT CALCULATED: save it in Excel"
    cells = {
        '<c r="B2" t="e"><f>1/0</f><v>#REF!</v></c>': "#REF!",
        '<c r="B3" t="e" vm="1"><f t="shared" si="0"/><v>#VALUE!</v></c>': "#VALUE!",
        '<c r="B4" t="e"><v>#ERROR!</v></c>': "#ERROR!",  # Google Sheets
        '<c r="B5" t="e"><f>NA()</f><v>#N/A</v></c>': None,
        '<c r="B6" t="str"><f>""</f><v></v></c>': None,
        '<c r="B7"><f>A7*2</f><v /></c>': not_calculated,  # openpyxl
        '<c r="B8" t="n"><f>A8*2</f></c>': not_calculated,
        '<c r="B9"><f>A9*2</f><v>18</v></c>': "18",
    }
    sheet = [["n", "m"], *([n, 0] for n in range(2, 10))]
    with (
        zipfile.ZipFile(workbook(tmp_path / "zeros.xlsx", Log=sheet)) as zeros,
        zipfile.ZipFile(path := tmp_path / "log.xlsx", "w") as archive,
    ):
        for name in zeros.namelist():
            text = zeros.read(name).decode()
            for row, cell in enumerate(cells, 2):
                text = text.replace(f'<c r="B{row}"><v>0</v></c>', cell)
            archive.writestr(name, text)
    assert [cell or None for cell in column(path, "m", tmp_path)] == list(cells.values())


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([date(2024, 11, 3), date(2024, 12, 3), "13/03/2024"], "swapped their day and month"),
        ([date(2024, 3, 20), "04/03/2024"], "give the spec its time_format"),
    ],
)
def test_dates_in_doubt_are_refused(cells, message, tmp_path):
    path = workbook(tmp_path / "log.xlsx", Log=[["at", "n"], *([cell, 1] for cell in cells)])
    with pytest.raises(GdfmError, match=message):
        column(path, "at", tmp_path)


def test_a_sheet_is_chosen_by_its_name(tmp_path):
    sheets = {"Clicks": [["n", "m"], [1, 1]], "Orders #2": [["n", "m"], [2, 2]]}
    path = workbook(tmp_path / "log.xlsx", **sheets)
    assert column(f"{path}#clicks", "n", tmp_path) == ["1"]
    assert column(f"{tmp_path}/*.xlsx#Orders #2", "n", tmp_path) == ["2"]
    for raw in (path, f"{path}#Sales"):
        with pytest.raises(GdfmError, match=r"log\.xlsx#Clicks'\. It has: Clicks, Orders #2"):
            column(raw, "n", tmp_path)


def test_a_workbook_that_is_too_large_or_damaged_is_refused(tmp_path, monkeypatch):
    with xlsxwriter.Workbook(path := tmp_path / "log.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["n", "m"])
        sheet.write("XFD1048576", 1)
    with pytest.raises(GdfmError, match="1,048,576 rows and 16,384 columns"):
        column(path, "n", tmp_path)
    with zipfile.ZipFile(damaged := tmp_path / "damaged.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook")
    with pytest.raises(GdfmError, match="damaged workbook"):
        column(damaged, "n", tmp_path)
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 10**6)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings2.xml", " " * 10**6)
    with pytest.raises(GdfmError, match="unpacks to more than the limit"):
        column(path, "n", tmp_path)
