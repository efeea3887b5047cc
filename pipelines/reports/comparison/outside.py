"""Another tool's scores, judged by the same clicks and windows as our methods'."""

import re

import numpy as np
import polars as pl

from gdfm.data_contracts.coverage import scoring_start_s
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import AnyPath
from gdfm.data_contracts.support.times import format_moment
from gdfm.pipelines.ingest.table import printable
from gdfm.pipelines.reports.comparison.statistics import SeedResult
from gdfm.pipelines.reports.predictions import Scores, read_predictions, unambiguous
from gdfm.training.data.dataset import Dataset
from gdfm.training.evaluation.scoring import judge_scores


def judge_outside_scores(dataset: Dataset, name: str, file: AnyPath) -> SeedResult:
    if not re.fullmatch(r"[A-Za-z0-9][\w.+ -]{0,59}", name):
        raise GdfmError(f"--predictions: name {name!r} in letters, digits and dashes.")
    p = _by_click(dataset, file)
    scorer = judge_scores(dataset, lambda click_ids: p[click_ids, None])
    about = {"method": name, "seed": None, "protocol": dataset.manifest.protocol}
    metrics = about | scorer.summary() | dict.fromkeys(("stream_steps", "seconds"))
    return SeedResult(metrics, pl.DataFrame(scorer.windows, infer_schema_length=None))


def _by_click(dataset: Dataset, file: AnyPath) -> Scores:
    """Return p by our id. The file must have every click that is judged."""
    start_s = scoring_start_s(dataset.manifest)
    readings = read_predictions(dataset.version, file, start_s, dataset.last_mature_s)
    if not (whole := [reading for reading in readings if reading.scored == len(reading.p)]):
        fullest = max(readings, key=lambda reading: reading.scored)
        start = format_moment(start_s, dataset.spec.time_zone)
        missing = fullest.ids.filter(np.isnan(fullest.p))
        raise GdfmError(
            f"{file} has no p for {missing.name} {printable(str(missing[0]))}. Every tool is "
            f"judged by the same clicks: those from {start} on that have been watched for the "
            "label window."
        )
    reading = unambiguous(whole, file)
    p = np.full(dataset.manifest.next_click_id, np.nan, np.float32)
    p[reading.click_id.to_numpy()] = reading.p
    return p
