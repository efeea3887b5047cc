"""Gives each action to its click, which may be new, or stored and still open."""

from pathlib import Path

import polars as pl

from gdfm.data_contracts.manifest import Part
from gdfm.data_contracts.spec.model import CONVERSION, Spec
from gdfm.data_contracts.spec.naming import logged_time_name, time_name
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.progress import progress
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import KeyRange, Run, plan_shards, read_range, write_run
from gdfm.pipelines.prepare.filing import Filed, file_clicks, hold_back_clicks, release_held
from gdfm.pipelines.prepare.repeats import count_unkept, deduplicate
from gdfm.pipelines.prepare.settling_times import after_first_clicks
from gdfm.pipelines.prepare.splitting import BY_CLICK, BY_REPEAT, SALE_NAMES
from gdfm.sql.loader import part_tables, render

_KEYS = pl.Schema({"join_key": pl.String(), "click_time_s": pl.Int64(), "input_row": pl.Int64()})
_CROWD = 20
"""So many click times under one id are no repeats of one click."""
_ID_OFFSET = 2**62
"""A stored click's `input_row` is its id less this, which puts it before every new row."""


def match_actions(
    engine: Engine,
    version: NewVersion,
    spec: Spec,
    clicks: list[Run],
    actions: list[Run],
    until_s: int,
    folder: Path,
) -> Filed:
    held_clicks, total = release_held(version, spec, "clicks", until_s, BY_CLICK, folder)
    held_actions, still_held = release_held(version, spec, "actions", until_s, BY_REPEAT, folder)
    clicks = held_clicks + clicks
    actions, repeats = deduplicate(engine, version, spec, held_actions + actions, until_s, folder)
    total.add(still_held)
    total.add(repeats)
    stored = _open_clicks(engine, version, spec, folder)
    shards = plan_shards(engine, [*clicks, *stored, *actions], "rows with one id")

    def match_shard(shard: KeyRange) -> Filed:
        filed, keys = Filed(), [_KEYS.to_frame()]
        old = read_range(stored, shard) if stored else None
        if old is not None:
            keys.append(old.select(*_KEYS))
        if clicks:
            due, filed = hold_back_clicks(version, read_range(clicks, shard), until_s)
            distinct = distinct_clicks(spec, due, old)
            new = distinct.filter(pl.col("click_time_s") > version.closed_until_s)
            filed.fates.update(repeat=len(due) - len(distinct), late_click=len(distinct) - len(new))
            keys.append(new.select(*_KEYS))
            if len(due) - len(distinct) >= _CROWD:
                filed.crowds.update(_crowds(due))
        known = pl.concat(keys)
        its_actions = after_first_clicks(read_range(actions, shard), known, until_s)
        matched = match(engine, spec, known, its_actions)
        if version.previous:
            matched = matched.with_columns(
                pl.col("fate").replace("action_without_click", "late_action")
            )
        if old is not None:
            matched = _marking_repeats(spec, matched, old)
            filed.add(_file_updates(spec, matched, folder / f"{shard.first}.updates"))
        if clicks:
            finished = attach(spec, new, matched)
            filed.add(file_clicks(version, spec, finished, until_s, folder / f"{shard.first}.due"))
        filed.add(count_unkept(spec, matched.filter(pl.col("fate") != "action")))
        if spec.has_value and spec.has_action_rows:
            further = matched.filter(pl.col("sale_value") > 0, fate="repeat")
            filed.summary["further_orders"] = len(further)
        return filed

    with progress("Matching actions", len(shards), "shard") as advance:
        for filed in engine.map(match_shard, shards):
            total.add(filed)
            advance(1)
    return total


def match(engine: Engine, spec: Spec, clicks: pl.DataFrame, actions: pl.DataFrame) -> pl.DataFrame:
    """The actions, each with its `fate` and the `click_row` that it goes to."""
    frames = {"clicks": clicks.select(*_KEYS), "actions": actions}
    return engine.query(render("staging/match", spec), spec, frames)


def attach(spec: Spec, clicks: pl.DataFrame, matched: pl.DataFrame) -> pl.DataFrame:
    """The clicks, with the times of the actions that `match` gave them."""
    clicks = clicks.drop("join_key", strict=False)
    for action in spec.actions:
        columns = {"known_time_s": time_name(action), "logged_time_s": logged_time_name(action)}
        if action == CONVERSION and spec.classes:
            columns["outcome_class"] = "outcome_class"
        if action == CONVERSION:
            columns |= {SALE_NAMES[name]: name for name in spec.sale_columns}
        own = matched.filter(fate="action", action=action).select(*columns, input_row="click_row")
        clicks = clicks.join(own.rename(columns), on="input_row", how="left")
    return clicks


def distinct_clicks(
    spec: Spec, clicks: pl.DataFrame, stored: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Each view in an event log is a click. Elsewhere an id is one click, its earliest row."""
    if spec.shape == "events":
        return clicks
    first = clicks
    if clicks["join_key"].n_unique() < len(clicks):
        first = clicks.sort("click_time_s", "input_row").unique("join_key", keep="first")
    return first if stored is None else first.join(stored.select("join_key"), "join_key", "anti")


def _crowds(clicks: pl.DataFrame) -> dict[str, int]:
    times = clicks.group_by("join_key").agg(times=pl.n_unique("click_time_s"))
    return dict(times.filter(pl.col("times") >= _CROWD).top_k(5, by="times").iter_rows())


def _open_clicks(engine: Engine, version: NewVersion, spec: Spec, folder: Path) -> list[Run]:
    """The keys of the stored clicks that an action can still reach, and the actions they have."""

    def spill(part: Part) -> Run:
        query = render("staging/open_clicks", spec, stored=part_tables(version.path, [part]))
        rows = engine.query(
            query, spec, {}, closed_until_s=version.closed_until_s, id_offset=_ID_OFFSET
        )
        return write_run(folder / f"{part.first_click_id}.open", rows, BY_CLICK)

    return list(engine.map(spill, version.open_parts))


def _marking_repeats(spec: Spec, matched: pl.DataFrame, old: pl.DataFrame) -> pl.DataFrame:
    """An action is a repeat if its stored click has one of that kind already."""
    for action in spec.actions:
        has_one = old.drop_nulls(logged_time_name(action))["input_row"]
        is_again = (pl.col("action") == action) & pl.col("click_row").is_in(has_one.implode())
        matched = matched.with_columns(
            fate=pl.when(is_again).then(pl.lit("repeat")).otherwise("fate")
        )
    return matched


def _file_updates(spec: Spec, matched: pl.DataFrame, path: Path) -> Filed:
    """Files the new actions of stored clicks by click id."""
    taken = matched.filter(pl.col("click_row") < 0, fate="action")
    updates = attach(spec, taken.select(input_row=pl.col("click_row").unique()), taken)
    updates = updates.with_columns(click_id=pl.col("input_row") + _ID_OFFSET).drop("input_row")
    filed = Filed(updates=[write_run(path, updates, pl.col("click_id"))])
    if spec.has_action_rows:
        filed.fates["action"] = len(taken)
    return filed
