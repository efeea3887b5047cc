"""Only training needs a feature, and the pretraining has a default."""

import polars as pl
import pytest

from gdfm import Log
from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, forecast, preprocess, rebuild, report, training_set, validate
from gdfm.training import train

from helpers import SMALL_NETWORK, rows

HOUR, DAY = 3_600, 86_400
START = 1_709_251_200
n, at = pl.col("n"), pl.col("at")
LOG = (  # 24 days, in which every fourth click converts within the hour
    pl.DataFrame({"n": range(24 * 48 + 1)})
    .with_columns(id=n + 1, user=n % 50 + 1, at=START + n * 1_800)
    .with_columns(sold=pl.when(n % 4 == 1).then(at + 600))
)
SPEC = {"time_format": "seconds", "label_window": "1d"}
SHAPES = {
    "clicks": {"click_time": "at", "conversion_time": "sold"},
    "joined": {"click_id": "id", "click_time": "at", "conversion_time": "sold"},
    "events": {"event_time": "at", "user": "user", "behaviour": "what"}
    | {"click": "view", "conversion": "buy"},
}


def tables(shape, log):
    sales = log.drop_nulls("sold")
    if shape == "joined":
        return [log.select("id", "at"), sales.select("id", "sold")]
    if shape == "events":
        views = log.select("user", "at", what=pl.lit("view"))
        return [pl.concat([views, sales.select("user", at="sold", what=pl.lit("buy"))])]
    return [log.select("at", "sold")]


@pytest.mark.parametrize("shape", SHAPES)
def test_all_but_training_works(shape, tmp_path):
    spec, data = SPEC | {"shape": shape} | SHAPES[shape], tmp_path / "data"
    first = preprocess(spec, tables(shape, LOG.filter(at <= START + 20 * DAY)), data)
    later = append(data, tables(shape, LOG.filter(at > START + 20 * DAY)))
    assert first["spec"]["pretraining_s"] == later["spec"]["pretraining_s"] == 5 * DAY
    assert rows(data, "select count(*), sum(label) from clicks") == [(1_153, 288)]
    assert not validate(data)["warnings"]
    with pytest.raises(GdfmError, match=r"has no feature.*\n.*`time_features: \[hour\]`"):
        train(data, tmp_path / "run")
    if shape == "clicks":
        assert report(data).exists()
        assert forecast(data, out=tmp_path / "soon.csv")["open_days"]["seen"] >= 12
        assert training_set(data, tmp_path / "set.parquet")["seen"] == 288
        assert rebuild(data, spec=spec)["manifest"]["spec"]["pretraining_s"] == 6 * DAY


@pytest.mark.parametrize("given", [{"time_features": ["hour"]}, {"history": ["user"]}])
def test_time_or_history_alone_trains(given, tmp_path):
    preprocess(SPEC | {"shape": "clicks"} | SHAPES["clicks"] | given, LOG, tmp_path / "data")
    train(tmp_path / "data", tmp_path / "run", settings=SMALL_NETWORK)
    assert pl.read_parquet(tmp_path / "run" / "predictions.parquet").height > 600


def test_a_day_of_bare_times_goes_through_the_five_lines():
    frame = pl.DataFrame({"n": range(1_400)}).with_columns(at=pl.from_epoch(START + n * 60))
    frame = frame.select("at", sold=pl.when(n % 4 == 1).then(at + pl.duration(seconds=n % 300)))
    log = Log(frame, click_time="at", conversion_time="sold")
    assert len(log.delays().table) and len(log.forecast().table)
    assert log.train().score(frame.select("at").tail(3))["p"].is_between(0.15, 0.35).all()
