"""Another tool's scores, judged by the same clicks and windows as our methods'."""

import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdfm.data_contracts.coverage import scoring_start_s
from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import AnyPath
from gdfm.data_contracts.support.times import format_moment
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.engine.tables import read_table
from gdfm.pipelines.ingest.numbers import to_whole_numbers
from gdfm.pipelines.ingest.reading import open_table, read_log
from gdfm.pipelines.ingest.table import describe_fault, matches, printable
from gdfm.pipelines.reports.comparison.statistics import SeedResult
from gdfm.pipelines.sources.finding import find_sources
from gdfm.pipelines.sources.source import Source
from gdfm.training.data.dataset import Dataset
from gdfm.training.evaluation.scoring import judge_scores

_OURS, _THE_LOG_S = "click_id", "raw_click_id"
_P = RawColumn("p", "number", "", optional=True, source="p")

Scores = NDArray[np.float32]
"""Each click's p by our id, or NaN."""


def judge_outside_scores(dataset: Dataset, name: str, file: AnyPath) -> SeedResult:
    if not re.fullmatch(r"[A-Za-z0-9][\w.+ -]{0,59}", name):
        raise GdfmError(f"--predictions: name {name!r} in letters, digits and dashes.")
    with TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
        sources = find_sources(file).sources
        id_column = _id_column(engine, sources[0], dataset.spec)
        rows = _read_scores(engine, sources, id_column, file)
    p = _by_click(dataset, rows, file, are_the_log_s=id_column.source != _OURS)
    scorer = judge_scores(dataset, lambda click_ids: p[click_ids, None])
    about = {"method": name, "seed": None, "protocol": dataset.manifest.protocol}
    metrics = about | scorer.summary() | dict.fromkeys(("stream_steps", "seconds"))
    return SeedResult(metrics, pl.DataFrame(scorer.windows, infer_schema_length=None))


def _layout(*columns: RawColumn) -> Spec:
    return Spec("scores", 0, 0, [0], 0, [], list(columns), [], [])


def _id_column(engine: Engine, source: Source, spec: Spec) -> RawColumn:
    """Choose the log's ids where the file names them as such, since those cannot be mistaken."""
    column = RawColumn("id", "key" if spec.has_click_ids else "integer", "", source=_OURS)
    table = open_table(engine, source, _layout(column, _P))
    own = [c.source for c in spec.id_columns if spec.has_click_ids and c.name in spec.click_key]
    names = [name for name in [_THE_LOG_S] * bool(own) + own if not matches(name, [_OURS])]
    return replace(
        column, source=next((name for name in names if table and table.has(name)), _OURS)
    )


def _read_scores(
    engine: Engine, sources: list[Source], id_column: RawColumn, file: AnyPath
) -> pl.DataFrame:
    layout, pieces = _layout(id_column, _P), []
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
    rows = pl.concat(pieces)
    if len(twice := rows["id"].filter(rows["id"].is_duplicated())):
        raise GdfmError(f"{file} has {id_column.source} {printable(str(twice[0]))} more than once.")
    return rows


def _by_click(
    dataset: Dataset, rows: pl.DataFrame, file: AnyPath, *, are_the_log_s: bool
) -> Scores:
    """Join the scores to the clicks. Under `click_id`, the ids may be ours or the log's."""
    spec, highest = dataset.spec, dataset.manifest.next_click_id - 1
    judged = _judged_clicks(dataset)

    def scores(click_ids: pl.Series, p: pl.Series) -> Scores:
        by_click = np.full(highest + 1, np.nan, np.float32)
        by_click[click_ids.to_numpy()] = p.to_numpy()
        return by_click

    readings: dict[str, Scores] = {}
    ours = to_whole_numbers(rows["id"]) if spec.has_click_ids else rows["id"]
    not_ours = rows.filter(~ours.is_between(0, highest).fill_null(False))
    if not (are_the_log_s or len(not_ours)):
        readings[_OURS] = scores(ours, rows["p"])
    if spec.has_click_ids and (len(found := judged.join(rows, "id")) or are_the_log_s):
        readings[_THE_LOG_S] = scores(found[_OURS], found["p"])
    if not readings:
        raise GdfmError(
            f"{file}, line {not_ours['line'][0]:,}: click_id is "
            f"{printable(str(not_ours['id'][0]))}, and must be from 0 to {highest:,}."
        )

    ids = judged[_OURS].to_numpy()
    whole = [p for p in readings.values() if not np.isnan(p[ids]).any()]
    if len(whole) > 1 and (whole[0][ids] != whole[1][ids]).any():
        raise GdfmError(
            f"The click_id of {file} could be the log's own ids or this dataset's, which differ.\n"
            "If they are the log's, call that column raw_click_id. If not, add the log's under "
            "that name, from the view `delays`."
        )
    if not whole:
        kind, p = min(readings.items(), key=lambda reading: np.isnan(reading[1][ids]).sum())
        missing = judged.filter(np.isnan(p[ids]))[_OURS if kind == _OURS else "id"][0]
        start = format_moment(scoring_start_s(dataset.manifest), spec.time_zone)
        raise GdfmError(
            f"{file} has no p for {kind} {printable(str(missing))}. Every tool is judged by the "
            f"same clicks: those from {start} on that have been watched for the label window."
        )
    return whole[0]


def _judged_clicks(dataset: Dataset) -> pl.DataFrame:
    """Return our `click_id` of each click that is judged, and as text any `id` from the log."""
    spec, manifest = dataset.spec, dataset.manifest
    is_judged = pl.col("click_time_s").is_between(scoring_start_s(manifest), dataset.last_mature_s)
    key = spec.click_key if spec.has_click_ids else []
    clicks = pl.concat(
        read_table(dataset.version.path(name), [_OURS, "click_time_s", *key]).filter(is_judged)
        for name in manifest.files("clicks")
    )
    if not key:
        return clicks.select(_OURS)
    ids = clicks[key[0]]
    if ids.dtype == pl.UInt32:  # a hash
        ids = pl.Series([None if n is None else f"{n:08x}" for n in ids], dtype=pl.String)
    return clicks.select(_OURS).with_columns(id=ids.cast(pl.String))
