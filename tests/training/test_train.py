import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.spec.model import Spec
from gdfm.pipelines import preprocess, simulate
from gdfm.training import train
from gdfm.training.data.dataset import Dataset
from gdfm.training.loop import Average
from gdfm.training.networks.features import FieldEmbedding
from gdfm.training.networks.inference import evaluate
from gdfm.training.networks.models import ConversionModel
from gdfm.training.settings import make_settings

from helpers import (
    SMALL_NETWORK,
    criteo_line,
    fingerprints,
    predictions,
    published_spec,
    rows,
    write_lines,
)
from reference import DAY


def test_the_paper_s_network_repeats_too_and_the_cache_changes_nothing(
    criteo_data, tmp_path, request
):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    train(criteo_data, tmp_path / "cached", device="cpu")
    train(criteo_data, tmp_path / "not", device="cpu", settings={"cache_frozen": False})
    assert predictions(tmp_path / "cached") == predictions(tmp_path / "not")


def test_methods_start_from_the_same_weights_and_score_before_they_learn(criteo_data, tmp_path):
    [(first_window,)] = rows(
        criteo_data, "select count(*) from clicks where click_time_s // 3600 = 240"
    )
    scores = {}
    for method in ("pretrain", "oracle", "gdfm"):
        train(criteo_data, tmp_path, method=method, settings=SMALL_NETWORK)
        scores[method] = predictions(tmp_path)["p"]
    assert len({tuple(p[:first_window]) for p in scores.values()}) == 1
    assert len({p[first_window] for p in scores.values()}) == 3


def test_the_outputs_agree_with_each_other(criteo_data, tmp_path, gdfm):
    status, out, _ = gdfm(
        "train", criteo_data, "--method=pretrain", "--out", tmp_path, "--device=cpu"
    )
    metrics, scores = json.loads((tmp_path / "metrics.json").read_text()), predictions(tmp_path)
    clicks = np.array(rows(criteo_data, "select * exclude (split, conversion_delay_s) from clicks"))
    clicks = clicks[clicks[:, 1] >= 10 * DAY]

    assert status == 0 and f"{metrics['auc']:.4f}" in out
    assert (metrics["protocol"], metrics["preset"]) == ("paper", "paper")
    assert scores["click_id"] == clicks[:, 0].tolist()
    assert metrics["pooled"]["auc"] == pytest.approx(roc_auc_score(clicks[:, 2], scores["p"]))
    assert metrics["log_loss"] == pytest.approx(log_loss(clicks[:, 2], scores["p"]))
    assert 0.8 < metrics["calibration"] < 1.2

    saved = torch.load(tmp_path / "model.pt", weights_only=True)
    features, settings = Spec.from_dict(saved["spec"]).features, saved["settings"]
    model = ConversionModel(features, make_settings("paper", settings), torch.ones(2)).eval()
    model.load_state_dict(saved["weights"])
    alone = evaluate(model, clicks[-1:, 3:], torch.device("cpu"))
    assert np.exp(alone[0, 1]) == pytest.approx(scores["p"][-1], rel=1e-5)


def test_history_shares_the_item_and_category_tables():
    embedding = FieldEmbedding(load_spec("taobao").features, size=2, std=1)
    assert embedding.weight.shape == (1_000 + 10_000 + 1_000 + 4, 2)
    assert embedding.offsets.tolist() == [0, 1_000, 11_000] + [1_000, 11_000, 12_000] * 5


def test_a_large_log_pretrains_for_one_epoch(criteo_data, tmp_path):
    settings = SMALL_NETWORK | {"batch_size": 100, "small_log_steps": 10}
    clicks, seen = Dataset(criteo_data).manifest.summary["pretrain_clicks"], []
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda module, _, out: (
            seen.append(len(out))
            if isinstance(module, ConversionModel) and module.training
            else None
        )
    )
    with hook:
        train(criteo_data, tmp_path, method="pretrain", settings=settings)
    assert sum(seen) == clicks
    assert max(seen) <= 100


