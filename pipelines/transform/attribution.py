"""Runs the models from reports to attributed actions, a shard at a time.

The first round needs all the reports of an order together, and the second all of a click key.
With a `user_alias`, `aliases.py` comes between them.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl

from gdfm.data_contracts.columns import ACTION_COLUMNS
from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import ORDER_ID, Spec
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.times import END_OF_TIME_S
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.models import Models, open_models
from gdfm.pipelines.engine.spill import KeyRange, Run, plan_shards, read_range, write_run
from gdfm.pipelines.engine.tables import with_declared_columns
from gdfm.pipelines.ingest.reports import as_action_reports, as_click_reports
from gdfm.pipelines.transform.aliases import (
    NO_TIED_CLICKS,
    OF_CLICK_FATES,
    build_tied_clicks,
    find_tied_clicks,
)
from gdfm.pipelines.transform.reports import by_minute, input_tables
from gdfm.pipelines.transform.touched import BY_KEY, Touched

BY_FILING = pl.col("filed_s") // 60
ACTION_KEY = ["action", "input_row", "join_key"]
NO_KEYS = pl.DataFrame(schema={"join_key": pl.String, "from_s": pl.Int64})
_CROWD = 20
"""So many click times under one id are no repeats of one click."""


@dataclass
class Attributed:
    """What the models made of the touched reports, in scratch files by the minute."""

    new_fates: list[Run] = field(default_factory=list)
    """The new click reports that are no clicks, or that take over a click's id."""
    stored_fates: list[Run] = field(default_factory=list)
    """The click reports in `reports/` whose fate has changed."""
    leaving: list[Run] = field(default_factory=list)
    """The clicks in the parts that are clicks no longer."""
    actions: list[Run] = field(default_factory=list)
    outdated: list[Run] = field(default_factory=list)
    """The `ACTION_KEY` of the stored actions that those replace."""
    changes: Counter[str] = field(default_factory=Counter)
    crowds: Counter[str] = field(default_factory=Counter)
    """The click ids that many clicks share."""

    def add(self, other: "Attributed") -> None:
        for name in ("new_fates", "stored_fates", "leaving", "actions", "outdated"):
            getattr(self, name).extend(run for run in getattr(other, name) if run.rows)
        self.changes.update(other.changes)
        self.crowds.update(other.crowds)


def attribute(
    engine: Engine, version: NewVersion, manifest: Manifest, touched: Touched, folder: Path
) -> Attributed:
    spec, inputs = manifest.spec, input_tables(version, manifest)
    values = {"until_s": manifest.loads[-1].until_s, "touches_all": not manifest.parts}
    models_of = partial(open_models, engine, spec, **values)
    no_reports = as_action_reports(pl.DataFrame())
    no_clicks = staged_clicks(engine, spec, as_click_reports(spec, pl.DataFrame()))
    no_actions = with_declared_columns(pl.DataFrame(), ACTION_COLUMNS)

    def of_orders(shard: KeyRange) -> Run:
        reports = read_range(touched.actions, shard) if shard.rows else no_reports
        with models_of({"action_reports": reports, **inputs}) as models:
            latest = latest_actions(models, spec)
            _check_no_tie(models, manifest)
        return write_run(folder / f"{shard.first}.latest", latest, BY_KEY)

    shards = plan_shards(engine, touched.actions, "reports of one order") or [KeyRange(0, 0, 0)]
    latest = list(engine.map(of_orders, shards))

    def clicks_of(shard: KeyRange) -> dict[str, pl.DataFrame]:
        return {
            "staged_clicks": _read(touched.clicks, shard, no_clicks),
            "touched": _read(touched.keys, shard, NO_KEYS),
            **inputs,
        }

    def of_clicks(shard: KeyRange) -> Run:
        with models_of(clicks_of(shard)) as models:
            fates = models.fetch("marts/click_fates").select(OF_CLICK_FATES)
        return write_run(folder / f"{shard.first}.fates", fates, BY_KEY)

    tied: list[Run] = []
    if spec.user_alias:
        shards = plan_shards(engine, touched.clicks, "rows with one id") or [KeyRange(0, 0, 0)]
        fates = list(engine.map(of_clicks, shards))
        tied = find_tied_clicks(engine, version, manifest, latest, fates, folder)

    def of_keys(shard: KeyRange) -> Attributed:
        frames = clicks_of(shard) | {
            "latest_actions": read_range(latest, shard),
            "old_actions": _read(touched.outdated, shard, no_actions),
        }
        if spec.user_alias:
            frames["tied_clicks"] = _read(tied, shard, NO_TIED_CLICKS)
        with models_of(frames) as models:
            models.build("marts/click_fates")
            build_attributed_actions(models, spec)
            return _results(models, spec, frames["old_actions"], folder / str(shard.first))

    runs, total = [*touched.clicks, *latest, *touched.outdated], Attributed()
    shards = plan_shards(engine, runs, "rows with one id")
    with progress("Matching actions", len(shards), "shard") as advance:
        for attributed in engine.map(of_keys, shards):
            total.add(attributed)
            advance(1)
    return total


