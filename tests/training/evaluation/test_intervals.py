import json
from pathlib import Path

import numpy as np
import pytest

from gdfm.training.evaluation.metrics import Scorer
from gdfm.training.evaluation.summary import describe_run

from helpers import ROOT

NAMES = ("auc", "log_loss", "calibration")


def summary_of(p, label):
    scorer = Scorer()
    scorer.add(0, np.float32(p), np.int8(label))
    return scorer.summary()


def population(kind):
    """Return the scores and the true chances of 2,000 equally common kinds of click."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 2_000))
    logits = {
        "calibrated": (x - 3, x - 3),
        "too high": (x - 2.5 + noise / 2, x - 3.5),
        "sharp": (4 * x - 8, 4 * x - 8),
        "blind to some buyers": (4 * x - 8, np.logaddexp(4 * x - 8, -4.5)),
        "tied": (x.round() - 1, x - 1),
    }
    return 1 / (1 + np.exp(-np.array(logits[kind])))


def coverage(kind, clicks, draws=300):
    p, chance = population(kind)
    wins = (p[:, None] > p) + (p[:, None] == p) / 2
    truth = {
        "auc": chance @ wins @ (1 - chance) / chance.sum() / (1 - chance).sum(),
        "log_loss": -np.mean(chance * np.log(p) + (1 - chance) * np.log(1 - p)),
        "calibration": p.mean() / chance.mean(),
    }
    rng, held = np.random.default_rng(clicks), {name: [] for name in NAMES}
    for _ in range(draws):
        rows = rng.integers(len(p), size=clicks)
        intervals = summary_of(p[rows], rng.random(clicks) < chance[rows])["intervals"]
        for name in NAMES:
            if intervals[name]:
                held[name].append(intervals[name][0] <= truth[name] <= intervals[name][1])
    return {name: np.mean(held[name]) for name in NAMES}


@pytest.mark.parametrize("clicks", [33, 300, 2_000])
@pytest.mark.parametrize(
    "kind", ["calibrated", "too high", "sharp", "blind to some buyers", "tied"]
)
def test_intervals_hold_the_truth(kind, clicks):
    assert min(coverage(kind, clicks).values()) >= 0.9


def test_intervals_of_many_clicks_are_as_wide_as_the_textbook_s():
    p, chance = population("calibrated")
    rng = np.random.default_rng(1)
    rows = rng.integers(len(p), size=1_000_000)
    p, y = p[rows], rng.random(len(rows)) < chance[rows]
    intervals = summary_of(p, y)["intervals"]
    errors = {
        "auc": np.std([summary_of(p[n::200], y[n::200])["auc"] for n in range(200)]) / 200**0.5,
        "log_loss": np.log(np.where(y, p, 1 - p)).std() / 1_000,
        "calibration": (y - p).std() / y.mean() / 1_000,
    }
    for name, error in errors.items():
        assert np.ptp(intervals[name]) == pytest.approx(2 * 1.96 * error, rel=0.15)


def test_a_perfect_ranking_of_one_conversion_proves_little():
    summary = summary_of(np.linspace(0.01, 0.1, 33), [0] * 32 + [1])
    low, high = summary["intervals"]["auc"]
    assert (summary["pooled"]["auc"], summary["scored_conversions"], high) == (1, 1, 1)
    assert low < 0.5
    # Wilson's interval for 1 in 33 is 0.00537 to 0.15319.
    expected = [0.055 / 0.15319, 0.055 / 0.00537]
    assert summary["intervals"]["calibration"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("p", [0, 0.02, 1])
@pytest.mark.parametrize("label", [[], [0], [1], [0] * 20, [1] * 20, [0, 1]])
def test_a_metric_has_an_interval_around_it_or_neither_is_known(p, label):
    summary = summary_of([p] * len(label), label)
    json.dumps(summary, allow_nan=False)
    for name, interval in summary["intervals"].items():
        value = summary["pooled"].get(name, summary[name])
        assert interval is None if value is None else interval[0] <= value <= interval[1]


def test_the_summary_shows_intervals_and_still_reads_a_run_without_them():
    stored = json.loads((ROOT / "tests/stored/v2/comparisons/run/metrics.json").read_text())
    scored = summary_of(np.linspace(0.01, 0.1, 33), [0] * 32 + [1])
    text = describe_run(stored | scored, Path("run"))
    assert "From their 1 conversion" in text
    assert f"{scored['intervals']['auc'][0]:.4f} to 1.0000" in text
    del scored["intervals"], scored["scored_conversions"]
    assert "interval" not in describe_run(stored | scored, Path("run"))
