"""A run that is stopped and carried on equals an unbroken one."""

import shutil

import pytest
import torch

from gdfm.data_contracts import GdfmError
from gdfm.training import Method, Schedule, train
from gdfm.training.methods import METHODS
from gdfm.training.persistence.journal import Journal

from helpers import SMALL_NETWORK, fingerprints, predictions, recording_steps
from own_logs import DAY, START


class Noisy(Method):
    """A user's own, with random numbers, a counter and an optimizer of its own."""

    name = "noisy"

    def __init__(self, model, setup):
        super().__init__(model, setup)
        self.scale, self.batches = torch.nn.Linear(1, 1), 0
        self.optimizer = torch.optim.Adam(self.scale.parameters())

    def schedule(self):
        return Schedule(offsets_s=(self.spec.label_window_s,))

    def loss(self, rows):
        self.batches += 1
        self.optimizer.zero_grad()
        self.scale(torch.rand(1)).backward()
        self.optimizer.step()
        weights = torch.rand(len(rows)) + self.batches % 3 + self.scale.weight.item() ** 2
        return -(self.model(rows.features)[:, 0] * weights).mean()


@pytest.fixture
def stopping(monkeypatch):
    """Makes the next run stop after a window, with its checkpoint two windows before that."""
    end_window, stops = Journal.end_window, []

    def stop(journal, state):
        end_window(journal, state)
        if stops and journal.window == stops[0] - 2:
            journal.checkpoint(state())
        if stops and journal.window == stops[0]:
            stops.clear()
            raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "end_window", stop)
    return stops.append


OPTIONS = {"action_model_learns": True, "anchor_learns": True}
CASES = [
    *((name, {}) for name in METHODS if not name.startswith("gdfm-no")),
    ("gdfm", OPTIONS),
    ("gdfm", {"shared_trunk": True}),
    ("sequential", OPTIONS),
    (Noisy, {}),
]


@pytest.mark.parametrize(("method", "changes"), CASES)
def test_every_method(method, changes, binary_shop_data, stopping, tmp_path):
    options = {"method": method, "seed": 3, "settings": SMALL_NETWORK | changes}
    train(binary_shop_data, tmp_path / "unbroken", **options)
    stopping(17)
    with pytest.raises(KeyboardInterrupt):
        train(binary_shop_data, tmp_path / "run", **options)
    train(
        binary_shop_data, tmp_path / "run", resume=True, method=Noisy if method is Noisy else None
    )
    assert predictions(tmp_path / "run") == predictions(tmp_path / "unbroken")
    assert not (tmp_path / "run" / "unfinished").exists()


def test_what_cannot_be_carried_on_is_refused(shop_data, binary_shop_data, stopping, tmp_path):
    run = tmp_path / "run"
    train(shop_data, run, method="vanilla", settings=SMALL_NETWORK, _until_s=START + DAY)
    before = fingerprints(run)
    for data, options, message in (
        (shop_data, {"method": "gdfm"}, "trained with method vanilla, not gdfm"),
        (shop_data, {"seed": 1}, "seed 0, not 1"),
        (shop_data, {"settings": {"batch_size": 5}}, "batch_size 4096, not 5"),
        (binary_shop_data, {}, "is of another dataset"),
    ):
        with pytest.raises(GdfmError, match=message):
            train(data, run, resume=True, **options)
    assert fingerprints(run) == before

    for name in ("checkpoint.pt", "predictions.parquet"):
        copy = shutil.copytree(run, tmp_path / name)
        (copy / name).write_bytes((run / name).read_bytes()[:-30])
        with pytest.raises(GdfmError, match=f"{name} is cut off, has changed"):
            train(shop_data, copy, resume=True)
    stopping(17)
    with pytest.raises(KeyboardInterrupt):
        train(shop_data, run, resume=True)
    assert before.items() < fingerprints(run).items()
    with (run / "unfinished" / "scores.bin").open("rb+") as file:
        file.write(b"\xff")
    with pytest.raises(GdfmError, match=r"scores\.bin is cut off, has changed"):
        train(shop_data, run, resume=True)


def test_the_same_run_is_not_made_twice_unless_it_is_damaged(shop_data, tmp_path):
    def run(**options):
        with recording_steps() as steps:
            train(shop_data, tmp_path, method="pretrain", settings=SMALL_NETWORK, **options)
        return "run_stream" in steps

    assert [run(), run(), run(resume=True), run(force=True), run(seed=1)] == [
        True,
        False,
        False,
        True,
        True,
    ]
    (tmp_path / "model.pt").write_bytes(b"")
    assert run(seed=1)
