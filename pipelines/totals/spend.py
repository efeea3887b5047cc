"""Reads a daily file of costs, which has no spec."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.spec.model import COST, RawColumn
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed, plain_name
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.ingest.numbers import to_numbers
from gdfm.pipelines.ingest.reading import open_table
from gdfm.pipelines.ingest.table import describe_fault, printable
from gdfm.pipelines.sources.finding import find_sources
from gdfm.pipelines.sources.source import Source
from gdfm.pipelines.totals.cells import date_formats, decimal_mark, read_cells
from gdfm.pipelines.totals.reading import read_report
from gdfm.pipelines.totals.store import sum_or_null

DAY_NAMES = (
    r"(by|segments\.)?(day|date)|period|tag|datum|jour|fecha",
    r"(click|spend|cost|stat|stats|event)(day|date)|stattimeday|timeperiod",
    r"reportingstarts|datestart",
)
COST_NAMES = (
    r"(total|ad|media|daily|metrics\.)?(costs?|spend|spent|amountspent|kosten|coût)"
    r"(\(.{1,3}\)|usd|eur|gbp|[$€£])?",
)
_USUAL_NAMES = ("day", "date", "period", "cost", "spend")
"""They help to find the header below a title."""


def read_spend(path: str | os.PathLike[str], segments: list[str], time_zone: str) -> pl.DataFrame:
    """Return `period`, `segment` and `cost`, with one row for each day and segment that has a cost.

    Rows of the same day and segment add up.
    """
    source, *others = find_sources(path).sources
    if others:
        raise GdfmError(f"{path} stands for several files. Give the costs in one.")
    with TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
        rows = _read(engine, source, segments, time_zone)
    costs = rows.group_by("period", "segment").agg(sum_or_null("cost")).drop_nulls("cost")
    if costs.is_empty():
        raise GdfmError(f"{source.name} has no row with a cost.")
    return costs.sort("period", "segment")


def columns_called(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """List the names that fit the first pattern that any fits, whatever their case or spacing."""
    fitting = ([n for n in names if re.fullmatch(pattern, plain_name(n))] for pattern in patterns)
    return next(filter(None, fitting), [])


def _read(engine: Engine, source: Source, segments: list[str], time_zone: str) -> pl.DataFrame:
    blank = load_spec({"shape": "totals", "period": "a", "conversions": "b", "label_window": "1d"})
    usual = [RawColumn(name, "text", "", source=name) for name in (*_USUAL_NAMES, *segments)]
    if (table := open_table(engine, source, replace(blank, raw_columns=usual))) is None:
        raise GdfmError(f"{source.name} is empty. It needs a column of dates and one of costs.")
    found = f"Its columns are: {printable(listed(table.names, 30))}."
    if missing := [name for name in segments if not table.has(name)]:
        raise GdfmError(f"{source.name} has no column {missing[0]!r} to group costs by.\n{found}")
    chosen = []
    for name, patterns in (("date", DAY_NAMES), ("cost", COST_NAMES)):
        if len(fitting := columns_called(table.names, patterns)) != 1:
            cause = f"has both {' and '.join(fitting[:2])}" if fitting else f"has no {name} column"
            raise GdfmError(f"{source.name} {cause}. Call exactly one `{name}`.\n{found}")
        chosen += fitting
    day, cost = chosen
    cells = read_cells(table, chosen)
    time_format, *others = date_formats(cells[day]) or ["iso"]
    if others:
        raise GdfmError(
            f"{source.name}: the dates in {day}, such as {cells[day].drop_nulls()[0]!r}, may be "
            f"{time_format} or {others[0]}. Write them as in 2024-03-15."
        )
    if not (decimal := decimal_mark([cells[cost]])):
        try:
            to_numbers(cells[cost], "", table.dialect.separator, f"{source.name}: {cost}")
        except GdfmError as error:
            cause = str(error).splitlines()[0]
            raise GdfmError(f"{cause}\nWrite the costs without a thousands separator.") from None
    columns = [
        RawColumn("period", "time", "", source=day, time_format=time_format),
        RawColumn(COST, "number", "", source=cost),
        *(RawColumn(f"segment_{n}", "text", "", source=name) for n, name in enumerate(segments)),
    ]
    spec = replace(blank, raw_columns=columns, time_zone=time_zone, decimal=decimal)
    report = read_report(engine, source, spec)
    assert report
    if len(report.bad):
        raise GdfmError(
            f"{len(report.bad):,} row(s) of costs cannot be read. The first is "
            f"{describe_fault(report.bad, source.name)}.\nCorrect it, or remove it."
        )
    if report.period_days == 7:
        raise GdfmError(f"{source.name} has costs by week. Export them by day.")
    return report.rows
