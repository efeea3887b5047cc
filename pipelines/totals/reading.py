"""Turns one file into rows of figures by period and segment, and accounts for its other lines."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import polars as pl

from gdfm.data_contracts.spec.model import COST, VALUE, Spec
from gdfm.data_contracts.spec.totals import segments_of
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.computed.planning import names_behind
from gdfm.pipelines.ingest.computed.reshaping import reshaped
from gdfm.pipelines.ingest.reading import check_columns, open_table
from gdfm.pipelines.ingest.rows import sources_of
from gdfm.pipelines.ingest.table import FAULTS, ROW_ERROR, cell, error_cell, fault, matches
from gdfm.pipelines.sources.source import Source, snapshots
from gdfm.pipelines.totals import cells as spelled
from gdfm.pipelines.totals.cells import Cells, read_cells
from gdfm.pipelines.totals.store import FIGURES
from gdfm.pipelines.totals.total_rows import TOTAL_IN_A_LINE, are_totals, signs_of_totals

METRIC = re.compile(
    r"impr|click|ctr|cp[acmv]|cost|spen[dt]|conv|rate|value|revenue|roas|reach|frequency|result"
    r"|view|avg|purchase|lead|install|order|sale|share|amount|interaction|budget|session"
)
NUMBER = r"^[^\p{L}]*(?:[eE][-+]?[0-9]+)?$"
_DATE = r"[0-9][-./][0-9]{1,2}[-./][0-9]"
_DAYS = pl.col("days")


@dataclass(frozen=True)
class Report:
    rows: pl.DataFrame
    """`line`, `period`, `segment`, the figures, `reported_s` and `reported_on` if a column has
    them, and `split`, which tells apart the rows that are finer than the segments."""
    bad: pl.DataFrame
    """`line`, `reason`, `detail` and `text`."""
    fates: Counter[str]
    period_days: int
    """1 or 7, or 0 if this file does not show which."""
    sha256: str


def read_report(engine: Engine, source: Source, spec: Spec) -> Report | None:
    """Return None for an empty file."""
    with snapshots([source]):  # a table is read twice, and its rows must line up
        return _read_report(engine, source, spec)


def _read_report(engine: Engine, source: Source, spec: Spec) -> Report | None:
    if (table := open_table(engine, source, spec)) is None:
        return None
    check_columns(reshaped(table, spec), spec.raw_columns, "report", spec)
    raw = wanted = read_cells(table)
    sources = sources_of(spec.raw_columns)
    if spec.columns or spec.where or any(len(matches(name, raw.names)) != 1 for name in sources):
        wanted = read_cells(reshaped(open_table(engine, source, spec) or table, spec), sources)
    rows = _typed(raw, wanted, spec, source.name)
    segments = [column.name for column in spec.raw_columns if column.kind == "text"]
    is_total = are_totals(rows, segments, FIGURES)
    broken = raw.faults["text"]
    is_broken_total = broken.str.contains(TOTAL_IN_A_LINE) & ~broken.str.contains(_DATE)
    is_kept = rows["is_kept"] & ~is_total
    fates = raw.fates + Counter(
        totals=int(is_total.sum()) + int(is_broken_total.sum()),
        left_out=int((~is_total & ~is_kept).sum()),
    )
    is_bad = is_kept & rows["problem"].is_not_null()
    text = pl.concat_str(pl.col(map(cell, range(len(raw.names)))).fill_null(""), separator=",")
    bad = fault(rows.filter(is_bad), "bad_value", pl.col("problem"))
    bad = bad.hstack(raw.rows.filter(is_bad).select(text.alias("text")))
    bad = pl.concat([raw.faults.filter(~is_broken_total), bad]).select(*FAULTS, "text").sort("line")

    good = rows.with_columns(split=_splits(raw, spec)).filter(is_kept & ~is_bad)
    whole = _without_cut_weeks(good)
    fates += Counter(cut_weeks=len(good) - len(whole), quarantined=len(bad))
    no_segment = pl.lit([], pl.List(pl.String))
    whole = whole.with_columns(
        pl.col("conversions").fill_null(0),
        segment=pl.concat_list(segments) if segments else no_segment,
    )
    names = ["line", "period", "segment", "reported_on", "reported_s", "split", *FIGURES]
    return Report(whole.select(names), bad, fates, _period_days(whole, spec, source), raw.sha256)


def _typed(raw: Cells, wanted: Cells, spec: Spec, path: str) -> pl.DataFrame:
    """Return each row's values, and the first `problem` of any that has one."""
    rows = wanted.rows.select("line", "is_kept").with_columns(
        *(pl.lit(None, pl.Float64).alias(name) for name in FIGURES),
        *signs_of_totals(raw, wanted[spec.raw_columns[0].source]),
        reported_s=pl.lit(None, pl.Int64),
        problem=wanted.rows[ROW_ERROR] if ROW_ERROR in wanted.rows else pl.lit(None, pl.String),
    )
    figures = [column for column in spec.raw_columns if column.kind == "number"]
    decimal = spec.decimal or spelled.decimal_mark([wanted[column.source] for column in figures])
    spec = replace(spec, decimal=decimal)
    for column in spec.raw_columns:
        place, name = matches(column.source, wanted.names)[0], column.name
        text, how = wanted[column.source], (column, spec, wanted.dialects[place], path)
        if name == "period":
            first, last = (spelled.read_days(t, *how) for t in spelled.ends_of_periods(text))
            days = (last.values - first.values).dt.total_days() + 1
            is_wrong = first.values.is_null() | ~days.is_between(1, 7).fill_null(True)
            is_wrong.scatter(last.unreadable["row"], True)
            values, expected = first.values, first.expected
            if days.count():
                expected = "a day or a week"
            rows = rows.with_columns(days=days)
        elif name == "reported_s":
            read = spelled.read_moments(text, *how)
            values, expected, is_wrong = read.values, read.expected, read.values.is_null()
        elif column.kind == "number":
            read, is_money = spelled.read_figures(text, *how), name in (VALUE, COST)
            values, expected = read.values, "a number" if is_money else "a number from 0"
            is_wrong = (values < 0).fill_null(False) & (not is_money)
            is_wrong.scatter(read.unreadable["row"], True)
            if column is figures[0]:  # the main figure may be empty, but not `NA`
                is_wrong |= values.is_null() & text.is_not_null()
            name = {VALUE: "value", COST: "cost"}.get(name, name)
        else:
            if not matches(column.source, list(spec.columns)):
                text = raw[column.source]  # SQL would have taken `null` for a blank
            values, expected = spelled.as_segment(text), "UTF-8 text"
            is_wrong = text.str.contains("\ufffd", literal=True)
        shown = ("'" + pl.lit(text).str.head(40) + "'").fill_null("blank")
        problem = pl.lit(f"{column.source} is ") + shown + pl.lit(f", not {expected}")
        errors = [wanted.rows[why] for why in [error_cell(place)] if why in wanted.rows]
        rows = rows.with_columns(
            values.alias(name),
            problem=pl.coalesce("problem", *errors, pl.when(is_wrong).then(problem)),
        )
    return rows.with_columns(reported_on=spelled.dates_of(rows["reported_s"], spec.time_zone))


