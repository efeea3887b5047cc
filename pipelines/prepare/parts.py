"""Writes one part: new clicks, stored ones whose outcomes have moved on, or both."""

import numpy as np
import polars as pl

from gdfm.data_contracts import columns
from gdfm.data_contracts.manifest import Held, Part
from gdfm.data_contracts.spec.model import VALUE, Spec
from gdfm.data_contracts.spec.naming import delay_name, logged_time_name, time_name
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import KeyRange, Run, read_range
from gdfm.pipelines.features.bins import Rule, binned_features
from gdfm.pipelines.prepare.files import write_table
from gdfm.pipelines.prepare.filing import known_by
from gdfm.pipelines.prepare.held import hold, read_stored
from gdfm.pipelines.prepare.planning import Plan
from gdfm.sql.loader import render


def new_clicks(
    spec: Spec, plan: Plan, runs: list[Run], histories: list[list[Run]]
) -> pl.DataFrame | None:
    """In the order of their ids."""
    if not plan.minutes:
        return None
    order = ["click_time_s", *spec.tie_break]
    clicks = read_range(runs, plan.minutes, order=order)
    for of_key in histories:
        clicks = clicks.hstack(read_range(of_key, plan.minutes, order=order).drop(order))
    return clicks


def gather_rows(
    engine: Engine,
    version: NewVersion,
    spec: Spec,
    plan: Plan,
    new: pl.DataFrame | None,
    updates: list[Run],
    bins: dict[str, Rule],
) -> pl.DataFrame:
    """The part's stored and `new` clicks, numbered and binned, with the times of their actions."""
    pieces = []
    if plan.stored:
        pieces.append(stored_rows(version, spec, plan, updates, None if plan.minutes else []))
    if new is not None:
        first_id = plan.first_click_id + plan.rows - len(new)
        click_id = pl.int_range(pl.len(), dtype=pl.Int64) + first_id
        pieces.append(
            new.with_columns(*binned_features(engine, new, spec, bins), click_id=click_id)
        )
    return pl.concat([piece.select(pieces[0].columns) for piece in pieces], how="vertical_relaxed")


def write_part(
    engine: Engine,
    version: NewVersion,
    spec: Spec,
    plan: Plan,
    rows: pl.DataFrame,
    until_s: int,
    complete_until: int,
) -> tuple[Part, list[Held]]:
    """Also returns the files of its clicks' actions that come after `until_s`."""
    timing, times = (
        rows.select("click_id", "click_time_s", *_action_columns(spec)),
        rows["click_time_s"],
    )
    action_times = [pl.col(time_name(action)) for action in spec.actions]
    awaited = timing.filter(pl.any_horizontal(time_s > until_s for time_s in action_times))
    due_s = pl.min_horizontal(time_s.filter(time_s > until_s).min() for time_s in action_times)
    held = hold(version, "outcomes", awaited.drop("click_time_s"), due_s, plan.first_click_id)

    clock = {"complete_until": complete_until, "last_s": times[-1]}
    known = {"numbered": known_by(spec, timing, until_s)}
    outcomes = engine.query(render("marts/outcomes", spec), spec, known, **clock)
    snapshots = engine.query(render("marts/snapshots", spec), spec, {"outcomes": outcomes}, **clock)
    tables = {
        "outcomes": (outcomes, columns.outcome_columns(spec)),
        "snapshots": (snapshots, columns.snapshot_columns(spec)),
    }
    if plan.minutes:
        tables["clicks"] = (rows, columns.click_columns(spec))

    # Pretraining shuffles by row groups. They end with each day, so that parts change no result.
    days = (times.to_numpy() - spec.valid_from_s) // DAY_S
    day, day_starts = int(days[0]), (np.flatnonzero(np.diff(days)) + 1).tolist()
    files = dict(plan.stored.files) if plan.stored else {}
    for table, (content, declared) in tables.items():
        files[table] = version.part_file(table, day, plan.first_click_id)
        write_table(version.path_to_write(files[table]), content, declared, day_starts)
    tally = outcomes.select(
        conversions=(pl.col("label") > 0).sum(),
        logged_conversions=pl.col("conversion_logged_time_s").count(),
        logged_actions=pl.sum_horizontal(pl.col(logged_time_name(a)).count() for a in spec.actions),
        open_clicks=pl.col("label").null_count(),
    ).row(0, named=True)
    if spec.has_value:
        values = outcomes.filter(pl.col("label") > 0)[VALUE]
        tally |= {"blank_values": values.null_count(), "zero_values": int((values == 0).sum())}
    return Part(day, plan.first_click_id, len(rows), times[0], times[-1], files, tally), held


def _action_columns(spec: Spec) -> list[str]:
    times = [name(action) for action in spec.actions for name in (time_name, logged_time_name)]
    return [*times, *["outcome_class"] * bool(spec.classes), *spec.sale_columns]


def stored_rows(
    version: NewVersion, spec: Spec, plan: Plan, updates: list[Run], names: list[str] | None
) -> pl.DataFrame:
    """These columns, or all, with the times of the actions: stored, held or newly matched."""
    part, needed = plan.stored, None if names is None else ["click_id", "click_time_s", *names]
    assert part
    rows, label = read_stored(version, part.files["clicks"], needed), pl.col("label")
    outcomes = read_stored(version, part.files["outcomes"]).with_columns(
        *((pl.col(delay_name(a)) + rows["click_time_s"]).alias(time_name(a)) for a in spec.actions),
        outcome_class=pl.when(label > 0).then(label),
    )
    actions = outcomes.select("click_id", *_action_columns(spec))
    news = [read_stored(version, held.file) for held in plan.held]
    if updates:
        ids = KeyRange(part.first_click_id, part.first_click_id + part.rows - 1, part.rows)
        news.append(read_range(updates, ids))
    for later in news:
        actions = actions.update(later.select(actions.columns), on="click_id")
    return rows.with_columns(actions.drop("click_id"))
