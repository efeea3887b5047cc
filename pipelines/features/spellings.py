"""Spells typed values as the log did, since a value's bin goes by its spelling.

pandas reads a column of whole numbers with blanks as floats, and each format writes lists in its
own way. Text is never respelled.
"""

import json
from decimal import Decimal

import duckdb
import polars as pl

from gdfm.data_contracts.spec.model import Spec
from gdfm.pipelines.engine.local import as_arrow
from gdfm.pipelines.engine.spill import KeyRange, Run, read_range
from gdfm.pipelines.ingest.spelling import as_text

Spelling = dict[str, str]
"""Whatever it does not name is spelled as DuckDB does, and so as in Parquet."""

AS_JSON: Spelling = {"lists": "json"}

_ROWS_PER_RUN, _RUNS = 5_000, 8
_WHOLE, _POINTED = r"^-?[0-9]+$", r"^(-?[0-9]+)\.0$"
_FRACTION = r"^-?[0-9]+\.([0-9]+)$"
_JSON_NUMBERS = {
    "tiny": r"^-?(?:0\.0000[0-9]+|[0-9.]+e-[0-9])$",
    "huge": r"^-?(?:[0-9]{17,}\.0|[0-9]\.?[0-9]*e[0-9]{2})$",
}
_FLAGS = {"title": ["True", "False"], "upper": ["TRUE", "FALSE"]}
_LISTS = {
    "json": r'^\[(?:"(?:[^"\\]|\\.)*"|[-+.0-9e]+)(?:,[^ ]|\]$)',
    "spaced json": r'^\[(?:"(?:[^"\\]|\\.)*"|[-+.0-9e]+)(?:, |\]$)',
    "python": r"^\['",
    "duckdb": r"""^\[(?:[^"'\],][^,]*|'.*', [^'].*)(?:, |\]$)""",
}


def learn_spellings(spec: Spec, clicks: list[Run]) -> dict[str, Spelling]:
    """For each text feature and each category, from some of the clicks."""
    texts = [feature.source for feature in spec.features if feature.kind == "text"]
    sources = texts + [column.name for column in spec.raw_columns if column.kind == "category"]
    if not sources:
        return {}
    runs, pieces = [run for run in clicks if run.rows], []
    for run in runs[:: -(-len(runs) // _RUNS)]:
        last = run.keys[run.starts[:-1] < _ROWS_PER_RUN][-1]
        pieces.append(read_range([run], KeyRange(run.keys[0], last, _ROWS_PER_RUN), sources))
    spellings = {}
    for cells in pl.concat(pieces):
        distinct = cells.drop_nulls().unique()
        if cells.name not in texts:  # a category has lost the zeros of its whole numbers
            distinct = distinct.filter(~distinct.str.contains(_WHOLE))
        spellings[cells.name] = _spelling(distinct)
    return spellings


def _spelling(cells: pl.Series) -> Spelling:
    def count(pattern: str) -> int:
        return int(cells.str.contains(pattern).sum())

    # With no list in the log, each is as good, and JSON's is what a file of any format can give.
    fits = {style: count(pattern) for style, pattern in _LISTS.items()}
    is_duckdb = fits["duckdb"] == max(fits.values()) > fits["json"]
    spelling = {"lists": "duckdb" if is_duckdb else max(fits, key=fits.__getitem__)}
    bare, pointed = count(_WHOLE), count(_POINTED)
    if bool(bare) != bool(pointed):
        spelling["wholes"] = "bare" if bare else "pointed"
    places = cells.str.extract(_FRACTION).drop_nulls()
    if not bare and places.str.len_bytes().n_unique() == 1 and count(r"\.[0-9]+0$"):
        spelling["places"] = str(len(places[0]))
    spelling |= {size: "json" for size, pattern in _JSON_NUMBERS.items() if count(pattern)}
    for case, words in _FLAGS.items():
        if cells.is_in(words).any():
            spelling["flags"] = case
    return spelling


def spelled(cursor: duckdb.DuckDBPyConnection, values: pl.Series, spelling: Spelling) -> pl.Series:
    dtype, style = values.dtype, spelling.get("lists", "duckdb")
    cells = as_arrow(values.to_frame())
    text = as_text(cursor, cells, as_json=dtype.is_nested() and style != "duckdb").to_series()
    if dtype.is_nested() and style in ("spaced json", "python"):
        lists = {cell: json.loads(cell) for cell in text.drop_nulls().unique()}
        write = repr if style == "python" else json.dumps
        return text.replace({cell: write(parsed) for cell, parsed in lists.items()})
    if dtype == pl.Boolean and "flags" in spelling:
        return text.replace(["true", "false"], _FLAGS[spelling["flags"]])
    if not dtype.is_numeric() or dtype.is_decimal():
        return text
    if dtype.is_float():
        as_json = as_text(cursor, cells, as_json=True).to_series()
        for size in spelling.keys() & _JSON_NUMBERS.keys():
            text = as_json.zip_with(
                as_json.str.contains(_JSON_NUMBERS[size]).fill_null(False), text
            )
    if places := spelling.get("places"):
        numbers = text.filter(text.str.contains(rf"^-?[0-9]+(\.[0-9]{{1,{places}}})?$")).unique()
        return text.replace({number: f"{Decimal(number):.{places}f}" for number in numbers})
    if wholes := spelling.get("wholes"):
        old, new = (_POINTED, "$1") if wholes == "bare" else (f"({_WHOLE})", "$1.0")
        return text.str.replace(old, new)
    return text
