"""AUC, PR-AUC and log loss, per window and pooled, in four bytes a click.

PR-AUC is the trapezoid area, as in the paper. It runs high in windows with few conversions.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdfm.training.evaluation.intervals import (
    SMALLEST_P,
    Scores,
    auc_interval,
    calibration_interval,
    log_loss_interval,
)

_MEANS = ("auc", "pr_auc", "log_loss", "class_log_loss")


def ranking_metrics(positives: Scores, negatives: Scores) -> dict[str, float | None]:
    """Areas under the ROC and the precision-recall curve, by trapezoids. Sorts its inputs."""
    if not len(positives) or not len(negatives):
        return {"auc": None, "pr_auc": None}
    negatives.sort()
    # Both curves gain area only at a score that some positive has.
    thresholds, tied_positives = np.unique(positives, return_counts=True)
    true_at = np.cumsum(tied_positives[::-1])[::-1]
    true_above = true_at - tied_positives
    false_at = len(negatives) - np.searchsorted(negatives, thresholds, side="left")
    false_above = len(negatives) - np.searchsorted(negatives, thresholds, side="right")
    recall_gain = tied_positives / len(positives)

    above = true_above + false_above
    precision_above = np.divide(true_above, above, out=np.ones(len(above)), where=above > 0)
    precision_at = true_at / (true_at + false_at)
    return {
        "auc": float(np.sum(recall_gain * (1 - (false_at + false_above) / (2 * len(negatives))))),
        "pr_auc": float(np.sum(recall_gain * (precision_at + precision_above) / 2)),
    }


def log_loss(positives: Scores, negatives: Scores) -> float:
    of_truth = np.concatenate([positives, 1 - negatives.astype(np.float64)])
    return float(-np.log(of_truth.clip(SMALLEST_P, 1 - SMALLEST_P)).mean())


def _reliability(positives: Scores, negatives: Scores) -> list[dict[str, float]]:
    """Mean p and mean y in each tenth of the clicks by score. The scores must be sorted."""
    step = 1 + len(negatives) // 100_000  # a sample is enough to place the edges
    edges = np.quantile(
        np.concatenate([positives[::step], negatives[::step]]), np.arange(1, 10) / 10
    )
    tenths = (
        np.split(p, np.searchsorted(p, edges.astype(p.dtype))) for p in (positives, negatives)
    )
    return [
        {
            "clicks": clicks,
            "mean_p": float(ones.sum(dtype=np.float64) + zeros.sum(dtype=np.float64)) / clicks,
            "mean_y": len(ones) / clicks,
        }
        for ones, zeros in zip(*tenths, strict=True)
        if (clicks := len(ones) + len(zeros))
    ]


def _intervals(
    pooled: dict[str, float | None], calibration: float | None, positives: Scores, negatives: Scores
) -> dict[str, list[float] | None]:
    auc, loss, counts = pooled["auc"], pooled["log_loss"], (len(positives), len(negatives))
    return {
        "auc": None if auc is None else auc_interval(auc, positives, negatives),
        "log_loss": None if loss is None else log_loss_interval(loss, positives, negatives),
        "calibration": None if calibration is None else calibration_interval(calibration, *counts),
    }


class Scorer:
    def __init__(self, judged: Iterable[dict[str, Any]] = ()) -> None:
        """`judged` are earlier `windows` of the same scores."""
        self._judged = {(window["start_s"], window["clicks"]): window for window in judged}
        self.windows: list[dict[str, Any]] = []
        self._positives: list[Scores] = []
        self._negatives: list[Scores] = []

    def add(
        self, start_s: int, p: Scores, label: NDArray[np.int8], by_class: Scores | None = None
    ) -> None:
        """`p` is of any conversion, and `by_class` of each kind of a multi-class outcome."""
        if not len(p):
            return
        positives, negatives = p[label > 0], p[label == 0]
        self._positives.append(positives)
        self._negatives.append(negatives)
        if window := self._judged.get((start_s, len(p))):
            self.windows.append(window)
            return
        self.windows.append(
            {
                "start_s": start_s,
                "clicks": len(p),
                "conversions": len(positives),
                "mean_p": float(p.mean(dtype=np.float64)),
                **ranking_metrics(positives, negatives),
                "log_loss": log_loss(positives, negatives),
            }
        )
        if by_class is not None and by_class.size:
            of_truth = by_class[label > 0, label[label > 0] - 1]
            self.windows[-1]["class_log_loss"] = log_loss(of_truth, negatives)

    def summary(self) -> dict[str, Any]:
        """Means over windows, weighted by clicks, as in the paper; and the pooled values.

        The `intervals` are of the pooled values. One is None where its metric is.
        """
        if not self.windows:
            unknown = dict.fromkeys(_MEANS[:3])
            counts = ("scored_clicks", "scored_conversions", "windows", "one_class_windows")
            return {
                **unknown,
                "pooled": unknown,
                "calibration": None,
                "intervals": dict.fromkeys(("auc", "log_loss", "calibration")),
                "reliability": [],
                **dict.fromkeys(counts, 0),
            }
        clicks = sum(window["clicks"] for window in self.windows)
        conversions = sum(window["conversions"] for window in self.windows)
        positives, negatives = np.concatenate(self._positives), np.concatenate(self._negatives)
        positives.sort()
        negatives.sort()
        pooled = ranking_metrics(positives, negatives) | {"log_loss": self._mean("log_loss")}
        expected_conversions = sum(window["mean_p"] * window["clicks"] for window in self.windows)
        calibration = expected_conversions / conversions if conversions else None
        return {
            **{name: self._mean(name) for name in _MEANS if name in self.windows[0]},
            "pooled": pooled,
            "calibration": calibration,
            "intervals": _intervals(pooled, calibration, positives, negatives),
            "reliability": _reliability(positives, negatives),
            "scored_clicks": clicks,
            "scored_conversions": conversions,
            "windows": len(self.windows),
            "one_class_windows": sum(window["auc"] is None for window in self.windows),
        }

    def _mean(self, name: str) -> float | None:
        known = [window for window in self.windows if window[name] is not None]
        if not known:
            return None
        return float(np.average([w[name] for w in known], weights=[w["clicks"] for w in known]))
