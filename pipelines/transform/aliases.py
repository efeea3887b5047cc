"""Finds the clicks that actions reach through the spec's `user_alias`.

An account's users lie in different shards, so this runs over all of them at once, in tables that
spill to disk. Each action then weighs what was found against the clicks of its own key.
"""

from pathlib import Path

import polars as pl

from gdfm.data_contracts.columns import ACTION_REPORT_COLUMNS, click_report_columns
from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import NewVersion
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.models import Models, open_models
from gdfm.pipelines.engine.spill import Run, delete_runs, read_run, write_run
from gdfm.pipelines.transform.reports import input_tables, stored_files
from gdfm.pipelines.transform.touched import BY_KEY

NO_TIED_CLICKS = pl.DataFrame(
    schema=dict.fromkeys(["action", "order_key", "join_key"], pl.String)
    | dict.fromkeys(["click_row", "click_time_s", "closes_s", "known_time_s", "load"], pl.Int64)
)
OF_CLICK_FATES = ["join_key", "click_time_s", "spread_s", "input_row", "fate"]
_OF_ACTIONS = ["action", "order_key", "join_key", "input_row", "logged_time_s", "earliest_time_s"]


def find_tied_clicks(
    engine: Engine,
    version: NewVersion,
    manifest: Manifest,
    latest_actions: list[Run],
    click_fates: list[Run],
    folder: Path,
) -> list[Run]:
    """Return the rows of `tied_clicks`, by the action's key. `click_fates` are used up."""
    spec, until_s = manifest.spec, manifest.loads[-1].until_s
    with open_models(engine, spec, input_tables(version, manifest), until_s=until_s) as models:
        _fill(models, "latest_actions", latest_actions, _OF_ACTIONS)
        _fill(models, "click_fates", click_fates, OF_CLICK_FATES)
        delete_runs(click_fates)
        from_s = models.lowest("latest_actions", "logged_time_s") - spec.reach_s
        actions, clicks = (stored_files(manifest, kind, from_s) for kind in ("actions", "clicks"))
        models.scan("action_reports", map(version.path, actions), ACTION_REPORT_COLUMNS)
        models.scan("stored_clicks", map(version.path, clicks), click_report_columns(spec))
        _build_account_windows(models)
        batches = enumerate(models.batches("marts/tied_clicks"))
        return [write_run(folder / f"{number}.tied", rows, BY_KEY) for number, rows in batches]


def build_tied_clicks(models: Models, spec: Spec) -> None:
    """Take `action_reports`, `latest_actions` and `click_fates` of a whole log to `tied_clicks`."""
    models.scan("stored_clicks", [], click_report_columns(spec))
    _build_account_windows(models)
    models.build("marts/tied_clicks")


def _build_account_windows(models: Models) -> None:
    models.build("staging/staged_ties")
    models.build("marts/tie_spells")
    models.build("marts/account_windows")


def _fill(models: Models, name: str, runs: list[Run], columns: list[str]) -> None:
    models.create(name, read_run(runs[0], columns))
    for run in runs[1:]:
        models.insert(name, read_run(run, columns))
