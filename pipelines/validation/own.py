"""The expectations in a user's spec, judged by Great Expectations on the rows just read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from gdfm.data_contracts.checks import Check
from gdfm.data_contracts.expectations.contracts import Expectation, columns_in
from gdfm.data_contracts.spec.expectations import log_columns, outcome_names
from gdfm.data_contracts.spec.model import CLICK, Spec
from gdfm.pipelines.ingest.rows import rows_that_need
from gdfm.pipelines.validation.contracts import Finding
from gdfm.pipelines.validation.scope import Scope

if TYPE_CHECKING:
    from gdfm.data_contracts.expectations.suites import Judge

_ROWS_AT_ONCE = 5_000_000
_NEED_ALL_ROWS = ("unique", "increasing", "decreasing", "z_score", "of_type", "type_list")
_PLACE = "\nplace"
"""The name of the rows' numbers, which no column can have."""


@dataclass(frozen=True)
class Own:
    finding: Finding
    is_warning: bool


def check_arguments(spec: Spec) -> None:
    """Before the logs are read."""
    if spec.expectations:
        from gdfm.data_contracts.expectations.suites import build

        for expectation in spec.expectations:
            build(expectation)


def set_aside(spec: Spec, rows: pl.DataFrame, holds_actions: bool, stem: Path) -> dict[int, Path]:
    """Each expectation's columns, if they are of this file, in the rows that should have them."""
    files, columns = {}, log_columns(spec, holds_actions)
    for number, expectation in enumerate(spec.expectations):
        names = columns_in(expectation)
        is_of_clicks = set(names) <= log_columns(spec, False).keys()
        if is_of_clicks == holds_actions or not set(names) <= columns.keys():
            continue
        needs = [rows_that_need(columns[name], rows.to_dict(), spec) for name in names]
        if not names and "behaviour" in rows:
            needs = [rows["behaviour"].is_in(spec.behaviours_of(CLICK))]
        its = rows.filter(reduce(and_, (need for need in needs if need is not None), pl.lit(True)))
        its = its.select(
            pl.col("input_row").alias(_PLACE), *(its[columns[n].name].alias(n) for n in set(names))
        )
        files[number] = stem.with_suffix(f".expected{number}")
        its.cast({pl.Enum: pl.String}).write_parquet(files[number], compression="lz4")
    return files


def judge_own(judge: "Judge", scope: Scope, read: Mapping[int, Sequence[Path]]) -> Iterator[Own]:
    """One with no row to judge, such as one about conversions in an hour with none, is left out."""
    spec = scope.manifest.spec
    for number, expectation in enumerate(spec.expectations):
        names = columns_in(expectation)
        is_stored = bool(names) and set(names) <= set(outcome_names(spec))
        if is_stored:
            rows = _closed_outcomes(scope, names)
        elif number in read:
            rows = pl.scan_parquet(list(read[number]), glob=False, hive_partitioning=False)
        else:
            continue
        count = rows.select(pl.len()).collect().item()
        if count or not names:
            result, caveat = _result(judge, expectation, rows, count)
            finding = _finding(expectation, result, caveat, rows, scope, is_stored)
            yield Own(finding, expectation["severity"] == "warning")


def _closed_outcomes(scope: Scope, names: list[str]) -> pl.LazyFrame:
    """Of younger clicks, only the quick buyers have a label."""

    def scan(table: str) -> pl.LazyFrame:
        paths = [scope.locate(part.files[table]) for part in scope.parts]
        return pl.scan_parquet(paths, glob=False, hive_partitioning=False)

    closed_s = scope.manifest.complete_until - scope.manifest.spec.label_window_s
    times = scan("clicks").select("click_time_s")
    rows = pl.concat([scan("outcomes"), times], how="horizontal").filter(
        pl.col("click_time_s") <= closed_s
    )
    return rows.select(pl.col("click_id").alias(_PLACE), *set(names))


def _result(
    judge: "Judge", expectation: Expectation, rows: pl.LazyFrame, count: int
) -> tuple[dict[str, Any], str]:
    def of(some: pl.LazyFrame) -> dict[str, Any]:
        frame = some.collect().to_pandas().set_index(_PLACE).rename_axis(index=None)
        return judge.result_of(expectation, frame)

    kind = expectation["type"]
    if count <= _ROWS_AT_ONCE or not columns_in(expectation):
        return of(rows), ""
    if not ("_values_" in kind or "_value_lengths_" in kind) or any(
        word in kind for word in (*_NEED_ALL_ROWS, "distinct")
    ):
        every = -(-count // _ROWS_AT_ONCE)
        return of(rows.gather_every(every)), f", judged on one row in {every}"
    pieces = [of(rows.slice(start, _ROWS_AT_ONCE)) for start in range(0, count, _ROWS_AT_ONCE)]
    unexpected = sum(piece["unexpected_count"] for piece in pieces)
    judged = count - sum(piece.get("missing_count") or 0 for piece in pieces)
    success = judged - unexpected >= expectation["kwargs"].get("mostly", 1) * judged
    worst = max(pieces, key=lambda piece: piece["unexpected_count"])
    return worst | {"success": success, "unexpected_count": unexpected}, ""


def _finding(
    expectation: Expectation,
    result: dict[str, Any],
    caveat: str,
    rows: pl.LazyFrame,
    scope: Scope,
    is_stored: bool,
) -> Finding:
    arguments = ", ".join(f"{key}={value!r}" for key, value in expectation["kwargs"].items())
    seen = f"observed {str(result.get('observed_value'))[:200]}"
    if "unexpected_count" in result:
        seen = f"{result['unexpected_count']:,} row(s) break it"
    check = Check(expectation["type"], f"{arguments}: {seen}{caveat}", "")
    places = [] if result["success"] else result.get("partial_unexpected_index_list") or []
    examples = rows.filter(pl.col(_PLACE).is_in(places)).collect().to_dicts() if places else []
    for number, row in enumerate(examples):
        place = row.pop(_PLACE)
        where = dict(zip(("in file", "on line"), scope.manifest.place_of(place), strict=True))
        examples[number] = ({"click_id": place} if is_stored else where) | row
    files = list(dict.fromkeys(row["in file"] for row in examples if "in file" in row))
    value = result.get("unexpected_count", int(not result["success"]))
    return Finding(check, value, result["success"], files, examples)
