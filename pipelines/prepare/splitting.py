"""Sorts typed rows into clicks and actions, with the keys that will bring them together."""

from functools import reduce
from operator import or_

import polars as pl

from gdfm.data_contracts.spec.model import (
    CLICK,
    CONVERSION,
    REFUND_TIME,
    REFUND_VALUE,
    REFUNDED,
    VALUE,
    Spec,
)
from gdfm.data_contracts.spec.naming import MADE_UP_KEY, latest_name, logged_time_name, time_name
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import BUCKETS
from gdfm.pipelines.ingest.placeholders import is_placeholder
from gdfm.pipelines.ingest.values import only_where
from gdfm.sql.loader import render

ACTIONS = pl.Schema(
    {
        "join_key": pl.String(),
        "action": pl.String(),
        "logged_time_s": pl.Int64(),
        "known_time_s": pl.Int64(),
        "outcome_class": pl.Int8(),
        "repeat_key": pl.String(),
        "precedence": pl.Int64(),
        "input_row": pl.Int64(),
        "latest_time_s": pl.Int64(),
        "sale_value": pl.Float64(),
        "sale_id": pl.String(),
    }
)
SALE_NAMES = {VALUE: "sale_value", "conversion_id": "sale_id"}
"""What an action calls each of a spec's `sale_columns`.

A refund has its own amount there, and as `repeat_key` the item that it is for, if any.
"""
BY_CLICK = pl.col("join_key").hash() % BUCKETS
BY_REPEAT = pl.coalesce("repeat_key", "join_key").hash() % BUCKETS
BY_MINUTE = pl.col("click_time_s") // 60

BETWEEN_IDS = "\x1f"  # as in sql/staging/open_clicks.sql


def join_key(spec: Spec) -> pl.Expr:
    return pl.concat_str(spec.click_key, separator=BETWEEN_IDS)


