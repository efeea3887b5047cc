"""The views and named queries of a prepared dataset."""

import os
import tempfile
import uuid
from pathlib import Path
from weakref import WeakKeyDictionary

import duckdb

from gdfm.data_contracts._columns import view_columns
from gdfm.data_contracts._manifest import TABLES, Manifest, read_manifest
from gdfm.data_contracts._publishing import Reading
from gdfm.data_contracts._times import ROUND_DURATIONS_S
from gdfm.sql._loader import open_duckdb, parquet, render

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

_READING: WeakKeyDictionary[duckdb.DuckDBPyConnection, Reading] = WeakKeyDictionary()


def connect(data: str | os.PathLike[str]) -> duckdb.DuckDBPyConnection:
    """An in-memory DuckDB connection with the views and named queries of the dataset in `data`."""
    return open_dataset(Path(data))[0]


def open_dataset(data: Path) -> tuple[duckdb.DuckDBPyConnection, Manifest]:
    """For as long as the connection exists, it sees this version."""
    root = data.expanduser()
    reading, manifest = Reading(root), read_manifest(root)
    connection = open_duckdb(Path(tempfile.gettempdir()) / f"gdfm-{uuid.uuid4().hex}")
    _READING[connection] = reading
    connection.execute(views_script(root.resolve(), manifest))
    return connection, manifest


def views_script(root: Path, manifest: Manifest) -> str:
    spec, window_s = manifest.spec, manifest.spec.label_window_s
    waits_s = {*(s for s in ROUND_DURATIONS_S if s < window_s), *spec.revealing_times_s}
    context = {
        "stored": {
            table: parquet(root / name for name in manifest.files(table)) for table in TABLES
        },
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
