"""The scheduled job: a sound model is published, and a bad one or bad data leaves the last."""

import json
import random
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
import yaml

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.store import read_manifest
from gdfm.pipelines import Predictor, predict, preprocess, refresh, rollback
from gdfm.pipelines.operating.gate import Thresholds, judge_candidate
from gdfm.training import train
from gdfm.training.persistence.model import load_model

from helpers import SMALL_NETWORK, fingerprints, rows, write_lines
from own_logs import HOUR

SPEC = """
shape: clicks
click_time: time
conversion_time: bought
time_format: seconds
features: {site: {kind: id, bins: 7}}
label_window: 4h
revealing_times: [5min, 30min, 2h]
pretraining: 6h
"""
RATES, MEAN_DELAYS_S = [0.05, 0.15, 0.3, 0.3], [600, 600, 300, 5_000]
SETTINGS = SMALL_NETWORK | {"learning_rate": 0.003, "batch_size": 512}


def write_hours(path, first, last):
    rng, lines = random.Random(first), ["time,bought,site"]
    for time in range(first * HOUR, last * HOUR, 2):
        site = rng.randrange(4)
        delay = int(rng.expovariate(1 / MEAN_DELAYS_S[site]))
        lines.append(f"{time},{time + delay if rng.random() < RATES[site] else ''},{site}")
    return write_lines(path, lines)


def in_use(models):
    return {path.name: sha for path, sha in fingerprints(models).items() if path.parent == models}


def test_publishing_refusing_and_rolling_back(tmp_path, gdfm):
    data, incoming, run, models = (tmp_path / name for name in ("data", "in", "run", "models"))
    incoming.mkdir()
    (tmp_path / "spec.yaml").write_text(SPEC)
    preprocess(tmp_path / "spec.yaml", write_hours(incoming / "0.csv", 0, 14), data, until="13h")

    def next_run(**options):
        return refresh(data, incoming, run=run, models=models, **options)

    first = next_run(settings=SETTINGS)
    assert (first["version"], first["comparison"]["rival"]) == (1, "a constant rate")
    version_1 = Predictor(models).score([{"site": 0}, {"site": 2}])["p"].to_list()
    assert version_1[0] < 0.1 < 0.2 < version_1[1]

    write_hours(incoming / "1.csv", 14, 17)
    status, out, _ = gdfm("refresh", data, incoming, "--run", run, "--models", models)
    assert status == 0 and "Published version 2" in out and "site '3'" in out
    comparison = json.loads((models / "comparison.json").read_text())
    assert (
        comparison["after_s"] == json.loads((run / "metrics.json").read_text())["learned_until_s"]
    )
    assert comparison["clicks"] > 5_000
    good = in_use(models)
    assert next_run()["comparison"] is None

    write_lines(
        incoming / "2.csv", ["time,bought,site", f"{17 * HOUR},,1", *[f"{17 * HOUR},,x"] * 6]
    )
    with pytest.raises(GdfmError, match="Validation failed"):
        next_run()
    write_hours(incoming / "2.csv", 17, 18)
    checkpoint = torch.load(run / "checkpoint.pt", weights_only=True)
    checkpoint["average"]["features.7.linear.mean"][-1] += 3
    checkpoint["average"]["features.7.deep.bias"] += 3
    torch.save(checkpoint, run / "checkpoint.pt")
    with pytest.raises(
        GdfmError, match=r"(?s)version 2 stays in use.*log loss.*For all clicks it expects"
    ):
        next_run()
    assert in_use(models) == good

    assert gdfm("rollback", models)[1].startswith("Version 1 is in use again")
    assert Predictor(models).score([{"site": 0}, {"site": 2}])["p"].to_list() == version_1
    predict(
        models, write_lines(tmp_path / "one-column.csv", ["site", "0", "2"]), tmp_path / "p.csv"
    )
    assert pl.read_csv(tmp_path / "p.csv")["p"].to_list() == pytest.approx(version_1)
    assert (models / "model.onnx").read_bytes() == (
        models / "versions/000001/model.onnx"
    ).read_bytes()
    with pytest.raises(GdfmError, match="oldest"):
        rollback(models)

    check_against_the_true_rates(data, load_model(models))


def check_against_the_true_rates(data, model):
    def judge(rates, thresholds, published=RATES):
        candidate, truth = (
            replace(model, scores=lambda bins, p=p: torch.tensor(p)[bins.long()])
            for p in (rates, published)
        )
        return judge_candidate(data, candidate, truth, thresholds, ["site"])

    # The slow site shows few of its conversions early, and is judged by its own delays.
    sound = judge(RATES, Thresholds(0, 1))
    assert not sound["failures"] and len(sound["calibration"]) == 5
    for row in sound["calibration"]:
        assert abs(row["candidate"] - row["seen"]) < 3 * row["seen"] ** 0.5

    # A fault in one small segment, too small to move the likelihood past a lenient threshold.
    skewed = [2.5 * RATES[0], *RATES[1:]]
    [failure] = judge(skewed, Thresholds(0.5, 1.5))["failures"]
    assert failure.startswith("For site '0' it expects")
    assert not judge(skewed, Thresholds(0.5, 4))["failures"]

    # As after a sale: the published model expects four times as many, and the feed is as usual.
    assert not judge(RATES, Thresholds(0.01, 1.5), [4 * rate for rate in RATES])["failures"]


def test_a_published_model_with_other_bins_is_scored_on_its_own(tmp_path):
    rng, size = np.random.default_rng(0), 20_000
    log = pl.DataFrame(
        {
            "time": np.arange(size) * 3,
            "site": rng.integers(20, size=size),
            "price": rng.random(size),
        }
    ).with_columns(bought=pl.when(pl.Series(rng.random(size) < 0.2)).then(pl.col("time")))

    def prepared(name, site_bins, price_bins):
        features = {
            "site": {"kind": "id", "bins": site_bins},
            "price": {"kind": "number", "bins": price_bins},
        }
        spec = yaml.safe_load(SPEC) | {"features": features, "history": ["site"]}
        preprocess(spec | {"time_features": ["hour"]}, log, tmp_path / name)
        return read_manifest(tmp_path / name)

    own = prepared("own", 7, 5)
    train(tmp_path / "own", tmp_path / "run", method="pretrain", settings=SMALL_NETWORK)
    candidate = replace(load_model(tmp_path / "run"), learned_until_s=12 * HOUR)

    def bins_given_to(manifest):
        given = []

        def scores(bins):
            given.extend(map(tuple, bins.tolist()))
            return torch.full((len(bins), 1), 0.2)

        rival = replace(candidate, spec=manifest.spec, bins=manifest.bins, scores=scores)
        result = judge_candidate(tmp_path / "own", candidate, rival, Thresholds(1, 9), [])
        assert (result["rival"] == "the published model") == bool(given)
        return given[: result["clicks"]]  # a batch is padded

    for name, site_bins, price_bins in (("sites", 11, 5), ("prices", 7, 9)):
        other = prepared(name, site_bins, price_bins)
        given = bins_given_to(other)
        if name == "prices" and not own.has_raw_values:
            assert not given
            continue
        names = ", ".join(feature.name for feature in other.spec.features)
        stored = rows(tmp_path / name, f"select {names} from clicks where click_time_s > 43200")
        assert len(given) > 4_000 and given == stored[: len(given)]
    features = [replace(feature, source="gone") for feature in own.spec.features]
    assert not bins_given_to(replace(own, spec=replace(own.spec, features=features[:1])))
