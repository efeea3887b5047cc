"""Works out the history of the new clicks, from each other and from the stored ones in reach."""

from functools import partial
from pathlib import Path

import polars as pl

from gdfm.data_contracts.manifest import Part
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.spec.naming import time_name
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
from gdfm.pipelines.features.history import happenings, history_of, parts_in_reach, read_past
from gdfm.pipelines.prepare.filing import Filed
from gdfm.pipelines.prepare.parts import stored_rows
from gdfm.pipelines.prepare.planning import Plan
from gdfm.pipelines.prepare.splitting import BY_MINUTE

# Clicks without a key have no history, so any shard can take them.
_BY_KEY = pl.coalesce("key", pl.col("input_row").hash()) % BUCKETS
_NARROW_ROWS = 4
"""So many of these rows take the memory of one of the log's."""
_FEW_KEYS = 2_000_000


@step(may_retry=True)
def make_histories(
    engine: Engine, version: NewVersion, spec: Spec, clicks: Filed, plans: list[Plan]
) -> list[list[Run]]:
    """For each of the spec's keys, the new clicks' inputs, filed by minute as the clicks are."""
    folder, runs = fresh_folder(engine.scratch / "history"), [r for r in clicks.runs if r.rows]
    if not runs:
        return []
    new = list(engine.map(partial(_file_new, spec, folder), runs))
    first_s, last_s = min(r.keys[0] for r in runs) * 60, max(r.keys[-1] for r in runs) * 60 + 60
    parts = parts_in_reach(spec, version.stored_parts, first_s, last_s)
    changing = {plan.first_click_id: plan for plan in plans}
    asked = (
        [_few_keys([by_key[place] for by_key in new]) for place in range(len(spec.history))]
        if parts
        else []
    )

    def file_stored(part: Part) -> list[Run]:
        if plan := changing.get(part.first_click_id):
            rows = stored_rows(version, spec, plan, clicks.updates, spec.history)
        else:
            rows = read_past(spec, part, version.path)
        return [
            _file_past(happenings(spec, rows, key), keys, folder / f"{part.first_click_id}.{n}.old")
            for n, (key, keys) in enumerate(zip(spec.history, asked, strict=True))
        ]

    filed = [*new, *engine.map(file_stored, parts)]
    return [
        _of_one_key(engine, spec, key, [by_key[place] for by_key in filed], folder / str(place))
        for place, key in enumerate(spec.history)
    ]


def _file_new(spec: Spec, folder: Path, run: Run) -> list[Run]:
    times = map(time_name, spec.actions)
    clicks = read_run(run, ["click_time_s", "input_row", *spec.history, *times])
    return [
        write_run(
            folder / f"{run.path.name}.{place}.new",
            happenings(spec, clicks, key).with_columns(clicks["input_row"]),
            _BY_KEY,
        )
        for place, key in enumerate(spec.history)
    ]


def _few_keys(runs: list[Run]) -> pl.Series | None:
    """An hour's clicks have the keys of few stored ones, and the others need no sorting."""
    if sum(run.rows for run in runs) > _FEW_KEYS:
        return None
    return pl.concat(read_run(run, ["key"]) for run in runs)["key"].drop_nulls().unique()


def _file_past(past: pl.DataFrame, keys: pl.Series | None, path: Path) -> Run:
    past = past.drop_nulls("key")
    if keys is not None:
        past = past.filter(pl.col("key").is_in(keys.implode()))
    return write_run(path, past.with_columns(input_row=pl.lit(None, pl.Int64)), _BY_KEY)


def _of_one_key(engine: Engine, spec: Spec, key: str, runs: list[Run], stem: Path) -> list[Run]:
    shards = plan_shards(engine, runs, f"clicks with one {key}", rows_in_one=_NARROW_ROWS)

    def of_shard(shard: KeyRange) -> Run:
        rows = read_range(runs, shard).with_columns(
            is_asked=pl.col("input_row").is_not_null(), happened=True
        )
        asked = rows.filter("is_asked").select("click_time_s", "input_row")
        inputs = asked.hstack(history_of(spec, key, rows))
        return write_run(stem.with_suffix(f".{shard.first}"), inputs, BY_MINUTE)

    histories = []
    with progress(f"History of {key}", len(shards), "shard") as advance:
        for run in engine.map(of_shard, shards):
            histories.append(run)
            advance(1)
    delete_runs(runs)
    return histories
