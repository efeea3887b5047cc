"""Checks the files as they were written against the contracts."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import duckdb

from gdfm.data_contracts import checks as contracts
from gdfm.data_contracts.checks import Check
from gdfm.data_contracts.conversion_fates import CONVERSION_FATES
from gdfm.data_contracts.manifest import FATES, Manifest, Part, pretraining_parts
from gdfm.data_contracts.support.progress import progress
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.validation.measure import Measured, measure
from gdfm.pipelines.validation.scope import Scope
from gdfm.sql.loader import parquet, part_tables, render

_STORED_FATES = ("click", "quarantined")

Tables = dict[str, tuple[list[Check], dict[str, Measured]]]
"""Each suite's checks, and their measurements by file."""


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


class Inspection:
    """Measures one dataset. A file that cannot be read is a finding, not the end of the checks."""

    def __init__(self, engine: Engine, scope: Scope) -> None:
        self._engine, self._scope, self._manifest = engine, scope, scope.manifest
        self._unreadable: dict[str, str] = {}
        self._inspect = partial(_inspect, engine, scope.manifest)

    def tables(self) -> Tables:
        return self._accounting() | self._parts() | self._counts()

    def files(self, is_as_written: Callable[[str], bool] | None) -> Tables:
        """The checks of whole files. Call it after `tables`, which finds the unreadable ones."""
        names = list(self._manifest.file_sizes) if is_as_written else []
        whole = self._engine.map(is_as_written, names) if is_as_written else iter(())
        changed = {name for name, is_whole in zip(names, whole, strict=True) if not is_whole}
        as_written, readable = contracts.FILE_CHECKS
        by_file = {}
        for name in dict.fromkeys([*names, *self._unreadable]):
            by_file[name] = Measured(1, {as_written.key: 0, readable.key: 0})
            if name in changed:
                state = "changed" if self._scope.locate(name).exists() else "missing"
                by_file[name].add(_offence(as_written, file=name, state=state))
            if name in self._unreadable:
                by_file[name].add(_offence(readable, file=name, error=self._unreadable[name]))
        return {"files": (contracts.FILE_CHECKS, by_file)}

    def _accounting(self) -> Tables:
        scope, manifest, spec = self._scope, self._manifest, self._manifest.spec
        checks = contracts.accounting_checks(scope.max_bad_share)
        if scope.max_lost_conversions is not None:
            checks.append(contracts.lost_conversions_check(scope.max_lost_conversions))
        if manifest.has_reports:
            checks += contracts.ORDER_CHECKS
        elsewhere = manifest.lines("quarantined", "click") - scope.lines("quarantined")
        elsewhere -= sum(part.rows for part in scope.parts)
        files = list(map(scope.locate, scope.quarantine_files))
        stored = part_tables(scope.locate, scope.parts)
        by_file = self._measure(
            "all inputs",
            render("checks/accounting", spec, stored=stored, quarantine=files and parquet(files)),
            checks,
            input_lines=manifest.input_rows,
            data_lines=scope.lines(*FATES)
            - scope.lines("blank", "heading", "continued", "read_before", "left_out", "deleted"),
            merged=sum(manifest.accounting.values()) - manifest.lines(*_STORED_FATES),
            elsewhere=elsewhere,
            late_clicks=scope.late_clicks(),
            read_conversions=scope.added("read_conversions"),
            quarantined_conversions=scope.added("quarantined_conversions"),
            **_order_totals(manifest),
        )
        for measured in by_file.values():
            measured.rows = manifest.input_rows
        return {"accounting": (checks, by_file)}

    def _counts(self) -> Tables:
        scope, spec, (name,) = self._scope, self._manifest.spec, self._manifest.counts_files
        if not scope.is_new(name):
            return {}
        parts = self._manifest.parts
        early = pretraining_parts(spec, parts) or parts[:1]
        stored = part_tables(scope.locate, early) | {"counts": parquet([scope.locate(name)])}
        checks = contracts.count_checks(spec)
        return {
            "counts": (
                checks,
                self._measure(name, render("checks/counts", spec, stored=stored), checks),
            )
        }

    def _parts(self) -> Tables:
        spec, parts = self._manifest.spec, self._scope.parts
        before = {later.first_time_s: part for part, later in pairwise(self._manifest.parts)}
        checks = {
            "clicks": contracts.click_checks(spec, self._manifest.forgotten_columns),
            "snapshots": contracts.snapshot_checks(spec),
        }
        tables: Tables = {table: (of_table, {}) for table, of_table in checks.items()}
        inspect, locate = self._inspect, self._scope.locate
        next_click_id = self._manifest.next_click_id

        def measure_part(part: Part) -> list[Measured | str]:
            previous, stored = before.get(part.first_time_s), part_tables(locate, [part])
            return [
                inspect(
                    render(f"checks/{table}", spec, stored=stored),
                    table_checks,
                    next_click_id=next_click_id,
                    previous_time_s=previous.last_time_s if previous else spec.valid_from_s,
                    first_time_s=part.first_time_s,
                    last_time_s=part.last_time_s,
                    day=part.day,
                )
                for table, table_checks in checks.items()
            ]

        with progress("Validating", sum(part.rows for part in parts), "click") as advance:
            for part, found in zip(parts, self._engine.map(measure_part, parts), strict=True):
                for (table, (_, by_file)), of_table in zip(tables.items(), found, strict=True):
                    by_file.update(self._noted(part.files[table], of_table))
                advance(part.rows)
        return tables

    def _measure(
        self, name: str, rows: str, checks: list[Check], **values: int
    ) -> dict[str, Measured]:
        return self._noted(name, self._inspect(rows, checks, **values))

    def _noted(self, name: str, found: Measured | str) -> dict[str, Measured]:
        if isinstance(found, Measured):
            return {name: found}
        self._unreadable[name] = found
        return {}


