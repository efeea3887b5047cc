"""The views and named queries of a prepared dataset."""

import os
import tempfile
import uuid
from pathlib import Path
from weakref import WeakKeyDictionary

import duckdb

from gdfm.data_contracts.columns import view_columns
from gdfm.data_contracts.manifest import TABLES, Manifest
from gdfm.data_contracts.store import Version, open_version
from gdfm.data_contracts.support.times import ROUND_DURATIONS_S
from gdfm.sql.loader import open_duckdb, parquet, part_tables, render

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

_IN_USE: WeakKeyDictionary[duckdb.DuckDBPyConnection, Version] = WeakKeyDictionary()


def connect(data: str | os.PathLike[str]) -> duckdb.DuckDBPyConnection:
    """An in-memory DuckDB connection with the views and named queries of the dataset in `data`."""
    return open_dataset(Path(data))[0]


def open_dataset(data: Path, only_for: str = "") -> tuple[duckdb.DuckDBPyConnection, Version]:
    """For as long as the connection exists, it sees this version.

    Given the one named query that it is for, it opens sooner, without the other macros.
    """
    version = open_version(data.expanduser())
    connection = open_duckdb(Path(tempfile.gettempdir()) / f"gdfm-{uuid.uuid4().hex}")
    _IN_USE[connection] = version
    connection.execute(views_script(version.folder.resolve(), version.manifest, only_for))
    return connection, version


def views_script(root: Path, manifest: Manifest, only_for: str = "") -> str:
    spec, window_s = manifest.spec, manifest.spec.label_window_s
    waits_s = {*(s for s in ROUND_DURATIONS_S if s < window_s), *spec.revealing_times_s}
    open_parts = [p for p in manifest.parts if p.last_time_s + window_s > manifest.complete_until]
    context = {
        "stored": {
            table: parquet(root / name for name in manifest.files(table)) for table in TABLES
        },
        "open": open_parts and part_tables(root.joinpath, open_parts),
        "has_reports": manifest.has_reports,
        "has_loads": bool(manifest.loads_files),
        "all_clicks": sum(part.rows for part in manifest.parts),
        "complete_until": manifest.complete_until,
        "last_click_s": manifest.parts[-1].last_time_s,
        "W": window_s,
        "waits_s": sorted(waits_s),
        "dictionary": view_columns(spec),
    }
    views = view_columns(spec)
    statements = {f"view {view} as": render(f"views/{view}", spec, **context) for view in views}
    macros: dict[str, str] = {}
    for name, parameter in reversed(QUERIES.items()):
        if not only_for or any(name in text for text in (only_for, *macros.values())):
            head = f"macro {name}({parameter}) as table"
            macros = {head: render(f"queries/{name}", spec, **context), **macros}
    return "".join(
        f"create or replace {head}\n{body.rstrip()};\n\n"
        for head, body in (statements | macros).items()
    )


def describe_query(name: str) -> str:
    """The comment with which its file opens."""
    text = (Path(__file__).parent / "queries" / f"{name}.sql").read_text(encoding="utf-8")
    return text.partition("\n")[0].removeprefix("-- ")
