"""The validation report: one page that opens offline."""

import math
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import duckdb

from gdfm.data_contracts.columns import view_columns
from gdfm.data_contracts.conversion_fates import CONVERSION_FATES
from gdfm.data_contracts.manifest import FATES, Manifest
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import VALIDATION
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.reports.about import about
from gdfm.pipelines.reports.pages import render_template
from gdfm.pipelines.validation.caution import Caution
from gdfm.pipelines.validation.contracts import Finding, Suite
from gdfm.pipelines.validation.scope import Scope
from gdfm.sql.loader import parquet, render

MOST_LISTED = 5
OF_BAD_ROWS = {"bad_row_share", "lost_conversion_share"}

_REASONS = {
    "bad_value": "a value that cannot be read",
    "field_count": "too few or too many fields",
    "bad_quotes": "a quote that is never closed",
    "bad_json": "broken JSON",
    "cut_off": "no end, since the file stops there",
    "outside_period": "a time outside the valid period",
    "late_click": "a time that an earlier release had already closed",
    "conversion_before_click": "a conversion that is earlier than its click",
}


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
    if suite.name == "own":
        where = f" One is in {finding.files[0]}." if finding.files else ""
        return f"Your {finding.check.name} fails, with {finding.check.description}.{where}"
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
    failures = [finding for _, finding in verdict.failures if finding.check.name in OF_BAD_ROWS]
    text = render_template(
        "validation.html",
        manifest=manifest,
        about=about(manifest.inputs, page.parent, scope.folder, but=VALIDATION),
        verdict=verdict,
        is_new=is_new,
        rows_checked="on every row that the append wrote" if scope.previous else "on every row",
        fates=FATES,
        conversions=_conversions(manifest),
        faults=scope.faults if failures else [],
        of_bad_rows=OF_BAD_ROWS,
        reasons=_REASONS,
        command=scope.command,
        is_append=scope.previous is not None,
        lenient=" ".join(_allowing(finding) for finding in failures),
        quarantined=examples,
        dictionary=view_columns(manifest.spec),
    )
    page.write_text(text, encoding="utf-8")


def write_refusal(page: Path, spec: Spec, message: str, command: str) -> None:
    context = {"spec": spec, "lines": message.splitlines(), "command": command}
    text = render_template("refusal.html", made_s=int(time.time()), **context)
    page.write_text(text, encoding="utf-8")


def _allowing(finding: Finding) -> str:
    flag = "--max-bad-share" if finding.check.name == "bad_row_share" else "--max-lost-conversions"
    return f"{flag} {min(1, math.ceil(finding.value * 100 + 1e-9) / 100):g}"


def _conversions(manifest: Manifest) -> list[tuple[str, int, float]]:
    """Say what became of each conversion in the log, and of its amount."""
    counts = Counter(manifest.summary)
    if not manifest.has_reports:  # so a click has one order at most, and the others left no trace
        counts["orders"] = counts["conversions"]
        counts["late_orders"] = counts["logged_conversions"] - counts["conversions"]
    rows = [
        (fate.meaning, counts[fate.count], manifest.money.get(name, 0))
        for name, fate in CONVERSION_FATES.items()
        if counts[fate.count] or name == "counted"
    ]
    stored = sum(counts[fate.count] for fate in CONVERSION_FATES.values() if fate.is_stored)
    if not manifest.has_reports and (rest := counts["read_conversions"] - stored) > 0:
        rows.append(("Repeats, with no click, or not yet due", rest, 0))
    return rows
