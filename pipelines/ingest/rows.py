"""Turns a chunk's cells into a spec's raw columns, and sets aside the rows with a bad value."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from gdfm.data_contracts.spec.model import (
    CLICK,
    CONVERSION,
    COST,
    IGNORED,
    LOGGED_DELAY,
    LOGGED_FLAG,
    ORDER_ID,
    ORDER_LINE,
    REFUND_TIME,
    REFUND_VALUE,
    REFUNDED,
    UPDATED_TIME,
    VALUE,
    RawColumn,
    Spec,
)
from gdfm.data_contracts.spec.naming import earliest_name, latest_name, time_name
from gdfm.data_contracts.support.times import DAY_S, END_OF_TIME_S, HOUR_S, UNIX_UNITS
from gdfm.pipelines.ingest.table import (
    ROW_ERROR,
    Dialect,
    Parsed,
    Wanted,
    cell,
    error_cell,
    fault,
    without_lines,
)
from gdfm.pipelines.ingest.vague_times import are_dates, ends_of_days
from gdfm.pipelines.ingest.values import Typed, only_where, typed

_MOST_UNKNOWN = 20
_ABOUT_SALES = ("outcome_class", VALUE, REFUND_TIME, REFUND_VALUE)
_ABOUT_ACTIONS = ("reported_time_s", ORDER_ID, *_ABOUT_SALES)
_DECIDING = ("behaviour", "conversion_time_s", LOGGED_DELAY, LOGGED_FLAG)
"""These say what a row is, and so which of its other columns are read."""


def sources_of(columns: list[RawColumn]) -> list[str]:
    return list(dict.fromkeys(column.source for column in columns if column.source))


def wanted_kinds(columns: list[RawColumn], spec: Spec) -> Wanted:
    """Text where a column has two uses, or placeholders or a decimal comma must be seen."""
    uses, wanted = Counter(column.source for column in columns), {}
    for column in columns:
        has_placeholders = column.kind in ("time", "delay") and column.optional and spec.blank_times
        has_commas = column.kind in ("number", "delay") and spec.decimal == ","
        if uses[column.source] > 1 or has_placeholders or has_commas:
            is_delay = any(c.kind == "delay" and c.source == column.source for c in columns)
            wanted[column.source] = "duration_or_text" if is_delay else "text"
        elif column.kind == "time" and column.time_format in UNIX_UNITS:
            wanted[column.source] = "unix_time"
        else:
            wanted[column.source] = column.kind
    return {source: wanted[source] for source in sources_of(columns)}


def type_texts(
    texts: Mapping[str, pl.Series],
    spec: Spec,
    columns: list[RawColumn],
    dialect: Dialect | None = None,
    source: str = "The clicks",
) -> Parsed:
    """Of text that is in memory, by the log's column names. `line` counts from 0."""
    cells = pl.DataFrame({cell(n): texts[name] for n, name in enumerate(sources_of(columns))})
    cells = cells.with_columns(line=pl.int_range(pl.len(), dtype=pl.Int64))
    return type_rows(Parsed(cells), spec, columns, dialect or Dialect(), source)


