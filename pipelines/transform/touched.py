"""Finds what a load touches: the click keys to derive again, and their stored reports."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from gdfm.data_contracts.columns import ACTION_COLUMNS, ACTION_REPORT_COLUMNS, click_report_columns
from gdfm.data_contracts.manifest import Manifest, files_of
from gdfm.data_contracts.spec.model import ORDER_ID
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.times import DAY_S, HOUR_S
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.models import Models, open_models
from gdfm.pipelines.engine.spill import BUCKETS, Run, read_run, write_run
from gdfm.pipelines.transform.reports import Kind, input_tables, stored_files

BY_KEY = pl.col("join_key").hash() % BUCKETS
BY_ORDER = pl.coalesce(ORDER_ID, "join_key").hash() % BUCKETS


@dataclass(frozen=True)
class Touched:
    """Scratch files with all that the models need. In a first load, that is every report."""

    clicks: list[Run]
    """The rows of `staged_clicks`, by key."""
    actions: list[Run]
    """Action reports, by order."""
    keys: list[Run] = field(default_factory=list)
    """Each `join_key`, with the time `from_s` from which it is derived again."""
    outdated: list[Run] = field(default_factory=list)
    """The derived actions that this replaces, by key."""


def find_touched(
    engine: Engine,
    version: NewVersion,
    earlier: Manifest,
    now: Manifest,
    new: Touched,
    folder: Path,
) -> Touched:
    """Add what is stored to a load's own reports, whose actions `now` lists already."""
    spec = now.spec
    clock = {
        "until_s": now.loads[-1].until_s,
        "earlier_until_s": earlier.loads[-1].until_s,
        "earlier_start_s": earlier.spec.valid_from_s,
        "load": len(earlier.loads),
        # A click can also take an action that is dated before it.
        "margin_s": HOUR_S if spec.shape == "events" else spec.label_window_s,
    }
    # Without ids, the reports of one click all have its time.
    reach_s = spec.reach_s if spec.click_key else 0
    inputs = input_tables(version, now)
    with open_models(engine, spec, inputs, **clock) as models:

        def scan(kind: Kind, names: list[str]) -> None:
            columns = click_report_columns(spec) if kind == "clicks" else ACTION_REPORT_COLUMNS
            models.scan(f"stored_{kind}", map(version.path, names), columns)

        def spill(model: str, key: pl.Expr) -> list[Run]:
            batches = enumerate(models.batches(model))
            return [write_run(folder / f"{Path(model).name}-{n}", rows, key) for n, rows in batches]

        scan("clicks", _files_with_changes(earlier, now, inputs["replaced_rows"], "clicks"))
        scan("actions", _files_with_changes(earlier, now, inputs["replaced_rows"], "actions"))
        models.build("changes/changed_reports")
        _add_new_reports(models, new)
        if spec.user_alias:
            first_s = models.lowest("changed_reports", "time_s")
            scan("actions", stored_files(now, "actions", first_s - reach_s))
            models.insert("changed_reports", models.fetch("changes/tied_reports"))

        # An order's earlier reports may in turn be in reach of still earlier ones.
        files: list[str] | None = None
        first_s = models.lowest("changed_reports", "time_s")
        order_reach_s = spec.reach_s if spec.reads(ORDER_ID) else reach_s
        while files != (files := stored_files(now, "actions", first_s - order_reach_s)):
            scan("actions", files if spec.reads(ORDER_ID) else [])
            models.build("changes/touched_keys")
            first_s = models.lowest("touched_keys", "from_s") + clock["margin_s"]

        first_s -= clock["margin_s"]
        scan("clicks", stored_files(now, "clicks", first_s - reach_s))
        models.build("changes/touched_clicks", name="click_reports")
        models.build("staging/staged_clicks")
        models.build("changes/touched")

        first_s = models.lowest("touched", "from_s")
        scan("actions", stored_files(now, "actions", first_s - order_reach_s))
        earlier_parts = sum(part.from_s <= first_s - reach_s for part in now.parts[1:])
        parts = now.parts[earlier_parts:]
        models.scan(
            "derived_actions", map(version.path, files_of(parts, "actions")), ACTION_COLUMNS
        )
        return Touched(
            new.clicks + spill("staging/staged_clicks", BY_KEY),
            spill("changes/touched_actions", BY_ORDER),
            spill("changes/touched", BY_KEY),
            spill("changes/outdated_actions", BY_KEY),
        )


def _files_with_changes(
    earlier: Manifest, now: Manifest, replaced: pl.DataFrame, kind: Kind
) -> list[str]:
    """List the files that `changes/changed_reports` can find anything in."""
    ends_s = sorted(manifest.loads[-1].until_s for manifest in (earlier, now))
    spans = [
        source.span_s
        for source in now.inputs
        if (source.replaced_in or 0) >= len(earlier.loads)
        and (source.is_cut or source.replaced_from_s is not None)
    ]
    days = (
        replaced.filter(pl.col("replaced_in") >= len(earlier.loads))["time_s"] // DAY_S
    ).unique()
    spans += [[day * DAY_S, (day + 1) * DAY_S - 1] for day in days]
    if now.spec.valid_from_s < earlier.spec.valid_from_s:
        spans.append([now.spec.valid_from_s, earlier.spec.valid_from_s])
    names = [name for span in spans if span for name in stored_files(now, kind, *span)]
    if ends_s[0] < ends_s[1]:
        names += stored_files(now, kind, ends_s[0] + 1, ends_s[1])
        names += [r.file for r in now.reports if r.kind == kind and r.last_due_s > ends_s[0]]
    return list(dict.fromkeys(names))


def _add_new_reports(models: Models, new: Touched) -> None:
    for run in new.clicks:
        clicks = read_run(run, ["join_key", "click_time_s"])
        models.insert("changed_reports", clicks.rename({"click_time_s": "time_s"}))
    for run in new.actions:
        models.insert("changed_reports", read_run(run, ["join_key", ORDER_ID, "time_s"]))
