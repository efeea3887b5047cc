"""Works out one expression for each row. Rows whose cells read as the same types go together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import duckdb
import polars as pl

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name
from gdfm.pipelines.engine.local import as_arrow
from gdfm.pipelines.ingest.computed.readings import (
    Column,
    as_lists,
    as_quantities,
    as_ranks,
    can_be_ranked,
)
from gdfm.pipelines.ingest.computed.sandbox import sandbox
from gdfm.pipelines.ingest.computed.syntax import Expression
from gdfm.pipelines.ingest.spelling import as_text
from gdfm.pipelines.ingest.table import Dialect
from gdfm.pipelines.ingest.values import only_where

_MOST_TRIED_ALONE = 8
_ROW = "row number"


@dataclass(frozen=True)
class Argument:
    """What one of an expression's references stands for."""

    column: Column | None
    fields: tuple[str, ...] = ()


def evaluate(
    name: str, expression: Expression, arguments: Sequence[Argument], rows: int, spec: Spec
) -> Column:
    """Return the expression's value for each row, and the reason wherever it has none."""
    columns = [argument.column for argument in arguments if argument.column]
    expression, arguments = _with_ranks(expression, arguments, rows, spec)
    pending, pieces, cause = pl.int_range(rows, dtype=pl.UInt32, eager=True), [], ""
    for choices in _ways_to_read(expression, arguments, spec):
        unbound = [pending.clear()]
        for group, cells in _groups(pending, choices):
            try:
                pieces.append(_run_with_blanks(expression, arguments, group, cells, spec))
            except duckdb.BinderException as error:
                cause = cause or _first_sentence(error)
                unbound.append(group)
            except duckdb.Error as error:
                raise _refusal(expression, _first_sentence(error)) from error
        if (pending := pl.concat(unbound)).is_empty():
            break
    if len(pending) and not any(column.is_text for column in columns):
        raise _refusal(expression, cause)
    return _joined(name, expression, columns, pieces, rows, cause)


def _with_ranks(
    expression: Expression, arguments: Sequence[Argument], rows: int, spec: Spec
) -> tuple[Expression, list[Argument]]:
    """Put ranks in place of the cells and quoted texts that are only compared with each other."""
    comparisons: dict[int, list[int]] = {}
    for place, reference in enumerate(expression.references):
        if reference.comparison is not None:
            comparisons.setdefault(reference.comparison, []).append(place)
    ranked = list(arguments)
    blank = Column("", pl.repeat(None, rows, dtype=pl.String, eager=True))
    for comparison, places in comparisons.items():
        columns = [arguments[place].column or blank for place in places]
        if not all(can_be_ranked(column.values) for column in columns):
            continue
        if any(arguments[place].fields for place in places):
            continue
        distinct = {id(column): column for column in columns}
        texts = pl.Series(expression.quoted_texts(comparison), dtype=pl.String)
        # SQL has a decimal point, so a quoted number with a comma is spelled as the log's are.
        dialect = Dialect(",") if texts.str.contains(",").any() else Dialect()
        quoted = Column(expression.field, texts, dialect)
        *of_cells, of_texts = as_ranks([*distinct.values(), quoted], spec)
        ranks = dict(zip(distinct, of_cells, strict=True))
        for place, column in zip(places, columns, strict=True):
            ranked[place] = Argument(Column(column.name, ranks[id(column)]))
        expression = expression.with_ranks(comparison, dict(zip(texts, of_texts, strict=True)))
    return expression, ranked


def _ways_to_read(
    expression: Expression, arguments: Sequence[Argument], spec: Spec
) -> Iterator[list[list[pl.Series]]]:
    """Yield the readings of each argument, the likeliest first, for DuckDB to try in turn."""
    plain = [[a.column.values] if a.column else [] for a in arguments]
    texts = {n: a.column for n, a in enumerate(arguments) if a.column and a.column.is_text}
    words = expression.words()
    lists = {n: as_lists(column.values, words) for n, column in texts.items()}
    quantities: dict[int, list[pl.Series]] = {}

    def reading(places: set[int]) -> list[list[pl.Series]]:
        choices = list(plain)
        for n, column in texts.items():
            if n in places and n not in quantities:
                keeps_ids = expression.references[n].keeps_ids
                quantities[n] = as_quantities(column, spec, keeps_ids=keeps_ids)
            choices[n] = quantities[n] if n in places else plain[n]
            if lists[n].count():
                choices[n] = [lists[n], *choices[n]]
        return choices

    needed = {n for n in texts if expression.references[n].is_quantity}
    yield reading(needed)
    yield from (reading(needed | {n}) for n in sorted({*texts} - needed)[:_MOST_TRIED_ALONE])
    yield reading({*texts})
    for n, reference in enumerate(expression.references):
        # A choice between an id and a typed number can only give text.
        if reference.keeps_ids and all(map(can_be_ranked, plain[n])):
            plain[n] = [cells.cast(pl.String) for cells in plain[n]]
    yield plain


def _groups(
    rows: pl.Series, choices: list[list[pl.Series]]
) -> Iterator[tuple[pl.Series, list[pl.Series | None]]]:
    """Yield the rows that read as the same types. A cell takes its first non-null reading."""
    picks = {
        str(n): pl.coalesce(
            *(pl.when(pl.lit(r.is_not_null())).then(k) for k, r in enumerate(readings)), -1
        )
        for n, readings in enumerate(choices)
        if len(readings) > 1
    }
    groups: list[tuple[dict[str, int], pl.Series]] = [({}, rows)]
    if picks and len(rows):
        frame = pl.select(pick.alias(n) for n, pick in picks.items())[rows].with_columns(rows=rows)
        groups = [
            (dict(zip(picks, key, strict=True)), group["rows"])
            for key, group in frame.group_by(*picks, maintain_order=True)
        ]
    for picked, group in groups:
        places = [picked.get(str(n), len(readings) - 1) for n, readings in enumerate(choices)]
        cells = zip(choices, places, strict=True)
        yield group, [None if k < 0 else readings[k].gather(group) for readings, k in cells]