def _splits(raw: Cells, spec: Spec) -> pl.Series:
    """Number the rows by their cells other than figures, such as a device or an ad group's id."""
    changing = [c.source for c in spec.raw_columns if c.kind == "number" or c.name == "reported_s"]
    used = set(map(plain_name, names_behind(spec, changing)))
    for segment in segments_of(spec):
        used -= set(map(plain_name, names_behind(spec, [segment])))
    labels = []
    for place, name in enumerate(map(plain_name, raw.names)):
        cells = raw.rows[cell(place)]
        is_metric = METRIC.search(name) and not name.endswith("id")
        is_figure = name in used or (is_metric and cells.str.contains(NUMBER).all())
        if not is_figure or (name in used and _holds_words(cells)):
            labels.append(cell(place))
    return raw.rows.select(pl.col("line").min().over(labels or pl.lit(0))).to_series()


def _holds_words(cells: pl.Series) -> bool:
    """Say whether a column from which a figure is computed is a label, such as its kind."""
    return not cells.str.contains("[0-9]").any()


def _without_cut_weeks(rows: pl.DataFrame) -> pl.DataFrame:
    """Leave out a week whose start the export has cut off. One that has not ended yet stays."""
    weekday = pl.col("period").dt.weekday()
    if not (rows["days"] > 1).any():
        return rows
    whole = rows.filter(_DAYS == 7)
    start = (whole if len(whole) else rows)["period"].sort().dt.weekday()[-1]
    return rows.filter((weekday == start) | (_DAYS == 7))


def _period_days(rows: pl.DataFrame, spec: Spec, source: Source) -> int:
    periods = rows["period"].unique()
    if len(periods) > 1 and periods.dt.day().n_unique() == 1 and not (rows["days"] > 1).any():
        raise GdfmError(
            f"{source.name} has one date in each month. Export the report by day or by week.\n"
            "If it is, the dates' day and month are swapped: correct the spec's time_format."
        )
    if (rows["days"] > 1).any():
        return 7
    if periods.dt.weekday().n_unique() > 1:
        return 1
    return 7 if len(periods) > 2 or "week" in spec.raw_columns[0].source.lower() else 0
