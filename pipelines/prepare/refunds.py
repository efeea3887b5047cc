"""Gives each refund its sale, once the parts are written, and stores the refunds as a table.

A refund may come before its sale is reported. So each append matches the recent ones again, and
only those that nothing can change any more go to a settled file.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from gdfm.data_contracts.columns import REFUND_COLUMNS, Column
from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import REFUNDED
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.steps import step
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import Run, read_run
from gdfm.pipelines.prepare.files import write_table
from gdfm.pipelines.prepare.held import hold, read_stored
from gdfm.pipelines.prepare.splitting import ACTIONS
from gdfm.sql.loader import part_tables, render

_REACH_PAST_WINDOW_S = 90 * DAY_S
"""A refund that comes later than this is not looked up, and has no sale."""
_ROUNDING = 1e-6
_STORED = [
    *REFUND_COLUMNS,
    Column("join_key", "VARCHAR", "The ids by which its row names a click", True),
    Column("item", "VARCHAR", "The item that it names", True),
    Column("reported_time_s", "BIGINT", "When its row became known"),
    Column("input_row", "BIGINT", "Its row's number in all the input"),
]
_REPORT = [
    *("join_key", "item", "conversion_id", "logged_time_s", "logged_value"),
    *("reported_time_s", "input_row", "source", "line"),
]
_FATES = ("counted", "capped", "late", "no_sale")
_REPORTED_S = pl.col("reported_time_s")


@step(may_retry=True)
def add_refunds(
    engine: Engine, version: NewVersion, manifest: Manifest, new: list[Run], until_s: int
) -> Manifest:
    """`manifest` has the new parts, and the refunds of the version before."""
    held_before = version.stored_held("refunds")
    fresh = _without_settled(version, manifest, _reports(manifest, new))
    waiting = [fresh, *(read_stored(version, h.file) for h in held_before)]
    reports = pl.concat(waiting)
    later = reports.filter(until_s < _REPORTED_S)
    recent = [read_stored(version, name) for name in manifest.refund_files[-1:]]
    due = [reports.filter(until_s >= _REPORTED_S), *(r.select(_REPORT) for r in recent)]
    matched = _match(engine, version, manifest, pl.concat(due).unique("input_row"))

    counts = _count(matched)
    for rows in recent:
        counts.subtract(_count(rows))
    counts.update(manifest.summary)
    accounting = dict(manifest.accounting)
    if manifest.spec.behaviours_of(REFUNDED):
        newly_held = len(later) - sum(held.rows for held in held_before)
        accounting["refund"] -= newly_held
        accounting["held_back"] += newly_held
    return replace(
        _write(version, manifest, matched),
        held=manifest.held + hold(version, "refunds", later, _REPORTED_S.min()),
        accounting=accounting,
        summary=dict(counts),
    )


def _reports(manifest: Manifest, runs: list[Run]) -> pl.DataFrame:
    rows = pl.concat([ACTIONS.to_frame(), *(read_run(run, list(ACTIONS)) for run in runs)])
    ends = np.cumsum([0, *(source.lines for source in manifest.inputs)])
    lines = rows["input_row"].to_numpy() // manifest.spec.rows_per_line
    file = ends.searchsorted(lines) - 1
    return rows.with_columns(
        item="repeat_key",
        conversion_id="sale_id",
        logged_value="sale_value",
        reported_time_s="known_time_s",
        source=pl.Series([source.source for source in manifest.inputs])[file],
        line=lines - ends[file],
    ).select(_REPORT)


def _without_settled(version: NewVersion, manifest: Manifest, new: pl.DataFrame) -> pl.DataFrame:
    """An export may send old refunds again. Alike is as in staging/refunds.sql."""
    first_s = new.select(pl.min("logged_time_s").fill_null(manifest.complete_until)).item()
    by_click = pl.when(pl.col("conversion_id").is_null()).then("join_key")
    alike = [*map(pl.col, ("conversion_id", "item", "logged_time_s", "logged_value")), by_click]
    for name in manifest.refund_files_since(first_s)[:-1]:
        settled = read_stored(version, name, _REPORT).filter(
            pl.coalesce("conversion_id", "join_key").is_not_null()
        )
        new = new.join(settled, left_on=alike, right_on=alike, how="anti", nulls_equal=True)
    return new


def _match(
    engine: Engine, version: NewVersion, manifest: Manifest, reports: pl.DataFrame
) -> pl.DataFrame:
    spec, reach_s = manifest.spec, manifest.spec.label_window_s + _REACH_PAST_WINDOW_S
    engine.check_fit(len(reports), "refunds")
    first_s = reports.select(_REPORTED_S.min().fill_null(manifest.complete_until)).item() - reach_s
    parts = [part for part in manifest.parts if part.last_time_s >= first_s] or manifest.parts[-1:]
    query = render("staging/refund_sales", spec, stored=part_tables(version.path, parts))
    frames = {"refunds": reports, "sales": engine.query(query, spec, {"refunds": reports})}
    query = render("staging/refunds", spec, refunded=REFUNDED, rounding=_ROUNDING)
    return engine.query(query, spec, frames, reach_s=reach_s)


def _count(refunds: pl.DataFrame) -> Counter[str]:
    rows = {fate: refunds.filter(fate=fate)["input_row"].n_unique() for fate in _FATES}
    whole = {"refunded_conversions": int(refunds["is_whole"].sum())}
    return Counter({f"{fate}_refunds": count for fate, count in rows.items()} | whole)


def _write(version: NewVersion, manifest: Manifest, refunds: pl.DataFrame) -> Manifest:
    """A sale's refunds are added up, so they settle together."""
    files, settled_s = manifest.refund_files[:-1], list(manifest.refunds_settled_s)
    window_s = manifest.spec.label_window_s
    closed_s = manifest.complete_until - window_s
    last_s = pl.max("refund_time_s").over(pl.coalesce("click_id", -1 - pl.col("input_row")))
    is_settled = last_s.max().over("input_row") < closed_s
    settled = refunds.filter(is_settled)
    # Waiting until they span some time keeps the files few.
    if (settled["refund_time_s"] < closed_s - max(window_s, 7 * DAY_S)).any():
        files.append(version.settled_refunds_file())
        settled_s.append(closed_s)
        write_table(version.path_to_write(files[-1]), settled, _STORED)
        refunds = refunds.filter(~is_settled)
    files.append(version.table_file("refunds"))
    write_table(version.path_to_write(files[-1]), refunds, _STORED)
    return replace(manifest, refund_files=files, refunds_settled_s=settled_s)
