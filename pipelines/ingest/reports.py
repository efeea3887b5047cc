"""Turns typed rows into reports of clicks and of actions, with the keys that will join them."""

from functools import reduce
from operator import or_

import polars as pl

from gdfm.data_contracts.columns import ACTION_REPORT_COLUMNS, Column, click_report_columns
from gdfm.data_contracts.spec.model import (
    CLICK,
    CONVERSION,
    COST,
    ORDER_ID,
    ORDER_LINE,
    REFUND_TIME,
    REFUND_VALUE,
    REFUNDED,
    TIED,
    UPDATED_TIME,
    VALUE,
    Spec,
)
from gdfm.data_contracts.spec.naming import (
    ALIAS_MARK,
    BETWEEN_IDS,
    HAS_STAND_IN,
    earliest_name,
    latest_name,
    time_name,
)
from gdfm.pipelines.engine.tables import with_declared_columns
from gdfm.pipelines.ingest.placeholders import is_no_account, is_placeholder
from gdfm.pipelines.ingest.values import only_where

MOST_MONEY = 1e15
NO_ID = ""


def to_reports(
    spec: Spec, rows: pl.DataFrame, *, holds_actions: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the click reports and the action reports in rows of one kind of file.

    Besides the raw columns, `rows` have `input_row`, `_input` and `_is_kept`. A row that has both
    a user and an alias gives a further report among the actions, even if it is ignored.
    """
    if ORDER_ID in rows:
        ids = rows[ORDER_ID]
        rows = rows.with_columns(only_where(ids, ~is_placeholder(ids, spec)))
    rows = _with_stand_ins(spec, rows)
    clicks = pl.DataFrame() if holds_actions else _clicks(spec, rows)
    actions = [as_action_reports(pl.DataFrame())]
    if holds_actions or spec.shape != "joined":
        actions += [_actions(spec, rows, action) for action in spec.actions]
        if spec.has_refunds:
            actions.append(_refunds(spec, rows))
    if spec.user_alias:
        actions.append(_ties(spec, rows))
    return as_click_reports(spec, clicks), pl.concat(actions)


def as_click_reports(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    """Select a click report's columns. It has bins only once it has been a click."""
    bins = {feature.name for feature in spec.features if feature.name not in rows}
    columns: list[Column] = [c for c in click_report_columns(spec) if c.name not in bins]
    return with_declared_columns(rows, columns)


def as_action_reports(rows: pl.DataFrame) -> pl.DataFrame:
    return with_declared_columns(rows, ACTION_REPORT_COLUMNS)


def without_ties(spec: Spec, actions: pl.DataFrame) -> pl.DataFrame:
    return actions.filter(pl.col("action") != TIED) if spec.user_alias else actions


def log_key(spec: Spec) -> pl.Expr:
    """Join the ids that the log gives a row."""
    if not spec.click_key:
        return pl.lit(None, pl.String)
    return pl.concat_str(spec.click_key, separator=BETWEEN_IDS)


def click_join_key(spec: Spec) -> pl.Expr:
    """Return a click report's key, as `join_key` in sql/macros.sql does."""
    own_key = BETWEEN_IDS + pl.coalesce("^_first_row$", "input_row").cast(pl.String)
    stand_in = pl.col("_stand_in")
    return pl.when(stand_in == NO_ID).then(own_key).otherwise(pl.coalesce(stand_in, log_key(spec)))


def has_stand_in(*names: str) -> pl.Expr:
    """Say whether any of these columns stands in for a forgotten id."""
    return pl.any_horizontal(pl.col(names).str.contains(HAS_STAND_IN)).fill_null(False)


def with_join_keys(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    """Add `_stand_in`, and the `join_key` of the click that the row is or names."""
    return _with_stand_ins(spec, rows).with_columns(join_key=click_join_key(spec))


def _with_stand_ins(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    placeholders = [is_placeholder(rows[name], spec) for name in spec.click_key]
    other_key = pl.lit(None, pl.String)
    if spec.user_alias:  # a row without a user goes by its alias
        key = pl.concat_str(_account(spec), *spec.click_key[1:], separator=BETWEEN_IDS)
        other_key = pl.when(placeholders[0]).then(key)
        placeholders[0] &= is_no_account(rows[spec.user_alias], spec)
    has_no_id = pl.lit(reduce(or_, placeholders) if placeholders else True)
    return rows.with_columns(_stand_in=pl.when(has_no_id).then(pl.lit(NO_ID)).otherwise(other_key))


def _account(spec: Spec) -> pl.Expr:
    return ALIAS_MARK + pl.col(spec.user_alias).cast(pl.String)


def _ties(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    user = spec.click_key[0]
    lacks_one = is_placeholder(rows[user], spec) | is_no_account(rows[spec.user_alias], spec)
    ties = rows.filter(~lacks_one, "_is_kept", pl.col("event_time_s").is_not_null()).select(
        "input_row",
        input="_input",
        action=pl.lit(TIED),
        join_key=pl.concat_str(user, _account(spec), separator=BETWEEN_IDS),
        time_s="event_time_s",
        logged_time_s="event_time_s",
        reported_time_s=_column(rows, "reported_time_s"),
        is_kept="_is_kept",
    )
    return as_action_reports(ties)


def with_blank_amounts(spec: Spec, rows: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
    """Blank the amounts that stand for none or cannot be right, and mark the odd rows by kind."""
    odd = {}
    for name in (name for name in (VALUE, REFUND_VALUE) if spec.blank_values and name in rows):
        amount = pl.col(name)
        rows = rows.with_columns(pl.when(~amount.is_in(spec.blank_values)).then(amount))
    if spec.has_refunds and REFUND_VALUE in rows:
        amount = pl.col(REFUND_VALUE).abs().clip(upper_bound=MOST_MONEY)
        rows = rows.with_columns(pl.when(amount > 0).then(amount))
        if REFUND_TIME in rows:
            has_amount = rows[REFUND_VALUE].is_not_null()
            odd["refunds_without_time"] = has_amount & rows[REFUND_TIME].is_null()
    for name, plural, is_given in (
        (VALUE, "values", spec.has_value),
        (COST, "costs", spec.has_cost),
    ):
        if is_given and name in rows:
            is_possible = rows[name].is_between(0, MOST_MONEY)
            odd[f"impossible_{plural}"] = ~is_possible.fill_null(True)
            rows = rows.with_columns(pl.when(is_possible).then(pl.col(name)))
    return rows, odd


def _clicks(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    if spec.shape == "events":
        rows = rows.filter(_has_behaviour(spec, CLICK)).rename({"event_time_s": "click_time_s"})
    if spec.shape == "clicks":
        rows = rows.with_columns(_order_time_s=time_name(CONVERSION))
    if spec.reads(UPDATED_TIME) and UPDATED_TIME in rows:
        rows = rows.with_columns(_updated_time_s=UPDATED_TIME)
    if not rows["_is_kept"].all():  # of a row that is left out, only which click it is gets stored
        others = [name for name in spec.click_inputs if name not in spec.click_key]
        rows = rows.with_columns(pl.when("_is_kept").then(name) for name in others)
    return rows


def _actions(spec: Spec, rows: pl.DataFrame, action: str) -> pl.DataFrame:
    logged = time_name(action) if spec.shape == "clicks" else "event_time_s"
    is_one = _has_behaviour(spec, action) if spec.behaviours else pl.col(logged).is_not_null()
    columns = _times(rows, logged)
    if spec.shape != "clicks":
        columns["latest_time_s"] = _column(rows, latest_name(logged))
    if spec.shape != "clicks" or action == CONVERSION:  # in a click's row, these are the order's
        columns |= _order_columns(spec, rows)
    if action == CONVERSION:
        place = pl.col("outcome_class").to_physical() if spec.classes else pl.lit(0)
        columns["outcome_class"] = place + 1
        columns["value"] = pl.col(VALUE) if spec.has_value else pl.lit(None)
    reports = _reports(spec, rows := rows.filter(is_one), action, columns)
    return _as_adjustments(spec, reports, rows["behaviour"]) if spec.adjusting else reports


def _as_adjustments(spec: Spec, reports: pl.DataFrame, behaviours: pl.Series) -> pl.DataFrame:
    """An adjustment is its order's version as of its own time. The upload says when and whose."""
    adjusts = behaviours.is_in(spec.adjusting)
    return reports.with_columns(
        join_key=pl.when(adjusts).then(pl.lit(NO_ID)).otherwise("join_key"),
        updated_time_s=pl.coalesce("updated_time_s", pl.when(adjusts).then("time_s")),
        is_kept=pl.col("is_kept") & ~behaviours.is_in(spec.retracting),
    )


def _refunds(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    if spec.behaviours_of(REFUNDED):
        logged, is_one = "event_time_s", _has_behaviour(spec, REFUNDED)
    else:
        logged, is_one = REFUND_TIME, pl.col(REFUND_TIME).is_not_null()
    columns = _times(rows, logged) | {"value": _column(rows, REFUND_VALUE)}
    return _reports(spec, rows.filter(is_one), REFUNDED, columns | _order_columns(spec, rows))


def _times(rows: pl.DataFrame, name: str) -> dict[str, pl.Expr]:
    return {"logged_time_s": pl.col(name), "earliest_time_s": _column(rows, earliest_name(name))}


def _order_columns(spec: Spec, rows: pl.DataFrame) -> dict[str, pl.Expr]:
    line = pl.col(spec.click_key[1]) if spec.click_key[1:] else pl.lit(None)
    return {
        "reported_time_s": _column(rows, "reported_time_s"),
        ORDER_ID: _column(rows, ORDER_ID),
        ORDER_LINE: pl.col(ORDER_LINE) if spec.reads(ORDER_LINE) else line,
    }


def _reports(
    spec: Spec, rows: pl.DataFrame, action: str, columns: dict[str, pl.Expr]
) -> pl.DataFrame:
    is_own_row = spec.shape == "clicks"
    reports = rows.with_columns(
        input="_input",
        action=pl.lit(action),
        join_key=click_join_key(spec) if is_own_row else pl.coalesce("_stand_in", log_key(spec)),
        time_s="click_time_s" if is_own_row else "event_time_s",
        updated_time_s=pl.col(UPDATED_TIME) if spec.reads(UPDATED_TIME) else pl.lit(None),
        is_kept="_is_kept",
        **columns,
    )
    common = ("input", "input_row", "action", "join_key", "time_s", "updated_time_s", "is_kept")
    return as_action_reports(reports.select(*common, *columns))


def _has_behaviour(spec: Spec, meaning: str) -> pl.Expr:
    return pl.col("behaviour").is_in(spec.behaviours_of(meaning))


def _column(rows: pl.DataFrame, name: str) -> pl.Expr:
    return pl.col(name) if name in rows else pl.lit(None)
