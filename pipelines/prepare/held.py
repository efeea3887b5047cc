"""Rows that a dataset keeps for later appends: those not yet due, and recent conversion ids."""

import polars as pl

from gdfm.data_contracts.manifest import Held, HeldKind
from gdfm.data_contracts.store import NewVersion


def hold(
    version: NewVersion,
    kind: HeldKind,
    rows: pl.DataFrame,
    due_s: pl.Expr,
    first_click_id: int | None = None,
) -> list[Held]:
    """Writes the rows, unless there are none or nothing will be appended. Returns their files."""
    if rows.is_empty() or not version.can_grow:
        return []
    name = version.held_file(kind)
    rows.write_parquet(version.path_to_write(name), compression="lz4")
    return [Held(kind, name, len(rows), rows.select(due_s).item(), first_click_id)]


def read_stored(version: NewVersion, name: str, columns: list[str] | None = None) -> pl.DataFrame:
    """A file of the previous version, once it has been checked."""
    path = version.stored_path(name)
    return pl.read_parquet(path, columns=columns, glob=False, hive_partitioning=False)
