"""`rebuild` swaps in what preparing at once would give, and a model serves throughout."""

import shutil

import pytest
from live_shop import CLICK, SPEC, Shop

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.support.steps import running_steps_with
from gdfm.pipelines import Predictor, append, preprocess, rebuild, rollback, status
from gdfm.pipelines.operating import rebuilding

import plain_log
from helpers import fingerprints, recording_steps, rows
from own_logs import START


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("live")).start(SPEC | {"history": ["user"]}).folder


@pytest.fixture
def shop(started, tmp_path):
    return Shop(shutil.copytree(started, tmp_path / "shop"))


def serves(shop):
    return 0.2 < Predictor(shop.models).score([CLICK | {"at": START + 50_000}])["p"][0] < 0.4


def check_as_prepared_at_once(shop, spec, manifest):
    preprocess(spec, shop.incoming, shop.folder / "once", until=manifest["complete_until"])
    assert rows(shop.data, "from clicks") == rows(shop.folder / "once", "from clicks")
    assert not list(shop.folder.glob("*.rebuilding"))


def test_hours_that_came_late(shop, gdfm):
    shop.log(range(15, 19))
    shop.refresh()
    shop.log([14])
    assert shop.refresh()["manifest"]["appended"]["added_clicks"] == 600
    words = ("--run", shop.run, "--models", shop.models)
    code, out, _ = gdfm("rebuild", shop.data, shop.incoming, *words)
    assert code == 0 and "Compared with the published model" in out and "Published version 4" in out
    shop.log([19])
    result = shop.refresh()
    assert result["version"] == 5 and result["metrics"]["settings"]["embedding_size"] == 4
    check_as_prepared_at_once(shop, SPEC | {"history": ["user"]}, result["manifest"])
    assert serves(shop)


def test_other_features_and_a_longer_window_wait_for_the_gate(shop):
    spec = SPEC | {"time_features": ["hour"], "label_window": "5h"}
    spec["features"] = SPEC["features"] | {"price": {"kind": "number", "bins": 9}}
    with pytest.raises(GdfmError, match=r"are rebuilt\. .*version 1 stays in use"):
        rebuild(
            shop.data,
            shop.incoming,
            spec=spec,
            **shop.live,
            method="fnw",
            settings={"learning_rate": 300, "linear_part": False},
        )
    assert serves(shop) and not status(shop.data, **shop.live)["problems"]

    result = rebuild(
        shop.data,
        shop.incoming,
        spec=spec,
        **shop.live,
        method="sequential",
        settings={"learning_rate": 0.001, "linear_part": True},
    )
    assert result["version"] == 2 and result["comparison"]["rival"] == "a constant rate"
    check_as_prepared_at_once(shop, spec, result["manifest"])
    assert serves(shop) and rollback(shop.models)["number"] == 1 and serves(shop)


def test_the_published_model_is_the_rival_on_other_bins(shop):
    spec = SPEC | {"history": ["user"], "time_features": ["hour"]}
    spec["features"] = {
        "price": {"kind": "number", "bins": 9},
        "site": {"kind": "category", "bins": 30},
    }
    comparison = rebuild(shop.data, shop.incoming, spec=spec, **shop.live)["comparison"]
    assert comparison["rival"] == "the published model"
    for row in (row for row in comparison["calibration"] if row["segment"] == "site"):
        assert row["published"] == pytest.approx(row["seen"], rel=0.3)


def test_nothing_is_swapped_for_less(shop):
    shop.log(range(24, 48))
    shop.refresh()
    before = [fingerprints(folder) for folder in (shop.data, shop.run, shop.models)]
    for some in ("000-*", "024-*"):
        with pytest.raises(GdfmError, match="lack most clicks of 1 day"):
            rebuild(shop.data, shop.incoming / some, **shop.live)
    rollback(shop.models, to=2, stay=True)
    before[2] = fingerprints(shop.models)
    with pytest.raises(GdfmError, match="needs history that the new dataset lacks"):
        rebuild(
            shop.data, shop.incoming, spec=SPEC | {"features": {"site": "category"}}, **shop.live
        )
    assert [fingerprints(folder) for folder in (shop.data, shop.run, shop.models)] == before


def test_it_catches_up_with_a_refresh_that_ran_meanwhile(shop, monkeypatch):
    train, ends = rebuilding._train, []

    def interrupted(*arguments):
        if not ends:
            shop.log([14, 15])
            ends.append(shop.refresh()["manifest"]["complete_until"])
        return train(*arguments)

    monkeypatch.setattr(rebuilding, "_train", interrupted)
    manifest = rebuild(shop.data, shop.incoming, **shop.live)["manifest"]
    assert [manifest["complete_until"]] == ends
    check_as_prepared_at_once(shop, SPEC | {"history": ["user"]}, manifest)


@pytest.mark.parametrize("last_step", ["judge_candidate", "swap_dataset"])
def test_a_rebuild_that_is_cut_short_loses_nothing(last_step, shop):
    def stopping(name, call, *_):
        result = call()
        if name == last_step:
            raise KeyboardInterrupt
        return result

    options = shop.live | {"spec": SPEC | {"history": ["user"], "time_features": ["hour"]}}
    with running_steps_with(stopping), pytest.raises(KeyboardInterrupt):
        rebuild(shop.data, shop.incoming, **options)
    assert serves(shop)
    with recording_steps() as steps:
        if last_step == "swap_dataset":
            shop.log([14])
            assert shop.refresh()["version"] == 2
        else:
            rebuild(shop.data, shop.incoming, **options)
            assert "stage" not in steps and "run_stream" not in steps
    assert serves(shop) and not status(shop.data, **shop.live)["problems"]


def test_some_hours_of_a_day_are_missed_too(shop):
    shop.log(range(14, 17))
    shop.refresh()
    with pytest.raises(GdfmError, match="lack most clicks of 3 hour"):
        rebuild(shop.data, shop.incoming / "000-*")


def test_files_that_repeat_each_other_count_once_as_they_did_in_appends(tmp_path):
    log, incoming, data = plain_log.clicks().drop("click_id"), tmp_path / "in", tmp_path / "data"
    preprocess(plain_log.SPEC, plain_log.save(log[:900], incoming / "a.csv"), data, until="8d")
    for name, end in (("b-noon.csv", 1_200), ("c-night.csv", 1_500), ("d-copy.csv", 1_500)):
        append(data, plain_log.save(log[900:end], incoming / name), until="latest")
    before = rows(data, "from clicks")
    rebuild(data, incoming)
    assert rows(data, "from clicks") == before and len(before) == 1_499
