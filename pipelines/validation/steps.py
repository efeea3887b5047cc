"""Validation, of a dataset that is being built and of one that is stored."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gdfm.data_contracts.checks import raw_checks
from gdfm.data_contracts.manifest import parse_manifest
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.output import claim_output
from gdfm.data_contracts.support.publishing import Reading, publish_folder
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.engine.spill import fresh_folder
from gdfm.pipelines.validation.contracts import Inspection, Tables, judge, start_importing_judge
from gdfm.pipelines.validation.measure import Measured
from gdfm.pipelines.validation.report import Verdict, describe_failure, write_report
from gdfm.pipelines.validation.scope import Scope
from gdfm.pipelines.validation.warnings import find_warnings

MOST_LISTED = 5


def validate(
    data: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    memory_limit: str = "2GB",
) -> dict[str, Any]:
    """Recheck every stored row of `data`, and write the report to its `validation`, or `out`'s.

    Raises `GdfmError` if a check fails. Otherwise returns `checks`, `warnings` and `report`.
    """
    root = Path(data).expanduser()
    parse_manifest(root)  # so that nothing is written into a folder that is no dataset
    folder = root if out is None else Path(out).expanduser()
    with (
        claim_output(folder, "dataset" if folder == root else "report") as scratch,
        open_engine(scratch, memory_limit) as engine,
    ):
        start_importing_judge()
        reading, manifest = Reading(root), parse_manifest(root)
        scope = Scope(manifest, root.resolve().joinpath, manifest.max_bad_share)
        verdict = check_and_report(engine, scope, scratch / "validation")
        del reading
        publish_folder(scratch / "validation", folder / "validation")
    page = folder / "validation" / "index.html"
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
) -> Verdict:
    """`raw` comes with a dataset that has just been built, whose files need no second hashing."""
    inspection, manifest = Inspection(engine, scope), scope.manifest
    of_input: Tables = {
        "raw_conversions" if holds_actions else "raw": (
            raw_checks(manifest.spec, holds_actions),
            by_source,
        )
        for holds_actions, by_source in (raw or {}).items()
    }
    of_rows = inspection.tables()
    tables = inspection.files(scope.locate("") if raw is None else None) | of_input | of_rows
    with ThreadPoolExecutor(1) as meanwhile:
        warnings = meanwhile.submit(find_warnings, engine, scope)  # unsound files may fail it
        suites = judge(fresh_folder(folder) / "data_docs", tables)
    is_sound = not any(suite.failures for suite in suites)
    verdict = Verdict(suites, warnings.result() if is_sound else [])
    write_report(engine, scope, verdict, folder / "index.html", is_new=raw is not None)
    return verdict
