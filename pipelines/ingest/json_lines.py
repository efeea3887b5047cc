"""JSON Lines, parsed by DuckDB. A nested field is called by its path, such as `user.id`."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.blocks import Block
from gdfm.pipelines.ingest.table import (
    Chunk,
    Filled,
    Parsed,
    Table,
    Wanted,
    cell,
    check_width,
    fault,
    texts_among,
)

_OBJECTS = "from lines where starts_with(text, '{') and json_valid(text)"
_MOST_LEVELS = 200
_DEEPEST = 8


def open_json_lines(engine: Engine, path: str, first: Block, rest: Iterable[Block]) -> Table:
    names, _ = _pointers(engine, _stripped(first), path)
    if not names:
        raise GdfmError(f"{path} is not JSON Lines. Save it with one whole object on each line.")

    def chunks(wanted: Wanted) -> Iterator[Chunk]:
        for block in chain([first], rest):
            split = partial(_split, engine, block, list(wanted), path)
            yield Chunk(split, block.text, block.lines, block.file_bytes, len(block.text))

    return Table(
        path, list(dict.fromkeys(names.values())), chunks, is_sparse=True, salvage=_salvage
    )


def _salvage(texts: pl.Series, name: str) -> list[pl.Series]:
    return [texts.str.extract(_value_pattern(pl.escape_regex(name.rpartition(".")[2])))]


def _example(text: str, name: str) -> str:
    found = re.search(_value_pattern(re.escape(name.rpartition(".")[2])), text)
    return found[1] if found else ""


def _value_pattern(key: str) -> str:
    return rf"""(?i)["']{key}["']\s*:\s*["']?([^"',}}]*)"""


def _stripped(block: Block) -> pl.DataFrame:
    return block.numbered_lines().with_columns(pl.col("text").str.strip_chars())


def _without_deep_lines(lines: pl.DataFrame) -> pl.DataFrame:
    """Drop the lines that are nested so deeply that a parser would run out of stack."""
    text = pl.col("text")
    long = lines.filter(text.str.len_bytes() > 2 * _MOST_LEVELS)
    brackets = (
        long.filter(text.str.count_matches(r"[\[{]") > _MOST_LEVELS)
        .with_columns(text.str.replace_all(r'"(?:[^"\\]|\\.)*"|[^\[\]{}"]+', ""))
        .iter_rows(named=True)
    )
    deep = [row["line"] for row in brackets if _depth(row["text"]) > _MOST_LEVELS]
    return lines.filter(~pl.col("line").is_in(deep)) if deep else lines


def _depth(brackets: str) -> int:
    opens = np.isin(np.frombuffer(brackets.encode(), np.uint8), list(b"[{"))
    return int((2 * opens - 1).cumsum().max(initial=0))


def _pointers(
    engine: Engine, lines: pl.DataFrame, path: str
) -> tuple[dict[str, str], dict[str, Filled]]:
    """Return each field's JSON pointer with its name, and where each field has values."""
    lines = _without_deep_lines(lines)
    found = "json_structure(text), count(*), min(line), max(line), arg_min(text, line)"
    query = f"select {found} {_OBJECTS} group by 1"
    pointers: dict[str, str] = {}
    filled: dict[str, Filled] = {}
    with engine.cursor(lines=lines) as cursor:
        shapes = cursor.execute(f"{query} order by 1")
        while batch := shapes.fetchmany(100):
            for shape, count, first, last, text in batch:
                for pointer, name, has_value in _fields(json.loads(shape), "", ""):
                    pointers[pointer] = name
                    if has_value:
                        example = "" if name in filled else _example(text, name)
                        more = Filled(count, first, last, example)
                        filled[name] = filled[name].plus(more) if name in filled else more
            check_width(len(pointers), path)
    return pointers, filled


def _fields(shape: dict[str, Any], pointer: str, name: str) -> Iterator[tuple[str, str, bool]]:
    for key, inner in shape.items():
        step = f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"
        if isinstance(inner, dict) and step.count("/") < _DEEPEST:
            yield from _fields(inner, step, f"{name}{key}.")
        else:
            yield step, f"{name}{key}", inner != "NULL"


def _spellings(name: str, found: dict[str, str], wanted: list[str]) -> list[str]:
    """Return the pointers of a field that rows spell in several ways, the spec's way first."""
    exact = [pointer for pointer, other in found.items() if other == name]
    alike = [
        p
        for p, other in found.items()
        if other not in wanted and plain_name(other) == plain_name(name)
    ]
    return exact + alike


def _split(engine: Engine, block: Block, wanted: list[str], path: str) -> Parsed:
    lines = _stripped(block)
    texts = lines.filter(pl.col("text") != "")
    found, filled = _pointers(engine, texts, path)
    spellings = [_spellings(name, found, wanted) for name in wanted]
    pointers = list(dict.fromkeys(pointer for group in spellings for pointer in group)) or ["/"]
    with engine.cursor(lines=_without_deep_lines(texts)) as cursor:
        query = f"select line, json_extract_string(text, $pointers) as fields {_OBJECTS}"
        rows = cursor.sql(query, params={"pointers": pointers}).pl()
    values = (
        pl.coalesce(
            *(pl.col("fields").list.get(pointers.index(p)) for p in group), pl.lit(None, pl.String)
        ).alias(cell(position))
        for position, group in enumerate(spellings)
    )
    bad = texts.join(rows, "line", "anti")
    return Parsed(
        rows.with_columns(values).drop("fields"),
        partial(texts_among, texts),
        fault(
            bad, "bad_json", f"the line is not one whole JSON object of up to {_MOST_LEVELS} levels"
        ),
        Counter(blank=len(lines) - len(texts)),
        frozenset(name for name, group in zip(wanted, spellings, strict=True) if not group),
        fields=filled,
    )
