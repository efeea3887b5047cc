"""The forecast's page: yesterday and the last days, every segment, and how good it has been."""

import base64
import hashlib
from dataclasses import dataclass
from itertools import chain
from typing import Any
from urllib.parse import quote

import numpy as np
import polars as pl

from gdfm.data_contracts.support.times import DAY_S, HOUR_S
from gdfm.pipelines.forecasting.backtest import MANY, Backtest
from gdfm.pipelines.forecasting.cohorts import Cohorts
from gdfm.pipelines.forecasting.draws import COLUMNS
from gdfm.pipelines.forecasting.inputs.history import History
from gdfm.pipelines.forecasting.nowcasting.triangle import total
from gdfm.pipelines.forecasting.outlook import Outlook
from gdfm.pipelines.forecasting.output.charts import bars
from gdfm.pipelines.forecasting.output.figures import figures_of, with_changes, with_verdicts
from gdfm.pipelines.forecasting.output.files import Files
from gdfm.pipelines.forecasting.periods import Calendar, Periods
from gdfm.pipelines.forecasting.sums import Rows, rows_of
from gdfm.pipelines.forecasting.table import whole_counts
from gdfm.pipelines.options import Forecast
from gdfm.pipelines.reports.about import about
from gdfm.pipelines.reports.pages import render_template

MOST_LISTED = 5_000
_CHARTED_DAYS = 42
_DAYS_AHEAD = 14
_WEEKS_IN_A_SPAN = 4


