"""Comparisons in a spec's SQL agree with each other, across formats, and with stored results."""

import json
import operator
import shutil
from datetime import UTC, datetime
from itertools import product

import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.migrations import upgrade_spec
from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.spec.model import Spec
from gdfm.pipelines import Predictor, append, preprocess
from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.ingest.reading import read_log
from gdfm.pipelines.sources.source import local_source
from gdfm.training import train

from helpers import ROOT, rows, write_lines
from plain_log import JOINED, SPEC, clicks, counts, joined, save

FORMATS = [".csv", ".jsonl", ".parquet"]
STORED = ROOT / "tests" / "stored"
ASCENDING = [
    ["-1", "-1.0"],
    ["00e12"],
    ["00e34"],
    ["0", "-0.0"],
    ["007"],
    ["7", "7.0", "7.00"],
    ["7.4"],
    ["09"],
    ["15"],
    ["100", "1e+2"],
    ["9007199254740992"],
    ["9007199254740993"],
    ["1960-01-01 00:00:00"],
    ["2024-03-01", "2024-03-01 00:00:00"],
    ["2024-03-01 10:00:00", "2024-03-01T10:00:00Z", "2024-03-01T11:00:00.000+01:00"],
    ["2024-03-01 10:00:00.25"],
    ["Paid"],
    ["paid"],
    ["true", "TRUE"],
]
"""The cells of one list are equal."""
PLACE = {text: place for place, equals in enumerate(ASCENDING) for text in equals}
OPERATORS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "is distinct from": operator.ne,
    "is not distinct from": operator.eq,
}


@pytest.fixture
def compute(tmp_path):
    """The values of one expression over a table or a file, in which no row may fail."""

    def run(sql, log, suffix=".csv", **more):
        path = save(log, tmp_path / f"log{suffix}") if isinstance(log, pl.DataFrame) else log
        columns = {"clicked_at": "'2024-03-01 10:00'", "bought_at": "null", "x": sql}
        spec = load_spec(SPEC | {"features": {"x": "text"}, "columns": columns} | more)
        with open_engine(tmp_path) as engine:
            chunks = read_log(engine, local_source(path), spec)
            parsed = [file.typed(chunk.split(), spec) for file, chunk in chunks]
        assert [detail for part in parsed for detail in part.faults["detail"]] == []
        return [value for part in parsed for value in part.rows["x"]]

    return run


def flags(values):
    return [str(value).lower() for value in values]


def table(cells):
    return pl.DataFrame(cells, ["a", "b", "c"][: len(cells[0])], orient="row")


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_operator_follows_one_order(compute, suffix):
    pairs = list(product(PLACE, repeat=2))
    forms = {f"a {name} b": holds for name, holds in OPERATORS.items()} | {
        "case a when b then true else false end": operator.eq,
        "nullif(a, b) is null": operator.eq,
        "greatest(a, b) = a": operator.ge,
        "least(a, b) = a": operator.le,
        "coalesce(gone, a) <= if(true, b, a)": operator.le,
        "nullif(a, 'x') = b": operator.eq,
    }
    for sql, holds in forms.items():
        expected = flags(holds(PLACE[a], PLACE[b]) for a, b in pairs)
        assert compute(sql, table(pairs), suffix) == expected, sql


def test_between_and_in_mean_their_pairs(compute):
    triples = list(product(PLACE, repeat=3))
    places = [[PLACE[text] for text in triple] for triple in triples]
    assert compute("a between b and c", table(triples)) == flags(b <= a <= c for a, b, c in places)
    expected = flags(a not in (b, c, PLACE["7"]) for a, b, c in places)
    assert compute("a not in (b, c, '7', 'x')", table(triples)) == expected


@pytest.mark.parametrize("quoted", ["007", "7", "7.4", "2024-03-01T10:00:00Z", "paid", "TRUE"])
def test_quoted_text_is_compared_as_a_cell_would_be(compute, quoted):
    for name in ("=", "<", ">="):
        expected = flags(OPERATORS[name](place, PLACE[quoted]) for place in PLACE.values())
        assert compute(f"a {name} '{quoted}'", table([(a, "x") for a in PLACE])) == expected


