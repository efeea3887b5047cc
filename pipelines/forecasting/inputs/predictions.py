"""Each recent click's p, from a file that another model wrote.

Its scores are taken for those that the clicks got at their time, which we cannot check.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import AnyPath
from gdfm.pipelines.forecasting.inputs.recent import Recent
from gdfm.pipelines.forecasting.inputs.scores import Scored
from gdfm.pipelines.reports.predictions import read_predictions, unambiguous


def with_predictions(clicks: Recent, version: Version, file: AnyPath) -> Scored:
    readings = read_predictions(version, file, int(clicks.time_s[0]), int(clicks.time_s[-1]))
    # A few of the log's ids may equal ours by chance, which leaves no doubt about their kind.
    most = max(reading.scored for reading in readings)
    reading = unambiguous([its for its in readings if 2 * its.scored >= most], file)
    scored = replace(clicks, p=reading.p.astype(np.float64))
    return Scored(scored, scored, Path(file).name)


def check_coverage(clicks: Recent, file: AnyPath, *, is_for_the_past: bool) -> list[str]:
    """Refuse a file that says nothing of the open clicks, and else return what to beware of."""
    assert clicks.p is not None
    p, notes = clicks.p[clicks.open], []
    if len(p) and not (p > 0).any():
        raise GdfmError(
            f"{file} has no p above 0 for any of the {len(p):,} open clicks. Score those, under "
            "the ids that `gdfm training-set` gives, or leave out --predictions."
        )
    if unscored := int(np.isnan(p).sum()):
        notes.append(
            f"{file} has no p for {unscored:,} of the {len(p):,} open clicks. They get the mean p "
            "of their segment."
        )
    if is_for_the_past:
        notes.append(
            f"The scores of {file} are taken to have been made when the clicks happened. If its "
            "model knew anything later, the past looks easier to forecast than it was."
        )
    return notes
