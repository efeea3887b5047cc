"""Removes repeats and gives each action to its click, which may be new or stored and still open."""

from pathlib import Path

import polars as pl

from gdfm.data_contracts.columns import logged_time_name, time_name
from gdfm.data_contracts.manifest import HeldKind, Part
from gdfm.data_contracts.spec.model import CONVERSION, Spec
from gdfm.data_contracts.support.progress import progress
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import KeyRange, Run, fresh_folder, read_range, write_run
from gdfm.pipelines.prepare.clicks import Spilled, hold_back_clicks, plan_shards, spill_clicks
from gdfm.pipelines.prepare.held import earlier_held, hold, read_held
from gdfm.pipelines.prepare.job import Job
from gdfm.pipelines.prepare.unmatched import (
    ACTIONS,
    BY_CLICK,
    BY_REPEAT,
    Unmatched,
    spill_by_click,
)
from gdfm.sql.loader import part_tables, render, run

_KEYS = ["join_key", "click_time_s", "input_row"]
_ID_OFFSET = 2**62
"""A stored click's `input_row` is its id less this, which puts it before every new row."""


def match_actions(job: Job, unmatched: Unmatched) -> Spilled:
    spec, folder = job.spec, fresh_folder(job.engine.scratch / "clicks")
    total = Spilled(fates=unmatched.fates.copy())
    clicks = [*_released(job, "clicks", folder, total), *unmatched.clicks]
    if not spec.click_key:

        def spill(run: Run) -> Spilled:
            return spill_clicks(
                job, read_range([run], KeyRange(0, 0, 0)), folder / f"{run.path.name}.known"
            )

        for spilled in job.engine.map(spill, clicks):
            total.add(spilled)
        return total

    actions = [*_released(job, "actions", folder, total), *unmatched.actions]
    actions, stored = _known_once(job, actions, folder, total), _open_clicks(job, folder)
    shards = plan_shards(job, [*clicks, *stored, *actions], "rows with one id")

    def match_shard(shard: KeyRange) -> Spilled:
        spilled = Spilled()
        old = read_range(stored, shard) if stored else None
        keys = [] if old is None else [old.select(_KEYS)]
        if clicks:
            due = hold_back_clicks(job, read_range(clicks, shard), spilled)
            distinct = distinct_clicks(spec, due, old)
            new = distinct.filter(pl.col("click_time_s") > job.closed_until_s)
            spilled.fates.update(
                repeat=len(due) - len(distinct), late_click=len(distinct) - len(new)
            )
            keys.append(new.select(_KEYS))
        matched = match(
            job.engine, spec, pl.concat(keys or [_no_keys()]), read_range(actions, shard)
        )
        if job.previous:
            matched = _update_stored(job, old, matched, folder / f"{shard.first}.updates", spilled)
        if clicks:
            spilled.add(
                spill_clicks(job, attach(spec, new, matched), folder / f"{shard.first}.known")
            )
        _count_lost(spec, matched.filter(pl.col("fate") != "action"), spilled)
        return spilled

    with progress("Matching actions", len(shards), "shard") as advance:
        for spilled in job.engine.map(match_shard, shards):
            total.add(spilled)
            advance(1)
    return total


def match(engine: Engine, spec: Spec, clicks: pl.DataFrame, actions: pl.DataFrame) -> pl.DataFrame:
    """The actions, each with its `fate` and the `click_row` that it goes to."""
    return engine.query("staging/match", spec, {"clicks": clicks.select(_KEYS), "actions": actions})


def attach(spec: Spec, clicks: pl.DataFrame, matched: pl.DataFrame) -> pl.DataFrame:
    for action in spec.actions:
        columns = {"known_time_s": time_name(action), "logged_time_s": logged_time_name(action)}
        columns |= {"outcome_class": "outcome_class"} if action == CONVERSION else {}
        own = matched.filter(fate="action", action=action).select(*columns, input_row="click_row")
        clicks = clicks.join(own.rename(columns), on="input_row", how="left")
    return clicks.drop("join_key", strict=False)


