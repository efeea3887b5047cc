"""Derives and writes one part: its clicks, their actions, outcomes, snapshots and refunds."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
import polars as pl

from gdfm.data_contracts import columns
from gdfm.data_contracts.manifest import PART_TABLES, Manifest, Part, files_of
from gdfm.data_contracts.spec.model import CONVERSION, LOST, VALUE, Spec
from gdfm.data_contracts.spec.naming import delay_name, logged_time_name, time_name
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.models import open_models
from gdfm.pipelines.engine.ordering import in_order
from gdfm.pipelines.engine.spill import Run, read_range, rows_in
from gdfm.pipelines.engine.tables import read_table, with_declared_columns, write_table
from gdfm.pipelines.features.bins import binned_features
from gdfm.pipelines.transform.attribution import ACTION_KEY
from gdfm.pipelines.transform.planning import Moves, Plan
from gdfm.sql.loader import render

CLICK_KEY = ["click_id", "click_time_s", "input_row"]
_REFUND_FATES = ("counted", "capped", "late", "no_sale")


def entering_clicks(
    spec: Spec, plan: Plan, moves: Moves, names: list[str] | None = None
) -> pl.DataFrame | None:
    """Read the clicks that enter a part. Those that never had an id get the next, in time order."""
    if not rows_in(moves.entering, plan.minutes):
        return None
    order = ["click_time_s", *spec.tie_break]
    names = names and list(dict.fromkeys([*names, *order]))
    clicks = read_range(moves.entering, plan.minutes, names, order)
    if "click_id" not in clicks or not clicks["click_id"].count():
        return clicks.with_columns(
            click_id=pl.int_range(pl.len(), dtype=pl.Int64) + plan.next_click_id
        )
    next_id = pl.col("click_id").is_null().cum_sum().cast(pl.Int64) + plan.next_click_id - 1
    return clicks.with_columns(pl.col("click_id").fill_null(next_id))


def stored_clicks(
    version: NewVersion, plan: Plan, moves: Moves, names: list[str] | None = None
) -> tuple[pl.DataFrame | None, pl.DataFrame | None]:
    """Read the stored clicks of a part's time, as those that stay and those that leave."""
    if not plan.stored:
        return None, None
    files = files_of(plan.stored, "clicks")
    clicks = pl.concat(read_table(version.checked_path(name), names) for name in files)
    if not plan.has_other_clicks:
        return clicks, None
    clicks = clicks.filter(_is_within(plan, "click_time_s"))
    if not rows_in(moves.leaving, plan.minutes):
        return clicks, None
    leaving = read_range(moves.leaving, plan.minutes, ["input_row"])["input_row"]
    leaves = pl.col("input_row").is_in(leaving.implode())
    return clicks.filter(~leaves), clicks.filter(leaves)


def in_time_order(*pieces: pl.DataFrame | None) -> pl.DataFrame:
    clicks = pl.concat((piece for piece in pieces if piece is not None), how="diagonal_relaxed")
    return in_order(clicks, clicks.select("click_time_s", "click_id"))


def part_actions(
    version: NewVersion, plan: Plan, moves: Moves, clicks: pl.DataFrame
) -> pl.DataFrame:
    """Put the actions that were derived again in the place of a part's outdated ones."""
    pieces = [with_declared_columns(pl.DataFrame(), columns.ACTION_COLUMNS)]
    for name in files_of(plan.stored, "actions"):
        pieces.append(read_table(version.checked_path(name)).filter(_is_within(plan, "filed_s")))
    actions = pl.concat(pieces)
    if rows_in(moves.outdated, plan.minutes):
        actions = actions.join(read_range(moves.outdated, plan.minutes), ACTION_KEY, "anti")
    if rows_in(moves.actions, plan.minutes):
        ids = clicks.select("click_id", click_row="input_row")
        new = read_range(moves.actions, plan.minutes).join(ids, "click_row", "left")
        actions = pl.concat([actions, with_declared_columns(new, columns.ACTION_COLUMNS)])
        actions = actions.sort("filed_s", "input_row", "action", "join_key")
    return actions


