"""The GPU path against the plain one. With `pytest --noconftest`, a bare GPU host can run these."""

import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from synthetic import write_dataset

from gdfm.training import Method, Schedule, loop, train
from gdfm.training import run as running
from gdfm.training.data.stream import Stream
from gdfm.training.methods import METHODS
from gdfm.training.optimize import adaptive, starting, steppers
from gdfm.training.persistence.journal import Journal

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

# Every method's windows hold full batches, of a size at which bfloat16 is used.
QUICK = {"hidden_sizes": "64,64", "embedding_size": 8, "batch_size": 1024, "small_log_steps": 0}
RUNS = {
    "paper": {"settings": QUICK},
    "adaptive": {"method": "sequential", "preset": "adaptive", "settings": QUICK},
}
OPTIONS = [
    ("gdfm", {"mixed_precision": False}),
    ("gdfm", {"small_log_steps": 500}),
    ("gdfm", {"shared_trunk": True}),
    ("gdfm", {"anchor_learns": True}),
    ("sequential", {"action_model_learns": True}),
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A day of pretraining and 24 windows, in which clicks reach W."""
    return write_dataset(tmp_path_factory.mktemp("data"), 160_000, 2, 1, [0, 900, 3600, 36_000])


@pytest.fixture(autouse=True)
def repeatable():
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def scores(run):
    return pq.read_table(run / "predictions.parquet")["p"].to_numpy()


@pytest.mark.parametrize(("method", "changes"), [(name, {}) for name in METHODS] + OPTIONS)
def test_replayed_steps_equal_plain_ones(method, changes, data, tmp_path, monkeypatch):
    settings, replays = QUICK | changes, []
    step, run_stream = steppers.GraphStepper.step, running.run_stream

    def counted(stepper, *arguments):
        loss = step(stepper, *arguments)
        if loss is getattr(stepper, "_output", None):  # only a replay returns the graph's tensor
            replays.append(loss)
        return loss

    monkeypatch.setattr(running, "run_stream", lambda *all: (replays.clear(), run_stream(*all)))
    monkeypatch.setattr(steppers.GraphStepper, "step", counted)
    metrics = train(data, tmp_path / "replayed", method=method, settings=settings)
    assert len(replays) > 5 or method == "pretrain"
    monkeypatch.setattr(loop, "_read_ahead", Stream.__iter__)
    train(data, tmp_path / "plain", method=method, settings=settings | {"cuda_graphs": False})
    assert metrics["device"] == "cuda"
    assert not replays
    assert np.array_equal(scores(tmp_path / "replayed"), scores(tmp_path / "plain"))


@pytest.mark.parametrize("method", ["gdfm", "sequential"])
def test_mixed_precision_and_float32_agree_with_the_cpu(method, data, tmp_path):
    runs = {"cpu": ("cpu", False), "float32": ("cuda", False), "mixed": ("cuda", True)}
    for name, (device, is_mixed) in runs.items():
        settings = QUICK | {"mixed_precision": is_mixed}
        train(data, tmp_path / name, method=method, device=device, settings=settings)
    cpu, float32, mixed = (scores(tmp_path / name) for name in runs)
    assert cpu.std() > 0.04
    assert np.abs(float32 - cpu).mean() < 5e-3
    assert 0 < np.abs(mixed - float32).mean() < 1e-2


def test_the_default_model_repeats_unasked_and_agrees_with_the_cpu(data, tmp_path, monkeypatch):
    torch.use_deterministic_algorithms(False)
    monkeypatch.setattr(starting, "_crosses", lambda *_: torch.tensor([[0, 1, 1009]]))
    for name, device in {"cpu": "cpu", "first": "cuda", "second": "cuda"}.items():
        train(data, tmp_path / name, device=device, **RUNS["adaptive"])
    cpu, first, second = (scores(tmp_path / name) for name in ("cpu", "first", "second"))
    assert np.array_equal(first, second)
    assert cpu.std() > 0.04 and np.abs(first - cpu).mean() < 1e-2


@pytest.mark.parametrize("preset", RUNS)
@pytest.mark.parametrize("method", METHODS)
def test_no_step_waits_for_the_gpu(method, preset, data, tmp_path, monkeypatch):
    stepper = adaptive.AdaptiveStepper if preset == "adaptive" else steppers.Stepper
    steps, step = [], stepper.step

    def watched(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            steps.append(step(*arguments))
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return steps[-1]

    monkeypatch.setattr(stepper, "step", watched)
    monkeypatch.setattr(loop, "_read_ahead", Stream.__iter__)  # that thread may wait
    train(data, tmp_path, method=method, preset=preset, settings=QUICK)
    assert len(steps) > 10


@pytest.mark.parametrize("preset", RUNS)
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_run_resumes_on_either_device(device, preset, data, tmp_path, monkeypatch):
    train(data, tmp_path / "whole", **RUNS[preset])
    end_window = Journal.end_window

    def interrupt(journal, state):
        end_window(journal, state)
        if journal.window == 10:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "end_window", interrupt)
        train(data, tmp_path / "broken", checkpoint_every_s=0, **RUNS[preset])
    train(data, tmp_path / "broken", resume=True, device=device)
    difference = np.abs(scores(tmp_path / "whole") - scores(tmp_path / "broken")).mean()
    assert difference == 0 if device == "cuda" else difference < 5e-3


def test_a_user_s_loss_runs_at_every_step(data, tmp_path):
    calls = []

    class Branching(Method):
        name = "branching"

        def schedule(self):
            return Schedule(offsets_s=(900,))

        def loss(self, rows):
            calls.append(int(rows.converted.sum()))
            return torch.nn.functional.nll_loss(self.model(rows.features), rows.converted.long())

    assert train(data, tmp_path, method=Branching, settings=QUICK)["stream_steps"] == len(calls)


@pytest.mark.parametrize("preset", RUNS)
@pytest.mark.parametrize(("ranks", "device"), [(1, "cuda"), (2, "cuda:0")], ids=["nccl", "gloo"])
def test_torchrun(ranks, device, preset, data, tmp_path):
    alone = train(data, tmp_path / "alone", **RUNS[preset])
    subprocess.run(
        [
            *(sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"),
            *(f"--master-port={29_600 + ranks}", f"--nproc-per-node={ranks}"),
            *("-m", "gdfm.training", data, "--out", tmp_path / "run", "--device", device),
            *(f"--preset={preset}", f"--method={alone['method']}"),
            *(f"--set={key}={value}" for key, value in QUICK.items()),
        ],
        check=True,
        timeout=300,
    )
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert (metrics["ranks"], metrics["scored_clicks"]) == (ranks, alone["scored_clicks"])
    assert metrics["auc"] == pytest.approx(alone["auc"], abs=0.02)
