"""`validate` and `query` for a dataset of totals."""

from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.totals import store

VIEWS = {
    "reports": "The figures of each period and segment in each pull.",
    "totals": "The latest figures of each period and segment.",
    "quarantine": "The rows that could not be read.",
}


def validate_totals(folder: Path) -> dict[str, Any]:
    """Check each file's fingerprint, and then the rows. There is no page."""
    totals, manifest = store.open_totals(folder), store.read_manifest(folder)
    store.read_rows(folder, manifest, "quarantine")
    conversions, period = pl.col("conversions"), pl.col("period")
    checks = {
        "conversions are numbers from 0": (conversions >= 0).fill_null(False),
        "figures are finite": pl.all_horizontal(pl.col(store.FIGURES).is_finite()),
        "no period follows its pull": period <= pl.col("reported_on"),
        "rows have the spec's segments": pl.col("segment").list.len() == len(totals.segments),
        "weeks start on one weekday": (period - period.min()).dt.total_days() % totals.period_days
        == 0,
        "the pulls are the manifest's": pl.n_unique("reported_on") == manifest.summary["pulls"],
    }
    reports = totals.reports
    failed = [name for name, holds in checks.items() if not reports.select(holds.all()).item()]
    if failed:
        raise GdfmError(f"{folder} fails the check that {failed[0]}. Copy or prepare it again.")
    warnings = {f"totals_{number}": text for number, text in enumerate(totals.warnings, start=1)}
    return {"checks": len(checks) + len(manifest.files), "warnings": warnings, "report": None}


def add_views(connection: duckdb.DuckDBPyConnection, folder: Path) -> None:
    """Give each segment a column. One that has the name of one of ours gets `raw_`."""
    totals = store.open_totals(folder)
    ours = ["reported_on", "reported_s", *store.FIGURES]
    segments = [
        pl.col("segment").list.get(place).alias(f"raw_{name}" if name.lower() in ours else name)
        for place, name in enumerate(totals.segments)
    ]
    for view, rows in (("reports", reports := totals.reports), ("totals", store.latest(reports))):
        connection.register(view, rows.select("period", *segments, *ours).to_arrow())
    bad = store.read_rows(folder, store.read_manifest(folder), "quarantine")
    connection.register("quarantine", bad.select("source", "line", "reason", "detail", "text"))
