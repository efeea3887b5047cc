"""Adds an outlook's entries up into rows. Each row's interval comes from the sum of its draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl
from scipy import sparse

from gdfm.pipelines.forecasting.draws import (
    COLUMNS,
    SEEN,
    Average,
    Chance,
    Measures,
    blocks_of,
    draw_count,
    outcomes,
    uncertain,
)
from gdfm.pipelines.forecasting.nowcasting.triangle import Booleans, Floats, Integers, total
from gdfm.pipelines.forecasting.outlook import Outlook
from gdfm.pipelines.forecasting.periods import Periods

TAIL = 0.05


@dataclass(frozen=True)
class Rows:
    """A row for each period that has an entry, and unless it is of all, for each segment."""

    periods: Periods
    of_entry: Integers
    """The row of each entry, or -1."""
    period: Integers
    segment: Integers | None

    def __len__(self) -> int:
        return len(self.period)

    def sum(self, values: Floats) -> Floats:
        return total((self.of_entry + 1,), values, (len(self) + 1,))[1:]


@dataclass(frozen=True)
class Targets:
    least_return: float | None = None
    most_cost: float | None = None


def rows_of(outlook: Outlook, periods: Periods, segments: Booleans | None) -> Rows:
    """Group the entries by period, and by those of the `segments` that are marked."""
    segment = outlook.entries["segment"].to_numpy()
    period = periods.of(outlook.entries["time_s"].to_numpy())
    is_shown = (period >= 0) & (period < len(periods))
    if segments is not None:
        is_shown &= segments[segment]
        period = segment * len(periods) + period
    keys, row = np.unique(period[is_shown], return_inverse=True)
    of_entry = np.full(len(segment), -1)
    of_entry[is_shown] = row
    segment, period = np.divmod(keys, len(periods))
    return Rows(periods, of_entry, period, None if segments is None else segment)


class Sums:
    """The sums for several groupings, which share one set of draws."""

    def __init__(
        self, outlook: Outlook, groupings: Sequence[Rows], *, fills_blanks: bool = True
    ) -> None:
        self._outlook, self._groupings, self._fills_blanks = outlook, groupings, fills_blanks
        (shown,) = np.any([rows.of_entry >= 0 for rows in groupings], axis=0).nonzero()
        self._entries = uncertain(outlook, shown)
        self.draws = draw_count(len(self._entries))
        entries = outlook.entries
        self._seen = {name: entries[its].to_numpy() for name, its in SEEN.items() if its in entries}

    def tables(self, targets: Targets) -> list[pl.DataFrame]:
        """Return the figures of each grouping's rows."""
        entries, final = self._outlook.entries, {}
        means = outcomes(self._outlook, self._entries, Average(), self._fills_blanks)
        for name, values in means.items():
            final[name] = self._seen[name].copy()
            final[name][self._entries] = values[:, 0]
        summed = ("clicks", "cost", "blanks", *SEEN.values())
        tables = [
            {name: rows.sum(entries[name].to_numpy()) for name in summed if name in entries}
            | {COLUMNS[name][1]: rows.sum(values) for name, values in final.items()}
            for rows in self._groupings
        ]
        for number, row, drawn in self._drawn():
            table = tables[number]
            cost = table["cost"][row] if "cost" in table else None
            for name, values in _from_draws(drawn, cost, targets).items():
                table.setdefault(name, np.zeros(len(self._groupings[number])))[row] = values
        return [_finished(pl.DataFrame(table), self._outlook.amounts is None) for table in tables]

    def drawn_for(self, rows: Rows) -> Iterator[tuple[Integers, Measures]]:
        """Yield some of these rows and their draws, until all have come."""
        return ((row, drawn) for n, row, drawn in self._drawn() if self._groupings[n] is rows)

    def _drawn(self) -> Iterator[tuple[int, Integers, Measures]]:
        """Yield a grouping's number, some of its rows, and their draws, until all rows have come.

        A row that cannot change has one draw. Each call gives the same draws.
        """
        chance, segment = Chance(self._outlook, self.draws), self._outlook.entries["segment"]
        tallies = [_Tally(rows, self._seen) for rows in self._groupings]
        blocks = list(blocks_of(self._outlook, self._entries, self.draws))
        for entries, following in pairwise([*blocks, None]):
            assert entries is not None
            final = outcomes(self._outlook, entries, chance, self._fills_blanks)
            added = {name: its - self._seen[name][entries, None] for name, its in final.items()}
            next_segment = None if following is None else segment[int(following[0])]
            for number, tally in enumerate(tallies):
                yield number, *tally.add(entries, added, next_segment)
        for number, tally in enumerate(tallies):
            yield number, *tally.unchanged()