def distinct_clicks(
    spec: Spec, clicks: pl.DataFrame, stored: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Each view in an event log is a click. Elsewhere an id is one click, its earliest row."""
    if spec.shape == "events":
        return clicks
    first = clicks.sort("click_time_s", "input_row").unique("join_key", keep="first")
    return first if stored is None else first.join(stored.select("join_key"), "join_key", "anti")


def _no_keys() -> pl.DataFrame:
    return pl.DataFrame(schema=dict(zip(_KEYS, (pl.String, pl.Int64, pl.Int64), strict=True)))


def _released(job: Job, kind: HeldKind, folder: Path, total: Spilled) -> list[Run]:
    """The held files of which something is due. Their other rows will be held again."""
    runs = []
    for number, held in enumerate(earlier_held(job, kind)):
        if held.due_s > job.until_s:
            total.held.append(held)
            total.last_click_s = max(total.last_click_s, held.due_s if kind == "clicks" else -1)
            continue
        rows, path = read_held(job, held), folder / f"held-{number}.{kind}"
        runs.append(
            spill_by_click(job.spec, rows, path)
            if kind == "clicks"
            else write_run(path, rows, BY_REPEAT)
        )
        total.fates["held_back"] -= held.rows * (kind == "clicks" or job.spec.has_action_rows)
    return runs


def _open_clicks(job: Job, folder: Path) -> list[Run]:
    """The keys of the stored clicks that an action can still reach, and the actions they have."""

    def spill(part: Part) -> Run:
        stored = part_tables(job.locate, [part])
        with job.engine.cursor() as cursor:
            query = render("staging/open_clicks", job.spec, stored=stored)
            rows = run(
                cursor, query, job.spec, closed_until_s=job.closed_until_s, id_offset=_ID_OFFSET
            ).pl()
        return write_run(folder / f"{part.first_click_id}.open", rows, BY_CLICK)

    return list(job.engine.map(spill, job.open_parts))


def _update_stored(
    job: Job, old: pl.DataFrame | None, matched: pl.DataFrame, path: Path, spilled: Spilled
) -> pl.DataFrame:
    """File the actions of stored clicks by click id. Returns `matched` with an append's fates."""
    fate, row = pl.col("fate"), pl.col("click_row")
    matched = matched.with_columns(fate.replace("action_without_click", "late_action"))
    if old is None:
        return matched
    for action in job.spec.actions:
        has_one = old.filter(pl.col(logged_time_name(action)).is_not_null())["input_row"]
        is_again = (pl.col("action") == action) & row.is_in(has_one.implode())
        matched = matched.with_columns(
            fate=pl.when(is_again).then(pl.lit("repeat")).otherwise(fate)
        )
    taken = matched.filter(row < 0, fate="action")
    updates = attach(job.spec, taken.select(input_row=row.unique()), taken)
    updates = updates.with_columns(click_id=pl.col("input_row") + _ID_OFFSET).drop("input_row")
    spilled.updates.append(write_run(path, updates, pl.col("click_id")))
    spilled.fates["action"] += len(taken) * job.spec.has_action_rows
    return matched


def _known_once(job: Job, runs: list[Run], folder: Path, total: Spilled) -> list[Run]:
    """The actions known by now, without repeats, and filed by their clicks' keys."""
    once = [write_run(folder / "no.actions", ACTIONS.to_frame(), BY_CLICK)]
    known_s, by_id = pl.col("known_time_s"), []
    for number, held in enumerate(earlier_held(job, "ids")):
        rows = read_held(job, held).with_columns(join_key="repeat_key")
        by_id.append(write_run(folder / f"{number}.ids", rows, BY_REPEAT))
        total.held += [held] * (held.due_s > job.until_s)
    for shard in plan_shards(job, [*runs, *by_id], "actions with one id") if runs else []:
        actions = read_range(runs, shard)
        total.held += hold(job, "actions", actions.filter(known_s > job.until_s), known_s.min())
        first = job.query(
            "staging/first_reports", {"actions": actions.filter(known_s <= job.until_s)}
        )
        if by_id:
            first = first.join(read_range(by_id, shard), "repeat_key", "anti")
        once.append(write_run(folder / f"{shard.first}.actions", first, BY_CLICK))

        # After W, a second report can no longer reach a click that the first could.
        forget_s = known_s + job.spec.label_window_s
        recent = first.filter(forget_s > job.until_s).select("repeat_key", "known_time_s")
        total.held += hold(job, "ids", recent.drop_nulls(), forget_s.max())
        others = actions.join(first, on=["input_row", "action"], how="anti")
        elsewhere = others.join(first, "repeat_key", "semi").join(
            first, ["repeat_key", "join_key"], "anti"
        )
        total.summary["reclaimed_conversions"] += len(elsewhere.filter(known_s <= job.until_s))
        fate = pl.when(known_s <= job.until_s).then(pl.lit("repeat")).otherwise(pl.lit("held_back"))
        _count_lost(job.spec, others.with_columns(fate=fate), total)
    return once


def _count_lost(spec: Spec, actions: pl.DataFrame, spilled: Spilled) -> None:
    """Count the actions that no click keeps."""
    if spec.has_action_rows:
        spilled.fates.update(dict(actions["fate"].value_counts().iter_rows()))
    fates = actions.filter(action=CONVERSION)["fate"]
    spilled.summary.update(
        repeated_conversions=int((fates == "repeat").sum()),
        unmatched_conversions=int((~fates.is_in(["repeat", "held_back"])).sum()),
    )
