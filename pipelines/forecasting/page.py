"""The forecast's page: totals by day, the segments that change rank, and caveats.

Its charts are plain HTML, which follows the screen and prints.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.times import DAY_S, format_duration
from gdfm.pipelines.forecasting.backtest import MANY
from gdfm.pipelines.forecasting.outlook import Outlook
from gdfm.pipelines.forecasting.recent import Floats, Recent
from gdfm.pipelines.forecasting.rows import Columns, Rows
from gdfm.pipelines.forecasting.table import Periods, as_frame, periods_over
from gdfm.pipelines.reports.about import about
from gdfm.pipelines.reports.pages import render_template

Row = dict[str, Any]

_CLOSED_DAYS, _MOST_DAYS = 7, 45
_MOST_RANKED, _MOST_MOVERS = 100, 15
_FEW_CONVERSIONS = 30


@dataclass(frozen=True)
class Ranking:
    since: object
    measure: str
    by: list[str]
    segments: int
    """How many segments expect enough conversions to be ranked."""
    movers: list[Row]


@dataclass(frozen=True)
class Overview:
    days: list[Row]
    open_days: Row | None
    """The totals of the days that still have open clicks, and the first of them as `since`."""
    ranking: Ranking | None
    has_withdrawals: bool
    notes: list[str]


def overview_of(outlook: Outlook, manifest: Manifest) -> Overview:
    clicks = outlook.clicks
    last_s = int(clicks.time_s[-1])
    open_s = int(clicks.time_s[clicks.open[0]]) if len(clicks.open) else last_s
    shown, days = _since(clicks, max(open_s - _CLOSED_DAYS * DAY_S, last_s - _MOST_DAYS * DAY_S))
    rows = Rows(outlook, shown, days.of(shown.time_s), len(days), spans_segments=True)
    by_day = rows.all() | rows.as_arrived()
    open_days = None
    if len(clicks.open):
        shown, periods = _since(clicks, open_s)
        totals = Rows(outlook, shown, np.zeros(len(shown), int), 1, spans_segments=True).all()
        open_days = {"since": str(periods.names[0]), **as_frame(totals).row(0, named=True)}
    return Overview(
        as_frame(by_day).with_columns(days.names).to_dicts(),
        open_days,
        _ranking(outlook) if len(clicks.open) and clicks.segment_count > 1 else None,
        outlook.withdrawals is not None,
        _notes(outlook, manifest),
    )


def render_page(
    version: Version,
    overview: Overview,
    method: str | None,
    replayed: pl.DataFrame | None,
    accuracy: dict[str, dict[str, Any]] | None,
    table: Path,
    warnings: list[str],
) -> str:
    replayed_days = []
    if replayed is not None:
        sums = pl.col("seen", "scaled", "expected", "final").sum()
        replayed_days = replayed.group_by("period").agg(sums).sort("period").to_dicts()
    return render_template(
        "forecast.html",
        manifest=version.manifest,
        about=about(version.manifest, table.parent, version.folder),
        overview=overview,
        method=method,
        accuracy=accuracy,
        replayed_days=replayed_days,
        many=MANY,
        table=table,
        warnings=warnings,
    )


def _since(clicks: Recent, time_s: int) -> tuple[Recent, Periods]:
    """Return the clicks from the start of that day, and their days."""
    days = periods_over(
        clicks.spec, "day", max(time_s, int(clicks.time_s[0])), int(clicks.time_s[-1])
    )
    return clicks.between(days.edges_s[0], clicks.now_s), days


def _ranking(outlook: Outlook) -> Ranking:
    """Rank the segments by their clicks since the last whole day, or more days if too few."""
    for back in (1, 3, 7):
        shown, days = _since(outlook.clicks, int(outlook.clicks.time_s[-1]) - back * DAY_S + 60)
        sums = Rows(outlook, shown, shown.segment, shown.segment_count)
        columns = sums.all() | sums.as_arrived()
        measure, so_far, in_all = _merits(columns)
        (ranked,) = ((columns["expected"] >= MANY) & np.isfinite(so_far + in_all)).nonzero()
        active = int(np.count_nonzero(columns["clicks"]))
        if 2 * len(ranked) >= min(active, 10) and len(ranked) > 1:
            break
    ranked = ranked[np.argsort(-columns["expected"][ranked], kind="stable")[:_MOST_RANKED]]
    rows = as_frame({name: values[ranked] for name, values in columns.items()}).with_columns(
        place=ranked,
        so_far=so_far[ranked],
        in_all=in_all[ranked],
        rank_so_far=pl.Series(so_far[ranked]).rank("min", descending=True).cast(pl.Int64),
        rank=pl.Series(in_all[ranked]).rank("min", descending=True).cast(pl.Int64),
    )
    moved = (pl.col("rank_so_far") - pl.col("rank")).abs()
    movers = rows.filter(moved > 0).sort(moved, "expected", descending=True).head(_MOST_MOVERS)
    named = [row | {"segment": shown.segments.row(row["place"])} for row in movers.to_dicts()]
    return Ranking(days.names[0], measure, shown.segments.columns, len(ranked), named)


def _merits(columns: Columns) -> tuple[str, Floats, Floats]:
    """Return the measure to set budgets by, as seen and as expected. More is better."""
    net = "net_" if "net_seen" in columns else ""
    has_costs = "cost" in columns and (columns["cost"] > 0).any()
    below = np.where(columns["clicks"] > 0, columns["clicks"], np.nan)
    if has_costs:
        below = np.where(columns["cost"] > 0, columns["cost"], np.nan)
    if has_costs and (columns.get("expected_value", below * 0) > 0).any():
        return (
            "return",
            columns[f"{net}arrived_value"] / below,
            columns[f"{net}expected_value"] / below,
        )
    measure = "cost" if has_costs else "rate"
    return measure, columns[f"{net}seen"] / below, columns[f"{net}expected"] / below


def _notes(outlook: Outlook, manifest: Manifest) -> list[str]:
    clicks, spec, notes = outlook.clicks, manifest.spec, []
    sales, watched_s = len(clicks.sold), outlook.chances.curve.watched_s
    if not len(clicks.open):
        notes.append(
            "Every click has closed, so no conversion is still to come. If some are in fact still "
            "arriving, say up to when they are complete with --conversions-until."
        )
    elif watched_s < spec.label_window_s:
        notes.append(
            f"Hardly any click has been watched for more than {format_duration(watched_s)}, and "
            f"the label window is {format_duration(spec.label_window_s)}. Later conversions are a "
            "guess from the trend, with a wider interval."
        )
    if unwatched := int((clicks.age_s < 0).sum()):
        notes.append(
            f"The newest {unwatched:,} click(s) are later than the conversions reach. They are "
            "forecast from the recent rates, and few seen on their days is no bad sign."
        )
    if outlook.withdrawals:
        notes.append(
            "Some conversions are withdrawn after they are reported. The expected figures allow "
            "for those still to be withdrawn, also on closed days, so they can be below those seen."
        )
    if len(clicks.open) and sales < _FEW_CONVERSIONS:
        notes.append(f"Only {sales} conversion(s) tell how late they come, so this is rough.")
    if spec.has_value and (blanks := int(np.isnan(clicks.value).sum())):
        remedy = "The chart, the ranks and the expected value have each at its segment's mean."
        notes.append(
            f"{blanks:,} of {sales:,} recent conversions have no amount. "
            + (remedy if outlook.amounts else "So the expected value is unknown.")
        )
    if clicks.cost is not None and (blanks := int(np.isnan(clicks.cost).sum())):
        notes.append(
            f"{blanks:,} of {len(clicks):,} recent clicks have no cost. Each counts at the mean of "
            "its segment, and a segment with none has no cost."
        )
    if late := manifest.summary.get("late_refunds"):
        notes.append(f"{late:,} refund(s) came after the label window, and are in no net figure.")
    return notes
