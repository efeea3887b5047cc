"""The steps from raw files to a published version, in their order.

Preparing a dataset is appending to an empty one, with one step more, which fits the bins.
"""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gdfm.data_contracts.manifest import FATES, Manifest
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.spec.naming import has_click_ids
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import log
from gdfm.data_contracts.support.steps import step
from gdfm.data_contracts.support.times import DAY_S, format_moment
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import delete_runs
from gdfm.pipelines.features.fitting import fit_bins
from gdfm.pipelines.features.spellings import learn_spellings
from gdfm.pipelines.options import MAX_LOST_CONVERSIONS, Append, Preprocess
from gdfm.pipelines.prepare.cautions import cautions_of_input
from gdfm.pipelines.prepare.clicks import make_clicks
from gdfm.pipelines.prepare.faults import describe
from gdfm.pipelines.prepare.forgotten import Forgotten
from gdfm.pipelines.prepare.histories import make_histories
from gdfm.pipelines.prepare.overlaps import warn_of_overlaps
from gdfm.pipelines.prepare.period import settle_append, settle_period
from gdfm.pipelines.prepare.planning import plan_parts
from gdfm.pipelines.prepare.refunds import add_refunds
from gdfm.pipelines.prepare.scrubbing import scrub
from gdfm.pipelines.prepare.stage import Staged, stage
from gdfm.pipelines.prepare.tables import write_tables
from gdfm.pipelines.prepare.vanishing import check_conditions, check_fields
from gdfm.pipelines.reports.summaries import describe_fates
from gdfm.pipelines.sources.finding import Found
from gdfm.pipelines.validation.contracts import start_importing_judge
from gdfm.pipelines.validation.own import check_arguments
from gdfm.pipelines.validation.report import (
    MOST_LISTED,
    OF_BAD_ROWS,
    describe_failure,
    write_refusal,
)
from gdfm.pipelines.validation.scope import Scope
from gdfm.pipelines.validation.steps import check_and_report
from gdfm.sql.connection import views_script

_STRAGGLERS = 0.02
_FEW_BAD_ROWS = 5


def add_logs(
    engine: Engine,
    version: NewVersion,
    before: Manifest,
    found: Found,
    options: Preprocess | Append,
    forgotten: Forgotten,
    command: str,
) -> Manifest | None:
    """Publishes `before` with the logs added, and returns its manifest: None if nothing is new."""
    spec, protocol, until = before.spec, before.protocol, options.until
    max_bad_share, max_lost = options.max_bad_share, options.max_lost_conversions
    if max_lost is None:
        max_lost = max(MAX_LOST_CONVERSIONS, max_bad_share)
    check_arguments(spec)
    try:
        staged = stage(engine, version, spec, found.sources)
    except GdfmError as error:
        if len(found.sources) > 1 or version.previous:  # or else the message says it all
            with suppress(GdfmError, OSError):
                write_refusal(page := version.failed_page(), spec, str(error), command)
                error.args = (f"{error}\nWhat to do: {page}",)
        raise
    if forgotten and forgotten.is_named_in(detail := staged.first_rejected.partition(" (")[2]):
        staged.first_rejected = staged.first_rejected.removesuffix(f" ({detail}")
    if version.previous:
        until_s = settle_append(version, spec, until, staged.click_times)
        if not staged.inputs and until_s <= before.complete_until:
            return None
        _check_can_append(version, spec, staged, until_s)
    else:
        _check_can_start(spec, staged)
        spec, until_s = settle_period(spec, until, staged.click_times, staged.action_times)
    files = list(staged.files.values())
    conditions = check_conditions(spec, before.conditions, files)
    fields, cautions = check_fields(spec, before.fields, files, may_lose_conversions=max_lost >= 1)
    start_importing_judge()

    clicks = make_clicks(engine, version, spec, protocol, staged, until_s)
    if not (clicks.fates["click"] or before.parts):
        raise _no_click_error(clicks.fates, staged)
    delete_runs([*staged.clicks, *staged.actions, *staged.events], but=clicks.runs)
    plans = plan_parts(engine, version, spec, clicks.runs, until_s)
    minutes = [plan.minutes for plan in plans if plan.minutes]
    if not before.bins:
        bins = fit_bins(engine, spec, protocol, clicks.runs, minutes)
        before = replace(before, bins=bins, spellings=learn_spellings(spec, clicks.runs))
    histories = make_histories(engine, version, spec, clicks, plans) if spec.history else []

    before = replace(
        before,
        spec=spec,
        fields=fields,
        conditions=conditions,
        max_bad_share=max(before.max_bad_share, max_bad_share),
    )
    manifest, overlaps = write_tables(
        engine, version, before, staged, clicks, histories, plans, until_s
    )
    if spec.has_refunds:
        manifest = add_refunds(engine, version, manifest, staged.refunds, until_s)
    if forgotten:
        new = [name for name in manifest.all_files() if not version.is_stored(name)]
        manifest = scrub(version, manifest, forgotten, new).manifest
    manifest = version.with_fingerprints(manifest, engine.map)
    cautions += warn_of_overlaps(spec, manifest.inputs, overlaps)
    cautions += cautions_of_input(staged, found.unread, clicks.crowds)
    if forgotten:
        cautions = [c for c in cautions if not forgotten.is_named_in(f"{c.summary} {c.rows}")]
    previous = version.previous.manifest if version.previous else None
    allowed = _bad_share_allowed(before, staged, max_bad_share)
    scope = Scope(
        manifest,
        version.path,
        allowed,
        previous,
        max_lost,
        cautions,
        expected=staged.expected,
        command=command,
        is_private=forgotten.is_named_in,
    )
    faults = staged.faults.gravest_first(
        scope.added("read_conversions"), scope.lines(*FATES), forgotten
    )
    scope = replace(scope, faults=faults)
    with ThreadPoolExecutor(1) as meanwhile:
        meanwhile.submit(delete_runs, clicks.runs)
        manifest = check_contracts(engine, version, scope, staged)
    publish(version, manifest)
    return manifest


