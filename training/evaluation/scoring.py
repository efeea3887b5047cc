"""Judges a run's predictions by the labels that are final now, whenever they were made."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdfm.data_contracts.coverage import scoring_start_s
from gdfm.data_contracts.support.steps import step
from gdfm.training.data.dataset import Dataset
from gdfm.training.evaluation.metrics import Scorer
from gdfm.training.persistence.journal import Journal

Scores = Callable[[NDArray[np.int64]], NDArray[np.float32]]
"""From click ids to their [rows, scores], which are NaN for a click that has none."""


@step(may_retry=False)
def score_predictions(dataset: Dataset, journal: Journal, judged: list[dict[str, Any]]) -> Scorer:
    return judge_scores(dataset, journal.scores_by_id(dataset.manifest.next_click_id), judged)


def judge_scores(dataset: Dataset, read: Scores, judged: Iterable[dict[str, Any]] = ()) -> Scorer:
    scorer = Scorer(judged)
    for start_s, pieces in groupby(_pieces(dataset, read), key=lambda piece: piece[0]):
        _, scores, labels = zip(*pieces, strict=True)
        p = np.concatenate(scores)
        scorer.add(start_s, p[:, 0], np.concatenate(labels), p[:, 1:])
    return scorer


def _pieces(dataset: Dataset, read: Scores) -> Iterator[tuple[int, NDArray[Any], NDArray[np.int8]]]:
    """Yield each window's start, scores and labels, in two pieces if it spans two parts."""
    spec, start_s = dataset.spec, scoring_start_s(dataset.manifest)
    for part in dataset.manifest.parts:
        if part.last_time_s < start_s or part.first_time_s > dataset.last_mature_s:
            continue
        click_id, time_s, label = dataset.labels(part)
        # Of younger clicks only the quick buyers have a label, so none of them counts.
        counted = (time_s >= start_s) & (time_s <= dataset.last_mature_s)
        p = read(click_id[counted])
        is_scored = ~np.isnan(p[:, 0])  # a correction can move a click into the scored time
        p, time_s, label = p[is_scored], time_s[counted][is_scored], label[counted][is_scored]
        starts_s = time_s - (time_s - spec.stream_start_s) % spec.stream_window_s
        windows_s, firsts = np.unique(starts_s, return_index=True)
        yield from zip(
            windows_s.tolist(), np.split(p, firsts[1:]), np.split(label, firsts[1:]), strict=False
        )
