"""History in memory, against training's and against a slow count. Logs are simulated."""

import random

import polars as pl
import pytest
from changing_feeds import DAY, END, HOUR, START, W, draw, spec_of

from gdfm.data_contracts.store import read_manifest
from gdfm.pipelines import append, forget, predict, preprocess
from gdfm.pipelines.serving.scorer import Scorer
from gdfm.pipelines.transform import planning
from gdfm.training import train

from helpers import SMALL_NETWORK, rows, write_lines


def scorer_of(folder, spec, logs, **options):
    preprocess(spec, logs, folder / "data", **options)
    train(folder / "data", folder / "run", method="pretrain", settings=SMALL_NETWORK)
    return Scorer(folder / "run", None, "cpu")


def looked_up(scorer, user, time_s):
    click = pl.DataFrame({"user": [user], "click_time_s": [time_s]})
    return scorer.past.histories(time_s)["user"].of_rows(click).row(0)


@pytest.mark.parametrize("seed", range(3))
def test_a_request_gets_the_bins_that_training_had(seed, tmp_path, monkeypatch):
    """Orders are reported late, restated and withdrawn, and the window is short."""
    monkeypatch.setattr(planning, "PART_ROWS", 20)
    clicks, versions = draw(rng := random.Random(seed), "joined")
    sales = pl.DataFrame(versions).select(
        "id", "sold", "order", "sku", "amount", "status", "written"
    )
    sales = sales.with_columns(heard=pl.col("written") + pl.col("sold") % 3 * pl.col("sold") % W)
    pl.DataFrame(clicks).write_csv(tmp_path / "clicks.csv")
    sales.write_csv(tmp_path / "sales.csv")
    spec = spec_of("joined", True) | {"reported_time": "heard", "history": ["user", "site"]}
    logs = [tmp_path / "clicks.csv", tmp_path / "sales.csv"]
    scorer = scorer_of(tmp_path, spec | {"history_window": "20h"}, logs, until=END)

    names = ", ".join(feature.name for feature in scorer.model.spec.features)
    stored = rows(tmp_path / "data", f"select click_time_s, {names} from clicks")
    trained = {time_s: bins for time_s, *bins in stored}
    assert len({*map(tuple, trained.values())}) > 150
    # From the newest on, so that most clicks are looked up with only some parts in memory.
    for click in [*sorted(clicks, key=lambda click: -click["at"]), *rng.sample(clicks, 20)]:
        assert scorer._plain.bins([click]).tolist() == [trained[click["at"]]]
    assert scorer.score(clicks).equals(scorer.score(pl.DataFrame(clicks)))


def test_history_is_a_slow_count_through_appends_and_forgetting(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "PART_ROWS", 40)
    rng, window_s = random.Random(0), 9 * HOUR
    times_s = sorted(rng.randrange(START, START + 9 * DAY, 1_800) for _ in range(500))
    log = [
        {"at": time_s, "user": f"u{rng.randrange(6)}", "site": "a"}
        | {"sold": rng.choice([None, time_s + rng.randrange(0, 3 * HOUR, 1_800)])}
        for time_s in times_s
    ]
    spec = {"shape": "clicks", "click_time": "at", "conversion_time": "sold", "start": START}
    spec |= {"time_format": "seconds", "features": {"site": "category"}, "history": ["user"]}
    spec |= {"history_window": "9h", "label_window": "3h", "pretraining": "1d"}

    def slow_count(user, now_s, end_s):
        ages = [
            [
                now_s - row[event]
                for row in log
                if row["user"] == user and row[event] and row[event] <= end_s
                if 0 < now_s - row[event] <= window_s
            ]
            for event in ("at", "sold")
        ]
        return (*map(len, ages), *(min(its, default=None) for its in ages))

    def check(end_s):
        # Times are on an event's second or next to it, and some lie past the dataset's end.
        for around_s in range(end_s + 4 * HOUR, START, -5 * HOUR):
            user, now_s = f"u{rng.randrange(7)}", around_s + rng.choice([-1, 0, 1])
            assert looked_up(scorer, user, now_s) == slow_count(user, now_s, end_s)

    scorer = scorer_of(tmp_path, spec, pl.DataFrame(log), until=(end_s := START + 6 * DAY))
    check(end_s)
    append(tmp_path / "data", [], until=(end_s := START + 8 * DAY))
    check(end_s)

    assert looked_up(scorer, "u1", end_s)[0] > 0
    forget(tmp_path / "data", column="user", values=write_lines(tmp_path / "ids", ["u1"]))
    assert looked_up(scorer, "u1", end_s) == (0, 0, None, None)
    assert looked_up(scorer, "u2", end_s) == slow_count("u2", end_s, end_s)

    # Once it is in memory, a look-up reads none of the dataset's tables.
    for name in read_manifest(tmp_path / "data").files("clicks"):
        (tmp_path / "data" / name).unlink()
    assert looked_up(scorer, "u3", end_s) == slow_count("u3", end_s, end_s)


@pytest.mark.parametrize("history", [["user"], ["user", "account"]])
def test_clicks_with_either_of_two_ids_score_as_in_training(history, tmp_path):
    rng, events = random.Random(0), []
    for time_s in range(START, START + 4 * DAY, 500):
        person = rng.randrange(20)
        user, account = f"u{person}", f"a{person}"
        ids = rng.choice([(user, None), (None, account), (user, account)])
        what = rng.choice(["view", "view", "view", "buy"])
        events.append((time_s, *ids, what, rng.choice("abc")))
    log = pl.DataFrame(events, ["at", "user", "account", "what", "site"], orient="row")
    spec = {"shape": "events", "event_time": "at", "user": "user", "user_alias": "account"}
    spec |= {"behaviour": "what", "click": "view", "conversion": "buy", "time_format": "seconds"}
    spec |= {"features": {"site": "category"}, "label_window": "6h", "pretraining": "1d"}
    scorer = scorer_of(tmp_path, spec | {"history": history}, log)

    names = ", ".join(feature.name for feature in scorer.model.spec.features)
    trained = rows(tmp_path / "data", f"select {names} from clicks order by click_time_s")
    views = log.filter(what="view")
    assert [*map(tuple, scorer._plain.bins(views.to_dicts()))] == trained
    predict(tmp_path / "run", log, tmp_path / "p.parquet")
    scores = pl.read_parquet(tmp_path / "p.parquet").drop("line")
    assert scorer.score(views.to_dicts()).equals(scores)
    assert scorer.score(views.select("at", "site", *history)).equals(scores)
