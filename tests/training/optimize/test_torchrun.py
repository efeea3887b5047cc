"""Two ranks on Gloo. One `torchrun` makes all the runs, since starting it takes the longest."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from synthetic import write_dataset

from gdfm.pipelines.orchestration.server import free_port
from gdfm.training import train
from gdfm.training.optimize.learner import _shares

from helpers import SMALL_NETWORK, predictions

pytestmark = pytest.mark.slow

QUICK = SMALL_NETWORK | {"small_log_steps": 0}
DENSE = QUICK | {"batch_size": 512, "embedding_std": 0.02, "learning_rate": 0.003}
SCRIPT = """
import json, os, sys, torch
from gdfm.data_contracts import GdfmError
from gdfm.pipelines.cli import main
from gdfm.training import run as running
from gdfm.training import train
from gdfm.training.persistence.journal import Journal
from gdfm.training.persistence.journal import Position

rank, run_stream, outcomes = os.environ["RANK"], running.run_stream, {}

def keeping_weights(setup, trainer, *others):
    run_stream(setup, trainer, *others)
    state = trainer.state_dict()
    torch.save([state["learner"]["network"], state["average"]], f"{name}.{rank}.pt")

def stopping(end_window):
    def run(position, state):
        end_window(position, state)
        if name == "broken" and position.window == 9:
            raise GdfmError("stopped")
    return run

running.run_stream = keeping_weights
for keeper in (Journal, Position):
    keeper.end_window = stopping(keeper.end_window)
for name, options in json.loads(sys.argv[1]).items():
    options |= {"seed": int(rank)} if name == "unlike" else {}
    try:
        outcomes[name] = train(**{"out": name} | options, device="cpu", distributed=True)
    except GdfmError as error:
        outcomes[name] = str(error)
json.dump(outcomes, open(f"outcomes.{rank}.json", "w"))
sys.exit(main(["train", options["data"], "--out=dense", "--resume"]))
"""
HEAD_ONLY = """
import torch
from gdfm.training import Method
from gdfm.training import Schedule

class HeadOnly(Method):
    name = "head-only"

    def schedule(self):
        return Schedule(offsets_s=(36_000,))

    def loss(self, rows):
        log_q = self.model.classify(self.model.features(rows.features).detach())
        return torch.nn.functional.nll_loss(log_q, rows.converted.long())
"""


@pytest.fixture(scope="module")
def runs(sparse_data, shop_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    data = write_dataset(folder / "data", 60_000, 2, 1, [0, 900, 3600, 36_000])
    dense = {"data": str(data), "settings": DENSE}
    learning = SMALL_NETWORK | {"anchor_learns": True, "average_windows": 4}
    options = {
        "sparse": {"data": str(sparse_data), "method": "oracle-replay", "settings": QUICK},
        "auxiliaries": {"data": str(shop_data), "settings": learning},
        "dense": dense | {"method": "sequential"},
        "broken": dense | {"method": "sequential", "checkpoint_every_s": 0},
        "resumed": dense | {"out": "broken", "resume": True},
        "adaptive": dense | {"method": "sequential", "preset": "adaptive"},
        "adaptive-sparse": {
            "data": str(sparse_data),
            "method": "sequential",
            "preset": "adaptive",
            "settings": QUICK,
        },
        "unlike": dense,
        "head": dense | {"method": f"{folder / 'mine.py'}:HeadOnly"},
    }
    (folder / "mine.py").write_text(HEAD_ONLY)
    (folder / "ranks.py").write_text(SCRIPT)
    printed = subprocess.run(
        [
            *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
            *("--master-addr=127.0.0.1", f"--master-port={free_port()}"),
            *("ranks.py", json.dumps(options)),
        ],
        cwd=folder,
        check=True,
        stdout=subprocess.PIPE,
        text=True,
        timeout=400,
    ).stdout
    first, second = (json.loads((folder / f"outcomes.{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    return folder, options, first, printed


@pytest.mark.parametrize("name", ["sparse", "auxiliaries", "dense", "adaptive", "adaptive-sparse"])
def test_the_ranks_stay_in_step_and_score_every_click_once(name, runs, tmp_path):
    folder, options, outcomes, _ = runs
    first, second = (torch.load(folder / f"{name}.{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    alone = train(out=tmp_path, device="cpu", **options[name])
    assert (outcomes[name]["ranks"], outcomes[name]["stream_steps"]) == (2, alone["stream_steps"])
    assert predictions(folder / name)["click_id"] == predictions(tmp_path)["click_id"]
    if name == "sparse":  # one batch a window, too small for statistics: the very same gradients
        assert predictions(folder / name)["p"] == pytest.approx(
            predictions(tmp_path)["p"], abs=1e-4
        )
    if name.startswith("adaptive"):
        assert outcomes[name]["log_loss"] == pytest.approx(alone["log_loss"], abs=1e-3)


def test_two_ranks_match_one_process_within_seed_noise(runs, tmp_path):
    _, options, outcomes, _ = runs
    aucs = [train(out=tmp_path, seed=seed, **options["dense"])["auc"] for seed in range(4)]
    assert min(aucs) > 0.6
    assert abs(outcomes["dense"]["auc"] - aucs[0]) < np.ptp(aucs)


def test_weights_that_a_loss_does_not_reach_stay_as_they_are(runs):
    folder = runs[0] / "head"
    [before] = torch.load(folder / "checkpoint.pt")["pretrained"].values()
    after = torch.load(folder / "model.pt")["weights"]
    assert torch.equal(before["features.1.weight"], after["features.1.weight"])
    assert not torch.equal(before["head.weight"], after["head.weight"])


def test_a_resumed_run_equals_an_unbroken_one(runs):
    folder, _, outcomes, _ = runs
    assert outcomes["broken"] == "stopped"
    assert predictions(folder / "broken") == predictions(folder / "dense")


def test_ranks_with_other_options_are_refused_and_only_the_first_prints(runs):
    *_, outcomes, printed = runs
    assert "Ranks 0 and 1 differ in their seed" in outcomes["unlike"]
    assert printed.count("Trained sequential") == printed.count("2 ranks") == 1


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([3], [[3]]),
        ([11], [[6], [5]]),
        ([31], [[10], [10], [6], [5]]),
        ([20, 0], [[10, 0], [10, 0]]),
        ([27, 3], [[9, 1]] * 3),
        ([1, 12], [[0, 6], [1, 6]]),
    ],
)
def test_batches_of_ten_are_shared_in_proportion(counts, expected):
    assert _shares(counts, 10) == expected
