"""Types the rows that the spec's `deleted` marks, and that have little but an id."""

from contextlib import suppress

import polars as pl

from gdfm.data_contracts.spec.model import (
    CONVERSION,
    ORDER_ID,
    ORDER_LINE,
    UPDATED_TIME,
    RawColumn,
    Spec,
)
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.ingest.placeholders import is_placeholder
from gdfm.pipelines.ingest.reading import LogFile
from gdfm.pipelines.ingest.rows import sources_of
from gdfm.pipelines.ingest.table import Parsed, cell
from gdfm.pipelines.ingest.values import typed


def timeless_lines(spec: Spec, file: LogFile, deleted: Parsed) -> pl.Series:
    """Return the lines whose own time is blank, or a default such as 0 or 1970-01-01."""
    lines = deleted.rows["line"]
    if lines.is_empty():
        return lines
    times = _read(spec, file, deleted, [_own_time(spec, file)])
    return lines.filter(next(iter(times.values())).fill_null(0) == 0) if times else lines


def type_tombstones(spec: Spec, file: LogFile, deleted: Parsed) -> pl.DataFrame:
    """Return the rows that name a click or an order, with their ids and any `updated_time`."""
    is_of_orders = file.holds_actions or spec.shape == "events"
    ids = [ORDER_ID] if is_of_orders else []
    ids += spec.click_key if spec.has_click_ids else []
    read = _read(spec, file, deleted, [*ids, *spec.click_key, ORDER_LINE, UPDATED_TIME])
    has_id = [read[id].is_not_null() & ~is_placeholder(read[id], spec) for id in ids if id in read]
    rows = pl.DataFrame({"line": deleted.rows["line"], **read}).filter(
        pl.any_horizontal(False, *has_id)
    )
    rows = rows.with_columns(
        pl.lit(0, pl.Int64).alias(_own_time(spec, file)), _is_kept=False, _is_deleted=True
    )
    if is_of_orders and spec.behaviours:
        kinds = pl.Enum([*spec.behaviours])
        rows = rows.with_columns(behaviour=pl.lit(spec.behaviours_of(CONVERSION)[0], kinds))
    return rows


def _own_time(spec: Spec, file: LogFile) -> str:
    return "event_time_s" if file.holds_actions or spec.shape == "events" else "click_time_s"


def _read(spec: Spec, file: LogFile, cells: Parsed, names: list[str]) -> dict[str, pl.Series]:
    """Type these of the file's columns, with a null for whatever cannot be read."""
    columns: list[RawColumn] = spec.action_columns if file.holds_actions else spec.raw_columns
    read = {}
    for column in (column for column in columns if column.name in names):
        name = cell(sources_of(columns).index(column.source))
        dialect = cells.dialects.get(name, file.dialect)
        with suppress(GdfmError):
            read[column.name] = typed(cells.rows[name], column, spec, dialect, file.path).values
    return read
