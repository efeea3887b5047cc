"""Runs the query behind `Log.delays`."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from gdfm.data_contracts.columns import kept_column
from gdfm.sql.connection import open_dataset
from gdfm.sql.loader import render

_CURVE = ("delay_s", "estimated_rate")


def segment_delays(data: Path, by: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each segment's figures, and their curves. A name that clashes gets `raw_`."""
    connection, version = open_dataset(data)
    with connection:
        spec = version.manifest.spec
        names = list(dict.fromkeys(kept_column(spec, str(name)).name for name in by))
        query = render("queries/segment_delays", spec, by=names, W=spec.label_window_s)
        rows: pl.DataFrame = connection.sql(query).pl()
    taken = {*rows.columns[len(names) :], *_CURVE}
    names = [f"raw_{name}" if name.lower() in taken else name for name in names]
    rows.columns = [*names, *rows.columns[len(names) :]]
    curves = rows.select(*map(rows.get_column, names), "curve").explode("curve")
    return rows.drop("curve"), curves.drop_nulls("curve").unnest("curve")