def page_rows(
    outlook: Outlook, calendar: Calendar, cohorts: Cohorts, since_s: int | None
) -> dict[str, Rows]:
    """Group the entries as the page shows them. Segments are listed from any `since_s`."""
    entries, step = outlook.entries, calendar.shortest_days
    time_s, count = entries["time_s"].to_numpy(), 7 if step == 1 else _WEEKS_IN_A_SPAN
    last_s = int(time_s.max())
    today_s = min(last_s, cohorts.now_s)
    days = calendar.periods("day", today_s - _CHARTED_DAYS * step * DAY_S, last_s)
    # Yesterday is the last day that is whole, or the only day so far.
    end = int((days.edges_s[1:] <= cohorts.now_s + HOUR_S).sum())
    first = max(0, int(days.of(time_s.min(keepdims=True))[0]))
    end = max(end, first + 1)

    def span(start: int, stop: int) -> Periods:
        return Periods(days.edges_s[[start, stop]], days.names[start : start + 1])

    spans = {
        "yesterday": span(end - 1, end),
        "before yesterday": span(end - 1 - 7 // step, end - 7 // step),
        "week": span(max(first, end - count), end),
        "before week": span(end - 2 * count, end - count),
    }
    if first > end - 2 * count:
        del spans["before week"]
    if len(open_s := time_s[outlook.to_come["conversions"].mean > 0]):
        first_open = calendar.periods("day", int(open_s.min()), last_s)
        spans["open"] = Periods(first_open.edges_s[[0, -1]], first_open.names[:1])
    spans["listed"] = spans["week"] if since_s is None else calendar.periods("all", since_s, last_s)
    spans["days"] = days.part(first, min(len(days), end + _DAYS_AHEAD))
    rows = {name: rows_of(outlook, periods, None) for name, periods in spans.items()}

    segment = entries["segment"].to_numpy()
    weight = (_size(entries).to_numpy() + 1e-9) * (rows["days"].of_entry >= 0)
    sizes = total((segment,), weight, (segment.max() + 1,))
    is_listed = np.zeros(len(sizes), bool)
    is_listed[np.argsort(-sizes, kind="stable")[:MOST_LISTED]] = True
    rows["segments"] = rows_of(outlook, spans["listed"], np.ones(len(sizes), bool))
    return rows | {"charts": rows_of(outlook, spans["days"], is_listed)}


def _size(rows: pl.DataFrame) -> pl.Series:
    """Return what segments are listed by."""
    name = next(name for name in ("cost", "clicks", "seen") if name in rows)
    return rows[name].fill_nan(0).fill_null(0)


def open_days(rows: dict[str, Rows], tables: dict[str, pl.DataFrame]) -> dict[str, Any] | None:
    """Return the totals of the days that are still open, and the first of them as `since`."""
    if "open" not in rows:
        return None
    figures = whole_counts(tables["open"].drop("blanks", strict=False)).row(0, named=True)
    return {"since": str(rows["open"].periods.names[0]), **figures}


@dataclass(frozen=True)
class Page:
    history: History
    options: Forecast
    segments: pl.DataFrame
    rows: dict[str, Rows]
    tables: dict[str, pl.DataFrame]

    def render(
        self,
        files: Files,
        backtest: Backtest | None,
        accuracy: dict[str, dict[str, Any]] | None,
        warnings: list[str],
        notes: list[str],
    ) -> str:
        days, history, script = self.rows["days"], self.history, render_template("segments.js")
        replayed, linked = [], [files.table]
        if backtest:
            linked.append(files.backtest)
            sums = pl.col("seen", "scaled", "expected", "final").sum()
            replayed = backtest.days.group_by("period").agg(sums).sort("period").to_dicts()
        by_day = zip(days.periods.names[days.period], self.tables["days"].to_dicts(), strict=True)
        return render_template(
            "forecast.html",
            history=history,
            options=self.options,
            about=about(history.inputs, files.table.parent, history.folder),
            is_weekly=bool(np.diff(days.periods.edges_s).max() > 2 * DAY_S),
            cards=[self._card("yesterday"), self._card("week")],
            open_days=self._card("open"),
            charts={
                name: bars(self.tables["days"][columns].to_numpy(), days.period, len(days.periods))
                for name, columns in COLUMNS.items()
                if columns[0] in self.tables["days"] and not name.startswith("net")
            },
            charted=days.periods.names,
            days=[(day, figures_of(row)) for day, row in by_day][::-1],
            segments=self._segments() if self.segments.width else [],
            segment_count=len(self.segments),
            most_listed=MOST_LISTED,
            by=self.segments.columns,
            listed=self._dates(self.rows["listed"].periods),
            accuracy=accuracy,
            replayed_days=replayed,
            many=MANY,
            links={path.name: quote(path.name) for path in linked},
            warnings=warnings,
            notes=notes,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )

    def _dates(self, span: Periods) -> tuple[Any, Any]:
        calendar, last_s = self.history.cohorts.calendar, int(span.edges_s[-1]) - 1
        return span.names[0], Calendar(calendar.time_zone, calendar.has_dates).periods(
            "day", last_s, last_s
        ).names[0]

    def _row(self, name: str) -> dict[str, Any] | None:
        return next(iter(self.tables[name].to_dicts()), None) if name in self.tables else None

    def _card(self, name: str) -> dict[str, Any] | None:
        if name not in self.rows:
            return None
        row, before = self._row(name), self._row(f"before {name}")
        figures = with_changes(row, before) if row else {}
        return {"dates": self._dates(self.rows[name].periods), "figures": figures}

    def _segments(self) -> list[dict[str, Any]]:
        rows, charted, whole = self.rows["segments"], self.rows["charts"], self._row("listed")
        assert rows.segment is not None and charted.segment is not None
        days = self.tables["charts"][COLUMNS["conversions"]].to_numpy()
        figures = self.tables["segments"].with_columns(segment=rows.segment)
        # A segment that has paused is listed with nothing, and can still be opened.
        paused = pl.DataFrame({"segment": np.setdiff1d(charted.segment, rows.segment)})
        sums = {"clicks", "cost", "blanks", *chain(*COLUMNS.values())} & {*figures.columns}
        paused = paused.with_columns(**dict.fromkeys(sums, 0.0))
        figures = pl.concat([figures, paused], how="diagonal_relaxed")
        figures = figures.sort(_size(figures), descending=True, maintain_order=True)
        listed = []
        for row in figures.head(MOST_LISTED).to_dicts():
            its = slice(*charted.segment.searchsorted([row["segment"], row["segment"] + 1]))
            chart = bars(days[its], charted.period[its], len(charted.periods))
            name = self.segments.row(row["segment"])
            listed.append(
                {"name": name, "figures": with_verdicts(row, whole or row), "chart": chart}
            )
        return listed
