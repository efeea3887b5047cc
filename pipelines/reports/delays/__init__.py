"""The delay report: the named queries, drawn on one page that opens offline."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import duckdb
import numpy as np
import polars as pl

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import CONVERSION, Spec
from gdfm.data_contracts.store import PAGE as PAGE
from gdfm.data_contracts.store import REPORT as REPORT
from gdfm.data_contracts.support.options import takes as takes
from gdfm.data_contracts.support.output import claim_output as claim_output
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.publishing import publish_file as publish_file
from gdfm.data_contracts.support.quoting import literal
from gdfm.pipelines.options import Report as Report
from gdfm.pipelines.reports.about import About
from gdfm.pipelines.reports.about import about as about
from gdfm.pipelines.reports.about import link_back as link_back
from gdfm.pipelines.reports.charts import drawn
from gdfm.pipelines.reports.delays import charts
from gdfm.pipelines.reports.delays.differences import (
    FEWEST_CONVERSIONS,
    Ranked,
    rank_conversions,
    rank_values,
    with_findings,
)
from gdfm.pipelines.reports.delays.waiting import slowest_segment
from gdfm.pipelines.reports.pages import render_template
from gdfm.sql.connection import QUERIES
from gdfm.sql.connection import open_dataset as open_dataset

Rows = list[dict[str, Any]]

_MOST_SEGMENTS, _VALUES_SHOWN, _MOST_FINDINGS, _FINDINGS_OF_ONE = 12, 10, 12, 4
_FEWEST_ACTIONS = 10
_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Segment:
    name: str
    values: int
    tested: int
    found: int
    """How many of the tested values differ from the rest."""
    rows: Rows
    """The figures of the values with the most conversions."""


def render_page(
    connection: duckdb.DuckDBPyConnection, manifest: Manifest, about_data: About
) -> str:
    spec, results = manifest.spec, {}
    names = [
        n for n in QUERIES if not QUERIES[n] and n not in ("delay_estimates", "data_dictionary")
    ]
    with progress("Measuring delays", len(names), "query") as advance:
        for name in names:
            results[name] = _rows(connection, f"from {name}()")
            advance(1)
    (rates,), signals = results["conversion_rates"], results["early_signals"]
    ranked = rank_conversions(connection, manifest)
    logged = (
        _logged_delays(ranked)
        if spec.events_of and len(ranked.rank)
        else {"quantiles": {}, "curve": []}
    )
    quantiles = {row["quantile"]: row for row in results["delay_quantiles"]}
    waits_s = logged["quantiles"] or {q: row["estimated_delay_s"] for q, row in quantiles.items()}
    images = {}
    if rates["conversions"]:
        curve = (results["delay_curve"], logged["curve"], spec, bool(rates["open_clicks"]))
        images["curve"] = drawn(partial(charts.curve, *curve), 7.2, 3.6)
        images["days"] = drawn(partial(charts.by_day, results["delay_by_day"]), 9.5, 3.2)
    if any(row["share_explained"] for row in signals):
        images["signals"] = drawn(partial(charts.signals, signals, spec), 7.2, 3.4)
    return render_template(
        "report.html",
        manifest=manifest,
        about=about_data,
        rates=rates,
        quantiles=quantiles,
        waits_s=waits_s,
        logged=logged["quantiles"],
        ranked=len(ranked.rank),
        waits=results["missed_by_wait"],
        effects=results["repair_effect"],
        signals=[
            row
            for row in signals
            if row["action"] != CONVERSION and row["delta_s"] < spec.label_window_s
        ],
        best_signal=_best_signal(signals),
        where=_segment_findings(connection, spec, ranked, waits_s.get(0.8) or 0),
        fewest_conversions=FEWEST_CONVERSIONS,
        longest_watch_s=manifest.complete_until - manifest.parts[0].first_time_s,
        charts=images,
    )


def _logged_delays(ranked: Ranked) -> dict[str, Any]:
    delays_s = np.sort(ranked.delay_s)
    steps_s = np.geomspace(1, max(2, delays_s[-1]), 60)
    shares = delays_s.searchsorted(steps_s, "right") / len(delays_s)
    return {
        "quantiles": {q: int(np.quantile(delays_s, q, method="inverted_cdf")) for q in _QUANTILES},
        "curve": [{"delay_s": s, "share": share} for s, share in zip(steps_s, shares, strict=True)],
    }


def _segment_findings(
    connection: duckdb.DuckDBPyConnection, spec: Spec, ranked: Ranked, usual_wait_s: int
) -> dict[str, Any]:
    # A click's or a user's own id has too few clicks for each value to be a segment.
    personal = [*spec.click_key[:1], spec.events_of]
    names = [c.name for c in spec.id_columns if c.name not in personal and len(ranked.rank)]
    columns, segments, findings = {}, [], []
    with progress("Comparing segments", len(names), "column") as advance:
        for name in names:
            columns[name] = rank_values(connection, ranked, name)
            advance(1)
    columns = with_findings(columns)
    names.sort(key=lambda name: -columns[name].select(pl.max("sure_shift")).item())
    for name in names[:_MOST_SEGMENTS]:
        counts = connection.sql(f"from delay_by_segment({literal(name)})").pl()
        rows = counts.join(columns[name], "value", "left", nulls_equal=True, maintain_order="left")
        found = rows.filter(pl.col("sure_shift") > 0).sort("sure_shift", descending=True)
        segments.append(
            Segment(
                name,
                len(rows),
                int(rows["is_tested"].sum()),
                len(found),
                rows.head(_VALUES_SHOWN).to_dicts(),
            )
        )
        findings += [row | {"column": name} for row in found.head(_FINDINGS_OF_ONE).to_dicts()]
    findings = sorted(findings, key=lambda row: -row["sure_shift"])[:_MOST_FINDINGS]
    slow = slowest_segment(connection, ranked, columns, usual_wait_s)
    shown = [(row["column"], row["value"]) for row in findings]
    if slow and (slow.finding["column"], slow.finding["value"]) not in shown:
        findings.append(slow.finding)
    return {
        "segments": segments,
        "findings": findings,
        "slow": slow,
        "found": sum(int((values["sure_shift"] > 0).sum()) for values in columns.values()),
        "tested": sum(int(values["is_tested"].sum()) for values in columns.values()),
        "median_s": int(ranked.delay_at(np.array([0.5]))[0]) if names else None,
        "unlisted": names[_MOST_SEGMENTS:],
    }


def _rows(connection: duckdb.DuckDBPyConnection, query: str) -> Rows:
    cursor = connection.execute(query)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def _best_signal(signals: Rows) -> dict[str, Any] | None:
    """Return the action and time that point to the most conversions still to come."""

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