@step(may_retry=True)
def check_contracts(engine: Engine, version: NewVersion, scope: Scope, staged: Staged) -> Manifest:
    """Returns the manifest with the validation's warnings. A failure keeps its report."""
    verdict = check_and_report(engine, scope, version.validation_folder, staged.measured)
    if not verdict.failures:
        return replace(scope.manifest, warnings=[warning.summary for warning in verdict.warnings])

    lines = [f"Validation failed, so nothing was written to {version.folder}."]
    for suite, finding in verdict.failures[:MOST_LISTED]:
        if finding.check.name == "bad_row_share":
            bad_rows = staged.reasons.total() - staged.reasons["late_click"]
            lines.append(
                f"- {bad_rows:,} rows ({finding.value:.2%}) are bad, more than --max-bad-share "
                f"{scope.max_bad_share:g} allows."
            )
        elif finding.check.name == "lost_conversion_share":
            lines.append(
                f"- {scope.added('quarantined_conversions'):,} conversions ({finding.value:.0%}) "
                f"are in bad rows, more than --max-lost-conversions {finding.check.at_most:g} "
                f"allows."
            )
        else:
            lines.append(f"- {describe_failure(suite, finding)}")
    if any(finding.check.name in OF_BAD_ROWS for _, finding in verdict.failures):
        worst, files = scope.faults[0], {fault.source for fault in scope.faults}
        most = f"{worst.rows:,} of one kind are in {worst.source}. " * (len(files) > 1)
        lines[-1] += f" {most}The first is {describe(worst)}."
        lines.append("Repair that file or move it away, or raise the limit. Then run this again.")
    raise GdfmError("\n".join([*lines, f"Report: {version.keep_as_failed()}"]))


@step(may_retry=False)
def publish(version: NewVersion, manifest: Manifest) -> None:
    version.publish(manifest, views_script(Path(), manifest))


def _check_can_start(spec: Spec, staged: Staged) -> None:
    """Refuse a log without clicks, or one that would give no conversion by mistake."""
    if not (staged.click_times.rows or staged.events):
        raise _no_click_error(staged.fates, staged)
    if absent := frozenset().union(*staged.absent.values()):
        raise GdfmError(
            f"No row has the field {', '.join(map(repr, sorted(absent)))}. "
            "Correct its name in the spec."
        )
    if spec.shape == "joined" and not staged.has_action_files:
        raise GdfmError(
            "None of these files holds conversions. Pass the click and conversion files together; "
            "if their columns are alike, name the latter in the spec's `conversion_files`."
        )


def _check_can_append(version: NewVersion, spec: Spec, staged: Staged, until_s: int) -> None:
    if until_s < version.closed_until_s:
        end = format_moment(version.closed_until_s, spec.time_zone)
        raise GdfmError(
            f"{version.folder} is complete up to {end} already, so --until cannot be earlier.\n"
            "If it is not really, run `gdfm rebuild` with the --until at which its log ends."
        )
    if spec.has_dates and until_s > time.time() + DAY_S:
        log.warning(
            "--until is in the future, and clicks that come for a closed time are left out. If it "
            "is a slip, run `gdfm rebuild` with the right one."
        )
    # Without click ids, a file that was written anew would add its held clicks a second time.
    if version.stored_held("clicks") and not has_click_ids(spec):
        for earlier in staged.rewritten:
            if staged.late_clicks[earlier.source] > _STRAGGLERS * earlier.lines:
                raise GdfmError(
                    f"{earlier.source} has changed since it was read, and seems to repeat its "
                    "clicks, which would count twice.\nPut only the new rows in a file, and move "
                    "this one away. If it corrects the earlier one, run `gdfm rebuild`."
                )


def _bad_share_allowed(before: Manifest, staged: Staged, max_bad_share: float) -> float:
    """A few bad rows are a large share of a quiet hour, so they count against the whole log."""
    bad_rows = staged.reasons.total() - staged.reasons["late_click"]
    earlier = before.lines("quarantined") - before.quarantine_reasons.get("late_click", 0)
    is_rare = bad_rows + earlier <= max_bad_share * before.lines("click", "action")
    return 1.0 if 0 < bad_rows <= _FEW_BAD_ROWS and is_rare else max_bad_share


def _no_click_error(fates: Mapping[str, int], staged: Staged) -> GdfmError:
    message = f"No click is left in the log. Its lines:\n{describe_fates(fates)}"
    if staged.first_rejected:
        message += f"\nThe first quarantined is {staged.first_rejected}."
    return GdfmError(message)
