"""The views of a prepared dataset."""

import os
import tempfile
import uuid
from pathlib import Path

import duckdb

from gdfm.data_contracts._manifest import PART_TABLES, read_manifest
from gdfm.sql._loader import open_duckdb, parquet, render

VIEWS = ("clicks", "snapshots", "counts", "delays", "quarantine")


def connect(data: str | os.PathLike[str]) -> duckdb.DuckDBPyConnection:
    """An in-memory DuckDB connection with the views of the prepared dataset in `data`."""
    root = Path(data).expanduser()
    manifest = read_manifest(root)
    stored = {
        table: parquet(root, manifest.files(table))
        for table in (*PART_TABLES, "counts", "quarantine")
    }
    connection = open_duckdb(Path(tempfile.gettempdir()) / f"gdfm-{uuid.uuid4().hex}")
    for view in VIEWS:
        query = render(
            f"views/{view}", manifest.spec, stored=stored, complete_until=manifest.complete_until
        )
        connection.execute(f"create view {view} as\n{query}")
    return connection