def test_a_row_alone_gives_what_it_gives_among_others(compute):
    pairs = [("007", "7"), ("9", "10"), ("7.0", "7"), ("paid", "7"), ("010", "9")]
    sql = "concat(a = b, a < b, least(a, b))"
    assert [compute(sql, table([pair]))[0] for pair in pairs] == compute(sql, table(pairs))


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("whole = fraction", ["true", "false", None]),
        ("whole = zip", ["false", "false", None]),
        ("whole = '7.4' or whole = '007'", ["false", "false", None]),
        ("whole is distinct from fraction", ["false", "true", "true"]),
        ("fraction = whole + 0", ["true", "false", None]),
        ("fraction = abs(whole)", ["true", "false", None]),
        ("zip = 7 and zip <= 7 and zip >= 7", ["true", "false", None]),
        ("zip = lower(zip) and zip <= lower(zip)", ["true", "true", None]),
        ("lower(zip) < zip or fraction > 7", ["false", "true", None]),
        ("zip || '' < zip or fraction > 7", ["false", "true", None]),
        ("zip::varchar = whole::varchar", ["false", "false", None]),
        ("nullif(fraction, 0) = whole", ["true", "false", None]),
        ("nullif(zip, whole)", ["007", "010", None]),
        ("least(zip, whole)", ["007", "7", None]),
        ("greatest(zip, whole)", ["7", "010", None]),
        ("greatest(zip, whole) + 1", ["8", "11", None]),
        ("moment = day", ["true", "false", None]),
        ("moment = date '2024-03-01'", ["true", "false", None]),
        ("moment > '2024-03-01T00:00:00Z'", ["false", "true", None]),
        ("moment - day > '1 hour'", ["false", "true", None]),
    ],
)
def test_typed_columns_give_the_same_in_every_format(compute, suffix, sql, expected):
    midnight = datetime(2024, 3, 1, tzinfo=UTC)
    log = {
        "whole": [7, 7, None],
        "fraction": [7.0, 7.4, 1.0],
        "zip": ["007", "010", None],
        "moment": [midnight, midnight.replace(hour=9), None],
        "day": [midnight.date()] * 3,
    }
    assert compute(sql, pl.DataFrame(log), suffix) == expected


def test_the_log_s_decimal_mark_and_zone_hold_in_a_comparison(compute, tmp_path):
    lines = ["a;b", "1,5;1,50", "1.000;1000", "2024-03-01 11:00;2024-03-01T10:00Z"]
    path, log = write_lines(tmp_path / "log", lines), {"decimal": ",", "time_zone": "Europe/Berlin"}
    assert compute("a = b", path, **log) == ["true"] * 3
    assert compute("a = '1.5' and b = '1,5'", path, **log) == ["true", "false", "false"]


def test_choices_nested_beyond_reason_are_refused(compute):
    with pytest.raises(GdfmError, match="nested too deeply"):
        compute("greatest(" * 30 + "a" + ", b)" * 30, table([("1", "2")]))


def test_a_stored_spec_opens_as_it_was_stored():
    spec = load_spec(SPEC | {"where": "a = b", "columns": {"c": "a || b"}})
    assert Spec.from_dict(spec.to_dict()) == spec
    earlier = Spec.from_dict(
        upgrade_spec({k: v for k, v in spec.to_dict().items() if k != "sql_version"})
    )
    assert (earlier.where, earlier.columns) == ("/* equality by spelling */ a = b", spec.columns)
    assert Spec.from_dict(earlier.to_dict()) == earlier


def test_a_condition_by_spelling_applies_to_its_own_kind_of_file(tmp_path):
    ads, sales = joined(clicks())
    sales = sales.with_columns(code=pl.Series(["7", "7.0", "8"] * 100))
    where = "code <> '7' and campaign <> 'none'"
    for prefix, conversions in (("", 100), ("/* equality by spelling */ ", 200)):
        spec = JOINED | {"where": prefix + where}
        assert counts(preprocess(spec, [ads, sales], tmp_path / "data")) == (1_500, conversions)


def test_comparisons_of_format_2_keep_their_results(tmp_path):
    folder = shutil.copytree(STORED / "v2" / "comparisons", tmp_path / "copy")
    expected = json.loads((folder / "expected.json").read_text())
    requests = pl.read_csv(folder / "clicks-1.csv", infer_schema=False).tail(len(expected["p"]))
    assert Predictor(folder / "run").score(requests)["p"].to_list() == pytest.approx(expected["p"])
    append(folder / "dataset", folder / "*-1.csv", until="6d")
    kinds = "select verdict, count(*), count(*) filter (delay_s >= 0) from delays group by 1"
    expected["verdicts"][0][1] += 1  # a late click, which the earlier release dropped
    assert sorted(map(list, rows(folder / "dataset", kinds))) == expected["verdicts"]
    assert train(folder / "dataset", folder / "run", resume=True)["format_version"] == 2

    preprocess(folder / "shop.yaml", folder / "*.csv", tmp_path / "new", until="6d")
    verdicts = {row[0] for row in rows(tmp_path / "new", kinds)}
    assert verdicts == {"eq le ge", "ne le lt"}
    assert train(tmp_path / "new", tmp_path / "run", method="pretrain")["format_version"] == 3


def test_a_model_of_format_3_scores_equal_values_alike():
    folder = STORED / "v3" / "comparisons"
    requests = [{"a": a, "b": "7"} for a in ("7", "7.0", "007")]
    plain, pointed, padded = scores = Predictor(folder).score(requests)["p"].to_list()
    assert plain == pointed != padded
    assert scores == pytest.approx(json.loads((folder / "expected.json").read_text())["p"])
