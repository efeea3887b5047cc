"""A user's file, however it was saved, gives the same rows or a message that names the cause."""

import gzip
import io
import json
import zipfile
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.spec.loading import parse_spec
from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.ingest import blocks
from gdfm.pipelines.ingest.reading import read_log
from gdfm.pipelines.sources.source import local_source

SPEC = """
shape: clicks
click_time: click_time
conversion_time: bought_at
features: {ad: id, site: text, price: number}
label_window: 1d
pretraining: 1d
"""
HEADER = "click_time,bought_at,ad,site,price"
ONE, TWO = "2024-03-01 09:30:00,,7,shop one,1234.5", "2024-03-02 00:00:05,2024-03-02 13:00:00,,NA,"
CSV = f"{HEADER}\n{ONE}\n{TWO}\n"
T1, T2, T3 = 1_709_285_400, 1_709_337_605, 1_709_384_400
ROWS = [(T1, None, 7, "shop one", 1234.5), (T2, T3, None, "NA", None)]
RECORDS = [
    {"click_time": "2024-03-01T09:30:00Z", "ad": 7, "site": "shop one", "price": 1234.5},
    {
        "site": "NA",
        "Click Time": "2024-03-02T00:00:05.9",
        "bought_at": "2024-03-02T14:00+01:00",
        "ad": None,
    },
]
JSON = "".join(f"{json.dumps(record)}\n" for record in RECORDS)


def parquet(zone=None, int96=False, **changes):
    def times(*seconds):
        moments = [s and datetime.fromtimestamp(s, UTC) for s in seconds]
        return pa.array(moments, pa.timestamp("ns", zone))

    columns = {"click_time": times(T1, T2), "bought_at": times(None, T3), "ad": [7.0, float("nan")]}
    columns |= {"site": ["shop one", "NA"], "price": [Decimal("1234.500"), None], "more": [[1], []]}
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns | changes), buffer, use_deprecated_int96_timestamps=int96)
    return buffer.getvalue()


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, CSV)
    return buffer.getvalue()


def with_times(*spelled):
    text = CSV
    for old, new in zip((ONE[:19], TWO[:19], TWO[20:39]), spelled, strict=True):
        text = text.replace(old, str(new))
    return text


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with open_engine(tmp_path_factory.mktemp("scratch [1]")) as engine:
        yield engine


@pytest.fixture
def read(engine, tmp_path):
    def run(content, more="", spec=SPEC):
        path, rows, faults = tmp_path / "it's [a] log", [], []
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        spec = parse_spec(f"{spec}{more}".encode(), "spec")
        for file, chunk in read_log(engine, local_source(path), spec):
            parsed = file.typed(chunk.split(), spec)
            assert chunk.lines == len(parsed.rows) + len(parsed.faults) + parsed.fates.total()
            rows += parsed.rows["click_time_s", "conversion_time_s", "ad", "site", "price"].rows()
            faults += parsed.faults.sort("line").rows()
        return rows, faults

    return run


SAME = {
    "plain": CSV,
    "no last line end": CSV.rstrip(),
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    **{f"separator {mark!r}": CSV.replace(",", mark) for mark in ("\t", ";", "|", ", ", " ; ")},
    "decimal comma": CSV.replace(",", ";").replace("1234.5", "1.234,50"),
    "thousands": CSV.replace("1234.5", '"1,234.50"'),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CSV.splitlines()),
    "header's case": CSV.replace(HEADER, "Click Time, BOUGHT-AT ,Ad,Site,Price"),
    "blank rows": "\n\n" + CSV.replace("\n", "\n\n,,,,\n \n"),
    "titles": f"sep=,\nClicks by site, March\nprice,,,,\n\n{CSV}",
    "padded": CSV.replace("\n", ",,\n"),
    "padded rows": CSV.replace("\n", ",\n").replace(",\n", "\n", 1),
    "index column": f",{HEADER}\n0,{ONE}\n1,{TWO}\n",
    "header again": f"{HEADER}\n{ONE}\n{HEADER}\n{TWO}\n",
    "pandas and R": CSV.replace(",,7,", ",NaT,7.0,").replace(",,NA,", ",NULL,NA,NA"),
    "other columns": f'note,{HEADER}\n"a, ""b""\n\nc",{ONE}\n5" wide,{TWO}\n',
    "spaces around quotes": CSV.replace("shop one", ' "shop one"  '),
    "starts like zlib": f"x^2,{HEADER}\nx^,{ONE}\nx^,{TWO}\n",
    "unquoted tabs": f'note,{HEADER}\n"Best" buy,{ONE}\n"open,{TWO}\n'.replace(",", "\t"),
    "iso": with_times("2024-03-01T10:30+01", "2024/3/2 0:00:05 UTC", "20240302T080000-0500"),
    "gzip": gzip.compress(CSV.encode()),
    "zip": zipped("logs/a.csv", "__MACOSX/._a.csv"),
    "json": JSON,
    "json, as saved": gzip.compress(("\ufeff\n" + JSON.replace("\n", " \r\n\r\n")).encode()),
    "parquet": parquet(),
    "parquet with a zone": gzip.compress(parquet("Asia/Tokyo")),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_the_same_rows(content, read):
    assert read(content) == (ROWS, [])


