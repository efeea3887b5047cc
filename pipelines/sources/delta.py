"""The files of a Delta table's current version. Its folder keeps those of older ones too."""

import json
import re
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.sources.source import Source
from gdfm.pipelines.sources.storage import Storage

DELTA_LOG = "_delta_log"
_READABLE_FEATURES = {
    *("deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "columnMapping"),
    *("typeWidening", "variantType"),
}


def current_files(storage: Storage, folder: str) -> list[Source]:
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    try:
        table = DeltaTable(storage.absolute(folder), storage_options=storage.delta_options())
        _check_is_readable(table, folder)
        if not table.file_uris():
            return []
        files = pl.DataFrame(table.get_add_actions(flatten=False))
        live_rows = _live_rows(table)
    except (DeltaError, OSError) as error:
        # deltalake breaks its message at each colon, with a coloured arrow.
        cause = re.sub(r"\s*\n.*↳\S* ", ": ", str(error)).splitlines()[0]
        raise GdfmError(f"{folder} is a Delta table that cannot be read ({cause}).") from error

    # A column that was added later is blank in the older files.
    blanks = dict.fromkeys(_leaves(json.loads(table.schema().to_json())))
    partitions: list[dict[str, Any]] = [{}] * len(files)
    if table.metadata().partition_columns:
        partitions = files["partition"].struct.unnest().cast(pl.String).to_dicts()
    storage.children(folder)  # so that a bucket lists the files, and does not ask about each
    sources = []
    for path, values in zip(files["path"], partitions, strict=True):
        if "://" in path or not storage.is_file(name := f"{folder}/{unquote(path)}"):
            raise GdfmError(f"The Delta table {folder} lacks its file {path}. Copy it whole.")
        source, live = storage.source(name), live_rows.get(name.rpartition("/")[2])
        constants = {**source.constants, **blanks, **values}
        source = replace(source, constants=constants, table=storage.absolute(folder))
        if live is not None:
            source = replace(source, live_rows=live, stamp=f"{source.stamp}-{(~live).sum()}")
        sources.append(source)
    return sources


def removed_from(table: str, current: frozenset[str], location: str) -> bool:
    """Say whether a file lies in this table, and is not among its current ones."""
    return location.startswith(f"{table}/") and location not in current


def _check_is_readable(table: Any, folder: str) -> None:
    unknown = set(table.protocol().reader_features or ()) - _READABLE_FEATURES
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        unknown.add("column mapping")
    if unknown:
        raise GdfmError(
            f"The Delta table {folder} uses {', '.join(sorted(unknown))}, which cannot be read "
            "here. Export it as Parquet, or pass it from Python as a table."
        )


def _live_rows(table: Any) -> dict[str, pl.Series]:
    """By file name, where a deletion vector stands in for writing the file again."""
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    vectors = pl.DataFrame(table.deletion_vectors())
    return {
        unquote(url.rpartition("/")[2]): live
        for url, live in zip(vectors["filepath"], vectors["selection_vector"], strict=True)
    }


def _leaves(struct: dict[str, Any]) -> list[str]:
    names = []
    for field in struct["fields"]:
        inner = field["type"]
        if isinstance(inner, dict) and inner["type"] == "struct":
            names += [f"{field['name']}.{name}" for name in _leaves(inner)]
        else:
            names.append(field["name"])
    return names
