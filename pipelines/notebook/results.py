"""The results of a `Log`. Each has a Polars `table`, and shows as charts and a table in Jupyter."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from gdfm.pipelines.forecasting.output.figures import figures_of
from gdfm.pipelines.reports.formats import format_number
from gdfm.pipelines.reports.pages import duration, render_template, shortened
from gdfm.pipelines.reports.summaries import describe_backtest

_MOST_ROWS, _MOST_CURVES, _MOST_PANELS, _CHARTED_PERIODS = 20, 8, 6, 42


def show(
    lines: Sequence[str],
    titles: Sequence[str] = (),
    rows: Iterable[Sequence[str]] = (),
    *,
    images: Iterable[tuple[str, str]] = (),
    colours: Sequence[str] = (),
    footer: str = "",
    align: str = "right",
) -> str:
    """Return HTML with these lines, captioned images and rows. `colours` mark the first rows."""
    context = {"titles": titles, "rows": list(rows), "images": list(images), "colours": colours}
    return render_template("notebook.html", lines=lines, footer=footer, align=align, **context)


@dataclass(frozen=True, repr=False, eq=False)
class Delays:
    table: pl.DataFrame
    """It has a row for each segment, the most conversions first."""
    curves: pl.DataFrame
    """It has each segment's `estimated_rate` at every `delay_s` at which that rises."""

    def __repr__(self) -> str:
        return str(self.table)

    def _repr_html_(self) -> str:
        from gdfm.pipelines.notebook import charts

        by, shown = self.curves.columns[:-2], self.table.head(_MOST_ROWS).to_dicts()
        curves = [
            (_rows_of(self.curves, by, row), row["watched_s"]) for row in shown[:_MOST_CURVES]
        ]
        rows = [
            (
                _segment_name(by, row),
                *(f"{row[name]:,}" for name in ("clicks", "conversions", "open_clicks")),
                f"{format_number(row['estimated_rate'], '.2%')} by {duration(row['watched_s'])}",
                duration(row["estimated_median_delay_s"]),
                duration(row["estimated_p90_delay_s"]),
            )
            for row in shown
        ]
        titles = ["Clicks", "Conversions", "Still open", "Rate", "Half within", "90% within"]
        return show(
            ["Rates and delays allow for the clicks that are still open."],
            [" / ".join(by), *titles],
            rows,
            images=[("Clicks that have converted", charts.image(partial(charts.curves, curves)))],
            colours=charts.COLOURS[: len(curves)],
            footer=_rest(len(rows), len(self.table)),
        )


@dataclass(frozen=True, repr=False, eq=False)
class Forecast:
    table: pl.DataFrame
    """It has the rows that `gdfm forecast` writes."""
    backtest: pl.DataFrame | None
    accuracy: Mapping[str, Any] | None
    open_days: Mapping[str, Any] | None
    """It has the totals of all the days that are still open."""
    notes: list[str]
    feeds: str

    def __repr__(self) -> str:
        return "\n".join([str(self.table), *self._summary()])

    def _repr_html_(self) -> str:
        from gdfm.pipelines.notebook import charts

        table = self.table
        by = table.columns[1 : table.get_column_index("clicks" if "clicks" in table else "seen")]
        recent = table.filter(pl.col("period").rank("dense", descending=True) <= _CHARTED_PERIODS)
        periods, images = recent["period"].unique().sort(), []
        if len(periods) > 1:
            sizes = recent.group_by(by or None).agg(pl.sum("expected"))
            for row in sizes.sort(["expected", *by], descending=True).head(_MOST_PANELS).to_dicts():
                draw = partial(charts.periods, _rows_of(recent, by, row), periods)
                images.append((_segment_name(by, row), charts.image(draw, is_small=bool(by))))
        shown = table.sort("period", "expected", descending=True).head(_MOST_ROWS).to_dicts()
        figures = [figures_of({"blanks": 0} | row) for row in shown]
        rows = [
            (
                str(row["period"]),
                *([_segment_name(by, row)] if by else []),
                *(f"{f.text} ({f.interval})" if f.interval else f.text for f in its.values()),
            )
            for row, its in zip(shown, figures, strict=True)
        ]
        titles = ["Period", *([" / ".join(by)] if by else []), *figures[0]]
        return show(
            self._summary(), titles, rows, images=images, footer=_rest(len(rows), len(table))
        )

    def _summary(self) -> list[str]:
        lines = []
        if self.open_days:
            figures = figures_of({"blanks": 0} | dict(self.open_days))
            expected = figures["Expected"]
            interval = f" (90% interval: {expected.interval})" if expected.interval else ""
            lines.append(
                f"Since {self.open_days['since']}, {figures['Seen'].text} conversions are seen, "
                f"and {expected.text} are expected in all{interval}."
            )
        return [*lines, self.feeds, *describe_backtest(self.accuracy), *self.notes]


def _rows_of(table: pl.DataFrame, by: list[str], segment: Mapping[str, Any]) -> pl.DataFrame:
    for name in by:
        table = table.filter(table[name].eq_missing(segment[name]))
    return table


def _segment_name(by: list[str], row: Mapping[str, Any]) -> str:
    values = ("(blank)" if row[name] is None else shortened(row[name]) for name in by)
    return " / ".join(values) or "All"


def _rest(shown: int, rows: int) -> str:
    return f"These are {shown} of the {rows:,} rows in .table." if rows > shown else ""
