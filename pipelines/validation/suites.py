"""Keeps the stored tables' suites as Great Expectations' JSON, and has it run them.

It needs its rows in pandas and 20 ms for each expectation. So DuckDB has measured every row, and it
gets the part in which that found a fault, or else the newest rows and the first expectations.
"""

import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from gdfm.data_contracts.checks import Check
from gdfm.data_contracts.expectations.contracts import (
    Expectation,
    columns_in,
    contract_suites,
    with_columns_as,
)
from gdfm.data_contracts.manifest import PART_TABLES
from gdfm.data_contracts.support.files import write_json
from gdfm.pipelines.engine.tables import read_table
from gdfm.pipelines.validation.contracts import Finding, Suite
from gdfm.pipelines.validation.scope import Scope

if TYPE_CHECKING:
    from gdfm.data_contracts.expectations.suites import Judge

SUITES = "expectations"
_NEWEST_ROWS, _FIRST_EXPECTATIONS = 5_000, 9


def write_suites(scope: Scope, folder: Path) -> None:
    """Write them without Great Expectations, whose import takes seconds."""
    suites = {
        table: (expectations, f"For the Parquet files in {table}/.")
        for table, expectations in contract_suites(scope.manifest).items()
    }
    if own := scope.manifest.spec.expectations:
        suites["own"] = own, "The spec's own, by the log's column names."
    (folder / SUITES).mkdir()
    for name, (expectations, notes) in suites.items():
        suite = {
            "name": name,
            "id": None,
            "expectations": [{"meta": {}, "severity": "critical"} | one for one in expectations],
            "meta": {"great_expectations_version": version("great_expectations")},
            "notes": notes,
        }
        write_json(folder / SUITES / f"{name}.json", suite)


def run_suites(judge: "Judge", scope: Scope, measured: list[Suite]) -> Iterator[Finding]:
    failures = [finding for suite in measured for finding in suite.failures]
    at_fault = {name for finding in failures for name in finding.files}
    part = next((p for p in scope.parts if at_fault & {*p.files.values()}), scope.parts[-1])
    for table, expectations in contract_suites(scope.manifest).items():
        name = part.files[table] if table in PART_TABLES else scope.manifest.counts_files[0]
        try:
            rows = read_table(scope.locate(name))
        except (OSError, pl.exceptions.PolarsError):
            if not failures:  # or else it is among them
                raise
            continue
        if not at_fault & {name, *part.files.values()}:
            rows, expectations = rows.tail(_NEWEST_ROWS), expectations[:_FIRST_EXPECTATIONS]
        failing = _run(judge, table, expectations, rows, f"On {len(rows):,} rows of {name}.")
        check = Check(table, f"{len(expectations)} of its expectations, on {len(rows):,} rows", "")
        examples = [{"fails": kind} for kind in failing]
        yield Finding(check, len(failing), not failing, [name] * bool(failing), examples)


def _run(
    judge: "Judge", table: str, expectations: list[Expectation], rows: pl.DataFrame, notes: str
) -> list[str]:
    used = [name for its in expectations for name in columns_in(its)]
    known = [*rows.columns, *used, *expectations[0]["kwargs"].get("column_set", [])]
    # The Data Docs would not keep an odd name as text.
    names = {
        name: name if re.fullmatch(r"[\w .-]+", name) else f"column {place + 1}"
        for place, name in enumerate(dict.fromkeys(known))
    }
    frame = rows.rename(names, strict=False).to_pandas()
    return judge.failing(table, [with_columns_as(its, names) for its in expectations], frame, notes)
