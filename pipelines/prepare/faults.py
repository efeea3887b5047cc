"""Groups the bad rows by file and cause, so that a failure can open with the one that matters."""

from collections import Counter
from dataclasses import dataclass, field, replace

import polars as pl

from gdfm.pipelines.ingest.table import describe_fault
from gdfm.pipelines.prepare.forgotten import Forgotten
from gdfm.pipelines.validation.caution import Fault

_EXAMPLES = 5
_COLUMN = pl.col("detail").str.extract(r"^(.*?) is (?:'|blank)").fill_null("")


@dataclass
class Faults:
    lost: Counter[str] = field(default_factory=Counter)
    """The conversions in each file's bad rows."""
    _groups: dict[tuple[str, str, str], Fault] = field(default_factory=dict)

    def add(self, rejected: pl.DataFrame) -> None:
        bad = rejected.filter(pl.col("reason") != "late_click").with_columns(column=_COLUMN)
        for key, rows in bad.group_by("source", "reason", "column", maintain_order=True):
            fault = self._groups.setdefault(key, Fault(*key[:2]))
            fault.rows += len(rows)
            room = _EXAMPLES - len(fault.examples)
            fault.examples += rows.head(room).select("line", "detail", "text").to_dicts()

    def gravest_first(self, read_conversions: int, rows: int, gone: Forgotten) -> list[Fault]:
        """By their share of the rows, or by their file's share of the conversions."""
        conversions = max(1, read_conversions + self.lost.total())

        def gravity(fault: Fault) -> tuple[float, int]:
            # A tenth of the conversions is as grave as a hundredth of the rows.
            return max(fault.rows / max(1, rows), fault.conversions / conversions / 10), fault.rows

        faults = [replace(f, conversions=self.lost[f.source]) for f in self._groups.values()]
        for row in (row for fault in faults for row in fault.examples if gone):
            if gone.is_named_in(f"{row['text']} {row['detail']}"):
                row.update(text="(forgotten)", detail="(forgotten)")
        return sorted(faults, key=gravity, reverse=True)


def describe(fault: Fault) -> str:
    first = pl.DataFrame(fault.examples[:1]).with_columns(reason=pl.lit(fault.reason))
    return describe_fault(first, fault.source)
