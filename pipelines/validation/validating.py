"""Validation, of a dataset that is being built and of one that is stored."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from gdfm.data_contracts import store
from gdfm.data_contracts.checks import raw_checks
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import claim_output
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.engine.spill import fresh_folder
from gdfm.pipelines.options import Validate
from gdfm.pipelines.totals.inspecting import validate_totals
from gdfm.pipelines.validation.caution import Caution
from gdfm.pipelines.validation.contracts import (
    Inspection,
    Suite,
    Tables,
    judge,
)
from gdfm.pipelines.validation.measure import Measured
from gdfm.pipelines.validation.own import judge_own
from gdfm.pipelines.validation.report import (
    MOST_LISTED,
    Verdict,
    describe_failure,
    write_report,
)
from gdfm.pipelines.validation.scope import Scope
from gdfm.pipelines.validation.suites import run_suites, write_suites
from gdfm.pipelines.validation.warnings import find_warnings


@takes(Validate)
def validate(options: Validate) -> dict[str, Any]:
    """Recheck every stored row of `data`, and write the report to its `validation`, or `out`'s.

    Raises `GdfmError` if a check fails. Otherwise returns `checks`, `warnings` and `report`.
    """
    root = Path(options.data).expanduser()
    if store.is_totals(root):
        if options.out is not None or options.data_docs:
            raise GdfmError("Totals have no page of checks. Leave out --out and --data-docs.")
        return validate_totals(root)
    store.read_manifest(root)  # so that nothing is written into a folder that is no dataset
    folder = root if options.out is None else Path(options.out).expanduser()
    with (
        store.lock_for_writing(root)
        if folder == root
        else claim_output(folder, "report") as scratch,
        open_engine(scratch, options.memory_limit) as engine,
    ):
        version = store.open_version(root, check_files=False)
        scope = Scope(
            version.manifest,
            version.path,
            version.manifest.max_bad_share,
            folder=root if folder == root else None,
            wants_data_docs=options.data_docs,
        )
        verdict = check_and_report(
            engine, scope, scratch / "built", is_as_written=version.is_as_written
        )
        del version, scope  # an exception that is kept would keep writers from sweeping
        page = store.publish_validation(scratch / "built", folder)
    if failures := verdict.failures:
        causes = "".join(f"- {describe_failure(*failure)}\n" for failure in failures[:MOST_LISTED])
        raise GdfmError(
            f"{root} fails {len(failures)} of {verdict.checks} checks.\n{causes}"
            f"Copy or prepare it again. Report: {page}"
        )
    warnings = {warning.name: warning.summary for warning in verdict.warnings}
    return {"checks": verdict.checks, "warnings": warnings, "report": str(page)}


def check_and_report(
    engine: Engine,
    scope: Scope,
    folder: Path,
    raw: dict[bool, dict[str, Measured]] | None = None,
    is_as_written: Callable[[str], bool] | None = None,
) -> Verdict:
    """Pass `raw` for a version that has just been built, and `is_as_written` for a stored one."""
    inspection, manifest = Inspection(engine, scope), scope.manifest
    of_input: Tables = {
        "raw_conversions" if holds_actions else "raw": (
            raw_checks(manifest.spec, holds_actions),
            by_source,
        )
        for holds_actions, by_source in (raw or {}).items()
    }
    of_rows = inspection.tables()
    tables = inspection.files(is_as_written) | of_input | of_rows
    suites = judge(tables)
    with ThreadPoolExecutor(1) as meanwhile:
        warnings = meanwhile.submit(find_warnings, engine, scope)  # unsound files may fail it
        more, cautions = _expectations(scope, suites, fresh_folder(folder), is_new=raw is not None)
    is_sound = not any(suite.failures for suite in suites)
    verdict = Verdict(suites + more, cautions + (warnings.result() if is_sound else []))
    write_report(engine, scope, verdict, folder / store.PAGE, is_new=raw is not None)
    return verdict


def _expectations(
    scope: Scope, measured: list[Suite], folder: Path, *, is_new: bool
) -> tuple[list[Suite], list[Caution]]:
    """A load has Great Expectations judge only the spec's own. `validate` runs the suites too."""
    write_suites(scope, folder)
    if is_new and not scope.manifest.spec.expectations:
        return [], []
    from gdfm.data_contracts.expectations.suites import judging

    failed = any(suite.failures for suite in measured)
    with judging(folder / "data_docs" if scope.wants_data_docs else None) as great_expectations:
        stored = [] if is_new else list(run_suites(great_expectations, scope, measured))
        own = [] if failed else list(judge_own(great_expectations, scope, scope.expected))
    findings = [
        replace(its.finding, examples=[])
        if scope.is_private(repr(its.finding.examples))
        else its.finding
        for its in own
    ]
    cautions = [
        Caution(
            f"expectation_{number}",
            f"Your {finding.check.name} does not hold, with {finding.check.description}.",
            "The spec gives it the severity `warning`.",
            finding.examples,
        )
        for number, (its, finding) in enumerate(zip(own, findings, strict=True), start=1)
        if its.is_warning and not finding.passed
    ]
    binding = [f for its, f in zip(own, findings, strict=True) if f.passed or not its.is_warning]
    # A fault that DuckDB has named is not counted a second time.
    suites = {"expectations": [] if failed else stored, "own": binding}
    return [Suite(name, 0, its) for name, its in suites.items() if its], cautions
