"""Every correcting method finds a known rate from a wrong start, through the real stream and loop.

The rate is constant, λ is 0, auxiliaries are fitted to the same distribution, and delays are
exponential truncated at W, which DFM assumes and the others can express.
"""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.spec.model import Feature
from gdfm.training import Schedule
from gdfm.training.data.dataset import Clicks
from gdfm.training.loop import Trainer, run_stream
from gdfm.training.methods import METHODS
from gdfm.training.networks.models import score_names
from gdfm.training.optimize.pretraining import Setup
from gdfm.training.optimize.starting import pretrain_model
from gdfm.training.persistence.journal import Journal
from gdfm.training.run import prepare_method
from gdfm.training.settings import Settings

WINDOW, W, STREAM_START, END = 3_600, 36_000, 72_000, 72_000 + 240 * 3_600
BINS = 8  # of a feature that says nothing; BatchNorm cannot work on a constant
DELTAS = [900, 3_600, 14_400, W]
SPEC = replace(
    load_spec("criteo"),
    pretraining_s=STREAM_START,
    revealing_times_s=DELTAS,
    wait_s=3_600,
    actions=["conversion", "cart"],
    features=[Feature("noise", "noise", "id", BINS)],
)
SETTINGS = Settings(
    embedding_size=4,
    hidden_sizes=(8,),
    batch_size=2_048,
    learning_rate=0.015,
    anchor_weight=0,
    small_log_steps=0,
    average_windows=30,
)


class KnownWorld:
    """A dataset in memory. A label above 0 is a kind of conversion; a cart has one kind fewer."""

    def __init__(self, before, after, clicks=260_000):
        rng, classes = np.random.default_rng(0), len(before)
        time_s = np.sort(rng.integers(0, END, clicks))
        label = np.where(
            time_s < STREAM_START,
            rng.choice(classes, clicks, p=before),
            rng.choice(classes, clicks, p=after),
        )
        mean_s = 12_000
        delay_s = -mean_s * np.log1p(rng.random((clicks, 2)) * np.expm1(-W / mean_s))
        cart = (rng.random(clicks) < 0.1 + 0.3 * label) * rng.integers(1, classes, clicks)
        kinds = np.stack([label, cart], axis=1)
        delay_s = np.where(kinds > 0, delay_s.astype(int), -1)
        shown = kinds[:, None] * (delay_s[:, None] <= np.array(DELTAS)[:, None])
        self._clicks = Clicks(
            click_id=np.arange(clicks),
            time_s=time_s,
            features=rng.integers(0, BINS, (clicks, 1), np.int16),
            label=label.astype(np.int8),
            delay_s=delay_s,
            snapshots=shown.astype(bool if classes == 2 else np.int8),
            frozen=np.empty((clicks, 0), np.float32),
            known_s=np.empty((clicks, 0), np.int64),
        )
        self.has_report_times = False
        self.spec = replace(SPEC, classes=["small", "large"] * (classes > 2))
        self.last_mature_s, self._classes = END, classes
        early = int((self._clicks.time_s < STREAM_START).sum())
        self._parts = [
            SimpleNamespace(first_time_s=0, last_time_s=STREAM_START - 1, rows=early),
            SimpleNamespace(first_time_s=STREAM_START, last_time_s=END - 1),
        ]
        self.manifest = SimpleNamespace(
            spec=SPEC,
            parts=self._parts,
            protocol="paper",
            complete_until=END + W,
            next_click_id=clicks,
            loads=[SimpleNamespace(watermarks=[[0, END + W]], has_pauses=False)],
        )

    def row_groups(self, from_s, before_s):
        parts = [p for p in self._parts if p.last_time_s >= from_s and p.first_time_s < before_s]
        return (SimpleNamespace(part=part) for part in parts)

    def read(self, group):
        period = [group.part.first_time_s, group.part.last_time_s + 1]
        return self._clicks[slice(*np.searchsorted(self._clicks.time_s, period))]

    def counts(self):
        early = self._clicks[self._clicks.time_s < STREAM_START]
        counts = np.zeros((len(DELTAS), 2, self._classes, self._classes), int)
        for time, action in np.ndindex(counts.shape[:2]):
            np.add.at(counts[time, action], (early.snapshots[:, time, action] * 1, early.label), 1)
        return counts


