"""What comes late is learned once, and withdrawals are allowed for. The logs are simulated."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

from gdfm.pipelines import append, preprocess
from gdfm.training import Method, Schedule, train

from helpers import SMALL_NETWORK, predictions, rows
from own_logs import DAY, HOUR, START

SPEC = {
    "shape": "joined",
    "click_id": "id",
    "click_time": "at",
    "conversion_time": "sold",
    "conversion_id": "id",
    "time_format": "seconds",
    "features": {"site": "category"},
    "where": "status is distinct from 'rejected'",
    "label_window": "1d",
    "pretraining": "2d",
    "stream_window": "6h",
}
RATE = 0.2
SHOWN = Counter()


class Witness(Method):
    """Notes each row that it is shown."""

    name = "witness"

    def schedule(self):
        return Schedule(offsets_s=(0,), at_actions=("conversion",))

    def loss(self, rows):
        SHOWN.update(zip(rows.click_id.tolist(), rows.entry.tolist(), strict=True))
        return -self.model(rows.features)[:, 0].mean()


def log(days, a_day):
    rng, size = np.random.default_rng(0), days * a_day
    at = START + np.sort(rng.integers(days * DAY, size=size))
    clicks = pl.DataFrame({"id": np.arange(size), "at": at, "site": rng.choice(["a", "b"], size)})
    sold = at + rng.exponential(2 * HOUR, size).astype(int)
    sales = clicks.select("id", sold=pl.Series(sold), status=pl.lit("pending"))
    return clicks, sales.filter(rng.random(size) < RATE)


def of_days(table, first, end):
    time = pl.col("at" if "at" in table else "sold") - START
    return table.filter(time.is_between(first * DAY, end * DAY, closed="left"))


def final_rate(run):
    return np.mean(predictions(run)["p"][-500:])


def test_late_clicks_and_sales_are_shown_once_and_scored(tmp_path):
    (clicks, sales), data, run = log(12, 100), tmp_path / "data", tmp_path / "run"
    late_clicks, late_sales = of_days(clicks, 4, 5), of_days(sales, 5, 7)
    first = [
        of_days(clicks, 0, 8).join(late_clicks, "id", "anti"),
        of_days(sales, 0, 8).join(late_sales, "id", "anti"),
    ]
    preprocess(SPEC, first, data, until=START + 8 * DAY - 1)
    SHOWN.clear()
    train(data, run, method=Witness, settings=SMALL_NETWORK)
    append(data, late_sales, until=START + 8 * DAY - 1)  # with no new window
    train(data, run, method=Witness, resume=True)
    for end in (10, 12):  # the second time, the late clicks are a repeat
        new = [
            pl.concat([late_clicks, of_days(clicks, end - 2, end)]),
            of_days(sales, end - 2, end),
        ]
        append(data, new, until=START + end * DAY - 1)
        metrics = train(data, run, method=Witness, resume=True)

    streamed = "select click_id, {} from clicks where split = 'stream' and {}"
    expected = rows(data, streamed.format(0, "true")) + rows(data, streamed.format(1, "label = 1"))
    assert dict.fromkeys(expected, 1) == SHOWN
    unbroken = train(data, tmp_path / "unbroken", method=Witness, settings=SMALL_NETWORK)
    assert sorted(predictions(run)["click_id"]) == sorted(
        predictions(tmp_path / "unbroken")["click_id"]
    )
    windows = (pl.read_parquet(its / "windows.parquet") for its in (run, tmp_path / "unbroken"))
    resumed, at_once = (its.select("start_s", "clicks", "conversions").rows() for its in windows)
    assert resumed == at_once and metrics["scored_clicks"] == unbroken["scored_clicks"]


@pytest.mark.slow
@pytest.mark.parametrize(("method", "preset"), [("sequential", "adaptive"), ("fnw", "tuned")])
def test_the_rate_recovers_once_missing_sales_have_come(method, preset, tmp_path):
    (clicks, sales), data, run = log(16, 3_000), tmp_path / "data", tmp_path / "run"
    first = [of_days(clicks, 0, 12), of_days(sales, 0, 9), of_days(sales, 11, 12)]
    preprocess(SPEC, first, data, until=START + 12 * DAY - 1)
    train(data, run, method=method, preset=preset, settings=SMALL_NETWORK)
    append(data, [of_days(clicks, 12, 16), of_days(sales, 9, 16)], until=START + 16 * DAY - 1)
    train(data, run, resume=True)
    assert final_rate(run) == pytest.approx(RATE, rel=0.15)


@pytest.mark.slow
def test_the_model_learns_the_rate_that_will_stand(tmp_path):
    """Three in ten orders are rejected after four days, long after the model has seen them."""
    (clicks, sales), data, run = log(20, 3_000), tmp_path / "data", tmp_path / "run"
    rejected = sales.sample(fraction=0.3, seed=0).with_columns(status=pl.lit("rejected"))
    for first, end in ((0, 4), (4, 8), (8, 12), (12, 16), (16, 20)):
        new = [of_days(clicks, first, end), of_days(sales, first, end)]
        new += [of_days(rejected, first - 4, first)] if first else []
        if first:
            append(data, new, until=START + end * DAY - 1)
        else:
            preprocess(SPEC, new, data, until=START + end * DAY - 1)
    train(data, run, method="sequential", settings=SMALL_NETWORK)
    assert final_rate(run) == pytest.approx(0.7 * RATE, rel=0.15)
