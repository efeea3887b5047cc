"""The preset `adaptive` on a pretended GPU: what it waits for, and what it computes there."""

import numpy as np
import pytest
import torch
from gpu_report import train_on_pretended_gpu
from synthetic import write_dataset

from gdfm.training import train
from gdfm.training.optimize import starting

from helpers import predictions

QUICK = {"hidden_sizes": "8,8", "batch_size": 256, "small_log_steps": 0}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"), 2_000, 2, 1, [0, 900, 3600, 36_000])


@pytest.mark.parametrize("case", ["sequential", "classes", "fnw"])
def test_no_step_waits_and_no_sum_varies(case, data, shop_data, tmp_path, monkeypatch):
    crosses = torch.tensor([[0, 1, 101]])
    monkeypatch.setattr(starting, "_crosses", lambda *_: crosses)
    data, method = (shop_data, "sequential") if case == "classes" else (data, case)
    options = {"method": method, "preset": "adaptive", "settings": QUICK}
    report = train_on_pretended_gpu(data, tmp_path / "gpu", **options)
    assert len(report.step_operations) > 10 and not report.step_waits
    # The scores, whether the loss is finite, and the counts of the two levels.
    assert max(waits.total() for waits in report.window_waits) <= 4
    if method == "sequential":
        assert not report.varying
    assert max(operations.total() for operations in report.step_operations) < 550

    train(data, tmp_path / "cpu", device="cpu", **options)
    on_gpu, on_cpu = (np.array(predictions(tmp_path / name)["p"]) for name in ("gpu", "cpu"))
    assert on_cpu.std() > 0.005 and np.abs(on_gpu - on_cpu).mean() < 1e-3
