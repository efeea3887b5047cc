"""Looks into bad rows: their causes, which are only totals, and which held a conversion."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from gdfm.data_contracts.spec.model import CONVERSION, LOGGED_DELAY, RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.ingest.reading import LogFile
from gdfm.pipelines.ingest.table import describe_fault
from gdfm.pipelines.ingest.values import typed

HIDDEN = "(forgotten)"

_EXAMPLES = 5
_COLUMN = pl.col("detail").str.extract(r"^(.*?) is (?:'|blank)").fill_null("")
_TOTALS = (
    r"(?i)(?:^[\s\"',;|]*|^\{.*\":\")"
    r"(?:(?:grand |sub-?)?totals?|sum|summe|gesamt(?:summe|ergebnis)?|total général|合[计計])"
    r"(?::[^,;|\t\"]*)?[\"' ]*(?:[,;|\t}]|$)"
)
_TIME = r"[0-9]:[0-9]{2}|[0-9]{10}|[0-9]{4}-[0-9]{2}-[0-9]|[0-9][./][0-9]{1,2}[./][0-9]{2}"
_MOST_TOTALS = 20
"""A row with a time, or one among many, is rather of a brand or a metric called Total."""
_BROKEN = ("field_count", "bad_quotes", "bad_json", "cut_off")


@dataclass
class Fault:
    """The bad rows of one file that have one cause."""

    source: str
    reason: str
    rows: int = 0
    conversions: int = 0
    """How many are in all the bad rows of that file."""
    examples: list[dict[str, Any]] = field(default_factory=list)
    """The `line`, `detail` and `text` of the first."""

    def describe(self) -> str:
        first = pl.DataFrame(self.examples[:1]).with_columns(reason=pl.lit(self.reason))
        return describe_fault(first, self.source)


@dataclass
class Rejections:
    """Groups the bad rows by file and cause, so that a failure can open with the gravest."""

    reasons: Counter[str] = field(default_factory=Counter)
    lost: Counter[str] = field(default_factory=Counter)
    """The conversions in each file's bad rows."""
    _groups: dict[tuple[str, str, str], Fault] = field(default_factory=dict)

    @property
    def faults(self) -> list[Fault]:
        return [replace(f, conversions=self.lost[f.source]) for f in self._groups.values()]

    def add(self, rejected: pl.DataFrame) -> None:
        bad = rejected.with_columns(column=_COLUMN)
        for key, rows in bad.group_by("source", "reason", "column", maintain_order=True):
            fault = self._groups.setdefault(key, Fault(*key[:2]))
            fault.rows += len(rows)
            self.reasons[fault.reason] += len(rows)
            room = _EXAMPLES - len(fault.examples)
            fault.examples += rows.head(room).select("line", "detail", "text").to_dicts()

    def hide(self, is_private: Callable[[str], bool]) -> None:
        for row in (row for fault in self._groups.values() for row in fault.examples):
            if is_private(f"{row['text']} {row['detail']}"):
                row.update(text=HIDDEN, detail=HIDDEN)

    def gravest_first(self, read_conversions: int, rows: int) -> list[Fault]:
        """Sort the faults by their share of the rows, or their file's share of the conversions."""
        conversions = max(1, read_conversions + self.lost.total())

        def gravity(fault: Fault) -> tuple[float, int]:
            # A tenth of the conversions is as grave as a hundredth of the rows.
            return max(fault.rows / max(1, rows), fault.conversions / conversions / 10), fault.rows

        return sorted(self.faults, key=gravity, reverse=True)


def are_totals(spec: Spec, rejected: pl.DataFrame) -> pl.Series:
    is_unreadable = rejected["reason"].is_in(["bad_value", *_BROKEN]) & (not spec.has_fixed_layout)
    text = rejected["text"]
    are_so = (text.str.contains(_TOTALS) & ~text.str.contains(_TIME)).fill_null(
        False
    ) & is_unreadable
    return are_so & (are_so.sum() <= _MOST_TOTALS)


def count_broken_conversions(spec: Spec, file: LogFile, rejected: pl.DataFrame) -> int:
    """Count the rows that could not even be split, but still show a conversion."""
    texts = rejected.filter(pl.col("reason").is_in(_BROKEN))["text"]
    columns = {c.name: c for c in (spec.action_columns if file.holds_actions else spec.raw_columns)}
    telling = [name for name in ("behaviour", "conversion_time_s", LOGGED_DELAY) if name in columns]
    if texts.is_empty() or not telling:
        return len(texts) * file.holds_actions
    shows = pl.repeat(False, len(texts), eager=True)
    for values in _readings(spec, file, texts, columns[telling[0]]):
        if telling[0] == "behaviour":
            shows |= values.is_in(spec.behaviours_of(CONVERSION)).fill_null(False)
        elif telling[0] == LOGGED_DELAY:
            shows |= (values > 0).fill_null(False)
        elif clicks_s := _readings(spec, file, texts, columns["click_time_s"]):
            # Shifted fields may put the click's own time there.
            shows |= (values > pl.select(pl.min_horizontal(clicks_s)).to_series()).fill_null(False)
    return int(shows.sum())


def _readings(spec: Spec, file: LogFile, texts: pl.Series, column: RawColumn) -> list[pl.Series]:
    try:
        guesses = file.salvage(texts, column.source)
        return [typed(cells, column, spec, file.dialect, file.path).values for cells in guesses]
    except GdfmError:  # a stray field that reads as two numbers
        return []
