"""Runs the one delay curve, `queries/life_table.sql`, on rows that are in memory."""

import tempfile
import uuid
from functools import cache
from pathlib import Path

import duckdb
import polars as pl

from gdfm.sql.loader import open_duckdb, render


def life_table(exits: pl.DataFrame) -> pl.DataFrame:
    """Return `at_risk`, `event_share` and `mean_events` at each `delay_s` that has an event.

    `exits` has `delay_s`, `events` and `leaving`, and may have a `segment`, each of which gets its
    own curve. Every unit must leave at some age. One that enters late has a negative `leaving`
    just before it does. The SQL file defines the columns.
    """
    if "segment" not in exits:
        exits = exits.with_columns(segment=0)
    with _database().cursor() as cursor:
        cursor.register("frame", exits.to_arrow())
        table: pl.DataFrame = cursor.sql(render("queries/life_table_of_frame")).pl()
    return table


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """Open a database once, for all curves. It starts no threads, so it survives a fork."""
    return open_duckdb(Path(tempfile.gettempdir()) / f"gdfm-{uuid.uuid4().hex}", threads=1)
