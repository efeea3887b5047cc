"""`preprocess` and `append`: each checks its options, opens the store, and adds the logs."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

from gdfm.data_contracts import store
from gdfm.data_contracts.manifest import CHANGES, FATES, Manifest
from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.spec.model import PROTOCOLS, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import AnyPath, command_line, takes
from gdfm.data_contracts.support.output import check_is_local
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.ingest.computed.planning import check_sql
from gdfm.pipelines.loading.failures import recording_failure
from gdfm.pipelines.loading.forgotten import Forgotten, inherited
from gdfm.pipelines.loading.load import Request, load_logs
from gdfm.pipelines.loading.period import check_times
from gdfm.pipelines.loading.stored_reports import with_reports
from gdfm.pipelines.options import Append, Preprocess, Rebuild
from gdfm.pipelines.sources.finding import find_sources
from gdfm.pipelines.totals import store as totals
from gdfm.pipelines.totals.loading import load_pulls


@takes(Preprocess)
def preprocess(options: Preprocess) -> dict[str, Any]:
    """Prepare the files, folders or globs `raw` as a dataset in `out`, and return its manifest.

    `dataset` is `criteo`, `taobao`, the path of a spec, or its fields as a dict. `raw` may also be
    Polars, pandas or Arrow tables. A dataset that was made from the same files in the same way is
    left as it is, unless `force`. `cluster` is the address of a Dask scheduler, whose workers then
    take the shards.
    """
    spec = load_spec(options.dataset).with_wider_hashes(options.hash_width)
    if spec.shape == "totals":
        return _prepare_totals(spec, options)
    return prepare(spec, options).to_dict()


def _prepare_totals(spec: Spec, options: Preprocess) -> dict[str, Any]:
    _protocol(options.protocol, spec)
    check_sql(spec)
    sources = find_sources(options.raw, spec, subfolders=options.subfolders).sources
    with writing(options.out, options) as (folder, engine):
        if store.readable_version(folder):
            raise GdfmError(f"{folder} is a dataset of clicks. Delete it, or give another --out.")
        if store.is_totals(folder) and not options.force:
            _check_never_appended(folder, totals.read_manifest(folder).loads - 1, "")
        result = load_pulls(engine, folder, totals.TotalsManifest(spec), sources, options)
    store.clear_failure(folder)
    return result


def prepare(spec: Spec, options: Preprocess, heir_of: store.Version | None = None) -> Manifest:
    """Make a dataset, which forgets what `heir_of` or else the one in its place has forgotten."""
    protocol = _protocol(options.protocol, spec)
    check_sql(spec)
    check_times(options, spec)
    found = find_sources(options.raw, spec, subfolders=options.subfolders)
    with writing(options.out, options) as (folder, engine):
        if store.is_totals(folder):
            raise GdfmError(f"{folder} is a dataset of totals. Delete it, or give another --out.")
        settings = [
            installed_version("gdfm"),
            spec,
            protocol,
            str(options.until),
            str(options.conversions_until),
            options.max_bad_share,
            options.max_lost_conversions,
        ]
        existing = store.readable_version(folder)
        forgotten = inherited(heir_of or existing or folder, spec)
        stamps = [(source.name, source.stamp) for source in found.sources]
        stamps += [(name, "") for name in heir_of.manifest.forgotten_files] if heir_of else []
        recipe = hashlib.sha256(repr([settings, stamps]).encode()).hexdigest()
        if existing and not options.force:
            _check_never_appended(
                folder, len(existing.manifest.earlier_versions), "`gdfm rebuild`, "
            )
            if existing.manifest.recipe == recipe and existing.is_whole():
                again = "" if heir_of else " --force makes it again."
                log.info("%s was made from the same files already.%s", folder, again)
                existing.sweep()
                return existing.manifest
        version = store.NewVersion(folder, engine.scratch, None)
        keeps_start = heir_of and heir_of.manifest.spec.valid_from_s == spec.valid_from_s
        # Only reports can tell a benchmark log's files that repeat each other.
        has_reports = spec.can_grow(protocol) or (not spec.events_of and len(found.sources) > 1)
        empty = Manifest(
            "",
            spec,
            protocol,
            has_reports=has_reports,
            has_raw_values=has_reports,
            has_own_start=heir_of.manifest.has_own_start
            if heir_of and keeps_start
            else not spec.starts_with_log,
            recipe=recipe,
        )
        request = Request(found, options, "" if heir_of else command_line(options), bool(heir_of))
        manifest = load_logs(
            engine, version, forgotten.stored_in(version, empty), request, forgotten
        )
    assert manifest
    return manifest


@takes(Append)
def append(options: Append) -> dict[str, Any]:
    """Add the logs `raw` to the dataset `data`, which then is complete up to `until`.

    By default that is the latest time in the logs. How far their conversions reach is inferred,
    unless `conversions_until` says.

    Returns the manifest, and under `appended` what changed: None if nothing did.
    """
    data = Path(options.data).expanduser()
    if store.is_totals(data):
        return _append_totals(data, options)
    _check_can_grow(store.read_manifest(data), data)
    with recording_failure(data, "append"), writing(data, options) as (folder, engine):
        previous = store.current_version(folder).check_files()
        before = previous.manifest
        check_times(options, before.spec)
        found = find_sources(
            options.raw, before.spec, may_be_none=True, subfolders=options.subfolders
        )
        version = store.NewVersion(folder, engine.scratch, previous)
        request = Request(found, options, command_line(options), skips_copies=True)
        migrated = with_reports(engine, version)
        manifest = load_logs(engine, version, migrated, request, Forgotten.of(previous))
        if manifest is None:
            previous.sweep()
            return before.to_dict() | {"appended": None}
    return manifest.to_dict() | {"appended": _changes(before, manifest)}


def _append_totals(data: Path, options: Append) -> dict[str, Any]:
    with recording_failure(data, "append"), writing(data, options) as (folder, engine):
        before = totals.read_manifest(folder)
        found = find_sources(options.raw, may_be_none=True, subfolders=options.subfolders)
        return load_pulls(engine, folder, before, found.sources, options)


@contextmanager
def writing(data: AnyPath, options: Preprocess | Append | Rebuild) -> Iterator[tuple[Path, Engine]]:
    check_is_local(folder := Path(data).expanduser())
    if options.cluster:  # its workers start in another folder
        folder = folder.absolute()
    with (
        store.lock_for_writing(folder) as scratch,
        open_engine(scratch, options.memory_limit, options.cluster) as engine,
    ):
        yield folder, engine


def _protocol(protocol: str | None, spec: Spec) -> str:
    if protocol not in (None, *PROTOCOLS):
        raise GdfmError(f"Unknown protocol {protocol!r}. Choose from: {', '.join(PROTOCOLS)}.")
    if protocol and protocol not in spec.protocols:
        raise GdfmError(
            "The paper protocol uses labels before they are known, and is only for the two "
            "benchmark logs. Leave out --protocol."
        )
    return protocol or spec.protocols[0]


def _check_never_appended(folder: Path, appends: int, other_remedy: str) -> None:
    if appends:
        raise GdfmError(
            f"{folder} has been appended to {appends:,} time(s), and preparing it again "
            f"would discard that.\nUse `gdfm append`, {other_remedy}another --out, or --force."
        )


def _check_can_grow(manifest: Manifest, folder: Path) -> None:
    if manifest.spec.events_of:
        raise GdfmError(
            f"The {manifest.spec.name} rules move purchases in time, so it cannot be appended to."
        )
    if not manifest.spec.can_grow(manifest.protocol):
        raise GdfmError(
            f"{folder} follows the paper protocol, whose bins need the whole log.\n"
            "Append to one from `gdfm preprocess --protocol strict --until TIME`."
        )


def _changes(previous: Manifest, manifest: Manifest) -> dict[str, Any]:
    def more(name: str, field: str) -> int:
        return int(getattr(manifest, field).get(name, 0) - getattr(previous, field).get(name, 0))

    return {
        **{name: manifest.loads[-1].changes[name] for name in CHANGES},
        "files": len(manifest.inputs) - len(previous.inputs),
        "accounting": {fate: more(fate, "accounting") for fate in FATES},
        "quarantine_reasons": {
            reason: n
            for reason in manifest.quarantine_reasons
            if (n := more(reason, "quarantine_reasons"))
        },
        "clicks": more("clicks", "summary"),
        "conversions": more("conversions", "summary"),
        "unmatched_conversions": more("unmatched_conversions", "summary"),
    }
