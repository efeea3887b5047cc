"""Gives each tombstone the time of the click or order that it deletes.

Reports are stored and matched by time, and a tombstone has none of its own. Once placed, it is a
report like any other, however old its record is.
"""

from typing import NamedTuple

import polars as pl

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import CONVERSION, ORDER_ID
from gdfm.data_contracts.store import NewVersion
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.models import open_models
from gdfm.pipelines.ingest.reports import NO_ID, click_join_key
from gdfm.pipelines.transform.reports import Reports, all_reports, input_tables

_TIMES = ["time_s", "reported_time_s", "updated_time_s"]
_NAMES = ["input", "input_row", "join_key", ORDER_ID]


class Tombstones(NamedTuple):
    clicks: pl.DataFrame
    actions: pl.DataFrame


def place_tombstones(
    engine: Engine, version: NewVersion, now: Manifest, new: Reports, found: list[Tombstones]
) -> Tombstones:
    """Look the tombstones' ids up among the stored reports and the load's own."""
    spec = now.spec
    clicks, actions = map(pl.concat, zip(*found, strict=True))

    def placed(tombstones: pl.DataFrame, records: list[pl.DataFrame]) -> pl.DataFrame:
        tables = {"tombstones": tombstones, "records": pl.concat(records)}
        tables |= input_tables(version, now)
        with open_models(engine, spec, tables, end_s=now.loads[-1].clicks_until_s) as models:
            return models.fetch("staging/placed_tombstones")

    def of_clicks(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.select(
            "input_row",
            input="_input",
            record=click_join_key(spec),
            time_s="click_time_s",
            reported_time_s=pl.lit(None, pl.Int64),
            updated_time_s="_updated_time_s",
        )

    if len(clicks):
        keys, names = of_clicks(clicks), ["input_row", "_input", "_first_row", "_stand_in"]
        names += ["click_time_s", "_updated_time_s", *spec.click_key]
        stored = all_reports(version, now, new, "clicks", names)
        times = placed(keys, [keys.clear(), *(_among(of_clicks(rows), keys) for rows in stored)])
        times = times.select("input_row", click_time_s="time_s", _updated_time_s="updated_time_s")
        clicks = clicks.update(times, on="input_row")
    if len(actions):
        by_order, by_click = "order " + pl.col(ORDER_ID), "click " + pl.col("join_key")
        keys = actions.select(*_NAMES, *_TIMES, record=pl.coalesce(by_order, by_click))
        records = [keys.clear()]
        for rows in all_reports(version, now, new, "actions", [*_NAMES, *_TIMES, "action"]):
            sales = rows.filter(action=CONVERSION).with_columns(record=by_click)
            for named in (rows.with_columns(record=by_order), sales):
                records.append(_among(named, keys).drop("action"))
        times = placed(keys, records).with_columns(logged_time_s="time_s")
        # The order's other reports say whose it is.
        join_key = pl.when(pl.col(ORDER_ID).is_null()).then("join_key").otherwise(pl.lit(NO_ID))
        actions = actions.update(times, on="input_row").with_columns(join_key)
    return Tombstones(clicks, actions)


def _among(rows: pl.DataFrame, tombstones: pl.DataFrame) -> pl.DataFrame:
    return rows.join(tombstones, "record", "semi")