def type_rows(
    cells: Parsed, spec: Spec, columns: list[RawColumn], dialect: Dialect, source: str
) -> Parsed:
    """`cells` has the columns `sources_of(columns)`. A bad row is blamed on its first bad value."""
    sources, columns = sources_of(columns), [column for column in columns if column.source]
    values: dict[str, pl.Series] = {}
    faults: dict[str, list[pl.DataFrame]] = {column.name: [] for column in columns}
    reads: dict[str, Typed] = {}
    denied = 0
    for column in sorted(columns, key=lambda c: (c.name != LOGGED_FLAG, c.name not in _DECIDING)):
        place = sources.index(column.source)
        its_cells, its_dialect = cells.rows[cell(place)], cells.dialects.get(cell(place), dialect)
        matters = rows_that_need(column, values, spec)
        if matters is not None:
            its_cells = only_where(its_cells, matters)
        read = typed(its_cells, column, spec, its_dialect, source)
        if column.name in ("conversion_time_s", LOGGED_DELAY) and LOGGED_FLAG in values:
            # Beside a flag that says no, a time or a delay is only the end of the wait so far.
            may_convert = values[LOGGED_FLAG].fill_null(True)
            denied = read.values.filter(~may_convert).count()
            if denied:
                read = typed(only_where(its_cells, may_convert), column, spec, its_dialect, source)
        values[column.name], reads[column.name] = read.values, read
        if len(bad := _bad_cells(read, _rows_to_fill(column, matters, values, spec))):
            bad = bad.with_columns(line=cells.rows["line"].gather(bad["row"]))
            shown = ("'" + pl.col("text").str.head(40) + "'").fill_null("blank")
            detail = pl.lit(f"{column.source} is ") + shown + pl.lit(f", not {read.expected}")
            faults[column.name].append(fault(bad, "bad_value", detail))
        if (why := error_cell(place)) in cells.rows:
            failed = (cells.rows if matters is None else cells.rows.filter(matters)).drop_nulls(why)
            faults[column.name].insert(0, fault(failed, "bad_value", pl.col(why)))

    rows = pl.DataFrame({"line": cells.rows["line"]} | {c.name: values[c.name] for c in columns})
    rows, coarse_actions = _with_vague_times(spec, rows, _with_dates(spec, columns, reads))
    amounts = [some for name in _amounts_of_other_rows(spec) for some in faults.pop(name, [])]
    cells = replace(
        cells,
        tallies=Counter(coarse_actions=coarse_actions, times_flagged_no=denied),
        unread_amounts=pl.concat([cells.unread_amounts, *amounts]),
    )
    found = [some for of_column in faults.values() for some in of_column if len(some)]
    if ROW_ERROR in cells.rows:
        found.insert(0, fault(cells.rows.drop_nulls(ROW_ERROR), "bad_value", pl.col(ROW_ERROR)))
    if LOGGED_DELAY in values:
        rows = rows.with_columns(conversion_time_s=pl.col("click_time_s") + pl.col(LOGGED_DELAY))
        if len(too_late := rows.filter(pl.col("conversion_time_s") >= END_OF_TIME_S)):
            found.append(
                fault(too_late, "bad_value", "the delay ends after 2100; check delay_unit")
            )
    if not found:
        return replace(cells, rows=rows)
    first = pl.concat(found).unique("line", keep="first", maintain_order=True)
    is_conversion, unknown = are_conversions(spec, rows).clone(), Counter[str]()
    for column in (c for c in columns if c.name in ("conversion_time_s", LOGGED_DELAY)):
        is_conversion.scatter(reads[column.name].unreadable["row"], True)
        if (why := error_cell(sources.index(column.source))) in cells.rows:
            is_conversion |= cells.rows[why].is_not_null()
    if "behaviour" in reads:
        texts = reads["behaviour"].unreadable["text"].str.head(40)
        unknown.update(dict(texts.value_counts(sort=True).head(_MOST_UNKNOWN).iter_rows()))
    return replace(
        cells,
        rows=without_lines(rows, first["line"]),
        faults=pl.concat([cells.faults, first]),
        conversions=lines_and_amounts(spec, rows.filter(is_conversion)),
        unknown_behaviours=unknown,
    )


def _amounts_of_other_rows(spec: Spec) -> list[str]:
    """List the amounts without which a row is still a click or a conversion."""
    in_the_sale_s_row = spec.has_refunds and not spec.behaviours_of(REFUNDED)
    given = {VALUE: spec.has_value, COST: spec.has_cost, REFUND_VALUE: in_the_sale_s_row}
    return [name for name, is_given in given.items() if is_given]


