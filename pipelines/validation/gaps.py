"""Warnings about what is missing for some time: whole hours, the latest conversions, a field."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from gdfm.data_contracts.manifest import files_of
from gdfm.data_contracts.spec.model import CONVERSION, ORDER_ID, VALUE
from gdfm.data_contracts.support.names import listed
from gdfm.data_contracts.support.times import DAY_S, HOUR_S, format_duration, format_moment
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.tables import read_table
from gdfm.pipelines.validation.caution import MOST_ROWS, Caution
from gdfm.pipelines.validation.examples import orders_that
from gdfm.pipelines.validation.scope import Scope
from gdfm.sql.loader import part_tables, render, run

_USUAL_ROWS, _USUAL_PERCENT = 20, 5
_USUAL_DAYS = 21
_MOST_ORDERS = 200_000
_LEFT_OF_A_FIELD = 1 / 3
_MOST_CANDIDATES = 2_000


def gap_warnings(engine: Engine, scope: Scope, sample: pl.DataFrame) -> list[Caution | None]:
    return [_silent_feed(scope), _missing_hours(engine, scope), _stopped_fields(scope, sample)]


def _silent_feed(scope: Scope) -> Caution | None:
    """Warn if conversions stop an hour or more before the clicks do."""
    load, zone = scope.manifest.loads[-1], scope.manifest.spec.time_zone
    if load.basis != "silence" or load.lag_s < HOUR_S:
        return None
    return Caution(
        "silent_conversions",
        f"Conversions stop at {format_moment(load.complete_until, zone)}, "
        f"{format_duration(load.lag_s)} before the clicks do, so their feed is taken to lag.",
        "Later clicks are scored and forecast, and learned from once their conversions come. If "
        "there really were none, say so with --conversions-until.",
        orders_that(scope, pl.col("fate") == "counted"),
    )


def _missing_hours(engine: Engine, scope: Scope) -> Caution | None:
    """Warn of hours with under 5% of their usual clicks or conversions, if that is 20 or more.

    The usual is that of the same hour on the nearest days that have rows, so a long gap is reported
    whole. An hour that is empty in every week is no gap.
    """
    manifest = scope.manifest
    spec, parts, first_s = manifest.spec, manifest.parts, manifest.parts[0].first_time_s
    if scope.previous:  # what changed, and some time before it to tell what is usual
        recent_s = scope.previous.complete_until - spec.label_window_s - _USUAL_DAYS * DAY_S
        parts = [part for part in parts if part.last_time_s > recent_s] or parts[-1:]
        first_s = max(parts[0].first_time_s, min(recent_s, parts[-1].last_time_s))
    with engine.cursor() as cursor:
        gaps = run(
            cursor,
            render("checks/missing_hours", spec, stored=part_tables(scope.locate, parts)),
            spec,
            first_s=first_s,
            # Conversions may be watched for longer than there are clicks, and then they fade.
            last_s=parts[-1].last_time_s,
            complete_until=manifest.complete_until,
            usual_rows=_USUAL_ROWS,
            usual_percent=_USUAL_PERCENT,
        ).fetchall()
    no_clicks = {
        h for what, first, n, *_ in gaps if what == "clicks" for h in range(first, first + n)
    }
    rows = [
        {"of": what, "from": format_moment(first * HOUR_S, spec.time_zone), "hours": hours}
        | {"found": found, "usual": round(usual)}
        for what, first, hours, found, usual in gaps
        # Few conversions are no news where there are no clicks.
        if what == "clicks" or 2 * len(no_clicks.intersection(range(first, first + hours))) < hours
    ]
    if not rows:
        return None
    totals = Counter[str]()
    for row in rows:
        totals[row["of"]] += row["hours"]
    lacking = ", and ".join(f"{n:,} hour(s) have almost no {what}" for what, n in totals.items())
    return Caution(
        "missing_hours",
        f"{lacking}, the first at {rows[0]['from']}.",
        "A file may be missing, or logging was down. Until lost conversions come, their clicks "
        "count as negatives. The longest gaps come first.",
        sorted(rows, key=lambda row: -row["hours"])[:MOST_ROWS],
    )


def _stopped_fields(scope: Scope, sample: pl.DataFrame) -> Caution | None:
    """Warn of a field whose share of filled rows falls for good to under a third of what it was.

    It looks at the stored rows, in which a field shows only where it belongs and 0 is no amount.
    """
    spec, orders = scope.manifest.spec, _recent_orders(scope)
    sources = {c.name: c.source for c in (*spec.action_columns, *spec.raw_columns)}
    fields = {name: (sample["click_time_s"], sample[name].is_not_null()) for name in spec.ids}
    for feature in (feature for feature in spec.features if feature.kind == "number"):
        blank_bin = scope.manifest.bins[feature.name].get("blank_bin", 0)
        fields[feature.source] = sample["click_time_s"], sample[feature.name] != blank_bin
    if orders is not None:
        fields[VALUE] = orders["logged_time_s"], orders["value"].fill_null(0) != 0
        fields[ORDER_ID] = orders["logged_time_s"], orders[ORDER_ID].is_not_null()

    named = {row["field"] for c in scope.cautions if c.name == "vanished_fields" for row in c.rows}
    rows: list[dict[str, Any]] = []
    for name, (times_s, is_filled) in fields.items():
        source = sources.get(name)
        if source and source not in named and (place := _place_of_stop(is_filled)):
            before, since = (f"{its.mean():.0%}" for its in np.split(is_filled.to_numpy(), [place]))
            stop = format_moment(times_s[place], spec.time_zone)
            rows.append({"field": source, "from": stop, "filled before": before, "since": since})
    if not rows:
        return None
    return Caution(
        "stopped_fields",
        f"The values of {listed([row['field'] for row in rows])} all but stop from "
        f"{min(row['from'] for row in rows)}.",
        "Their tracking may have broken. An amount of 0 counts as none here.",
        rows[:MOST_ROWS],
    )


def _recent_orders(scope: Scope) -> pl.DataFrame | None:
    names, pieces = ["action", "logged_time_s", "value", ORDER_ID], list[pl.DataFrame]()
    for name in reversed(files_of(scope.manifest.parts, "actions")):
        if sum(map(len, pieces)) < _MOST_ORDERS and (scope.is_new(name) or len(pieces) < 2):
            pieces.append(read_table(scope.locate(name), names).filter(action=CONVERSION))
    return pl.concat(pieces).sort("logged_time_s") if pieces else None


def _place_of_stop(is_filled: pl.Series) -> int | None:
    """Find the likeliest place at which the share of filled rows falls, if it falls for good."""
    rows, filled = len(is_filled), int(is_filled.sum())
    if min(filled, rows - filled) < _USUAL_ROWS:
        return None
    since = np.unique(np.geomspace(1, rows - 1, _MOST_CANDIDATES).round().astype(int))
    filled_since = is_filled.to_numpy()[::-1].cumsum()[since - 1]
    share, share_since = (filled - filled_since) / (rows - since), filled_since / since
    fit = sum(
        count * (its * np.log(its + 1e-12) + (1 - its) * np.log(1 - its + 1e-12))
        for count, its in ((rows - since, share), (since, share_since))
    )
    best = np.where(share_since < share, fit, -np.inf).argmax()
    is_much_missing = (share - share_since)[best] * since[best] >= _USUAL_ROWS
    has_stopped = is_much_missing and share_since[best] < _LEFT_OF_A_FIELD * share[best]
    return int(rows - since[best]) if has_stopped else None
