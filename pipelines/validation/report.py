"""The validation report: one page that opens offline."""

from dataclasses import dataclass
from pathlib import Path

import duckdb

from gdfm.data_contracts.columns import view_columns
from gdfm.data_contracts.manifest import FATES
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.reports.pages import render_template
from gdfm.pipelines.validation.caution import Caution
from gdfm.pipelines.validation.contracts import Finding, Suite
from gdfm.pipelines.validation.scope import Scope
from gdfm.sql.loader import parquet, render

MOST_LISTED = 5


@dataclass(frozen=True)
class Verdict:
    suites: list[Suite]
    warnings: list[Caution]

    @property
    def checks(self) -> int:
        return sum(len(suite.findings) for suite in self.suites)

    @property
    def failures(self) -> list[tuple[Suite, Finding]]:
        return [(suite, finding) for suite in self.suites for finding in suite.failures]


def describe_failure(suite: Suite, finding: Finding) -> str:
    where = f" in {finding.files[0]}" if finding.files else ""
    return (
        f"{suite.name}: {finding.check.name} fails ({finding.value:,}){where}. "
        f"The rule: {finding.check.description}."
    )


def write_report(
    engine: Engine, scope: Scope, verdict: Verdict, page: Path, *, is_new: bool
) -> None:
    manifest = scope.manifest
    quarantine = parquet(
        map(scope.locate, scope.quarantine_files or manifest.quarantine_files[-1:])
    )
    query = render("checks/quarantine_examples", manifest.spec, quarantine=quarantine)
    try:
        with engine.cursor() as cursor:
            examples = cursor.sql(query).pl().to_dicts()
    except duckdb.Error:
        if not verdict.failures:  # or else the damaged file is among them
            raise
        examples = []
    text = render_template(
        "validation.html",
        manifest=manifest,
        verdict=verdict,
        is_new=is_new,
        rows_checked="on every row that the append wrote" if scope.previous else "on every row",
        fates=FATES,
        quarantined=examples,
        dictionary=view_columns(manifest.spec),
    )
    page.write_text(text, encoding="utf-8")