def lines_and_amounts(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    amount = pl.col(VALUE) if spec.has_value and VALUE in rows else pl.lit(None, pl.Float64)
    return rows.with_columns(amount.alias(VALUE)).select("line", VALUE)


def are_conversions(spec: Spec, rows: pl.DataFrame) -> pl.Series:
    if "behaviour" in rows:
        return _are(rows["behaviour"], spec, CONVERSION)
    if "conversion_time_s" in rows:
        return rows["conversion_time_s"].is_not_null()
    return pl.repeat("event_time_s" in rows, len(rows), eager=True)


def _with_dates(spec: Spec, columns: list[RawColumn], reads: dict[str, Typed]) -> dict[str, Typed]:
    """Take actions that all lie at midnight for dates, unless their clicks do too."""
    zone, dated = spec.time_zone, dict(reads)
    for column in columns:
        read = reads[column.name]
        is_of_actions = column.name in ("event_time_s", *map(time_name, spec.actions))
        if not is_of_actions or column.time_format in UNIX_UNITS or read.units_s is not None:
            continue
        actions_s, clicks_s = read.values, reads.get("click_time_s", read).values
        if column.name == "event_time_s":
            is_click = pl.repeat(False, len(actions_s), eager=True)
            if "behaviour" in reads:
                is_click = _are(reads["behaviour"].values, spec, CLICK)
            actions_s, clicks_s = only_where(actions_s, ~is_click), clicks_s.filter(is_click)
        if are_dates(actions_s, zone) and not are_dates(clicks_s, zone):
            units_s = actions_s * 0 + DAY_S
            dated[column.name] = replace(
                read, units_s=units_s, latest_s=ends_of_days(actions_s, zone)
            )
    return dated


def _with_vague_times(
    spec: Spec, rows: pl.DataFrame, reads: dict[str, Typed]
) -> tuple[pl.DataFrame, int]:
    """Put an action with only a date or an hour at its end, and count those. A click stays."""
    coarse_actions = 0
    for name, read in reads.items():
        if (latest_s := read.latest_s) is None:
            continue
        if read.units_s is not None:
            is_coarse = ((read.units_s >= HOUR_S) & latest_s.is_not_null()).fill_null(False)
            is_action = is_coarse & (name not in ("click_time_s", UPDATED_TIME))
            if name == "event_time_s" and "behaviour" in rows:
                is_action &= _are(rows["behaviour"], spec, *spec.actions, REFUNDED)
            rows = rows.with_columns(
                latest_s.zip_with(is_action, read.values).alias(name),
                only_where(read.values, is_action).alias(earliest_name(name)),
            )
            if name in ("click_time_s", "event_time_s"):
                rows = rows.with_columns(_spread_s=only_where(latest_s - read.values, is_coarse))
            latest_s = only_where(latest_s, ~is_coarse)
            coarse_actions += int(is_action.sum())
        rows = rows.with_columns(latest_s.alias(latest_name(name)))
    return rows, coarse_actions


def _are(behaviours: pl.Series, spec: Spec, *meanings: str) -> pl.Series:
    return behaviours.is_in(spec.behaviours_of(*meanings)).fill_null(False)


def _rows_to_fill(
    column: RawColumn, matters: pl.Series | None, read: dict[str, pl.Series], spec: Spec
) -> pl.Series | bool:
    """Say in which rows the column must not be blank.

    A refund or an adjustment may name only its order. An ignored row is read only for its tie.
    """
    of_adjustments = {ORDER_ID: spec.adjusting, VALUE: spec.restating}.get(column.name)
    if of_adjustments and "behaviour" in read:
        return read["behaviour"].is_in(of_adjustments).fill_null(False)
    if column.optional and column.name != "outcome_class":
        return False
    if matters is None:
        return True
    excused = spec.behaviours_of(IGNORED)
    if column.name in spec.click_key:
        excused += [*spec.behaviours_of(REFUNDED), *spec.adjusting]
    if not (excused and "behaviour" in read):
        return matters
    return matters & ~read["behaviour"].is_in(excused).fill_null(False)


def _bad_cells(read: Typed, must_be_filled: pl.Series | bool) -> pl.DataFrame:
    """The `row` and `text` of each cell that is unreadable, or is blank where it must not be."""
    if must_be_filled is False or not read.values.has_nulls():
        return read.unreadable
    is_missing = read.values.is_null() & must_be_filled
    is_missing = is_missing.scatter(read.unreadable["row"], True)
    return is_missing.arg_true().to_frame("row").join(read.unreadable, "row", "left")


def rows_that_need(column: RawColumn, read: dict[str, pl.Series], spec: Spec) -> pl.Series | None:
    """None for all rows. A purchase needs no valid features, and a view no conversion id."""
    # A feature may have one of these two names, in a spec that lacks that field.
    name = "" if column.name in spec.click_inputs else column.name
    is_about_actions = name in (*_ABOUT_ACTIONS, ORDER_LINE)
    for conversion in ("conversion_time_s", LOGGED_DELAY):
        if conversion in read:
            has_time = read[conversion].is_not_null()
            if name == VALUE and LOGGED_FLAG in read:  # so that all the money is accounted for
                return has_time | read[LOGGED_FLAG].fill_null(False)
            return has_time if is_about_actions else None
    if "behaviour" not in read or spec.events_of:
        return None
    return _are(read["behaviour"], spec, *_behaviours_that_read(column, spec))


def behaviours_that_must_have(column: RawColumn, spec: Spec) -> list[str]:
    """List the meanings of the rows whose file may not lack this column."""
    name = "" if column.name in spec.click_inputs else column.name
    if name == UPDATED_TIME:
        return []
    if spec.user_alias and column.name in (*spec.click_key[:1], spec.user_alias):
        return []  # either will do
    if name in ("reported_time_s", ORDER_ID, ORDER_LINE):
        return [CONVERSION]
    if column.name in spec.click_key and spec.reads(ORDER_ID):  # a refund may name only its order
        return [CLICK, *spec.actions]
    return _behaviours_that_read(column, spec)


def _behaviours_that_read(column: RawColumn, spec: Spec) -> list[str]:
    name = "" if column.name in spec.click_inputs else column.name
    if column.name == REFUND_VALUE and spec.behaviours_of(REFUNDED):
        return [REFUNDED]
    if column.name in _ABOUT_SALES:
        return [CONVERSION]
    if name in (*_ABOUT_ACTIONS, ORDER_LINE):
        return [*spec.actions, REFUNDED]
    if spec.user_alias and column.name in ("event_time_s", *spec.click_key[:1], spec.user_alias):
        return [CLICK, *spec.actions, REFUNDED, IGNORED]
    if name == UPDATED_TIME or column.name in ("event_time_s", *spec.click_key):
        return [CLICK, *spec.actions, REFUNDED]
    return [CLICK]
