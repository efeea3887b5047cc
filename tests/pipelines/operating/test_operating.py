"""The gate on good and bad days, `status`, and staying on a version. Logs are simulated."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from live_shop import CLICK, Shop

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import Predictor, preprocess, rollback, status

import plain_log
from helpers import write_lines


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("live")).start().folder


@pytest.fixture
def shop(started, tmp_path):
    return Shop(shutil.copytree(started, tmp_path / "shop"))


def p_of(shop):
    return Predictor(shop.models).score([CLICK])["p"][0]


def test_a_rate_that_doubles_for_good_is_published_every_time(shop):
    for number, hour in enumerate(range(14, 26, 2), start=2):
        shop.log([hour, hour + 1], rate=2)
        assert shop.refresh()["version"] == number
    assert p_of(shop) == pytest.approx(0.6, rel=0.15)


def test_a_great_sale_and_its_end_are_no_broken_feed(shop):
    shop.log(range(14, 22), rate=3.3)
    shop.refresh()
    assert p_of(shop) > 0.7
    shop.log(range(22, 30), rate=0.8)
    shop.refresh()
    assert p_of(shop) < 0.4


def test_a_dead_feed_is_waited_for_until_it_is_back(shop, gdfm):
    versions = []
    for hours in ([14], range(15, 40)):
        shop.log(hours, rate=0)
        result = shop.refresh()
        versions.append(result["version"])
        assert p_of(shop) == pytest.approx(0.3, rel=0.2)
    assert versions[0] == versions[1] and "taken to lag" in " ".join(result["manifest"]["warnings"])
    out = gdfm("status", shop.data, "--run", shop.run, "--models", shop.models)[1]
    assert "Conversions are complete up to 2024-03-01 14:" in out
    shop.log(range(40, 70))
    assert shop.refresh()["version"] > versions[0] and p_of(shop) == pytest.approx(0.3, rel=0.2)


def test_a_feed_that_loses_most_conversions_is_refused_and_keeps_the_forecast(shop):
    shop.refresh(forecast=(table := shop.folder / "soon.csv"))
    before = table.read_bytes()
    shop.log(range(14, 18), rate=0.1)
    with pytest.raises(GdfmError, match=r"(?s)stays as it was.*raise --max-miscalibration above"):
        shop.refresh(forecast=table)
    assert table.read_bytes() == before


def test_status_tells_what_is_stale(shop):
    def stale(max_age):
        return [
            text.split(" is ")[0]
            for text in status(shop.data, **shop.live, max_age=max_age)["problems"]
        ]

    assert stale("1h") == ["The dataset"]  # whose log ends in 2024
    os.utime(shop.models / "versions" / "000001" / "metrics.json", (0, time.time() - 7_200))
    assert stale("1h") == ["The dataset", "The published model"] and stale("99999d") == []
    rollback(shop.models, to=1, stay=True)
    assert stale("1h") == ["The dataset"]
    preprocess(plain_log.SPEC, plain_log.clicks(50), shop.data, force=True)
    assert "another dataset" in status(shop.data, run=shop.run)["problems"][0]
    script = "import sys, gdfm.pipelines as p; p.status('data'); print('torch' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=shop.folder, text=True)
        == "False\n"
    )


def test_status_as_json_has_the_same_keys_and_exit_status_in_any_state(shop, gdfm):
    def as_json(data, *words):
        code, out, _ = gdfm("status", data, *words, "--format", "json")
        assert code == gdfm("status", data, *words)[0]
        found = json.loads(out)
        assert " ".join(found) == "ok problems dataset run models last_failure time_zone"
        assert found["ok"] == (code == 0) == (not found["problems"])
        return found

    healthy = as_json(shop.data, "--run", shop.run, "--models", shop.models)
    assert healthy["ok"] and healthy["models"]["version"] == 1
    assert [" ".join(healthy[name]) for name in ("dataset", "run", "models")] == [
        "until_s age_s clicks_until_s conversions_until_s feeds",
        "until_s age_s",
        "version until_s age_s stays",
    ]
    assert "stale" in as_json(shop.data, "--max-age", "1h")["problems"][0]
    write_lines(shop.incoming / "999-clicks.csv", ["other,columns", "1,2"])
    assert gdfm("append", shop.data, shop.incoming)[0] == 1
    failed = as_json(shop.data)
    assert not failed["ok"] and failed["last_failure"]["command"] == "append"
    missing = as_json(shop.folder / "nowhere")
    assert missing["dataset"] is None and "not a prepared dataset" in missing["problems"][0]


def test_going_to_a_version_and_staying_there(shop, gdfm):
    scores = [p_of(shop)]
    service = Predictor(shop.models, follow=True)
    for hour in (14, 15):
        shop.log([hour])
        shop.refresh()
        scores.append(service.score([CLICK])["p"][0])
    assert len(set(scores)) == 3 and scores[-1] == p_of(shop)

    assert "--release" in gdfm("rollback", shop.models, "--to", 1, "--stay")[1]
    listed = [line.split() for line in gdfm("rollback", shop.models, "--list")[1].splitlines()[1:4]]
    assert [(words[0], words[-1]) for words in listed] == [
        ("3", "withdrawn"),
        ("2", "withdrawn"),
        ("1", "use"),
    ]
    shop.log([16])
    result = shop.refresh()
    assert (result["version"], result["stays"]) == (1, True)
    assert service.score([CLICK])["p"][0] == scores[0]
    assert rollback(shop.models, to=3)["stays"] and p_of(shop) == scores[2]
    assert "only 1, 2, 3" in gdfm("rollback", shop.models, "--to", 9)[2]
    assert rollback(shop.models, release=True)["number"] == 3
    assert shop.refresh()["version"] == 4

    last = service.score([CLICK])
    write_lines(shop.models / "model.pt", ["damaged"])
    assert service.score([CLICK]).equals(last)