@pytest.mark.parametrize(
    ("content", "more"),
    [
        (with_times(T1, f"{T2}.75", T3), "time_format: seconds"),
        (with_times(T1 * 1000, T2 * 1000 + 999, T3 * 1000), "time_format: milliseconds"),
        (with_times(T1 * 10**6, T2 * 10**6, TWO[20:39]), "time_format: {click_time: microseconds}"),
        (
            with_times("1/3/2024 9:30:00", "02/03/2024 00:00:05", "02/03/2024 13:00:00"),
            "time_format: '%d/%m/%Y %H:%M:%S'",
        ),
        (
            with_times("3/1/24 9:30:00\u202fAM", "3/2/24 12:00:05 am", "3/2/24 1:00:00 PM"),
            "time_format: '%m/%d/%y %I:%M:%S %p'",
        ),
        (
            with_times("2024-03-01 10:30", "2024-03-02 01:00:05", "2024-03-02 13:00Z"),
            "time_zone: Europe/Paris",
        ),
        (CSV.replace(",,7", ",-1,7"), "blank_times: [-1]"),
        (CSV.replace("1234.5", '"1234,500"'), "decimal: ','"),
        (CSV.partition("\n")[2], f"header: [{HEADER}]"),
        ("My export\n" + CSV, f"header: [{HEADER}]"),
        (parquet(), "time_format: seconds"),
        (parquet(int96=True), "time_zone: Asia/Tokyo"),
        (with_times(T1, T2, T3), "time_zone: Asia/Tokyo\ntime_format: '%s'"),
    ],
    ids=range(13),
)
def test_the_same_rows_as_the_spec_describes_them(content, more, read):
    assert read(content, more) == (ROWS, [])


def test_spark_s_quotes_and_r_s_round_numbers(read):
    content = CSV.replace("shop one", r'"a \"b\", c"').replace(",7,", ",1e+05,")
    assert read(content) == ([(T1, None, 100_000, 'a "b", c', 1234.5), ROWS[1]], [])


def test_nested_fields_and_long_ids(read):
    spec = SPEC.replace("click_time: click_time", "click_time: at.utc")
    line = json.dumps({"at": {"utc": "2024-03-01 09:30"}, "ad": 2**63 - 1, "site": 10**30})
    assert read(line, spec=spec) == ([(T1, None, 2**63 - 1, str(10**30), None)], [])
    assert read(parquet(at=[{"utc": ONE[:19]}, {"utc": TWO[:19]}]), spec=spec) == (ROWS, [])


def test_local_times_around_a_change_of_the_clocks(read):
    content = with_times("2024-10-27 02:30", "2024-03-31 02:30", "")
    [(twice, *_)], [(line, _, detail)] = read(content, "time_zone: Europe/Paris")
    assert twice == datetime(2024, 10, 27, 0, 30, tzinfo=UTC).timestamp()
    assert line == 3 and "exists in Europe/Paris" in detail


@pytest.mark.parametrize(
    ("bad", "reason", "detail"),
    [
        (ONE.replace(",7,", ",7.5,"), "bad_value", "ad is '7.5', not a whole number"),
        (ONE.replace(",7,", ",2.10381E+18,"), "bad_value", "ad is '2.10381E+18'"),
        (ONE.replace("1234.5", "~5"), "bad_value", "price is '~5', not a number"),
        (ONE.replace("1234.5", "1e999"), "bad_value", "price"),
        (ONE.replace("03-01", "02-30"), "bad_value", "not an ISO 8601 time"),
        (ONE.replace("2024-03-01", "01/03/2024"), "bad_value", "not an ISO 8601 time"),
        (ONE.replace(":00,", ":00 CST,"), "bad_value", "not an ISO 8601 time"),
        (ONE[19:], "bad_value", "click_time is blank"),
        (ONE.replace("shop", "caf\udce9"), "bad_value", "not UTF-8"),
        (TWO.replace("NA", "a,b"), "field_count", "6 fields, not 5"),
        (ONE.replace("shop", '"shop'), "bad_quotes", "quote"),
        ("Total,2", "field_count", "2 fields"),
    ],
    ids=range(12),
)
def test_a_bad_row_is_set_aside_and_takes_no_other_with_it(bad, reason, detail, read):
    last = TWO.replace("NA", '"NA"')
    content = f"{HEADER}\n{ONE}\n\n{bad}\n{ONE}\n{last}\n".encode(errors="surrogateescape")
    good, [fault] = read(content)
    assert good == [ROWS[0], *ROWS]
    assert fault[:2] == (4, reason) and detail in fault[2]


