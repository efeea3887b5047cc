"""Deduplicates actions by their conversion ids, also against those of earlier appends."""

from pathlib import Path

import polars as pl

from gdfm.data_contracts.spec.model import CONVERSION, Spec
from gdfm.data_contracts.store import NewVersion
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import KeyRange, Run, plan_shards, read_range, write_run
from gdfm.pipelines.prepare.filing import Filed
from gdfm.pipelines.prepare.held import hold, read_stored
from gdfm.pipelines.prepare.splitting import ACTIONS, BY_CLICK, BY_REPEAT
from gdfm.sql.loader import render

_KNOWN_S = pl.col("known_time_s")


def first_reports(engine: Engine, spec: Spec, actions: pl.DataFrame) -> pl.DataFrame:
    """Each action once: of the reports that share a conversion id, the first."""
    if not actions["repeat_key"].count():
        return actions
    return engine.query(render("staging/first_reports", spec), spec, {"actions": actions})


def deduplicate(
    engine: Engine, version: NewVersion, spec: Spec, runs: list[Run], until_s: int, folder: Path
) -> tuple[list[Run], Filed]:
    """The actions known by `until_s`, once each and by click, and the account of the others."""
    filed, known_ids = Filed(), []
    for number, held in enumerate(version.stored_held("ids")):
        ids = read_stored(version, held.file).with_columns(join_key="repeat_key")
        known_ids.append(write_run(folder / f"{number}.ids", ids, BY_REPEAT))
        if held.due_s > until_s:
            filed.held.append(held)

    def of_shard(shard: KeyRange) -> tuple[Run, Filed]:
        actions = read_range(runs, shard)
        due, later = actions.filter(until_s >= _KNOWN_S), actions.filter(until_s < _KNOWN_S)
        first = first_reports(engine, spec, due)
        if known_ids:
            first = first.join(read_range(known_ids, shard), "repeat_key", "anti")
        repeats = due.drop_nulls("repeat_key").join(first, ["input_row", "action"], "anti")
        result = count_unkept(spec, repeats.with_columns(fate=pl.lit("repeat")))
        result.add(count_unkept(spec, later.with_columns(fate=pl.lit("held_back"))))
        for_another_click = repeats.join(first, "repeat_key", "semi").join(
            first, ["repeat_key", "join_key"], "anti"
        )
        result.summary["reclaimed_conversions"] = len(for_another_click)

        # After W, a second report can no longer reach a click that the first could.
        forget_s = _KNOWN_S + spec.label_window_s
        recent = first.filter(forget_s > until_s).select("repeat_key", "known_time_s").drop_nulls()
        result.held += hold(version, "actions", later, _KNOWN_S.min())
        result.held += hold(version, "ids", recent, forget_s.max())
        return write_run(folder / f"{shard.first}.actions", first, BY_CLICK), result

    once = [write_run(folder / "no.actions", ACTIONS.to_frame(), BY_CLICK)]
    shards = plan_shards(engine, [*runs, *known_ids], "actions with one id") if runs else []
    for run, result in engine.map(of_shard, shards):
        once.append(run)
        filed.add(result)
    return once, filed


def count_unkept(spec: Spec, actions: pl.DataFrame) -> Filed:
    """The account of actions that no click keeps, by their `fate`."""
    filed, fates = Filed(), actions.filter(action=CONVERSION)["fate"]
    if spec.has_action_rows:
        filed.fates.update(dict(actions["fate"].value_counts().iter_rows()))
    filed.summary.update(
        repeated_conversions=int((fates == "repeat").sum()),
        unmatched_conversions=int((~fates.is_in(["repeat", "held_back"])).sum()),
    )
    if early := int((fates == "action_before_click").sum()):
        filed.summary["conversions_before_click"] = early
    return filed