def _run_with_blanks(
    expression: Expression,
    arguments: Sequence[Argument],
    rows: pl.Series,
    cells: list[pl.Series | None],
    spec: Spec,
) -> pl.DataFrame:
    """Run with blanks as nulls of no type, or as null times where a function needs those."""
    try:
        return _run(expression, arguments, rows, cells, spec)
    except duckdb.BinderException:
        if all(cell is not None for cell in cells):
            raise
    no_time = pl.repeat(None, len(rows), dtype=pl.Datetime("us", "UTC"), eager=True)
    return _run(expression, arguments, rows, [no_time if c is None else c for c in cells], spec)


def _run(
    expression: Expression,
    arguments: Sequence[Argument],
    rows: pl.Series,
    cells: list[pl.Series | None],
    spec: Spec,
) -> pl.DataFrame:
    """Return the number and the value of each row that does not fail."""
    names = [f"column {n}" for n in range(len(cells))]
    frame = {name: cell for name, cell in zip(names, cells, strict=True) if cell is not None}
    paths = [(name, *a.fields) for name, a in zip(names, arguments, strict=True)]
    sql = expression.sql([path if path[0] in frame else None for path in paths])
    if expression.field in ("where", "deleted"):
        sql = f"({sql})::boolean"
    with sandbox(spec.time_zone).cursor() as cursor:
        cursor.register("cells", as_arrow(pl.DataFrame(frame | {_ROW: rows})))
        try:
            return _fetch(expression, cursor.sql(f'select "{_ROW}", {sql} as value from cells'))
        except (duckdb.DataError, duckdb.InvalidInputException) as error:
            tried = f"select \"{_ROW}\", try({{'value': {sql}}}) as tried from cells"
            try:
                query = f'select "{_ROW}", tried.value from ({tried}) where tried is not null'
                return _fetch(expression, cursor.sql(query))
            except duckdb.Error:
                raise error from None


def _fetch(expression: Expression, found: duckdb.DuckDBPyRelation) -> pl.DataFrame:
    is_interval = str(found.types[1]) == "INTERVAL"
    if is_interval:
        found = found.select(f'"{_ROW}", (epoch(value) * 1e6)::bigint as value')
    try:
        rows: pl.DataFrame = found.pl()
    except pl.exceptions.ComputeError as error:
        raise _refusal(expression, f"a column cannot hold a {found.types[1]}") from error
    return rows.cast({"value": pl.Duration("us")}) if is_interval else rows


def _joined(
    name: str,
    expression: Expression,
    columns: list[Column],
    pieces: list[pl.DataFrame],
    rows: int,
    cause: str,
) -> Column:
    filled = [piece for piece in pieces if piece["value"].count()]
    types = {piece["value"].dtype for piece in filled}
    # A fraction may be a whole number in the next row, so it too goes by its spelling.
    if len(types) > 1 or any(dtype.is_float() or dtype.is_decimal() for dtype in types):
        filled = [piece.with_columns(value=_spelled(piece["value"])) for piece in filled]
    values = pl.Series([None] * rows, dtype=pl.String)
    if filled:
        found = pl.concat(filled)
        places = pl.repeat(None, rows, dtype=pl.UInt32, eager=True)
        values = found["value"].gather(
            places.scatter(found[_ROW], pl.int_range(len(found), eager=True))
        )

    dialect = Dialect()
    if types and all(dtype in (pl.Datetime, pl.Date) for dtype in types):
        dialect = Dialect(timestamps=frozenset([plain_name(name)]))
    elif pl.String() in types:  # text that is passed on is still in the file's own spelling
        dialect = next((column.dialect for column in columns if column.dialect.separator), dialect)

    errors = [column.errors for column in columns if column.errors is not None]
    if sum(map(len, pieces)) < rows:
        has_failed = pl.repeat(True, rows, eager=True)
        for piece in pieces:
            has_failed.scatter(piece[_ROW], False)
        errors.append(only_where(_describe(expression, columns, cause, rows), has_failed))
    return Column(name, values, dialect, pl.select(pl.coalesce(errors))[:, 0] if errors else None)


def _spelled(values: pl.Series) -> pl.Series:
    with sandbox().cursor() as cursor:
        cells = as_arrow(values.to_frame("cells"))
        text = as_text(cursor, cells, as_json=values.dtype.is_nested()).to_series()
    return text.str.replace(r"\.0+$", "") if values.dtype.is_numeric() else text


def _describe(expression: Expression, columns: list[Column], cause: str, rows: int) -> pl.Series:
    shown = {
        column.name: pl.lit(f"{column.name} ")
        + ("'" + pl.lit(_spelled(column.values)).str.head(40) + "'").fill_null("blank")
        for column in columns[:4]
    }
    start = pl.repeat(f"{expression.field} cannot be worked out from ", rows)
    values = pl.concat_str([*shown.values()] or [pl.lit("its constants")], separator=", ")
    return pl.select(start + values + pl.lit(f"; {cause}" if cause else "")).to_series()


def _first_sentence(error: duckdb.Error) -> str:
    return str(error).splitlines()[0].partition("Error: ")[2].partition(". You might")[0]


def _refusal(expression: Expression, cause: str) -> GdfmError:
    return GdfmError(f"The spec's {expression.field} cannot be worked out: {cause}")
