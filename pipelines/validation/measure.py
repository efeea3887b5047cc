"""Has DuckDB take every check's measure over every row, and fetch rows that offend."""

from dataclasses import dataclass, field
from typing import Any

import duckdb

from gdfm.data_contracts.checks import Check
from gdfm.data_contracts.spec.model import Spec
from gdfm.sql.loader import render, run

_MOST_EXAMPLES = 5


@dataclass
class Measured:
    rows: int = 0
    values: dict[str, float] = field(default_factory=dict)
    examples: dict[str, list[dict[str, Any]]] = field(default_factory=dict)

    def add(self, other: "Measured") -> None:
        self.rows += other.rows
        for name, value in other.values.items():
            self.values[name] = self.values.get(name, 0) + value
        for name, rows in other.examples.items():
            self.examples[name] = [*self.examples.get(name, []), *rows][:_MOST_EXAMPLES]


def measure(
    cursor: duckdb.DuckDBPyConnection, spec: Spec, rows: str, checks: list[Check], **values: object
) -> Measured:
    """Measure the rows of the query `rows`, whose parameters are in `values`."""
    query = render("checks/measure", spec, rows=rows, checks=checks)
    ((count, *results),) = run(cursor, query, spec, **values).fetchall()
    measured = Measured(count)
    for check, result in zip(checks, results, strict=True):
        measured.values[check.key] = result
        if result > check.at_most:
            query = render("checks/offenders", spec, rows=rows, check=check, limit=_MOST_EXAMPLES)
            measured.examples[check.key] = run(cursor, query, spec, **values).pl().to_dicts()
    return measured
