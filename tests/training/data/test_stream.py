"""The stream against the views: the right rows, in the right window, with nothing more."""

import gc
from collections import Counter

import numpy as np
import pytest
import torch

from gdfm.pipelines import preprocess
from gdfm.training.data.cache import FrozenCache
from gdfm.training.data.dataset import Dataset
from gdfm.training.data.reveals import Schedule
from gdfm.training.data.stream import Stream

from helpers import rows
from reference import DAY, TAOBAO_DELTAS, TAOBAO_START

CPU, SPLIT, WINDOW = torch.device("cpu"), TAOBAO_START + 2 * DAY, 1200


@pytest.fixture(scope="module")
def strict_data(taobao_log, tmp_path_factory):
    data = tmp_path_factory.mktemp("strict")
    preprocess("taobao", taobao_log, data, protocol="strict")
    return data


@pytest.mark.parametrize("protocol", ["paper", "strict"])
def test_a_schedule_is_served_exactly(protocol, taobao_data, strict_data):
    data = taobao_data if protocol == "paper" else strict_data
    offsets, actions = (0, 600, 777, 3 * DAY), ("conversion", "cart")
    clicks = rows(data, "from clicks")
    last_window = (clicks[-1][1] - SPLIT) // WINDOW

    expected, expected_scored = Counter(), []
    for click_id, time, split, _, buy, cart, fav, *features in clicks:
        if time >= SPLIT + (3 * DAY if protocol == "strict" else 0):
            expected_scored.append(((time - SPLIT) // WINDOW, click_id))
        if protocol == "strict" and split == "pretrain":
            continue
        for elapsed in (*offsets, buy, cart):
            if (
                elapsed is None
                or not 0 <= (window := (time + elapsed - SPLIT) // WINDOW) <= last_window
            ):
                continue
            known = [-1 if d is None or d > elapsed else d for d in (buy, cart, fav)]
            due = [delta <= elapsed for delta in TAOBAO_DELTAS]
            seen = [[0 <= d <= delta <= elapsed for d in known] for delta in TAOBAO_DELTAS]
            expected[str((window, click_id, features, elapsed, due, seen, known, -1))] += 1

    served, scored = Counter(), []
    for window in Stream(Dataset(data), Schedule(offsets, actions), CPU):
        if window.to_score:
            scored += [(window.index, click_id) for click_id in window.to_score.click_id]
        if r := window.revealed:
            columns = (r.click_id, r.features, r.elapsed_s, r.due, r.seen, r.delay_s, r.final_label)
            for row in zip(*(column.tolist() for column in columns), strict=True):
                served[str((window.index, *row))] += 1
    assert served == expected
    assert scored == expected_scored


def test_an_oracle_gets_final_labels(taobao_data):
    labels = []
    for window in Stream(Dataset(taobao_data), Schedule((0,), final_label=True), CPU):
        labels += window.revealed.final_label.tolist() if window.revealed else []
    expected = rows(taobao_data, "select label from clicks where split = 'stream'")
    assert labels == [label for (label,) in expected]


def test_memory_holds_a_few_row_groups_not_copies_of_the_log(taobao_data):
    dataset, held = Dataset(taobao_data), []
    for window in Stream(dataset, Schedule(tuple(TAOBAO_DELTAS)), CPU):
        if window.index % 100 == 0:
            gc.collect()
            held.append(sum(len(clicks) for clicks in dataset._in_use.values()))
    assert 0 < max(held) <= 800 < dataset.manifest.summary["clicks"] / 5


@pytest.mark.parametrize("fate", ["kept", "lost", "cut off"])
def test_frozen_outputs_are_computed_once_a_click_and_rebuilt_if_lost(fate, taobao_data, tmp_path):
    computed = Counter()

    def compute(clicks):
        computed.update(clicks.click_id.tolist())
        return clicks.click_id[:, None].astype(np.float32)

    schedule, most_files = Schedule(tuple(TAOBAO_DELTAS)), 0
    for window in Stream(Dataset(taobao_data), schedule, CPU, FrozenCache(compute, tmp_path)):
        if window.revealed:
            assert window.revealed.frozen[:, 0].tolist() == window.revealed.click_id.tolist()
        files = list(tmp_path.iterdir())
        most_files = max(most_files, len(files))
        for path in files if window.index == 200 else []:
            if fate == "lost":
                path.unlink()
            elif fate == "cut off":
                path.write_bytes(path.read_bytes()[:-8])
    assert (max(computed.values()) == 1) == (fate == "kept")
    assert (
        most_files < len(computed) / 100 / 2
    )  # files of clicks past their last reveal are removed
