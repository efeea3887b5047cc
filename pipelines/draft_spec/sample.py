"""Reads the start of each kind of file, and then an even sample of all of it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name
from gdfm.data_contracts.support.progress import progress
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.reading import open_table
from gdfm.pipelines.ingest.table import Table, cell, describe_fault
from gdfm.pipelines.ingest.values import cleaned
from gdfm.pipelines.sources.source import Source

_HEAD_ROWS = 200_000
_MOST_ROWS = 500_000
_MOST_CELLS = 10_000_000
_FEW_ROWS = 0.01
_DATE = r"^[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}$"
_TIME_OF_DAY = r"(?i)^[0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?( ?[ap]m)?$"
_AS_TEXT = "list"
"""This kind's cells are text, and JSON where the file has a list."""


@dataclass
class Sample:
    """Rows of the files that share their columns, as text."""

    table: Table
    names: list[str]
    sources: list[Source]
    cells: pl.DataFrame = field(default_factory=pl.DataFrame)
    share: float = 1.0
    """Of the log's rows."""
    clocks: dict[str, str] = field(default_factory=dict)
    """For a column of dates, the one with their times of day, which are read with it."""

    def __getitem__(self, name: str) -> pl.Series:
        cells = self.cells[cell(self.names.index(name))]
        if name not in self.clocks:
            return cells
        both = [cleaned(cells), cleaned(self[self.clocks[name]])]
        return pl.select(pl.concat_str(both, separator=" ", ignore_nulls=True)).to_series()

    def filled(self, name: str) -> pl.Series:
        return cleaned(self[name]).drop_nulls()


def read_heads(engine: Engine, sources: list[Source]) -> list[Sample]:
    """Return the first rows for each set of columns: one, or two if conversions are kept apart."""
    kinds: list[Sample] = []
    for source in sources:
        if (table := open_table(engine, source)) is None:
            continue
        names = [name for name in dict.fromkeys(table.names) if plain_name(name)]
        if like := next((kind for kind in kinds if _is_alike(kind, names, table)), None):
            like.sources.append(source)
            if len(like.cells) >= _HEAD_ROWS:
                continue
        else:
            kinds.append(like := Sample(table, names, [source]))
        for chunk in islice(table.chunks(dict.fromkeys(like.names, _AS_TEXT)), 1):
            parsed = chunk.split()
            rows = parsed.rows
            if len(parsed.faults) > len(rows):
                first = describe_fault(parsed.faults, source.name)
                raise GdfmError(f"Most rows do not fit the header. The first is {first}.")
            like.cells = pl.concat(
                [like.cells, rows.gather_every(1 + len(rows) // _HEAD_ROWS)], how="diagonal"
            )
    if len(kinds) > 2:
        raise GdfmError(
            f"{kinds[0].table.path}, {kinds[1].table.path} and {kinds[2].table.path} all have "
            "different columns. "
            "Pass the files of one log: its clicks, and any separate conversions."
        )
    if not kinds or any(kind.cells.is_empty() for kind in kinds):
        empty = next((kind.table.path for kind in kinds if kind.cells.is_empty()), sources[0].name)
        raise GdfmError(f"{empty} has no rows to draft a spec from.")
    for kind in kinds:
        _check_is_utf8(kind)
        kind.clocks = _clocks(kind)
    return kinds


def _check_is_utf8(kind: Sample) -> None:
    broken = max(kind[name].str.contains("\ufffd", literal=True).sum() for name in kind.names)
    if "\ufffd" in "".join(kind.names) or broken > _FEW_ROWS * len(kind.cells):
        raise GdfmError(f"{kind.table.path} is not UTF-8. Save it as UTF-8, such as `CSV UTF-8`.")


def _clocks(kind: Sample) -> dict[str, str]:
    def holds(name: str, pattern: str) -> bool:
        values = kind.filled(name).head(1_000)
        return values.str.contains(pattern).sum() > (1 - _FEW_ROWS) * len(values)

    def are_filled_alike(day: str, clock: str) -> bool:
        differing = cleaned(kind[day]).is_null() != cleaned(kind[clock]).is_null()
        return differing.sum() <= _FEW_ROWS * len(kind.filled(day))

    days, clocks = [name for name in kind.names if holds(name, _DATE)], {}
    for clock in (name for name in kind.names if holds(name, _TIME_OF_DAY)):
        place = kind.names.index(clock)
        nearest = sorted(days, key=lambda day: abs(kind.names.index(day) + 0.5 - place))
        if day := next((day for day in nearest if are_filled_alike(day, clock)), None):
            clocks[day] = clock
            days.remove(day)
    return clocks


def read_samples(engine: Engine, kinds: list[Sample], joining: list[list[str]]) -> list[Sample]:
    """Return even samples, drawn by the joining key so that a click comes with its conversion."""
    samples = [Sample(kind.table, kind.names, kind.sources, clocks=kind.clocks) for kind in kinds]
    most_rows = min(_MOST_ROWS, _MOST_CELLS // max(len(sample.names) for sample in samples))
    total_bytes, step = sum(source.size for kind in kinds for source in kind.sources), 1
    pieces: list[list[pl.DataFrame]] = [[] for _ in samples]
    with progress("Sampling", total_bytes, "B") as advance:
        for sample, keys, kept in zip(samples, joining, pieces, strict=True):
            key = [pl.col(cell(sample.names.index(name))).str.strip_chars() for name in keys]
            draw = (pl.concat_str(key, ignore_nulls=True) if key else pl.col("line")).hash()
            for rows, file_bytes in _all_rows(engine, sample):
                kept.append(rows.with_columns(draw=draw).filter(pl.col("draw") % step == 0))
                while sum(map(len, kept)) > most_rows and step < 2**40:
                    step *= 2
                    kept[:] = [piece.filter(pl.col("draw") % step == 0) for piece in kept]
                advance(file_bytes)
    for sample, kept in zip(samples, pieces, strict=True):
        sample.cells = pl.concat(kept).filter(pl.col("draw") % step == 0).drop("draw")
        sample.share = 1 / step
    return samples


def _is_alike(kind: Sample, names: list[str], table: Table) -> bool:
    theirs, ours = set(map(plain_name, kind.names)), set(map(plain_name, names))
    return theirs == ours or (table.is_sparse and 4 * len(theirs & ours) >= 3 * len(theirs | ours))


def _all_rows(engine: Engine, sample: Sample) -> Iterator[tuple[pl.DataFrame, int]]:
    tables = (open_table(engine, source) for source in sample.sources)
    chunks = (
        chunk
        for table in tables
        if table
        for chunk in table.chunks(dict.fromkeys(sample.names, _AS_TEXT))
    )
    return engine.map(lambda chunk: (chunk.split().rows, chunk.file_bytes), chunks)