class _Tally:
    """Adds blocks of draws up into rows. A row is kept while later blocks may add to it."""

    def __init__(self, rows: Rows, seen: dict[str, Floats]) -> None:
        self._rows, self._is_untouched = rows, np.ones(len(rows), bool)
        self._seen = {name: rows.sum(values)[:, None] for name, values in seen.items()}
        self._kept_rows: Integers = np.zeros(0, int)
        self._kept: Measures = {}

    def add(
        self, entries: Integers, added: Measures, next_segment: int | None
    ) -> tuple[Integers, Measures]:
        """Add what these entries add to what is seen, and return the rows that are now complete."""
        of_entry, segment = self._rows.of_entry[entries], self._rows.segment
        (column,) = (of_entry >= 0).nonzero()
        row = np.union1d(self._kept_rows, of_entry[column])
        places = row.searchsorted(of_entry[column]), column
        adder = sparse.csr_array((np.ones(len(column)), places), (len(row), len(entries)))
        sums = {name: adder @ values for name, values in added.items()}
        for name, values in self._kept.items():
            sums[name][row.searchsorted(self._kept_rows)] += values
        goes_on = np.full(len(row), next_segment is not None)
        if segment is not None:
            goes_on &= segment[row] == next_segment
        self._kept_rows, self._kept = row[goes_on], {n: its[goes_on] for n, its in sums.items()}
        self._is_untouched[row] = False
        done = row[~goes_on]
        return done, {name: self._seen[name][done] + its[~goes_on] for name, its in sums.items()}

    def unchanged(self) -> tuple[Integers, Measures]:
        (row,) = self._is_untouched.nonzero()
        return row, {name: its[row] for name, its in self._seen.items()}


def interval(draws: Floats) -> tuple[Floats, Floats]:
    """Return the ends of each row's 90% interval."""
    ordered = np.sort(draws, axis=1)
    return _lower_end(ordered), -_lower_end(-ordered[:, ::-1]) + 0


def _lower_end(ordered: Floats) -> Floats:
    """Leave out as near to 5% as ties allow, so that small counts do not get too wide a range."""
    draws = ordered.shape[1]
    place = int(TAIL * draws)
    below, up_to = (
        its(ordered, ordered[:, [place]]).sum(axis=1) for its in (np.less, np.less_equal)
    )
    is_nearer = (up_to - place < place - below) & (up_to < draws)
    return np.asarray(ordered[np.arange(len(ordered)), np.where(is_nearer, up_to, place)])


def _from_draws(drawn: Measures, cost: Floats | None, targets: Targets) -> dict[str, Floats]:
    figures: dict[str, Floats] = {}
    for name, draws in drawn.items():
        figures |= dict(zip(COLUMNS[name][2:], interval(draws), strict=True))
    if cost is None or targets == Targets():
        return figures
    for net in ("", "net_") if "net_conversions" in drawn else ("",):
        is_met = np.ones((len(cost), 1), bool)
        if targets.least_return:
            is_met = is_met & (drawn[f"{net}value"] >= targets.least_return * cost[:, None])
        if targets.most_cost:
            is_met = is_met & (drawn[f"{net}conversions"] * targets.most_cost >= cost[:, None])
        figures[f"{net}chance_on_target"] = np.where(cost > 0, is_met.mean(axis=1), np.nan)
    return figures


def _finished(table: pl.DataFrame, knows_no_amount: bool) -> pl.DataFrame:
    """Widen each interval to hold its mean, add the ratios, and put the columns in order."""
    table, names, later = table.fill_nan(None), ["clicks"], []
    for _, expected, low, high in (its for its in COLUMNS.values() if its[0] in table):
        table = table.with_columns(
            pl.min_horizontal(low, expected), pl.max_horizontal(high, expected)
        )
        if knows_no_amount and "value" in expected:
            table = table.with_columns(
                pl.when(pl.col("expected") == 0).then(pl.col(expected, low, high))
            )

    def ratio(above: str, below: str) -> pl.Expr:
        return pl.when(pl.col(below) > 0).then(pl.col(above) / pl.col(below))

    for net in ("", "net_"):
        _, expected, low, high = COLUMNS[f"{net}conversions"]
        _, value, value_low, value_high = COLUMNS[f"{net}value"]
        names += [*COLUMNS[f"{net}conversions"], *COLUMNS[f"{net}value"], "cost"]
        ratios = {
            "cost_per_conversion": ("cost", expected),
            "return_on_cost": (value, "cost"),
            "cost_per_conversion_low": ("cost", high),
            "cost_per_conversion_high": ("cost", low),
            "return_low": (value_low, "cost"),
            "return_high": (value_high, "cost"),
        }
        known = {
            net + n: ratio(*parts) for n, parts in ratios.items() if {*parts} <= {*table.columns}
        }
        table = table.with_columns(**known)
        names += [net + name for name in list(ratios)[:2]]
        later += [*known, f"{net}chance_on_target"]
    return table.select(name for name in dict.fromkeys([*names, *later, "blanks"]) if name in table)
