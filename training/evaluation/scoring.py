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

Scores = Callable[[int, NDArray[np.int64]], NDArray[np.float32]]
"""From how many clicks were read before, and the ids of the next, to their [rows, scores]."""


@step(may_retry=False)
def score_predictions(dataset: Dataset, journal: Journal, judged: list[dict[str, Any]]) -> Scorer:
    return judge_scores(
        dataset, lambda row, click_ids: journal.read(row, len(click_ids))["p"], judged
    )


def judge_scores(dataset: Dataset, read: Scores, judged: Iterable[dict[str, Any]] = ()) -> Scorer:
    scorer = Scorer(judged)
    for start_s, pieces in groupby(_pieces(dataset, read), key=lambda piece: piece[0]):
        _, scores, labels = zip(*pieces, strict=True)
        p = np.concatenate(scores)
        scorer.add(start_s, p[:, 0], np.concatenate(labels), p[:, 1:])
    return scorer


def _pieces(dataset: Dataset, read: Scores) -> Iterator[tuple[int, NDArray[Any], NDArray[np.int8]]]:
    """A window's start, scores and labels. One that spans two parts comes in two pieces."""
    spec, start_s, row = dataset.spec, scoring_start_s(dataset.manifest), 0
    for part in dataset.manifest.parts:
        if part.last_time_s < start_s or part.first_time_s > dataset.last_mature_s:
            continue
        time_s, label = dataset.labels(part)
        # Of younger clicks only the quick buyers have a label, so none of them counts.
        counted = (time_s >= start_s) & (time_s <= dataset.last_mature_s)
        time_s, label = time_s[counted], label[counted]
        p, row = read(row, part.first_click_id + np.flatnonzero(counted)), row + len(label)
        starts_s = time_s - (time_s - spec.stream_start_s) % spec.stream_window_s
        windows_s, firsts = np.unique(starts_s, return_index=True)
        yield from zip(
            windows_s.tolist(), np.split(p, firsts[1:]), np.split(label, firsts[1:]), strict=False
        )