def attribute_in_memory(
    engine: Engine, spec: Spec, clicks: pl.DataFrame, actions: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the clicks' `input_row` and time, and the attributed actions, of one unknown file."""
    inputs = input_tables(None, Manifest("", spec, ""))
    frames = {"action_reports": actions, **inputs}
    with open_models(engine, spec, frames, until_s=END_OF_TIME_S) as models:
        frames = frames | {"latest_actions": latest_actions(models, spec)}
    frames |= {"staged_clicks": staged_clicks(engine, spec, clicks), "touched": NO_KEYS}
    with open_models(engine, spec, frames, until_s=END_OF_TIME_S) as models:
        models.build("marts/click_fates")
        if spec.user_alias:
            build_tied_clicks(models, spec)
        build_attributed_actions(models, spec)
        kept = models.query("select input_row, click_time_s from click_fates where fate = 'click'")
        return kept.sort("input_row"), models.query("from attributed_actions")


def staged_clicks(engine: Engine, spec: Spec, reports: pl.DataFrame) -> pl.DataFrame:
    with open_models(engine, spec, {"click_reports": reports}) as models:
        return models.fetch("staging/staged_clicks")


def latest_actions(models: Models, spec: Spec) -> pl.DataFrame:
    """Take the tables `action_reports` and `inputs` to each action once, as last reported."""
    models.build("staging/staged_actions")
    models.build("marts/compound_orders")
    models.build("marts/order_lines")
    names = ["marts/lone_actions", "marts/latest_actions"]
    if spec.has_refunds:
        names.append("marts/latest_refunds")
    return pl.concat(map(models.fetch, names), how="diagonal_relaxed")


def build_attributed_actions(models: Models, spec: Spec) -> None:
    """Take `click_fates`, `latest_actions` and any `tied_clicks` to `attributed_actions`."""
    models.build("marts/distinct_actions")
    models.build("marts/attributed_actions")
    if spec.has_refunds:
        models.insert("attributed_actions", models.fetch("marts/attributed_refunds"))


def _read(runs: list[Run], shard: KeyRange, nothing: pl.DataFrame) -> pl.DataFrame:
    return read_range(runs, shard) if runs else nothing


def _results(models: Models, spec: Spec, old: pl.DataFrame, stem: Path) -> Attributed:
    models.build("changes/new_actions")
    actions = models.query("from new_actions")
    fates, stored_fate = models.fetch("changes/changed_fates"), pl.col("stored_fate")

    def spill(name: str, rows: pl.DataFrame, key: pl.Expr) -> list[Run]:
        return [write_run(stem.with_suffix(f".{name}"), rows, key)]

    minute = by_minute("clicks")
    attributed = Attributed(
        spill("new", fates.filter(stored_fate.is_null()), minute),
        spill("stored", fates.filter(stored_fate != "click"), minute),
        spill("leaving", fates.filter(stored_fate == "click"), minute),
        spill("actions", actions.drop("order_key"), BY_FILING),
        spill("outdated", old.select("filed_s", *ACTION_KEY), BY_FILING),
    )
    attributed.changes.update(models.fetch("changes/change_counts").row(0, named=True))
    if spec.has_click_ids and len(fates) >= _CROWD - 1:
        crowds = models.fetch("checks/shared_click_ids").filter(pl.col("times") >= _CROWD)
        attributed.crowds.update(dict(crowds.iter_rows()))
    return attributed


def _check_no_tie(models: Models, manifest: Manifest) -> None:
    """Refuse two rows of one order and one time that differ in amount."""
    ties = models.query("select min(tied_rows) from order_lines").item()
    if ties is None:
        return
    spec, ((source, first), (_, second)) = manifest.spec, map(manifest.place_of, ties)
    other_orders = "" if spec.reads(ORDER_ID) else ", and if they are two orders, `conversion_id`"
    raise GdfmError(
        f"Lines {first:,} and {second:,} of {source} report one order at one time, with different "
        "amounts.\nIf they are its lines, name the column that tells them apart in the spec's "
        f"`conversion_line`. If one corrects the other, give `updated_time`{other_orders}."
    )
