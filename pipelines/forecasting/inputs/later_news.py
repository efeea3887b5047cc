"""Reads what was heard of later than it happened, so that a past moment can do without it."""

from dataclasses import replace

import polars as pl

from gdfm.data_contracts.manifest import files_of
from gdfm.data_contracts.spec.model import CONVERSION, LOST
from gdfm.data_contracts.store import Version
from gdfm.pipelines.forecasting.inputs.recent import Recent, scan_files

_ORDER = pl.coalesce("conversion_id", pl.format("{} {}", "join_key", "time_s")).alias("order")


def with_later_news(clicks: Recent, version: Version) -> Recent:
    """Add when each loss became known, and each change of an order's amount."""
    manifest, spec = version.manifest, version.manifest.spec
    parts = [part for part in manifest.parts if part.last_time_s >= clicks.time_s[0]]
    if not (files := files_of(parts, "actions")):
        return clicks
    actions = scan_files(version, files).filter(fate="counted")
    if spec.has_lost:
        losses = (
            actions.filter(action=LOST).group_by("click_id").agg(known_s=pl.min("known_time_s"))
        )
        clicks = replace(clicks, losses=losses.collect())
    if spec.has_value:
        restated = actions.filter(pl.col("reports") > pl.col("lines"), action=CONVERSION)
        if len(
            orders := restated.select(
                _ORDER, "click_id", first_s="time_s", order_s="known_time_s"
            ).collect()
        ):
            clicks = replace(clicks, restatements=_restatements(version, orders))
    return clicks


def _restatements(version: Version, orders: pl.DataFrame) -> pl.DataFrame:
    """Return the `change` by each report of these orders' amounts, and when it was known."""
    manifest, value = version.manifest, pl.col("value")
    first_s = orders["first_s"].to_numpy().min()
    files = [
        its.file for its in manifest.reports if its.kind == "actions" and its.last_s >= first_s
    ]
    loads = [manifest.loads[its.load] for its in manifest.inputs]
    inputs = pl.LazyFrame(
        {"from_s": [its.known_from_s for its in loads], "until_s": [its.until_s for its in loads]}
    )
    # As `version_time_s` in sql/staging/staged_actions.sql.
    known_s = pl.max_horizontal(
        "logged_time_s",
        pl.coalesce("reported_time_s", "from_s"),
        pl.min_horizontal(pl.col("updated_time_s").fill_null(0), "until_s"),
    )
    reports = (
        scan_files(version, files)
        .filter("is_kept", value.is_not_null(), action=CONVERSION)
        .with_columns(_ORDER)
        .join(orders.lazy(), "order")
        .filter((pl.col("time_s") - pl.col("first_s")).is_between(0, manifest.spec.reach_s))
        .join(inputs.with_row_index("input").cast(pl.Int64), "input", "left")
        .with_columns(known_s=known_s)
        .filter(pl.col("known_s") <= manifest.end_s)
        .sort("known_s", "updated_time_s", "input_row")
    )
    change = value - value.shift().over("click_id", "order", "conversion_line").fill_null(0)
    return reports.select("click_id", "order_s", "known_s", change=change).collect()
