"""Clicks, history, snapshots and counts equal the plain Python reference."""

import json
import math
import random

import pytest

from gdfm.pipelines import preprocess

import reference
from helpers import criteo_line, real_slice, rows, stored_tables, text_of, write_lines
from reference import CRITEO_DELTAS, DAY, TAOBAO_DELTAS, TAOBAO_END, TAOBAO_START


def test_the_real_slice_has_the_known_figures(real_data):
    assert rows(
        real_data,
        """select count(*), count(*) filter (split = 'pretrain'), sum(label),
           count(*) filter (conversion_delay_s = 3 * 86400), (select count(*) from quarantine)
           from clicks""",
    ) == [(59_764, 13_368, 1_143, 224, 36)]
    manifest = json.loads((real_data / "manifest.json").read_text())
    assert sum(manifest["accounting"].values()) == 84_476
    assert manifest["quarantine_reasons"] == {"cut_off": 1, "outside_period": 35}


def test_the_real_slice_under_paper(real_data):
    text = text_of(real_slice("taobao_head.csv.gz"))
    assert stored_tables(real_data) == reference.taobao(text, "paper")


@pytest.mark.parametrize("name", ["taobao_head.csv.gz", "taobao_timesorted.csv"])
def test_the_real_slices_under_strict(name, tmp_path):
    preprocess("taobao", real_slice(name), tmp_path, protocol="strict")
    assert stored_tables(tmp_path) == reference.taobao(text_of(real_slice(name)), "strict")


def test_simulated_logs(criteo_log, criteo_data, taobao_log, taobao_data):
    assert stored_tables(criteo_data) == reference.criteo(text_of(criteo_log), "paper")
    assert stored_tables(taobao_data) == reference.taobao(text_of(taobao_log), "paper")


def around(*values):
    return [value + step for value in values for step in (-1, 0, 1)]


@pytest.mark.parametrize(
    ("protocol", "until"),
    [("paper", None), ("strict", None), ("paper", 10 * DAY), ("strict", 40 * DAY - 1)],
)
def test_criteo_on_every_boundary(protocol, until, tmp_path, in_small_pieces):
    rng = random.Random(0)
    lines = []
    for _ in range(1_200):
        time = rng.choice(around(0, 9 * DAY, 10 * DAY, 39 * DAY, 40 * DAY))
        delay = rng.choice([None, None, *around(*CRITEO_DELTAS)])
        number = rng.choice(["", -1, 0, 1023, rng.randrange(1024), rng.randrange(8)])
        campaign = rng.choice(["", "00000000", "12345678", "1234e567", "ffffffff"])
        lines.append(criteo_line(time, "" if delay is None else time + delay, number, campaign))
    lines[500], lines[900] = lines[500][:20], criteo_line(5, number="1.5")
    files = [write_lines(tmp_path / "z.txt", lines[:700]), write_lines(tmp_path / "a", lines[700:])]

    preprocess("criteo", files, tmp_path / "data", protocol=protocol, until=until, max_bad_share=1)

    expected = reference.criteo("\n".join(lines), protocol, until or math.inf)
    expected["bad_lines"] = [line - 700 * (line > 700) for line in expected["bad_lines"]]
    assert stored_tables(tmp_path / "data") == expected


@pytest.mark.parametrize(
    ("protocol", "until"),
    [
        ("paper", None),
        ("strict", None),
        ("paper", TAOBAO_START + 2 * DAY + 600),
        ("strict", TAOBAO_START + 5 * DAY - 1),
    ],
)
def test_taobao_on_every_boundary(protocol, until, tmp_path, in_small_pieces):
    rng = random.Random(0)
    split = TAOBAO_START + 2 * DAY
    times = around(TAOBAO_START, split, split + 120, split + 600, split + DAY // 2, TAOBAO_END)
    delays = around(0, *TAOBAO_DELTAS, *(delta // 6 for delta in TAOBAO_DELTAS))
    lines = []
    for user in rng.sample(range(100_000), 120):
        for _ in range(rng.randrange(3, 14)):
            pair, time = (
                f"{rng.randrange(9_995, 10_005)},{rng.choice([7, 1007])}",
                rng.choice(times),
            )
            for kind, share in (("pv", 0.9), ("buy", 0.4), ("cart", 0.4), ("fav", 0.3)):
                if rng.random() < share:
                    logged = time if kind == "pv" else time + rng.choice(delays)
                    lines.append(f"{user},{pair},{kind},{logged}")
    rng.shuffle(lines)
    raw = write_lines(tmp_path / "log.csv", lines)

    preprocess("taobao", raw, tmp_path / "data", protocol=protocol, until=until, max_bad_share=1)

    expected = reference.taobao("\n".join(lines), protocol, until or math.inf)
    assert stored_tables(tmp_path / "data") == expected
