"""Settles vague times by what else is known: the order of the file, and the click's own time."""

import polars as pl

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.spec.naming import latest_name, time_name
from gdfm.pipelines.ingest.vague_times import in_file_order, recurs_after_s


def has_recurring_times(rows: pl.DataFrame) -> bool:
    name = own_time(rows)
    if latest_name(name) not in rows:
        return False
    return bool((recurs_after_s(rows[name], rows[latest_name(name)]) > 0).any())


def own_time(rows: pl.DataFrame) -> str:
    return "click_time_s" if "click_time_s" in rows else "event_time_s"


def with_recurring_times_settled(rows: pl.DataFrame, before_s: int) -> pl.DataFrame:
    name = own_time(rows)
    timed = rows[name].is_not_null().arg_true()
    times_s = in_file_order(rows[name][timed], rows[latest_name(name)][timed], before_s)
    if times_s is None:
        return rows
    return rows.with_columns(rows[name].clone().scatter(timed, times_s))


def with_actions_after_clicks(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    """In a click's own row, an action takes its latest reading if only that follows the click."""
    for name in map(time_name, spec.actions):
        if latest_name(name) in rows:
            time_s, latest_s = pl.col(name), pl.col(latest_name(name))
            is_better = pl.col("click_time_s").is_between(time_s, latest_s, "right")
            rows = rows.with_columns(
                pl.when(is_better).then(latest_s).otherwise(time_s).alias(name)
            )
    return rows


def after_first_clicks(actions: pl.DataFrame, clicks: pl.DataFrame, until_s: int) -> pl.DataFrame:
    """Likewise for actions that are rows of their own, by the first click of their key."""
    if not actions["latest_time_s"].count():
        return actions
    first = clicks.group_by("join_key").agg(first_s=pl.min("click_time_s"))
    logged_s, latest_s = pl.col("logged_time_s"), pl.col("latest_time_s").clip(upper_bound=until_s)
    is_better = pl.col("first_s").is_between(logged_s, latest_s, "right")
    logged_s = pl.when(is_better).then(latest_s).otherwise(logged_s)
    return (
        actions.join(first, "join_key", "left", maintain_order="left")
        .with_columns(
            logged_time_s=logged_s, known_time_s=pl.max_horizontal("known_time_s", logged_s)
        )
        .drop("first_s")
    )
