"""The views and named queries of a prepared dataset."""

import os
import tempfile
import uuid
from pathlib import Path

import duckdb

from gdfm.data_contracts._columns import view_columns
from gdfm.data_contracts._manifest import Manifest, read_manifest
from gdfm.data_contracts._times import ROUND_DURATIONS_S
from gdfm.sql._loader import open_duckdb, render, stored_tables

VIEWS = ("clicks", "snapshots", "counts", "delays", "quarantine")
QUERIES = {
    "delay_estimates": "",
    "conversion_rates": "",
    "delay_quantiles": "",
    "delay_curve": "",
    "missed_by_wait": "",
    "delay_by_segment": "segment",
    "delay_by_day": "",
    "repair_effect": "",
    "early_signals": "",
    "data_dictionary": "",
}
"""Each is a table macro, with this parameter. One may use those before it."""
SCRIPT_NAME = "views.sql"


def connect(data: str | os.PathLike[str]) -> duckdb.DuckDBPyConnection:
    """An in-memory DuckDB connection with the views and named queries of the dataset in `data`."""
    root = Path(data).expanduser()
    return connect_to(root, read_manifest(root))


def connect_to(root: Path, manifest: Manifest) -> duckdb.DuckDBPyConnection:
    connection = open_duckdb(Path(tempfile.gettempdir()) / f"gdfm-{uuid.uuid4().hex}")
    connection.execute(views_script(root, manifest))
    return connection


def views_script(root: Path | None, manifest: Manifest) -> str:
    """With no `root`, for a DuckDB shell that is started in the dataset's folder."""
    spec, window_s = manifest.spec, manifest.spec.label_window_s
    waits_s = {*(s for s in ROUND_DURATIONS_S if s < window_s), *spec.revealing_times_s}
    context = {
        "stored": stored_tables(root, manifest),
        "complete_until": manifest.complete_until,
        "last_click_s": manifest.parts[-1].last_time_s,
        "W": window_s,
        "waits_s": sorted(waits_s),
        "dictionary": view_columns(spec),
    }
    statements = {f"view {view} as": f"views/{view}" for view in VIEWS} | {
        f"macro {name}({parameter}) as table": f"queries/{name}"
        for name, parameter in QUERIES.items()
    }
    return "".join(
        f"create or replace {head}\n{render(template, spec, **context).rstrip()};\n\n"
        for head, template in statements.items()
    )


def describe_query(name: str) -> str:
    """The comment with which its file opens."""
    text = (Path(__file__).parent / "queries" / f"{name}.sql").read_text(encoding="utf-8")
    return text.partition("\n")[0].removeprefix("-- ")
