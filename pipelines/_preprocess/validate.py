"""Checks the files as they were written against the contracts, and writes the report."""

import importlib
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gdfm.data_contracts import _checks
from gdfm.data_contracts._checks import Check
from gdfm.data_contracts._manifest import PART_TABLES, Manifest, Part
from gdfm.data_contracts._progress import progress
from gdfm.pipelines._preprocess.job import Job
from gdfm.pipelines._preprocess.measure import Measured, measure
from gdfm.pipelines._preprocess.spill import fresh_folder
from gdfm.sql._loader import parquet, render

_SUITES_MODULE = "gdfm.data_contracts._suites"
_STORED_FATES = ("click", "action", "quarantined")


@dataclass(frozen=True)
class Finding:
    check: Check
    value: float
    passed: bool
    files: list[str]
    """Where it fails."""
    examples: list[dict[str, Any]]


@dataclass(frozen=True)
class Suite:
    name: str
    rows: int
    findings: list[Finding]

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.passed]


def start_importing_judge() -> None:
    """Load Great Expectations, which takes seconds, while DuckDB and Polars work."""
    # Arrow imports pandas on first use; two threads importing it at once can see it half made.
    importlib.import_module("pandas")
    threading.Thread(target=importlib.import_module, args=[_SUITES_MODULE], daemon=True).start()


def validate(job: Job, manifest: Manifest, raw: dict[str, Measured]) -> list[Suite]:
    spec = job.spec
    clicks, snapshots = _measure_parts(job, manifest)
    accounting_checks = _checks.accounting_checks(job.max_bad_share)
    count_checks = _checks.count_checks(spec)
    stored = {
        table: parquet(job.built, manifest.files(table))
        for table in (*PART_TABLES, "counts", "quarantine")
    }
    fates = manifest.accounting
    with job.cursor() as cursor:
        accounting = measure(
            cursor,
            spec,
            render("checked_accounting", spec, stored=stored),
            accounting_checks,
            input_lines=manifest.input_lines,
            data_lines=manifest.input_lines - fates["blank"] - fates["heading"],
            merged=sum(lines for fate, lines in fates.items() if fate not in _STORED_FATES),
        )
        accounting.rows = manifest.input_lines
        counts = measure(
            cursor,
            spec,
            render("checked_counts", spec, stored=stored),
            count_checks,
            complete_until=manifest.complete_until,
        )
    return _judge(
        fresh_folder(job.built / "validation") / "data_docs",
        {
            "raw": (_checks.raw_checks(spec), raw),
            "accounting": (accounting_checks, {"all inputs": accounting}),
            "clicks": (_checks.click_checks(spec), clicks),
            "snapshots": (_checks.snapshot_checks(spec), snapshots),
            "counts": (count_checks, {manifest.counts_files[0]: counts}),
        },
    )


def _measure_parts(job: Job, manifest: Manifest) -> tuple[dict[str, Measured], dict[str, Measured]]:
    spec, parts = job.spec, manifest.parts
    checks = {"clicks": _checks.click_checks(spec), "snapshots": _checks.snapshot_checks(spec)}

    def measure_part(neighbours: tuple[Part | None, Part]) -> list[Measured]:
        previous, part = neighbours
        stored = {table: parquet(job.built, [name]) for table, name in part.files.items()}
        with job.cursor() as cursor:
            return [
                measure(
                    cursor,
                    spec,
                    render(f"checked_{table}", spec, stored=stored),
                    table_checks,
                    complete_until=manifest.complete_until,
                    first_click_id=previous.first_click_id + previous.rows if previous else 0,
                    previous_time_s=previous.last_time_s if previous else spec.valid_from_s,
                    first_time_s=part.first_time_s,
                    last_time_s=part.last_time_s,
                    day=part.day,
                )
                for table, table_checks in checks.items()
            ]

    clicks, snapshots = {}, {}
    with progress("Validating", manifest.summary["clicks"], "click") as advance:
        results = job.map(measure_part, zip([None, *parts], parts, strict=False))
        for part, measured in zip(parts, results, strict=True):
            clicks[part.files["clicks"]], snapshots[part.files["snapshots"]] = measured
            advance(part.rows)
    return clicks, snapshots


def _judge(
    data_docs: Path, tables: dict[str, tuple[list[Check], dict[str, Measured]]]
) -> list[Suite]:
    from gdfm.data_contracts._suites import judging

    with judging(data_docs) as judge:
        return [
            _suite(name, checks, by_file, judge.failures(name, checks, _values(by_file)))
            for name, (checks, by_file) in tables.items()
        ]


def _values(by_file: dict[str, Measured]) -> dict[str, dict[str, float]]:
    return {file: measured.values for file, measured in by_file.items()}


def _suite(
    name: str, checks: list[Check], by_file: dict[str, Measured], failures: dict[str, list[str]]
) -> Suite:
    total = Measured()
    for measured in by_file.values():
        total.add(measured)
    findings = [
        Finding(
            check,
            total.values[check.name],
            passed=check.name not in failures,
            files=failures.get(check.name, []),
            examples=total.examples.get(check.name, []),
        )
        for check in checks
    ]
    return Suite(name, total.rows, findings)