def part_outcomes(
    engine: Engine, manifest: Manifest, clicks: pl.DataFrame, actions: pl.DataFrame | None
) -> pl.DataFrame:
    """Derive the outcomes. Without `actions`, the clicks hold the times of their own."""
    spec = manifest.spec
    times = [name(action) for action in spec.actions for name in (time_name, logged_time_name)]
    if actions is None:
        timed = clicks.select("click_id", "click_time_s", *times)
    else:
        frames = {"actions": actions}
        with open_models(engine, spec, frames, until_s=manifest.loads[-1].until_s) as models:
            first = models.fetch("marts/first_actions")
        timed = clicks.select("click_id", "click_time_s")
        timed = timed.join(first, "click_id", "left", maintain_order="left")
    needed = ["click_id", "click_time_s", *times, *["outcome_class"] * bool(spec.classes)]
    frames, until_s = {"timed_clicks": timed.select(needed)}, manifest.complete_until
    outcomes = engine.query(render("marts/outcomes", spec), spec, frames, complete_until=until_s)
    return outcomes.hstack(timed.drop(*needed, "outcome_class", strict=False))


def write_part(
    engine: Engine,
    version: NewVersion,
    manifest: Manifest,
    moves: Moves,
    histories: list[list[Run]],
    plan: Plan,
) -> tuple[Part, int]:
    """Write the files that change. Also count the clicks whose raw values were restated."""
    spec, has_reports = manifest.spec, manifest.has_reports
    clicks, restated = _part_clicks(engine, version, manifest, moves, histories, plan)
    times_s = clicks["click_time_s"]

    # Pretraining shuffles by row groups. They end with each day, so that parts change no result.
    days = (times_s.to_numpy() - spec.valid_from_s) // DAY_S
    day, day_starts = int(days[0]), (np.flatnonzero(np.diff(days)) + 1).tolist()
    files = {} if plan.has_other_clicks else dict(plan.stored[0].files)

    def write(table: str, rows: pl.DataFrame, declared: list[columns.Column]) -> None:
        files[table] = version.part_file(table, day, times_s[0])
        breaks = day_starts if table in PART_TABLES else []
        write_table(version.path_to_write(files[table]), rows, declared, breaks)

    if plan.has_other_clicks:
        of_clicks = columns.click_report_columns if has_reports else columns.click_columns
        write("clicks", clicks.with_columns(_fate=pl.lit("click")), of_clicks(spec))
    actions = None
    if has_reports:
        clicks = clicks.select(CLICK_KEY)  # which frees the rest
        actions = part_actions(version, plan, moves, clicks)
    outcomes = part_outcomes(engine, manifest, clicks, actions)
    of_outcomes = columns.report_outcome_columns if has_reports else columns.outcome_columns
    write("outcomes", outcomes, of_outcomes(spec))
    clock = {"complete_until": manifest.complete_until, "last_s": times_s[-1]}
    snapshots = engine.query(render("marts/snapshots", spec), spec, {"outcomes": outcomes}, **clock)
    write("snapshots", snapshots, columns.snapshot_columns(spec))

    tally, accounting, money = _tally(spec, outcomes), {"click": len(clicks)}, dict[str, float]()
    if actions is not None:
        if plan.has_other_clicks or rows_in([*moves.actions, *moves.outdated], plan.minutes):
            write("actions", actions, columns.ACTION_COLUMNS)
        more_tally, more_accounting, money = _derive_money(engine, manifest, actions, write)
        tally, accounting = tally | more_tally, accounting | more_accounting
    elif spec.has_action_rows:
        accounting["action"] = tally["logged_actions"]
    known_s = None if actions is None else actions["known_time_s"].max()
    part = Part(day, len(clicks), times_s[0], times_s[-1], files, tally, accounting)
    from_s = plan.minutes.first * 60
    return replace(part, from_s=from_s, money=money, last_known_s=cast(int, known_s or 0)), restated


def _part_clicks(
    engine: Engine,
    version: NewVersion,
    manifest: Manifest,
    moves: Moves,
    histories: list[list[Run]],
    plan: Plan,
) -> tuple[pl.DataFrame, int]:
    """Return a part's clicks, or only their keys if none moves, and how many were restated."""
    entering = entering_clicks(manifest.spec, plan, moves)
    names = None if plan.has_other_clicks else CLICK_KEY
    staying, leaving = stored_clicks(version, plan, moves, names)
    if entering is not None:
        entering = _binned(engine, manifest, plan, entering, histories)
    return in_time_order(staying, entering), _count_restated(manifest.spec, leaving, entering)


