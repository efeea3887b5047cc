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
    cursor: duckdb.DuckDBPyConnection, spec: Spec, rows: str, checks: list[Check], **values: int
) -> Measured:
    """Measure the rows of the query `rows`, whose parameters are in `values`."""

    def aggregate(aggregates: list[str]) -> tuple[int, dict[str, Any]]:
        query = render("checks/measure", spec, rows=rows, aggregates=aggregates)
        ((count, *results),) = run(cursor, query, spec, **values).fetchall()
        return count, dict(zip(aggregates, results, strict=True))

    count, results = aggregate(
        list(dict.fromkeys(check.screen or check.measure for check in checks))
    )
    if suspects := [check.measure for check in checks if check.screen and results[check.screen]]:
        results |= aggregate(suspects)[1]
    measured = Measured(count)
    for check in checks:
        result = measured.values[check.key] = results.get(check.measure, 0)
        if result > check.at_most:
            query = render("checks/offenders", spec, rows=rows, check=check, limit=_MOST_EXAMPLES)
            measured.examples[check.key] = run(cursor, query, spec, **values).pl().to_dicts()
    return measured
