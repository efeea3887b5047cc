"""Reads a user's own log by its spec: finds the columns, types them and sets bad rows aside."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath

import polars as pl

from gdfm.data_contracts.spec.fields import suggestion
from gdfm.data_contracts.spec.model import CLICK, CONVERSION, RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.chunks import Chunk, Parsed, fault, printable
from gdfm.pipelines.ingest.table import Table, cell
from gdfm.pipelines.ingest.tables import open_table
from gdfm.pipelines.ingest.values import Typed, typed

_MOST_LISTED = 30


def read_own_log(engine: Engine, path: Path, spec: Spec) -> Iterator[Chunk]:
    expected = sources_of([*spec.raw_columns, *spec.action_columns])
    table = open_table(engine, path, expected, spec.header)
    if table is None:
        return
    holds_actions = _holds_actions(table, spec)
    columns = spec.action_columns if holds_actions else spec.raw_columns
    _check_columns(table, columns, "conversion" if holds_actions else "click", spec)
    wanted = sources_of(columns)
    described = replace(table, chunks=_no_chunks)  # an open file cannot be sent to a worker
    for chunk in table.chunks(wanted):
        parse = partial(_parse, chunk.parse, described, spec, columns)
        yield replace(chunk, parse=parse, holds_actions=holds_actions)


def sources_of(columns: list[RawColumn]) -> list[str]:
    return list(dict.fromkeys(column.source for column in columns if column.source))


def type_texts(
    texts: Mapping[str, pl.Series], spec: Spec, columns: list[RawColumn], table: Table | None = None
) -> Parsed:
    """Of text that is in memory, by the log's column names. `line` counts from 0."""
    cells = pl.DataFrame(
        {cell(place): texts[name] for place, name in enumerate(sources_of(columns))}
    )
    cells = cells.with_columns(line=pl.int_range(pl.len(), dtype=pl.Int64))
    table = table or Table(Path("The clicks"), list(texts), _no_chunks)
    return _type_rows(Parsed(cells, pl.LazyFrame()), table, spec, columns)


def _type_rows(cells: Parsed, table: Table, spec: Spec, columns: list[RawColumn]) -> Parsed:
    """From text columns in the order of `sources_of(columns)` to the raw columns."""
    sources, columns = sources_of(columns), [column for column in columns if column.source]
    texts = [cells.rows[cell(sources.index(column.source))] for column in columns]
    deciding = {
        column.name: typed(text, column, spec, table)
        for column, text in zip(columns, texts, strict=True)
        if column.name in ("behaviour", "conversion_time_s")
    }
    rows, details = cells.rows.select("line"), []
    for column, text in zip(columns, texts, strict=True):
        matters = _matters(column, deciding, spec)
        masked = text if matters is None else text.zip_with(matters, text.clear(len(text)))
        read = deciding.get(column.name) or typed(masked, column, spec, table)
        rows = rows.with_columns(read.values.alias(column.name))
        is_needed = not column.optional or column.name == "outcome_class"
        is_bad = read.values.is_null() & (read.text.is_not_null() | is_needed)
        is_bad = is_bad if matters is None else is_bad & matters
        if is_bad.any():
            bad = cells.rows.select("line", text=read.text).filter(is_bad)
            shown = ("'" + pl.col("text").str.head(40) + "'").fill_null("blank")
            detail = pl.lit(f"{column.source} is ") + shown + pl.lit(f", not {read.expected}")
            details.append(fault(bad, "bad_value", detail))
    if not details:
        return replace(cells, rows=rows)
    faults = pl.concat(details).unique("line", keep="first", maintain_order=True)
    good = rows.filter(~pl.col("line").is_in(faults["line"].implode()))
    return replace(cells, rows=good, faults=pl.concat([cells.faults, faults]))


def _parse(
    split: Callable[[], Parsed], table: Table, spec: Spec, columns: list[RawColumn]
) -> Parsed:
    return _type_rows(split(), table, spec, columns)


def _no_chunks(_: list[str]) -> Iterator[Chunk]:
    return iter(())


def _matters(column: RawColumn, deciding: dict[str, Typed], spec: Spec) -> pl.Series | None:
    """The rows in which a column is read, if not all: a purchase needs no valid features."""
    is_about_actions = column.name in ("reported_time_s", "conversion_id", "outcome_class")
    if "conversion_time_s" in deciding:
        return deciding["conversion_time_s"].values.is_not_null() if is_about_actions else None
    if "behaviour" not in deciding or column.name == "behaviour":
        return None
    if column.name == "outcome_class":
        meanings = [CONVERSION]
    elif is_about_actions:
        meanings = spec.actions
    elif column.name in ("event_time_s", *spec.click_key):
        meanings = [CLICK, *spec.actions]
    else:
        meanings = [CLICK]
    return deciding["behaviour"].values.is_in(spec.behaviours_of(*meanings)).fill_null(False)


def _holds_actions(table: Table, spec: Spec) -> bool:
    """Of the joined shape's two kinds of file, the one whose columns this file has."""
    if spec.shape != "joined":
        return False
    if spec.conversion_files:
        return PurePath(str(table.path.absolute()).lower()).match(spec.conversion_files.lower())
    of_clicks = set(sources_of(spec.raw_columns))
    telling = {column.source for column in spec.action_columns if not column.optional} - of_clicks
    if telling and all(map(table.has, telling)):
        return True
    return not any(map(table.has, of_clicks - set(sources_of(spec.action_columns))))


def _check_columns(table: Table, columns: list[RawColumn], kind: str, spec: Spec) -> None:
    needed = [column for column in columns if not (table.is_sparse and column.optional)]
    missing = [name for name in sources_of(needed) if not table.has(name)]
    if not missing:
        return
    if not table.has_header:
        raise GdfmError(
            f"{table.path} has no header row with the spec's columns, such as {missing[0]!r}.\n"
            "Add one, or list the file's columns in order in the spec's `header`."
        )
    found = printable(", ".join(name[:40] for name in table.names[:_MOST_LISTED]))
    as_what = f", read as a {kind} file," if spec.shape == "joined" else ""
    raise GdfmError(
        f"{table.path}{as_what} has no column {', '.join(map(repr, missing[:_MOST_LISTED]))}."
        f"{suggestion(missing[0], table.names)}\nIts columns are: {found}."
        + ("\nThe spec's `conversion_files` can name the conversion files." if as_what else "")
    )
