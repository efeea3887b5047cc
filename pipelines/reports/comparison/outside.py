"""Another tool's scores, judged by the same clicks and windows as our methods'."""

import re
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
from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.ingest.reading import read_log
from gdfm.pipelines.ingest.table import describe_fault
from gdfm.pipelines.reports.comparison.statistics import SeedResult
from gdfm.pipelines.sources.finding import find_sources
from gdfm.training.data.dataset import Dataset
from gdfm.training.evaluation.scoring import judge_scores

_COLUMNS = [
    RawColumn("click_id", "integer", "", source="click_id"),
    RawColumn("p", "number", "", optional=True, source="p"),
]
_LAYOUT = Spec("scores", 0, 0, [0], 0, [], _COLUMNS, [], [])


def judge_outside_scores(dataset: Dataset, name: str, file: AnyPath) -> SeedResult:
    if not re.fullmatch(r"[A-Za-z0-9][\w.+ -]{0,59}", name):
        raise GdfmError(f"--predictions: name {name!r} in letters, digits and dashes.")
    p = _read_scores(file, dataset.manifest.next_click_id - 1)

    def scores_of(click_ids: NDArray[np.int64]) -> NDArray[np.float32]:
        if len(missing := click_ids[np.isnan(p[click_ids])]):
            start = format_moment(scoring_start_s(dataset.manifest), dataset.spec.time_zone)
            raise GdfmError(
                f"{file} has no p for click_id {missing[0]}. Every tool is judged by the same "
                f"clicks: those from {start} on that have been watched for the label window."
            )
        return p[click_ids, None]

    scorer = judge_scores(dataset, scores_of)
    about = {"method": name, "seed": None, "protocol": dataset.manifest.protocol}
    metrics = about | scorer.summary() | dict.fromkeys(("stream_steps", "seconds"))
    return SeedResult(metrics, pl.DataFrame(scorer.windows, infer_schema_length=None))


def _read_scores(file: AnyPath, highest_id: int) -> NDArray[np.float32]:
    """Return p indexed by click id, with NaN where the file gives none."""
    p = np.full(highest_id + 1, np.nan, np.float32)
    times_given = np.zeros(highest_id + 1, np.int32)
    with TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
        for source in find_sources(file).sources:
            for log, chunk in read_log(engine, source, _LAYOUT):
                parsed = log.typed(chunk.split(), _LAYOUT)
                if len(parsed.faults):
                    raise GdfmError(f"Cannot read {describe_fault(parsed.faults, log.path)}.")
                rows = parsed.rows.drop_nulls("p")
                for name, highest in (("click_id", highest_id), ("p", 1)):
                    if len(outside := rows.filter(~pl.col(name).is_between(0, highest))):
                        raise GdfmError(
                            f"{log.path}, line {outside['line'][0]:,}: {name} is "
                            f"{outside[name][0]}, and must be from 0 to {highest:,}."
                        )
                p[rows["click_id"].to_numpy()] = rows["p"].to_numpy()
                np.add.at(times_given, rows["click_id"].to_numpy(), 1)
    if times_given.max() > 1:
        raise GdfmError(f"{file} has click_id {times_given.argmax()} more than once.")
    return p
