import numpy as np
import pytest
from sklearn import metrics

from gdfm.training.evaluation.metrics import Scorer


def from_sklearn(label, p):
    precision, recall, _ = metrics.precision_recall_curve(label, p)
    return {
        "auc": metrics.roc_auc_score(label, p),
        "pr_auc": metrics.auc(recall, precision),
        "log_loss": metrics.log_loss(label, p),
    }


@pytest.mark.parametrize("distinct_scores", [1, 2, 7, 10**6])
def test_metrics_equal_scikit_learn_s(distinct_scores):
    rng, scorer, windows = np.random.default_rng(distinct_scores), Scorer(), []
    for size in (30, 500, 2_000):
        p = (rng.integers(1, distinct_scores + 1, size) / (distinct_scores + 1)).astype(np.float32)
        label = (rng.random(size) < p).astype(np.int8)
        scorer.add(0, p, label)
        windows.append((label, p))

    summary = scorer.summary()
    label, p = map(np.concatenate, zip(*windows, strict=True))
    assert summary["pooled"] == pytest.approx(from_sklearn(label, p))
    assert summary["calibration"] == pytest.approx(p.mean() / label.mean())
    for name in ("auc", "pr_auc", "log_loss"):
        values = [from_sklearn(*window)[name] for window in windows]
        assert summary[name] == pytest.approx(np.average(values, weights=[30, 500, 2_000]))


def test_windows_with_one_class_are_counted_and_have_no_auc():
    scorer = Scorer()
    scorer.add(0, np.float32([1, 0]), np.int8([0, 0]))
    scorer.add(1, np.float32([]), np.int8([]))
    assert (scorer.summary()["auc"], scorer.summary()["calibration"]) == (None, None)
    scorer.add(2, np.float32([0.2, 0.7]), np.int8([0, 1]))
    summary = scorer.summary()
    assert (summary["auc"], summary["windows"], summary["one_class_windows"]) == (1, 2, 1)
    assert np.isfinite(summary["log_loss"])