def click_rows(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    """Of a file with clicks: the rows that are clicks, with their time as `click_time_s`."""
    if spec.shape != "events":
        return rows
    is_click = pl.col("behaviour").is_in(spec.behaviours_of(CLICK))
    return rows.filter(is_click).rename({"event_time_s": "click_time_s"})


def split_rows(
    engine: Engine, spec: Spec, rows: pl.DataFrame, *, holds_actions: bool
) -> tuple[pl.DataFrame | None, pl.DataFrame]:
    """The clicks, if this kind of file has any, and the actions and refunds, which need theirs."""
    kept = ["click_time_s", "input_row", *spec.click_inputs]
    if not spec.click_key:  # each action stays in its click's row
        times = [
            time.alias(name)
            for action in spec.actions
            for name, time in (
                (time_name(action), _known_time(spec, rows, action)),
                (logged_time_name(action), pl.col(time_name(action))),
            )
        ]
        classes = [_outcome_class(spec)] if spec.classes else []
        return rows.select(*kept, *times, *classes, *spec.sale_columns), ACTIONS.to_frame()

    if "conversion_id" in rows:
        ids = rows["conversion_id"]
        rows = rows.with_columns(only_where(ids, ~is_placeholder(ids, spec)))
    if spec.click_key == [MADE_UP_KEY]:
        its_id = pl.col("conversion_id") if "conversion_id" in rows else pl.lit(None, pl.String)
        staged = rows.select("click_time_s", "input_row", conversion_id=its_id)
        keys = engine.query(render("staging/click_keys", spec), spec, {"staged": staged})
        rows = rows.with_columns(keys.to_series().alias(MADE_UP_KEY))
    rows = rows.with_columns(join_key=join_key(spec))
    # A click with a placeholder gets a key of its own, and an action with one gets none.
    own_key = pl.col("join_key")
    has_no_id = reduce(or_, (is_placeholder(rows[name], spec) for name in spec.click_key))
    if has_no_id.any():
        rows = rows.with_columns(only_where(rows["join_key"], ~has_no_id))
        own_key = own_key.fill_null(BETWEEN_IDS + pl.col("input_row").cast(pl.String))
        rows = rows if spec.has_action_rows else rows.with_columns(own_key)
    clicks = None if holds_actions else click_rows(spec, rows).select(*kept, own_key)
    if spec.shape == "joined" and not holds_actions:
        return clicks, ACTIONS.to_frame()
    actions = [_actions(spec, rows, action) for action in spec.actions]
    return clicks, pl.concat([*actions, _refunds(spec, rows)] if spec.has_refunds else actions)


def _actions(spec: Spec, rows: pl.DataFrame, action: str) -> pl.DataFrame:
    logged_s = _logged_time(spec, action)
    is_one = logged_s.is_not_null()
    if spec.behaviours:
        is_one = pl.col("behaviour").is_in(spec.behaviours_of(action))
    repeat_key = pl.lit(None)
    if "conversion_id" in rows and _is_reported(spec, action):
        repeat_key = f"{action}:" + pl.col("conversion_id")
        for item in spec.click_key[1:]:  # one order's items are different conversions
            repeat_key += BETWEEN_IDS + pl.col(item).cast(pl.String)
    # Of the rows of several clicks that claim one conversion, the lowest wins.
    precedence = pl.lit(0)
    if spec.shape == "clicks":
        precedence = (
            -pl.col("click_time_s") if spec.attribution == "last" else pl.col("click_time_s")
        )
    latest = latest_name("event_time_s")
    actions = rows.filter(is_one).select(
        "join_key",
        "input_row",
        action=pl.lit(action),
        logged_time_s=logged_s,
        known_time_s=_known_time(spec, rows, action),
        outcome_class=_outcome_class(spec) if action == CONVERSION else pl.lit(None),
        repeat_key=repeat_key,
        precedence=precedence,
        latest_time_s=pl.col(latest) if latest in rows else pl.lit(None),
        **{SALE_NAMES[name]: name for name in spec.sale_columns if action == CONVERSION},
    )
    return as_actions(actions)


def _refunds(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    if REFUND_TIME in rows:  # then a reported time is the conversion's, or that of the whole row
        logged_s, is_one = pl.col(REFUND_TIME), pl.col(REFUND_TIME).is_not_null()
    else:
        logged_s = pl.col("event_time_s")
        is_one = pl.col("behaviour").is_in(spec.behaviours_of(REFUNDED))
    given = {"sale_value": REFUND_VALUE, "sale_id": "conversion_id"}
    refunds = rows.filter(is_one).select(
        "join_key",
        "input_row",
        action=pl.lit(REFUNDED),
        logged_time_s=logged_s,
        known_time_s=pl.max_horizontal(logged_s, pl.col("^reported_time_s$")),
        repeat_key=pl.col(spec.click_key[1]) if spec.click_key[1:] else pl.lit(None),
        **{name: column for name, column in given.items() if column in rows},
    )
    return as_actions(refunds)


def as_actions(rows: pl.DataFrame) -> pl.DataFrame:
    """With nulls in the columns that it lacks."""
    return rows.select(
        (pl.col(name) if name in rows else pl.lit(None)).cast(kind).alias(name)
        for name, kind in ACTIONS.items()
    )


def _logged_time(spec: Spec, action: str) -> pl.Expr:
    return pl.col(time_name(action) if spec.shape == "clicks" else "event_time_s")


def _is_reported(spec: Spec, action: str) -> bool:
    """In a click's own row, `reported_time` and `conversion_id` are the conversion's alone."""
    return spec.shape != "clicks" or action == CONVERSION


def _known_time(spec: Spec, rows: pl.DataFrame, action: str) -> pl.Expr:
    logged_s, reported_s = _logged_time(spec, action), pl.col("reported_time_s")
    if "reported_time_s" not in rows or not _is_reported(spec, action):
        return logged_s
    # A report cannot come before what it reports, so a clock that says so is not believed.
    return pl.when(reported_s > logged_s).then(reported_s).otherwise(logged_s)


def _outcome_class(spec: Spec) -> pl.Expr:
    place = pl.col("outcome_class").to_physical() if spec.classes else pl.lit(0)
    return (place + 1).cast(pl.Int8).alias("outcome_class")
