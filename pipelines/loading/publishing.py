"""Checks a version that has been built, and puts it in place if it passes."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from gdfm.data_contracts.columns import LOAD_COLUMNS
from gdfm.data_contracts.manifest import FORMAT_VERSION, Manifest
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.steps import step
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.tables import with_declared_columns, write_table
from gdfm.pipelines.validation.measure import Measured
from gdfm.pipelines.validation.report import MOST_LISTED, OF_BAD_ROWS, describe_failure
from gdfm.pipelines.validation.scope import Scope
from gdfm.pipelines.validation.validating import check_and_report
from gdfm.sql.connection import views_script


def publish_version(
    engine: Engine, version: NewVersion, scope: Scope, raw: dict[bool, dict[str, Measured]]
) -> Manifest:
    """Publish the manifest in `scope`. `raw` has the measurements of any rows just read."""
    manifest = replace(
        scope.manifest,
        format_version=FORMAT_VERSION,
        version_id=version.version_id,
        loads_files=[_write_loads(version, scope.manifest)],
    )
    if version.previous:
        before = version.previous.manifest
        versions = [*before.earlier_versions, before.version_id]
        manifest = replace(manifest, recipe="", earlier_versions=versions)
    manifest = version.with_fingerprints(manifest, engine.map)
    manifest = check_contracts(engine, version, replace(scope, manifest=manifest), raw)
    publish(version, manifest)
    return manifest


@step(may_retry=True)
def check_contracts(
    engine: Engine, version: NewVersion, scope: Scope, raw: dict[bool, dict[str, Measured]]
) -> Manifest:
    """Return the manifest with the validation's warnings. A failure keeps its report."""
    verdict = check_and_report(engine, scope, version.validation_folder, raw)
    if not verdict.failures:
        return replace(scope.manifest, warnings=[warning.summary for warning in verdict.warnings])

    lines = [f"Validation failed, so nothing was written to {version.folder}."]
    for suite, finding in verdict.failures[:MOST_LISTED]:
        if finding.check.name == "bad_row_share":
            lines.append(
                f"- {scope.lines('quarantined'):,} rows ({finding.value:.2%}) are bad, more than "
                f"--max-bad-share {scope.max_bad_share:g} allows."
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
        if len(files) > 1:
            lines[-1] += f" {worst.rows:,} of one kind are in {worst.source}."
        lines[-1] += f" The first is {worst.describe()}."
        lines.append("Repair that file or move it away, or raise the limit. Then run this again.")
    raise GdfmError("\n".join([*lines, f"Report: {version.keep_as_failed()}"]))


@step(may_retry=False)
def publish(version: NewVersion, manifest: Manifest) -> None:
    version.publish(manifest, views_script(Path(), manifest))


def _write_loads(version: NewVersion, manifest: Manifest) -> str:
    files: list[list[str]] = [[] for _ in manifest.loads]
    for source in manifest.inputs:
        files[source.load].append(source.source)
    rows = [
        {"load": number, "ran_at_s": load.ran_at_s, "files": files[number], **load.changes}
        | {"clicks_until_s": load.clicks_until_s, "conversions_until_s": load.complete_until}
        | {"evidence": load.evidence}
        for number, load in enumerate(manifest.loads)
    ]
    loads = with_declared_columns(pl.DataFrame(rows, infer_schema_length=None), LOAD_COLUMNS)
    write_table(version.path_to_write(name := version.table_file("loads")), loads, LOAD_COLUMNS)
    return name
