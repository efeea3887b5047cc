"""One load, from raw files to a published version, in the order of its steps.

Preparing a dataset is its first load.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from gdfm.data_contracts.manifest import CHANGES, FATES, Load, Manifest
from gdfm.data_contracts.spec.model import UPDATED_TIME
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import parse_duration
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.computed.planning import names_behind
from gdfm.pipelines.ingest.table import printable
from gdfm.pipelines.loading.forgotten import Forgotten
from gdfm.pipelines.loading.input_warnings import warnings_of_input
from gdfm.pipelines.loading.period import settle_end, stated_watermark, with_pretraining, with_start
from gdfm.pipelines.loading.publishing import publish_version
from gdfm.pipelines.loading.reading import Read, read_logs, with_tombstones
from gdfm.pipelines.loading.schema_drift import check_conditions, check_fields
from gdfm.pipelines.loading.scrubbing import scrub, without_forgotten_repeats
from gdfm.pipelines.options import MAX_LOST_CONVERSIONS, Append, Preprocess
from gdfm.pipelines.reports.summaries import describe_fates
from gdfm.pipelines.sources.finding import Found
from gdfm.pipelines.transform.derive import derive
from gdfm.pipelines.transform.exports import recognise_exports
from gdfm.pipelines.transform.replacements import find_candidates, with_replacements
from gdfm.pipelines.transform.reports import sum_counts
from gdfm.pipelines.validation.own import check_arguments
from gdfm.pipelines.validation.report import write_refusal
from gdfm.pipelines.validation.scope import Scope

_FEW_BAD_ROWS = 5


@dataclass(frozen=True)
class Request:
    """What to load."""

    found: Found
    options: Preprocess | Append
    command: str
    """The command line that would do it again, for the page of a failure."""
    skips_copies: bool
    """Whether a file that was read before is passed over."""


def load_logs(
    engine: Engine, version: NewVersion, before: Manifest, request: Request, forgotten: Forgotten
) -> Manifest | None:
    """Publish `before` with the logs added, and return its manifest: None if nothing is new."""
    options, found = request.options, request.found
    max_lost = options.max_lost_conversions
    if max_lost is None:
        max_lost = max(MAX_LOST_CONVERSIONS, options.max_bad_share)
    check_arguments(before.spec)
    read = _read(engine, version, before, request, forgotten)
    if not before.parts:
        _check_can_start(before, read)

    now = _with_load(version, before, read, options)
    now, reports = with_tombstones(engine, version, now, read)
    candidates = find_candidates(now, found.tables, read.tables)
    if not (candidates or read.inputs != before.inputs or _has_other_end(before, now.loads[-1])):
        return None
    _check_amounts_are_read(now, read, max_lost)
    files = list(read.evidence.files.values())
    conditions = check_conditions(now.spec, before.conditions, files)
    fields, warnings = check_fields(
        now.spec, before.fields, files, may_lose_conversions=max_lost >= 1
    )
    now = replace(now, fields=fields, conditions=conditions)

    if now.has_reports:
        reports, replacing = recognise_exports(engine, version, now, reports, candidates)
        now = with_replacements(version, now, replacing, read.tables)
        if forgotten and before.parts:
            now, reports = without_forgotten_repeats(engine, now, reports, forgotten)
    derived = derive(engine, version, before, now, reports)
    if not derived.manifest.parts:
        raise _no_click_error(derived.manifest.accounting, read)
    changes = {name: derived.changes[name] for name in CHANGES}
    load = replace(
        derived.manifest.loads[-1], changes=changes, changed_from_s=derived.changed_from_s
    )
    manifest = replace(derived.manifest, loads=[*before.loads, load])
    if forgotten:
        new = [name for name in manifest.all_files() if not version.is_stored(name)]
        manifest = scrub(version, manifest, forgotten, new).manifest

    warnings += warnings_of_input(manifest, read, found.unread, derived.crowds)
    scope = Scope(
        manifest,
        version.path,
        _bad_share_allowed(before, read, options.max_bad_share),
        version.previous.manifest if version.previous else None,
        max_lost,
        [w for w in warnings if not (forgotten and forgotten.is_named_in(f"{w.summary} {w.rows}"))],
        expected=read.evidence.expected,
        command=request.command,
        is_private=forgotten.is_named_in,
    )
    faults = read.rejections.gravest_first(scope.added("read_conversions"), scope.lines(*FATES))
    return publish_version(engine, version, replace(scope, faults=faults), read.evidence.measured)


def _read(
    engine: Engine, version: NewVersion, before: Manifest, request: Request, forgotten: Forgotten
) -> Read:
    given = request.options.look_back if isinstance(request.options, Append) else None
    look_back_s = before.spec.reach_s if given is None else parse_duration(given)
    try:
        read = read_logs(
            engine,
            version,
            before,
            request.found,
            skips_copies=request.skips_copies,
            look_back_s=look_back_s,
        )
    except GdfmError as error:
        if len(request.found.sources) > 1 or version.previous:  # or else the message says it all
            with suppress(GdfmError, OSError):
                write_refusal(
                    page := version.failed_page(), before.spec, str(error), request.command
                )
                error.args = (f"{error}\nWhat to do: {page}",)
        raise
    if forgotten:
        read.rejections.hide(forgotten.is_named_in)
    return read


def _with_load(
    version: NewVersion, before: Manifest, read: Read, options: Preprocess | Append
) -> Manifest:
    """Record in the manifest what was read, and up to when the dataset is now complete."""
    now = with_start(before, read.tallies.click_times)
    until_s, clicks_until_s = settle_end(version, now, options.until, read)
    if not now.spec.pretraining_s:
        first_s, last_s = read.tallies.click_times.span_s
        now = replace(now, spec=with_pretraining(now.spec, first_s, min(last_s, clicks_until_s)))
    stated_s = stated_watermark(now, options, clicks_until_s)
    if stated_s is not None and options.until is None:
        until_s = max(until_s, stated_s)
    load = Load(
        version.version_id,
        int(time.time()),
        until_s,
        clicks_until_s,
        complete_until=until_s,
        known_from_s=min(before.end_s + 1, until_s),
        next_click_id=before.next_click_id,
    )
    if stated_s is not None:
        by = "--conversions-until" if options.conversions_until else "the spec's complete_until"
        stated_s = min(stated_s, until_s)
        load = replace(load, complete_until=stated_s, basis="stated", evidence=f"{by} says so")
    quarantine_files = list(before.quarantine_files)
    if read.rejections.reasons or not quarantine_files:  # its view needs at least one file
        quarantine_files.append(version.table_file("quarantine"))
    reasons = sum_counts([before.quarantine_reasons, read.rejections.reasons])
    return replace(
        now,
        inputs=read.inputs,
        loads=[*before.loads, load],
        read_accounting=sum_counts([before.read_accounting, read.tallies.fates]),
        read_summary=sum_counts([before.read_summary, read.tallies.summary]),
        read_money=sum_counts([before.read_money, read.tallies.money]),
        examples=before.examples | read.tallies.examples,
        quarantine_reasons=dict(sorted(reasons.items())),
        quarantine_files=quarantine_files,
        max_bad_share=max(before.max_bad_share, options.max_bad_share),
    )


def _has_other_end(before: Manifest, load: Load) -> bool:
    if not before.loads or load.until_s != before.loads[-1].until_s:
        return True
    return load.basis == "stated" and load.complete_until != before.complete_until


def _check_amounts_are_read(now: Manifest, read: Read, max_lost: float) -> None:
    """Refuse a column of amounts that is mostly unreadable, since the spec must be at fault."""
    unread, tallies = read.tallies.summary["unread_amounts"], read.tallies
    rows = tallies.summary["read_conversions"] + now.spec.has_cost * tallies.click_times.rows
    if unread > max(_FEW_BAD_ROWS, rows / 2) and max_lost < 1:
        input_row, detail = read.evidence.unread_amounts[0]
        source, line = now.place_of(input_row)
        raise GdfmError(
            f"{unread:,} amounts cannot be read. The first is on line {line:,} of {source}: "
            f"{printable(detail)}.\nRepair them, or make numbers of them under the spec's "
            "`columns`. To count them as unknown, pass --max-lost-conversions 1."
        )


def _check_can_start(before: Manifest, read: Read) -> None:
    """Refuse a log without clicks, or one that would give no conversion by mistake."""
    tallies, evidence = read.tallies, read.evidence
    if before.has_reports and not tallies.click_times.rows:
        left_out = sum(run.rows for run in read.reports.clicks) - tallies.early_clicks
        clicks = {"before_start": tallies.early_clicks, "left_out": left_out}
        raise _no_click_error(sum_counts([tallies.fates, clicks]), read)
    absent = frozenset[str]().union(*evidence.absent.values())
    if before.spec.has_click_versions_apart:  # either kind of file may lack it
        written = [c.source for c in before.spec.raw_columns if c.name == UPDATED_TIME]
        absent -= {*names_behind(before.spec, written)} - absent.intersection(
            *evidence.absent.values()
        )
    if absent:
        raise GdfmError(
            f"No row has the field {', '.join(map(repr, sorted(absent)))}. "
            "Correct its name in the spec."
        )
    if before.spec.shape == "joined" and True not in evidence.measured:
        raise GdfmError(
            "None of these files holds conversions. Pass the click and conversion files together; "
            "if their columns are alike, name the latter in the spec's `conversion_files`."
        )


def _bad_share_allowed(before: Manifest, read: Read, max_bad_share: float) -> float:
    """A few bad rows are a large share of a quiet hour, so they count against the whole log."""
    bad_rows = read.rejections.reasons.total()
    earlier = before.lines("quarantined") - before.quarantine_reasons.get("late_click", 0)
    is_rare = bad_rows + earlier <= max_bad_share * before.lines("click", "action")
    return 1.0 if 0 < bad_rows <= _FEW_BAD_ROWS and is_rare else max_bad_share


def _no_click_error(fates: Mapping[str, int], read: Read) -> GdfmError:
    message = f"No click is left in the log. Its lines:\n{describe_fates(fates)}"
    if faults := read.rejections.faults:
        message += f"\nThe first quarantined is {faults[0].describe()}."
    return GdfmError(message)