@pytest.mark.parametrize("site", ["shop one", '"a,b"'])
def test_a_short_row_and_a_long_one_do_not_cancel_out(site, read):
    one = ONE.replace("shop one", site)
    for lines in (
        [one, one.rpartition(",")[0], f"{one},"],
        [one, f"{one},", one.rpartition(",")[0]],
    ):
        good, faults = read("\n".join([HEADER, *lines, one, ""]))
        assert len(good) == 2 and [fault[:2] for fault in faults] == [
            (3, "field_count"),
            (4, "field_count"),
        ]


def test_parquet_types_are_spelled_as_the_stored_bins_know_them(read):
    spellings = [
        (pa.array([1e20, 0.1]), ["1e+20", "0.1"]),
        (pa.array([0.1, None], pa.float32()), ["0.1", None]),
        (pa.array([True, False]), ["true", "false"]),
        (pa.array([[1, 2], []]), ["[1, 2]", "[]"]),
        (pa.array(["a", "null"]).dictionary_encode(), ["a", None]),
        (pa.array([T1, None], pa.timestamp("s", "Asia/Tokyo")), ["2024-03-01 09:30:00+00", None]),
    ]
    for values, texts in spellings:
        assert [row[3] for row in read(parquet(site=values))[0]] == texts


def test_cut_off_and_broken_lines(read):
    assert read(CSV + ONE[:22]) == (ROWS, [(4, "cut_off", "the file ends within this row")])
    good, faults = read(f'{JSON}[1]\n{{"ad": 7')
    assert good == ROWS and [fault[:2] for fault in faults] == [(3, "bad_json"), (4, "bad_json")]


def test_quoted_lines_across_blocks(read, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CHARS", 1_000)
    monkeypatch.setattr(blocks, "_PIECE_CHARS", 1_000)
    row = ONE.replace("shop one", '"shop\n\n""one"""')
    good, faults = read(f"{HEADER}\n" + f"{row}\n" * 150 + "x\n")
    assert good == [(T1, None, 7, 'shop\n\n"one"', 1234.5)] * 150
    assert [line for line, *_ in faults] == [452]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CSV.replace("1234.5", '"1,234"'),
            "'1,234', which reads as two different numbers.*\n.*decimal",
        ),
        (CSV.replace(",", ";").replace("1234.5", "1.234"), "two different numbers"),
        (CSV.replace("price", "cost"), "no column 'price'.*\nIts columns are: click_time, "),
        (CSV.replace("\n", ",ad\n"), "2 columns called 'ad'"),
        (CSV.partition("\n")[2], "no header row"),
        (CSV.encode("utf-16"), "not UTF-8"),
        (json.dumps(RECORDS, indent=1), "JSON array"),
        (json.dumps(RECORDS[0], indent=1), "not JSON Lines"),
        (gzip.compress(CSV.encode() * 99)[:-9], "cut off or damaged"),
        (parquet()[:-9], "cut off or damaged"),
        (zipped("a.csv", "b.csv"), "archive or a workbook"),
        ("just some words\nand more\n", "has no columns"),
        (CSV + "x" * 5_000_000, "line 4, is longer than the limit of 4,194,304"),
        (CSV.replace("\n", ",x" * 1_000 + "\n"), "1,005 columns, and the limit is 1,000"),
        (json.dumps({f"k{n}": n for n in range(1_001)}), "the limit is 1,000"),
    ],
    ids=range(15),
)
def test_a_message_names_the_cause(content, message, read):
    with pytest.raises(GdfmError, match=message):
        read(content)


def test_the_message_for_another_date_format_offers_both_readings(read):
    _, faults = read(with_times("01/03/2024 09:30", "02/03/2024 00:00", ""))
    assert "set time_format to '%d/%m/%Y %H:%M' or '%m/%d/%Y %H:%M'" in faults[0][2]
