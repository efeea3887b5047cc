"""Gives a table the columns that are only in its folders' names, or in its Delta log."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from gdfm.pipelines.ingest.table import Chunk, Parsed, Table, Wanted, cell, error_cell, matches


def with_constants(table: Table, constants: Mapping[str, str | None]) -> Table:
    """Return the table with these columns added, unless the file has them itself."""
    names = [name for name in constants if not table.has(name)]
    if not names:
        return table

    def chunks(wanted: Wanted) -> Iterator[Chunk]:
        given = {
            name: constants[names[places[0]]] for name in wanted if (places := matches(name, names))
        }
        if not given:
            yield from table.chunks(wanted)
            return
        read = {name: kind for name, kind in wanted.items() if name not in given}
        # Two partitions may hold the same rows but for their value.
        mark = repr([value for value in given.values() if value is not None]).strip("[]").encode()
        for chunk in table.chunks(read or {table.names[0]: "text"}):
            split = partial(_filled_in, chunk.split, list(wanted), list(read), given)
            yield replace(chunk, split=split, content=mark + chunk.content)
            mark = b""

    def lacking(name: str) -> list[str]:
        return [] if matches(name, names) else table.lacks(name)

    return replace(table, names=[*table.names, *names], chunks=chunks, lacking=lacking)


def _filled_in(
    split: Callable[[], Parsed], wanted: list[str], read: list[str], given: dict[str, str | None]
) -> Parsed:
    parsed = split()
    moved = {
        named(place): named(wanted.index(name))
        for place, name in enumerate(read)
        for named in (cell, error_cell)
    }
    constants = {cell(wanted.index(name)): pl.lit(text, pl.String) for name, text in given.items()}

    def filled(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.rename(moved, strict=False).with_columns(**constants)

    return replace(
        parsed,
        rows=filled(parsed.rows),
        left_out=filled(parsed.left_out),
        dialects={moved[name]: dialect for name, dialect in parsed.dialects.items()},
    )
