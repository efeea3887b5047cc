"""The delay report: the named queries, drawn on one page that opens offline."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import CONVERSION
from gdfm.data_contracts.store import PAGE, REPORT
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import claim_output
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.publishing import publish_file
from gdfm.pipelines.options import Report
from gdfm.pipelines.reports.delays import charts
from gdfm.pipelines.reports.pages import render_template
from gdfm.sql.connection import QUERIES, open_dataset

Rows = list[dict[str, Any]]

_MOST_SEGMENTS = 20
_VALUES_SHOWN = 10
_FEWEST_CONVERSIONS = 10
_FEWEST_ACTIONS = 10


@dataclass(frozen=True)
class Segment:
    name: str
    rows: Rows
    """Its values with the most conversions."""
    fastest: dict[str, Any] | None
    slowest: dict[str, Any] | None
    """Of the values with enough conversions to compare, if there are two."""

    @property
    def spread(self) -> float:
        if not (self.fastest and self.slowest):
            return 0
        # A minute is added so that one second against three is no large difference.
        return float((self.slowest["median_delay_s"] + 60) / (self.fastest["median_delay_s"] + 60))


@takes(Report)
def report(options: Report) -> Path:
    """Write the delay report of `data` to its folder `report`, or to `out`, and return the page."""
    root = Path(options.data).expanduser()
    connection, version = open_dataset(root)
    folder = root / REPORT if options.out is None else Path(options.out).expanduser()
    with claim_output(folder, "report") as scratch, connection:
        (scratch / PAGE).write_text(_page(connection, version.manifest), encoding="utf-8")
        publish_file(scratch / PAGE, folder / PAGE)
    return folder / PAGE


def _page(connection: duckdb.DuckDBPyConnection, manifest: Manifest) -> str:
    spec = manifest.spec
    # A click's or a user's own id has too few clicks for each value to be a segment.
    personal = [*spec.click_key[:1], spec.events_of]
    columns = [column for column in spec.id_columns if column.name not in personal]
    names = [
        name
        for name in QUERIES
        if not QUERIES[name] and name not in ("delay_estimates", "data_dictionary")
    ]
    results, segments = {}, []
    with progress(
        "Measuring delays", len(names) + len(columns[:_MOST_SEGMENTS]), "query"
    ) as advance:
        for name in names:
            results[name] = _rows(connection, f"from {name}()")
            advance(1)
        for column in columns[:_MOST_SEGMENTS]:
            segments.append(_segment(connection, column.name))
            advance(1)
    segments.sort(key=lambda segment: -segment.spread)
    (rates,), signals = results["conversion_rates"], results["early_signals"]
    has_open = bool(rates["open_clicks"])
    drawn = {}
    if rates["conversions"]:
        drawn["curve"] = charts.curve(results["delay_curve"], spec, has_open=has_open)
        drawn["days"] = charts.by_day(results["delay_by_day"])
    if any(row["share_explained"] for row in signals):
        drawn["signals"] = charts.signals(signals, spec)
    return render_template(
        "report.html",
        manifest=manifest,
        rates=rates,
        quantiles={row["quantile"]: row for row in results["delay_quantiles"]},
        waits=results["missed_by_wait"],
        effects=results["repair_effect"],
        signals=[
            row
            for row in signals
            if row["action"] != CONVERSION and row["delta_s"] < spec.label_window_s
        ],
        best_signal=_best_signal(signals),
        segments=segments,
        unlisted=[column.name for column in columns[_MOST_SEGMENTS:]],
        fewest_conversions=_FEWEST_CONVERSIONS,
        longest_watch_s=manifest.complete_until - manifest.parts[0].first_time_s,
        charts=drawn,
    )


def _rows(connection: duckdb.DuckDBPyConnection, query: str, *values: str) -> Rows:
    cursor = connection.execute(query, values)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def _segment(connection: duckdb.DuckDBPyConnection, name: str) -> Segment:
    rows = _rows(connection, f"from delay_by_segment(?) limit {_VALUES_SHOWN}", name)
    enough = [row for row in rows if row["conversions"] >= _FEWEST_CONVERSIONS]
    enough.sort(key=lambda row: row["median_delay_s"])
    return Segment(name, rows, *((enough[0], enough[-1]) if enough[1:] else (None, None)))


def _best_signal(signals: Rows) -> dict[str, Any] | None:
    """The action and time that point to the most conversions still to come."""

    def extra_conversions(row: dict[str, Any]) -> float:
        return float(row["waiting_clicks"] * (row["later_rate_if_seen"] - row["later_rate_if_not"]))

    useful = [
        row
        for row in signals
        if row["waiting_clicks"] >= _FEWEST_ACTIONS
        and row["later_rate_if_not"] is not None
        and extra_conversions(row) >= 3
    ]
    return max(useful, key=extra_conversions, default=None)