def _is_within(plan: Plan, time: str) -> pl.Expr:
    return (pl.col(time) // 60).is_between(plan.minutes.first, plan.minutes.last)


def _binned(
    engine: Engine, manifest: Manifest, plan: Plan, clicks: pl.DataFrame, histories: list[list[Run]]
) -> pl.DataFrame:
    """Add the bins. A click that has had any keeps them, since it may lack their raw values."""
    spec, order = manifest.spec, ["click_time_s", "input_row"]
    for of_key in histories:
        clicks = clicks.hstack(read_range(of_key, plan.minutes, order=order).drop(order))
    bins = binned_features(engine, clicks, spec, manifest.bins)
    return clicks.with_columns(
        pl.coalesce(feature.name, new) if feature.name in clicks else new
        for feature, new in zip(spec.features, bins, strict=True)
    )


def _tally(spec: Spec, outcomes: pl.DataFrame) -> dict[str, int]:
    tally = outcomes.select(
        conversions=(pl.col("label") > 0).sum(),
        logged_conversions=pl.col("conversion_logged_time_s").count(),
        logged_actions=pl.sum_horizontal(pl.col(logged_time_name(a)).count() for a in spec.actions),
        open_clicks=pl.col("label").null_count(),
    ).row(0, named=True)
    if spec.has_lost:  # its label waits for the end of W, since it may be reopened
        lost = outcomes.filter(pl.col(delay_name(LOST)).is_not_null())
        tally["open_clicks"] -= lost["label"].null_count()
        tally["lost_leads"] = lost[delay_name(CONVERSION)].null_count()
    if withdrawn := outcomes.get_column("conversion_withdrawn_time_s", default=pl.Series()).count():
        tally["withdrawn_conversions"] = withdrawn
    if spec.has_value:
        values = outcomes.filter(pl.col("label") > 0)[VALUE]
        tally |= {"blank_values": values.null_count(), "zero_values": int((values == 0).sum())}
    return tally


def _derive_money(
    engine: Engine,
    manifest: Manifest,
    actions: pl.DataFrame,
    write: Callable[[str, pl.DataFrame, list[columns.Column]], None],
) -> tuple[dict[str, int], dict[str, int], dict[str, float]]:
    """Write the refunds, and return the actions' share of the summary, accounting and money."""
    spec = manifest.spec
    with open_models(engine, spec, {"actions": actions}) as models:
        counts = models.fetch("marts/action_counts").sort("name")
        money = dict(models.fetch("marts/money_by_fate").rows()) if spec.has_value else {}
        refunds = models.fetch("marts/refunds") if spec.has_refunds else None
    tally, accounting = (
        dict(
            counts.filter(section=name)
            .group_by("name", maintain_order=True)
            .agg(pl.sum("n"))
            .rows()
        )
        for name in ("summary", "accounting")
    )
    if refunds is not None:
        write("refunds", _with_sources(manifest, refunds), columns.STORED_REFUND_COLUMNS)
        tally["refunded_conversions"] = int(refunds["is_whole"].sum())
        for fate in _REFUND_FATES:
            tally[f"{fate}_refunds"] = refunds.filter(fate=fate)["input_row"].n_unique()
    return tally, accounting, money


def _with_sources(manifest: Manifest, rows: pl.DataFrame) -> pl.DataFrame:
    ends = np.cumsum([0, *(source.lines for source in manifest.inputs)])
    lines = rows["input_row"].to_numpy() // manifest.spec.rows_per_line
    file = ends.searchsorted(lines) - 1
    sources = pl.Series([source.source for source in manifest.inputs])
    return rows.with_columns(source=sources[file], line=lines - ends[file])


def _count_restated(spec: Spec, leaving: pl.DataFrame | None, entering: pl.DataFrame | None) -> int:
    if leaving is None or entering is None:
        return 0
    names = ["click_id", "click_time_s", *spec.click_inputs]
    again = entering.select(names).join(leaving, "click_id", "semi")
    return len(again.join(leaving.select(names), names, "anti", nulls_equal=True))
