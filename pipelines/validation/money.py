"""Warnings about amounts and refunds."""

import polars as pl

from gdfm.pipelines.ingest.table import printable
from gdfm.pipelines.validation.caution import MOST_ROWS, Caution
from gdfm.pipelines.validation.examples import orders_that, rows_counted_as
from gdfm.pipelines.validation.scope import Scope

_MANY_ZEROS, _MANY_BLANKS = 0.05, 0.5
_OF_REFUNDS = {
    "no_sale": (
        "have no sale that counts, and are left out",
        "The sale may be older than the log, be withdrawn or have no click. If not, "
        "check that refunds and sales spell their ids alike.",
    ),
    "capped": (
        "take back more than their sale is worth, and count only up to that",
        "Check that both amounts are in one currency, and alike in tax and shipping.",
    ),
    "late": (
        "came after their click's label window, so the net figures leave them out",
        "A longer label_window would count them.",
    ),
}


def money_warnings(scope: Scope) -> list[Caution | None]:
    return [
        *(_of_refunds(scope, fate) for fate in _OF_REFUNDS),
        *(_impossible(scope, plural) for plural in ("values", "costs")),
        _without_time(scope),
        _zeros(scope),
        _blanks(scope),
    ]


def _of_refunds(scope: Scope, fate: str) -> Caution | None:
    if (count := scope.added(f"{fate}_refunds")) <= 0:
        return None
    files = [
        str(scope.locate(name)) for name in scope.manifest.files("refunds") if scope.is_new(name)
    ]
    refunds = pl.scan_parquet(files, glob=False, hive_partitioning=False).filter(fate=fate)
    shown = {"file": "source", "line": "line", "id": "conversion_id", "amount": "logged_value"}
    rows = refunds.sort("input_row").select(**shown).tail(min(count, MOST_ROWS)).collect()
    (file, line, order, _), (problem, advice) = rows.row(0), _OF_REFUNDS[fate]
    named = f", for {printable(order[:80])!r}" if order else ""
    return Caution(
        f"{fate}_refunds",
        f"{count:,} refund(s) {problem}. One is {file}, line {line}{named}.",
        f"{advice} The view `refunds` lists them all.",
        rows.to_dicts(),
    )


def _impossible(scope: Scope, plural: str) -> Caution | None:
    if not (count := scope.added(f"impossible_{plural}")):
        return None
    return Caution(
        f"impossible_{plural}",
        f"{count:,} {plural} are negative or above 10^15, and count as unknown.",
        "If such a row is a refund, say so with the spec's `refund`. A placeholder can be listed "
        "in `blank_values`, or made a blank under `columns`.",
        rows_counted_as(scope, f"impossible_{plural}"),
    )


def _without_time(scope: Scope) -> Caution | None:
    if not (count := scope.added("refunds_without_time")):
        return None
    return Caution(
        "refunds_without_time",
        f"{count:,} row(s) have a refunded amount but no refund_time, and count as not refunded.",
        "To count them, give them a time under `columns`, such as the conversion's.",
        rows_counted_as(scope, "refunds_without_time"),
    )


def _zeros(scope: Scope) -> Caution | None:
    zeros, conversions = (scope.manifest.summary.get(n, 0) for n in ("zero_values", "conversions"))
    if zeros <= _MANY_ZEROS * conversions:
        return None
    return Caution(
        "zero_values",
        f"{zeros:,} of {conversions:,} conversions are worth 0. If that stands for unknown, give "
        "the spec `blank_values: [0]`.",
        "Otherwise they lower every mean and forecast of value.",
        orders_that(scope, pl.col("value") == 0, "zero_values"),
    )


def _blanks(scope: Scope) -> Caution | None:
    blanks, conversions = (
        scope.manifest.summary.get(n, 0) for n in ("blank_values", "conversions")
    )
    if blanks <= _MANY_BLANKS * conversions:
        return None
    return Caution(
        "blank_values",
        f"{blanks:,} of {conversions:,} conversions have no value.",
        "Each is taken to be worth as much as those like it. Check the spec's `value`.",
        orders_that(scope, pl.col("value").is_null(), "blank_values"),
    )