@pytest.mark.parametrize(
    ("days", "options", "message"),
    [
        ((11, 12), {}, "first 10 d, which hold no click"),
        ((1, 2), {"until": "8d"}, "first 10 d, and conversions are known only up to 8 d"),
        ((1, 12), {"until": "35d"}, "close 40 d into the log.*\n.*`sequential`"),
    ],
)
def test_a_short_log_says_what_is_missing(days, options, message, tmp_path):
    raw = write_lines(tmp_path / "log", [criteo_line(day * DAY) for day in days])
    preprocess("criteo", raw, tmp_path / "data", **options)
    with pytest.raises(GdfmError, match=message):
        train(tmp_path / "data", tmp_path / "run")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--method=gdfn", "pretrain, vanilla, fnw"),
        ("--set=lr=1", "learning_rate"),
        ("--set=batch_size=0", "above 0"),
        ("--set=batch_size=1.5", "like 4096"),
        ("--set=alpha=nan", "finite"),
        ("--set=alpha", "KEY=VALUE"),
        ("--device=tpu", "auto, cpu, cuda"),
        ("--device=cuda:99", "CUDA device"),
    ],
)
def test_bad_options(option, message, criteo_data, tmp_path, gdfm):
    status, _, error = gdfm("train", criteo_data, "--out", tmp_path / "run", option)
    assert status == 1
    assert message in error
    assert not (tmp_path / "run").exists()


def test_a_typo_fails_before_any_data_loads(tmp_path):
    with pytest.raises(GdfmError, match="Unknown method"):
        train(tmp_path / "absent", tmp_path / "run", method="gdfn")
    with pytest.raises(GdfmError, match="Unknown setting"):
        train(tmp_path / "absent", tmp_path / "run", settings={"lr": 1})


def test_averaged_weights():
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    average = Average(model, windows=4)
    for value in (8.0, 10.0):
        torch.nn.init.constant_(model.weight, value)
        average.update()
    assert (average.model.weight.item(), model.weight.item()) == (2 + (10 - 2) / 4, 10)


def test_a_run_that_diverges_stops_and_leaves_the_earlier_one(criteo_data, tmp_path):
    train(criteo_data, tmp_path, method="pretrain", settings=SMALL_NETWORK)
    before = fingerprints(tmp_path)
    with pytest.raises(GdfmError, match="finite in window 0 "):
        train(criteo_data, tmp_path, settings=SMALL_NETWORK | {"anchor_weight": 1e300})
    assert fingerprints(tmp_path) == before


def test_training_needs_only_torch_numpy_and_pyarrow(criteo_data, tmp_path):
    script = """
import runpy, sys
class Absent:
    def find_spec(self, name, path=None, target=None):
        if name in "duckdb polars pandas prefect great_expectations pydantic yaml tqdm".split():
            return None
        return next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
finders, sys.meta_path[:] = list(sys.meta_path), [Absent()]
runpy.run_module("gdfm.training", run_name="__main__")
"""
    arguments = [criteo_data, "--out", tmp_path, "--set", "hidden_sizes=8"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    assert json.loads((tmp_path / "metrics.json").read_text())["method"] == "gdfm"


@pytest.mark.slow
def test_gdfm_beats_vanilla_which_beats_pretrain_on_drifting_clicks(tmp_path):
    """Small, for time. benchmarks/methods.py runs the paper's network on a million clicks."""
    spec = published_spec(tmp_path, "criteo", stream_window="3h")
    preprocess(spec, simulate("criteo", tmp_path / "log", rows=400_000), tmp_path / "data")
    settings = {"embedding_size": 8, "hidden_sizes": "32,32"}
    pretrain, vanilla, gdfm = (
        train(tmp_path / "data", tmp_path / "run", method=method, settings=settings)
        for method in ("pretrain", "vanilla", "gdfm")
    )
    assert gdfm["auc"] > vanilla["auc"] > pretrain["auc"] > 0.55
    assert gdfm["log_loss"] < min(vanilla["log_loss"], pretrain["log_loss"])