def settle(method_class, world, folder, **changes):
    """The model's distribution at the end, after checking that it began far from the truth."""
    setup = Setup(world, replace(SETTINGS, **changes), 0, torch.device("cpu"), "paper")
    method = prepare_method(setup, method_class, pretrain_model(setup))
    with torch.no_grad():
        if method.name == "gdfm-alt":
            method.model.actions[1].bias[:, 1::2] += 2.5  # the action sets with a conversion
        elif setup.settings.adaptive:
            method.model.features[-1].deep.bias += 1.5
            method.model.features[-1].linear.mean[-1] += 1.5
        else:
            method.model.head.bias[1] += 1.5
    trainer, journal = (
        Trainer(method, setup),
        Journal(folder, score_names(world.spec), {}, math.inf),
    )
    run_stream(setup, trainer, journal, folder)
    model = trainer.average.model
    assert journal.read(0, 500)["p"][:, 0].mean() > 0.45
    with torch.no_grad():
        return model(torch.arange(BINS)[:, None]).exp().mean(dim=0).tolist()


@pytest.fixture(scope="module")
def steady():
    return KnownWorld([0.8, 0.2], [0.8, 0.2])


# With λ at 0 already, gdfm-no-lambda is gdfm.
@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"pretrain", "gdfm-no-lambda"}))
@pytest.mark.parametrize("adaptive", [False, True])
def test_a_constant_rate_is_recovered(method, adaptive, steady, tmp_path):
    rate = settle(METHODS[method], steady, tmp_path, adaptive=adaptive, level_drift=1e-3)[1]
    assert rate == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize(
    ("method", "option"),
    [
        ("gdfm", "shared_trunk"),
        ("gdfm", "action_model_learns"),
        ("sequential", "action_model_learns"),
    ],
)
def test_also_with_an_action_model_that_learns(method, option, steady, tmp_path):
    rate = settle(METHODS[method], steady, tmp_path, **{option: True})[1]
    assert rate == pytest.approx(0.2, abs=0.01)


def test_fresh_labels_miss_it_by_far(steady, tmp_path):
    class Fresh(METHODS["vanilla"]):
        def schedule(self):
            return Schedule(offsets_s=(3_600,))

        def loss(self, rows):
            return torch.nn.functional.nll_loss(self.model(rows.features), rows.converted.long())

    # 0.2 · (1 − e^-0.3) / (1 − e^-3)
    assert settle(Fresh, steady, tmp_path)[1] == pytest.approx(0.0546, abs=0.01)


def test_after_a_shift_frozen_importance_weights_leave_a_bias(tmp_path):
    """With f_dp = 0.145 and f_rn = 0.846 as before the shift, ES-DFM settles at
    0.3 / (0.3 + 0.846 · (1 − 0.082)) = 0.279. The likelihood methods model only the delay.
    """
    shifted = KnownWorld([0.8, 0.2], [0.7, 0.3])
    assert settle(METHODS["esdfm"], shifted, tmp_path)[1] == pytest.approx(0.279, abs=0.01)
    for method in ("gdfm", "sequential", "fnw"):
        assert settle(METHODS[method], shifted, tmp_path)[1] == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gdfm", {}),
        ("gdfm", {"shared_trunk": True}),
        ("sequential", {}),
        ("sequential", {"adaptive": True}),
    ],
)
def test_three_classes_are_recovered(name, changes, tmp_path):
    world = KnownWorld([0.5, 0.25, 0.25], [0.6, 0.1, 0.3])
    found = settle(METHODS[name], world, tmp_path, **changes)
    assert found == pytest.approx([0.6, 0.1, 0.3], abs=0.01)
