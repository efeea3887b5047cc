"""One suite over every registered method, and over GDFM's and Sequential's options."""

import random

import numpy as np
import pytest
import torch

from gdfm.pipelines import preprocess, simulate
from gdfm.training import train
from gdfm.training.methods import METHODS
from gdfm.training.networks.inference import evaluate
from gdfm.training.optimize.starting import pretrain_model
from gdfm.training.run import make_setup, prepare_method

from helpers import (
    SMALL_NETWORK,
    criteo_line,
    predictions,
    published_spec,
    rows,
    text_of,
    write_lines,
)
from reference import DAY, HOUR, TAOBAO_END, TAOBAO_START

QUICK = SMALL_NETWORK | {"small_log_steps": 0}
OPTIONS = [
    ("gdfm", "shared_trunk"),
    ("gdfm", "anchor_learns"),
    ("gdfm", "action_model_learns"),
    ("sequential", "action_model_learns"),
]
every_method = pytest.mark.parametrize(
    ("method", "settings"),
    [pytest.param(name, QUICK, id=name) for name in METHODS]
    + [pytest.param(name, QUICK | {key: True}, id=f"{name}+{key}") for name, key in OPTIONS],
)


def criteo_logs(folder, rng):
    cut = 41 * DAY + 1_800  # in the middle of a window
    lines = text_of(simulate("criteo", folder / "log", rows=12_000)).splitlines()
    days = {0, 9, 10, 40, 41}
    original = [line for line in lines if int(line.split("\t")[0]) // DAY in days]
    changed = []
    for line in original:
        time, conversion, features = line.split("\t", 2)
        if int(time) < cut:
            if not conversion or int(conversion) >= cut:
                conversion = rng.choice(["", cut, cut + rng.randrange(DAY)])
            changed.append(f"{time}\t{conversion}\t{features}")
    changed += [criteo_line(cut + second, cut + second, 10**9) for second in range(700)]
    return original, changed, cut


def taobao_logs(folder, rng):
    cut = TAOBAO_START + 5 * DAY + 12 * HOUR + 600
    lines = text_of(simulate("taobao", folder / "log", rows=15_000)).splitlines()
    events = [
        (line.rsplit(",", 2)[0], line.split(",")[3], int(line.split(",")[4])) for line in lines
    ]
    events = [event for event in events if TAOBAO_START <= event[2] < cut + 6 * HOUR]
    viewed = {}
    for pair, kind, time in events:
        if kind == "pv" and time < cut:
            viewed[pair] = min(time, viewed.get(pair, time))

    def repaired(pair, kind, time):
        delay = time - viewed[pair]
        if kind == "buy":
            return viewed[pair] + min(3 * DAY, 6 * (2 * HOUR if delay <= 600 else delay))
        return time if delay >= 0 else viewed[pair] + {"cart": 600, "fav": 120}[kind]

    changed = [event for event in events if event[0] in viewed and repaired(*event) < cut]
    taken = {event[:2] for event in changed}
    for pair, time in viewed.items():
        action = (pair, rng.choice(["buy", "cart", "fav"]), time + rng.randrange(-HOUR, DAY))
        if action[:2] not in taken and repaired(*action) >= cut and action[2] < TAOBAO_END:
            changed.append(action)
    changed += [(f"{user},5,5", "pv", cut + user) for user in range(700)]
    return *([",".join(map(str, event)) for event in log] for log in (events, changed)), cut


@pytest.fixture(scope="module", params=["criteo", "taobao"])
def two_futures(request, tmp_path_factory):
    """Two strict datasets that are the same up to a time, and how many clicks come before it."""
    folder, make = (
        tmp_path_factory.mktemp("futures"),
        {"criteo": criteo_logs, "taobao": taobao_logs}[request.param],
    )
    *logs, cut = make(folder, random.Random(0))
    spec = published_spec(folder, request.param, stream_window="3h")
    datasets = [folder / "first", folder / "second"]
    for lines, data in zip(logs, datasets, strict=True):
        preprocess(spec, write_lines(folder / "raw", lines), data, protocol="strict")
    [(clicks,)] = rows(datasets[0], f"select count(*) from clicks where click_time_s < {cut}")
    return datasets, clicks


@every_method
def test_the_future_moves_no_earlier_prediction(method, settings, two_futures, tmp_path):
    datasets, clicks = two_futures
    earlier = []
    for data in datasets:
        train(data, tmp_path, method=method, device="cpu", settings=settings)
        scores = predictions(tmp_path)
        assert all(0 < p < 1 for p in scores["p"])
        earlier.append([row for row in zip(*scores.values(), strict=True) if row[0] < clicks])
    assert len(earlier[0]) > 100
    # The oracles do look ahead, which shows that this test can tell.
    assert (earlier[0] == earlier[1]) == (not method.startswith("oracle"))


@every_method
def test_a_seed_repeats_a_run_exactly(method, settings, binary_shop_data, tmp_path):
    runs = []
    for seed in (1, 1, 2):
        train(
            binary_shop_data,
            tmp_path,
            method=method,
            seed=seed,
            device="cpu",
            settings=settings,
            force=True,
        )
        runs.append(predictions(tmp_path))
    assert runs[0] == runs[1] != runs[2]


@every_method
def test_a_click_scores_the_same_alone_or_in_a_batch(method, settings, taobao_data):
    setup = make_setup(taobao_data, 0, None, "cpu", settings | {"learning_rate": 0.1})
    model = prepare_method(setup, METHODS[method], pretrain_model(setup)).model
    bins = setup.sample().features[:700].numpy()
    together = evaluate(model, bins, setup.device)
    assert np.ptp(together[:, 1]) > 1e-3
    for row in (0, 511, 699):
        with torch.no_grad():
            alone = model(torch.from_numpy(bins[row : row + 1]))
        assert alone[0].tolist() == pytest.approx(together[row], abs=1e-5)


@every_method
def test_a_sparse_log_gives_probabilities(method, settings, sparse_data, tmp_path):
    metrics = train(sparse_data, tmp_path, method=method, settings=settings)
    assert metrics["scored_clicks"] == 6  # the open ones get a score but do not count
    assert [0 < p < 1 for p in predictions(tmp_path)["p"]] == [True] * 12


@pytest.mark.parametrize(("method", "option"), OPTIONS)
def test_each_option_has_an_effect(method, option, binary_shop_data, tmp_path):
    scores = []
    for is_on in (False, True):
        train(binary_shop_data, tmp_path, method=method, settings=QUICK | {option: is_on})
        scores.append(predictions(tmp_path)["p"])
    assert np.abs(np.subtract(*scores)).max() > 1e-5