def _order_totals(manifest: Manifest) -> dict[str, int]:
    """Set the conversions in `reports/` against those that the models have given a fate."""
    summary, read = Counter(manifest.summary), Counter(manifest.read_summary)
    stored = {name: fate.count for name, fate in CONVERSION_FATES.items() if fate.is_stored}
    reported = sum(file.money for file in manifest.reports)
    unexplained = abs(reported - sum(manifest.money.get(name, 0) for name in stored))
    return {
        "reported_conversions": sum(file.conversions for file in manifest.reports),
        "derived_conversions": sum(summary[count] - read[count] for count in stored.values()),
        # The manifest's amounts are rounded to a millionth.
        "unexplained_billionths": int(1e9 * unexplained / max(reported, 1e4)),
    }


def _inspect(
    engine: Engine, manifest: Manifest, rows: str, checks: list[Check], **values: int
) -> Measured | str:
    """The measurements, or why the rows cannot be read."""
    values["complete_until"] = manifest.complete_until
    try:
        with engine.cursor() as cursor:
            return measure(cursor, manifest.spec, rows, checks, **values)
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except duckdb.Error as error:
        return str(error).splitlines()[0]


def judge(tables: Tables) -> list[Suite]:
    return [_suite(name, checks, by_file) for name, (checks, by_file) in tables.items() if by_file]


def _offence(check: Check, **example: str) -> Measured:
    return Measured(0, {check.key: 1}, {check.key: [example]})


def _suite(name: str, checks: list[Check], by_file: dict[str, Measured]) -> Suite:
    total, findings = Measured(), []
    for measured in by_file.values():
        total.add(measured)
    for check in checks:
        files = [file for file, its in by_file.items() if its.values[check.key] > check.at_most]
        examples = total.examples.get(check.key, [])
        findings.append(Finding(check, total.values[check.key], not files, files, examples))
    return Suite(name, total.rows, findings)
