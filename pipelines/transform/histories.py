"""Works out the history of the clicks that enter, from all the clicks in reach."""

from pathlib import Path

import polars as pl

from gdfm.data_contracts.manifest import Manifest, Part
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.steps import step
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import (
    BUCKETS,
    KeyRange,
    Run,
    delete_runs,
    fresh_folder,
    plan_shards,
    read_range,
    read_run,
    write_run,
)
from gdfm.pipelines.features.history import (
    happenings,
    history_of,
    key_hashes,
    parts_in_reach,
    read_past,
)
from gdfm.pipelines.transform.parts import (
    CLICK_KEY,
    entering_clicks,
    in_time_order,
    part_actions,
    part_outcomes,
    stored_clicks,
)
from gdfm.pipelines.transform.planning import Moves, Plan
from gdfm.pipelines.transform.reports import by_minute

# Clicks without a key have no history, so any shard can take them.
_BY_KEY = pl.coalesce("key", pl.col("input_row").hash()) % BUCKETS
_NARROW_ROWS = 4
"""So many of these rows take the memory of one of the log's."""
_FEW_KEYS = 2_000_000


@step(may_retry=True)
def make_histories(
    engine: Engine, version: NewVersion, manifest: Manifest, moves: Moves, plans: list[Plan]
) -> list[list[Run]]:
    """Return for each of the spec's keys the entering clicks' inputs, by the minute."""
    spec, runs = manifest.spec, [run for run in moves.entering if run.rows]
    if not runs:
        return []
    folder, names = fresh_folder(engine.scratch / "history"), [*CLICK_KEY, *spec.history]
    first_s, last_s = min(r.keys[0] for r in runs) * 60, max(r.keys[-1] for r in runs) * 60 + 60
    in_reach = parts_in_reach(spec, manifest.parts, first_s, last_s)
    asked = [_few_keys(spec, runs, key) if in_reach else None for key in spec.history]

    def spill(clicks: pl.DataFrame, stem: str) -> list[Run]:
        """Only an entering click has its `input_row`."""
        runs = []
        for place, (key, keys) in enumerate(zip(spec.history, asked, strict=True)):
            rows = happenings(spec, clicks, key).with_columns(clicks["input_row"])
            matters = pl.col("key").is_not_null() if keys is None else pl.col("key").is_in(keys)
            rows = rows.filter(matters | pl.col("input_row").is_not_null())
            runs.append(write_run(folder / f"{stem}.{place}", rows, _BY_KEY))
        return runs

    def of_plan(plan: Plan) -> list[Run]:
        entering = entering_clicks(spec, plan, moves, names)
        clicks = in_time_order(stored_clicks(version, plan, moves, names)[0], entering)
        actions = part_actions(version, plan, moves, clicks)
        outcomes = part_outcomes(engine, manifest, clicks, actions)
        rows = pl.Series([], dtype=pl.Int64) if entering is None else entering["input_row"]
        own_row = pl.when(pl.col("input_row").is_in(rows.implode())).then("input_row")
        clicks = outcomes.with_columns(clicks.select(*spec.history, own_row))
        return spill(clicks, f"{plan.minutes.first}.planned")

    def of_part(part: Part) -> list[Run]:
        clicks = read_past(spec, part, version.path).with_columns(input_row=pl.lit(None, pl.Int64))
        return spill(clicks, f"{part.from_s}.stored")

    planned = [part for plan in plans for part in plan.stored]
    wanted = [p for p in plans if p.has_other_clicks or p.stored[0] in in_reach]
    filed = [
        *engine.map(of_plan, wanted),
        *engine.map(of_part, [part for part in in_reach if part not in planned]),
    ]
    return [
        _of_one_key(engine, spec, key, [by_key[place] for by_key in filed], folder / str(place))
        for place, key in enumerate(spec.history)
    ]


def _few_keys(spec: Spec, runs: list[Run], key: str) -> pl.Series | None:
    """An hour's clicks have the keys of few stored ones, and the others need no sorting."""
    if sum(run.rows for run in runs) > _FEW_KEYS:
        return None
    keys = pl.concat(read_run(run, [key]) for run in runs).to_series()
    return key_hashes(spec, keys).drop_nulls().unique().implode()


def _of_one_key(engine: Engine, spec: Spec, key: str, runs: list[Run], stem: Path) -> list[Run]:
    shards = plan_shards(engine, runs, f"clicks with one {key}", rows_in_one=_NARROW_ROWS)

    def of_shard(shard: KeyRange) -> Run:
        rows = read_range(runs, shard).with_columns(
            is_asked=pl.col("input_row").is_not_null(), happened=True
        )
        asked = rows.filter("is_asked").select("click_time_s", "input_row")
        inputs = asked.hstack(history_of(spec, key, rows))
        return write_run(stem.with_suffix(f".{shard.first}.done"), inputs, by_minute("clicks"))

    histories = []
    with progress(f"History of {key}", len(shards), "shard") as advance:
        for run in engine.map(of_shard, shards):
            histories.append(run)
            advance(1)
    delete_runs(runs)
    return histories
