"""Fetches a few of the rows that a warning is about."""

from typing import Any

import polars as pl

from gdfm.data_contracts.manifest import files_of
from gdfm.data_contracts.spec.model import CONVERSION, ORDER_ID
from gdfm.data_contracts.spec.naming import ALIAS_MARK, BETWEEN_IDS
from gdfm.data_contracts.support.times import format_moment
from gdfm.pipelines.engine.tables import read_table
from gdfm.pipelines.validation.caution import EXAMPLES
from gdfm.pipelines.validation.scope import Scope

Rows = list[dict[str, Any]]

_MOST_PARTS = 8


def orders_that(scope: Scope, condition: pl.Expr, count: str = "orders") -> Rows:
    """Show the latest such orders of the parts that add to this count of the summary."""
    parts = [part for part in scope.manifest.parts if part.tally.get(count)][-_MOST_PARTS:]
    for name in reversed(files_of(parts, "actions")):
        orders = read_table(scope.locate(name)).filter(condition, action=CONVERSION)
        if len(orders):
            return shown_orders(scope, orders.tail(EXAMPLES))
    return []


def shown_orders(scope: Scope, orders: pl.DataFrame) -> Rows:
    """Show these rows of `actions/`."""
    spec, rows = scope.manifest.spec, []
    for order in orders.iter_rows(named=True):
        row = _place(scope, order["input_row"], order["logged_time_s"])
        has_click = order["click_id"] is not None
        row["clicked"] = format_moment(order["filed_s"], spec.time_zone) if has_click else ""
        if spec.click_key:
            has_key = not order["join_key"].startswith(BETWEEN_IDS)
            ids = order["join_key"].removeprefix(ALIAS_MARK)
            row["id"] = ids.replace(BETWEEN_IDS, ", ") if has_key else ""
        if spec.reads(ORDER_ID):
            row["order"] = order[ORDER_ID] or ""
        if spec.has_value:
            row["amount"] = order["value"]
        rows.append(row)
    return rows


def rows_counted_as(scope: Scope, count: str) -> Rows:
    """Show some of the rows that reading added to this count of the summary."""
    return [_place(scope, *row) for row in scope.manifest.examples.get(count, [])]


def bad_rows(scope: Scope) -> Rows:
    files = scope.quarantine_files or scope.manifest.quarantine_files
    paths = [scope.locate(name) for name in files]
    rows = pl.scan_parquet(paths, glob=False, hive_partitioning=False).head(EXAMPLES)
    shown = {"file": "source", "line": "line", "what is wrong": "detail", "the row": "text"}
    return rows.select(**shown).collect().to_dicts()


def _place(scope: Scope, input_row: int, time_s: int) -> dict[str, Any]:
    file, line = scope.manifest.place_of(input_row)
    return {
        "file": file,
        "line": line,
        "time": format_moment(time_s, scope.manifest.spec.time_zone),
    }
