"""Derives a dataset from reports that are stored already, in an older format or another dataset."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from gdfm.data_contracts import migrations
from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.migrations import reports as older_formats
from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.spec.sql_version import EQUALITY_BY_SPELLING
from gdfm.data_contracts.store import NewVersion, Version, new_version_id
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import fresh_folder, write_run
from gdfm.pipelines.engine.tables import read_table
from gdfm.pipelines.ingest.reports import as_action_reports, as_click_reports, with_join_keys
from gdfm.pipelines.loading.forgotten import Forgotten
from gdfm.pipelines.loading.publishing import publish_version
from gdfm.pipelines.transform.derive import derive
from gdfm.pipelines.transform.reports import Reports, by_minute, stored_files
from gdfm.pipelines.validation.scope import Scope

_HOW_LOGS_ARE_READ = (
    *("shape", "click_key", "behaviours", "classes", "unnest", "time_zone", "decimal"),
    *("blank_times", "blank_ids", "blank_values", "header", "conversion_files", "rules"),
    *("files", "user_alias", "restating", "retracting", "deleted"),
)
_WHAT_WAS_READ = (
    *("inputs", "read_accounting", "read_summary", "quarantine_reasons", "quarantine_files"),
    *("fields", "conditions", "max_bad_share", "has_raw_values", "read_money", "examples"),
    *("row_key_files", "replaced_row_files"),
)


def with_reports(engine: Engine, version: NewVersion) -> Manifest:
    """Return the previous version's manifest, with its files made anew if it has no reports yet."""
    assert version.previous
    stored = version.previous.manifest
    if not migrations.needs_reports(stored):
        return stored
    log.info("Making reports of what %s holds, which is done once.", version.folder)
    empty = older_formats.before_reports(stored)
    reports = _spill(engine, stored.spec, _reports_of(version.previous))
    own_files = replace(version, version_id=new_version_id())
    return older_formats.with_all_lines(derive(engine, own_files, empty, empty, reports).manifest)


def check_reports_suffice(stored: Manifest, spec: Spec) -> None:
    """Refuse a spec that needs something of the logs which the reports do not keep."""

    def refusal(cause: str) -> GdfmError:
        return GdfmError(f"{cause}, so this rebuild needs the logs. Pass them all, after DATA.")

    def described(its: Spec) -> dict[str, RawColumn]:
        columns = (*its.action_columns, *its.raw_columns)
        return {c.name: replace(c, meaning="", optional=True) for c in columns}

    if not (stored.has_reports or migrations.needs_reports(stored)):
        raise refusal("A benchmark log that cannot grow keeps no reports")
    old, new = described(stored.spec), described(spec)
    for name in [*new, *(name for name in old if name not in stored.spec.click_inputs)]:
        if old.get(name) != new.get(name):
            raise refusal(
                f"The reports do not have {(new | old)[name].source!r} as this spec reads it"
            )
    if _without_version(stored.spec.where) != _without_version(spec.where):
        raise refusal("The spec's where has changed")
    for name in _HOW_LOGS_ARE_READ:
        if getattr(stored.spec, name) != getattr(spec, name):
            raise refusal(f"The spec's {name} has changed")
    for name, sql in spec.columns.items():
        if _without_version(stored.spec.columns.get(name, "")) != _without_version(sql):
            raise refusal(f"The spec's columns.{name} has changed")
    for feature in spec.features if not stored.has_raw_values else ():
        if feature.kind == "number" and feature not in stored.spec.features:
            raise refusal(f"An earlier release kept only the bins of {feature.source!r}")


def _without_version(sql: str) -> str:
    return sql.removeprefix(EQUALITY_BY_SPELLING)


def load_reports(
    engine: Engine, version: NewVersion, before: Manifest, source: Version, until_s: int | None
) -> Manifest:
    """Publish `before` with those reports of another dataset that it does not have yet."""
    stored, spec = source.manifest, before.spec
    if is_older := migrations.needs_reports(stored):
        stored = older_formats.before_reports(stored)
    loads = [
        replace(load, version_id=version.version_id) for load in stored.loads[len(before.loads) :]
    ]
    loads = [*before.loads, *loads]
    loads[-1] = replace(loads[-1], next_click_id=before.next_click_id)
    if until_s:
        loads[-1] = replace(loads[-1], until_s=until_s, clicks_until_s=until_s, basis="end")
    kept_bins = [f.name for f in spec.features if f.kind == "number" and not stored.has_raw_values]
    now = replace(
        before,
        loads=loads,
        bins={name: stored.bins[name] for name in kept_bins} | before.bins,
        **{name: getattr(stored, name) for name in _WHAT_WAS_READ},
    )
    copied = [*now.quarantine_files, *now.row_key_files, *now.replaced_row_files]
    for name in (name for name in copied if not version.is_stored(name)):
        shutil.copyfile(source.checked_path(name), version.path_to_write(name))

    def new_reports() -> Iterator[tuple[str, pl.DataFrame]]:
        dropped = [
            "click_id",
            "_fate",
            *(f.name for f in stored.spec.features if f.name not in kept_bins),
        ]
        for kind, rows in _reports_of(source):
            if before.parts:
                rows = rows.filter(
                    pl.col("_input" if kind == "clicks" else "input") >= len(before.inputs)
                )
            yield kind, rows.drop(dropped, strict=False) if kind == "clicks" else rows

    manifest = derive(engine, version, before, now, _spill(engine, spec, new_reports())).manifest
    if not manifest.parts:
        raise GdfmError("No click is left between this spec's start and that --until.")
    if is_older:
        manifest = older_formats.with_all_lines(manifest)
    if not before.parts:
        manifest = Forgotten.of(source).stored_in(version, manifest)
    previous = version.previous.manifest if version.previous else None
    return publish_version(engine, version, Scope(manifest, version.path, 1.0, previous), {})


def _reports_of(version: Version) -> Iterator[tuple[str, pl.DataFrame]]:
    manifest = version.manifest
    if migrations.needs_reports(manifest):
        yield from older_formats.reports_of(version, partial(with_join_keys, manifest.spec))
        return
    for name in stored_files(manifest, "clicks"):
        yield "clicks", read_table(version.checked_path(name))
    for name in stored_files(manifest, "actions"):
        yield "actions", read_table(version.checked_path(name))


def _spill(engine: Engine, spec: Spec, frames: Iterable[tuple[str, pl.DataFrame]]) -> Reports:
    reports, folder = Reports(), fresh_folder(engine.scratch / "stored")
    for number, (kind, rows) in enumerate(frames):
        path = folder / f"{number}.{kind}"
        if kind == "clicks" and len(rows):
            reports.clicks.append(
                write_run(path, as_click_reports(spec, rows), by_minute("clicks"))
            )
        elif len(rows):
            reports.actions.append(write_run(path, as_action_reports(rows), by_minute("actions")))
    return reports
