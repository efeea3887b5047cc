"""Reads a file of another model's scores, and finds the clicks that its ids name."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import AnyPath
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.engine.tables import hashes_as_text, read_table
from gdfm.pipelines.ingest.numbers import to_whole_numbers
from gdfm.pipelines.ingest.reading import open_table, read_log
from gdfm.pipelines.ingest.table import describe_fault, matches, printable
from gdfm.pipelines.sources.finding import find_sources
from gdfm.pipelines.sources.source import Source

_OURS, _THE_LOG_S = "click_id", "raw_click_id"
_P = RawColumn("p", "number", "", optional=True, source="p")

Scores = NDArray[np.float32]


@dataclass(frozen=True)
class Reading:
    """What a file says of some clicks in time order, if its ids are of one kind."""

    click_id: pl.Series
    ids: pl.Series
    """The clicks' ids of that kind, as `click_id` or `raw_click_id`."""
    p: Scores
    """It is NaN where the file has none."""

    @property
    def scored(self) -> int:
        return int((~np.isnan(self.p)).sum())


def read_predictions(version: Version, file: AnyPath, first_s: int, last_s: int) -> list[Reading]:
    """Read the scores of the clicks of this time. A `click_id` may be ours or the log's."""
    spec, highest = version.manifest.spec, version.manifest.next_click_id - 1
    with TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
        sources = find_sources(file).sources
        id_columns = _id_columns(engine, sources[0], spec)
        rows = _read_scores(engine, sources, id_columns, file)
    clicks, are_the_log_s = _ids_of_clicks(version, first_s, last_s), id_columns[0].source != _OURS

    def joined(kind: str, ids: pl.Series) -> pl.Series:
        scores = pl.DataFrame({kind: ids, "p": rows["p"]}).unique(kind, keep="last")
        return clicks.join(scores, kind, "left", maintain_order="left")["p"]

    def reading(kind: str, ids: pl.Series) -> Reading:
        p = joined(kind, ids)
        if "ours" in rows:
            by_ours = joined(_OURS, to_whole_numbers(rows["ours"]))
            p = p.zip_with(clicks[kind].is_not_null(), by_ours)
        return Reading(clicks[_OURS], clicks[kind], p.to_numpy())

    readings = []
    ours = to_whole_numbers(rows["id"]) if spec.has_click_ids else rows["id"]
    not_ours = rows.filter(~ours.is_between(0, highest).fill_null(False))
    if not (are_the_log_s or len(not_ours)):
        readings.append(reading(_OURS, ours))
    if spec.has_click_ids and ((raw := reading(_THE_LOG_S, rows["id"])).scored or are_the_log_s):
        readings.append(raw)
    if not readings:
        raise GdfmError(
            f"{file}, line {not_ours['line'][0]:,}: click_id is "
            f"{printable(str(not_ours['id'][0]))}, and must be from 0 to {highest:,}."
        )
    return readings


def unambiguous(readings: list[Reading], file: AnyPath) -> Reading:
    """Return what all these readings say, or refuse a file whose readings differ."""
    if not np.array_equal(readings[0].p, readings[-1].p, equal_nan=True):
        raise GdfmError(
            f"The click_id of {file} could be the log's own ids or this dataset's, which differ.\n"
            "If they are the log's, call that column raw_click_id. If not, add the log's under "
            "that name, from the view `delays`."
        )
    return readings[0]


def _layout(*columns: RawColumn) -> Spec:
    return Spec("scores", 0, 0, [0], 0, [], list(columns), [], [])


def _id_columns(engine: Engine, source: Source, spec: Spec) -> list[RawColumn]:
    """Choose the log's ids where the file names them as such, since those cannot be mistaken.

    A training set has ours beside them, which still name a click whose own id is forgotten.
    """
    column = RawColumn("id", "key" if spec.has_click_ids else "integer", "", source=_OURS)
    table = open_table(engine, source, _layout(column, _P))
    own = [c.source for c in spec.id_columns if spec.has_click_ids and c.name in spec.click_key]
    names = [name for name in [_THE_LOG_S] * bool(own) + own if not matches(name, [_OURS])]
    name = next((name for name in names if table and table.has(name)), _OURS)
    if name == _THE_LOG_S and table and table.has(_OURS):
        either = replace(column, optional=True)
        return [replace(either, source=name), replace(either, name="ours")]
    return [replace(column, source=name)]


def _read_scores(
    engine: Engine, sources: list[Source], id_columns: list[RawColumn], file: AnyPath
) -> pl.DataFrame:
    layout, pieces = _layout(*id_columns, _P), []
    for source in sources:
        for log, chunk in read_log(engine, source, layout):
            parsed = log.typed(chunk.split(), layout)
            if len(parsed.faults):
                raise GdfmError(f"Cannot read {describe_fault(parsed.faults, log.path)}.")
            rows = parsed.rows.drop_nulls("p")
            if len(outside := rows.filter(~pl.col("p").is_between(0, 1))):
                raise GdfmError(
                    f"{log.path}, line {outside['line'][0]:,}: p is {outside['p'][0]}, and must "
                    "be from 0 to 1."
                )
            pieces.append(rows.with_columns(pl.col("p").cast(pl.Float32)))
    if not pieces:
        raise GdfmError(f"{file} is empty.")
    rows, name = pl.concat(pieces), id_columns[0].source
    if len(twice := rows["id"].filter(rows["id"].is_duplicated()).drop_nulls()):
        raise GdfmError(f"{file} has {name} {printable(str(twice[0]))} more than once.")
    return rows


def _ids_of_clicks(version: Version, first_s: int, last_s: int) -> pl.DataFrame:
    """Return our `click_id` of each click of this time, and as text any `raw_click_id`."""
    spec, parts = version.manifest.spec, version.manifest.parts
    key = spec.click_key if spec.has_click_ids else []
    is_wanted = pl.col("click_time_s").is_between(first_s, last_s)
    clicks = pl.concat(
        read_table(version.path(part.files["clicks"]), [_OURS, "click_time_s", *key]).filter(
            is_wanted
        )
        for part in [part for part in parts if part.last_time_s >= first_s] or parts[-1:]
    )
    raw = [hashes_as_text(clicks[name]).cast(pl.String).alias(_THE_LOG_S) for name in key[:1]]
    return clicks.select(_OURS).with_columns(raw)
