"""Prints rows as a table, CSV or JSON."""

import csv
import json
import math
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from typing import Annotated, Any, TextIO

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import Flag
from gdfm.data_contracts.support.progress import log

Row = tuple[Any, ...]

_MOST_TABLE_ROWS = 1_000
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


Format = Annotated[str, Flag("", name="--format", choices=("table", "csv", "json"))]


def format_number(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)


def format_amount(amount: float | None) -> str:
    """Whole numbers, but for those that are small."""
    if amount is None:
        return "n/a"
    return f"{amount:,.0f}" if abs(amount) >= 100 or amount == round(amount) else f"{amount:.3g}"


def format_estimate(
    expected: float, low: float, high: float, seen: float | None = None, *, is_count: bool = False
) -> tuple[str, str]:
    """Return an estimate and its interval, with no more digits than the interval's width bears.

    The interval is empty if its ends then agree. Rounding never takes a figure past what is `seen`.
    """
    width = high - low if math.isfinite(high) else abs(expected)
    if seen is not None:
        width = min(width, 2 * abs(expected - seen))
    if low > 0:
        width = min(width, 3 * low)
    finest = min(abs(expected) / 100, 1) or 0.01
    digits = -math.floor(math.log10(max(width / 3, finest)))
    if is_count:
        digits = min(digits, int(expected < 10 and high > low and round(expected, 1) % 1 != 0))
    ends = min(digits, 0) if is_count else digits

    def written(value: float, digits: int) -> str:
        if seen is not None and round(value, digits) < seen <= value:
            value, digits = seen, max(digits, 0)
        return f"{round(value, digits) + 0:,.{max(digits, 0)}f}"

    if not math.isfinite(high):
        return written(expected, digits), f"over {written(low, ends)}"
    first, last = written(low, ends), written(high, ends)
    return written(expected, digits), "" if first == last else f"{first} to {last}"


def write_rows(names: list[str], rows: Iterator[Row], output_format: str, out: TextIO) -> None:
    {"table": _write_table, "csv": _write_csv, "json": _write_json}[output_format](names, rows, out)


def _write_table(names: list[str], rows: Iterator[Row], out: TextIO) -> None:
    shown = list(islice(rows, _MOST_TABLE_ROWS))
    columns = []
    for position, name in enumerate(names):
        values = [row[position] for row in shown]
        title, *cells = map(_cell, [name, *values])
        width = max(map(len, [title, *cells]))
        align = "<" if any(isinstance(value, str) for value in values) else ">"
        columns.append([f"{cell:{align}{width}}" for cell in [title, "-" * width, *cells]])
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip(), file=out)
    if next(rows, None):
        log.warning("Only the first %s rows are shown. --format csv gives all.", f"{len(shown):,}")


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1e5 else f"{value:.1f}"
    if isinstance(value, bool) or value is None:
        return json.dumps(value)
    # A log's control characters must not reach the terminal.
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def _write_csv(names: list[str], rows: Iterable[Row], out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_spreadsheet_safe, names))
    writer.writerows(map(_spreadsheet_safe, row) for row in rows)


def _spreadsheet_safe(value: object) -> object:
    if isinstance(value, bool):
        return json.dumps(value)
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def _write_json(names: list[str], rows: Iterable[Row], out: TextIO) -> None:
    repeated = sorted({name for name in names if names.count(name) > 1})
    if repeated:
        raise GdfmError(f"JSON needs distinct column names. Rename with AS: {', '.join(repeated)}.")
    out.write("[")
    for number, row in enumerate(rows):
        record = _plain(dict(zip(names, row, strict=True)))
        out.write(("," if number else "") + "\n" + json.dumps(record, default=str))
    out.write("\n]\n")


def _plain(value: object) -> object:
    """JSON has no decimals, NaN or infinity."""
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
