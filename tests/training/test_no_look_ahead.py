"""Under `strict`, nothing after a time T can move a prediction before T."""

import random

import pytest

from gdfm.pipelines import preprocess, simulate
from gdfm.training import train

from helpers import SMALL_NETWORK, criteo_line, predictions, rows, text_of, write_lines
from reference import DAY, HOUR, TAOBAO_END, TAOBAO_START


def criteo_logs(folder, rng):
    cut = 41 * DAY + 1_800  # in the middle of a window
    lines = text_of(simulate("criteo", folder / "log", rows=12_000)).splitlines()
    days = {0, 9, 10, 11, 12, 34, 39, 40, 41}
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


@pytest.mark.parametrize(("dataset", "make"), [("criteo", criteo_logs), ("taobao", taobao_logs)])
def test_the_future_moves_no_earlier_prediction(dataset, make, tmp_path):
    *logs, cut = make(tmp_path, random.Random(0))
    for number, lines in enumerate(logs):
        raw = write_lines(tmp_path / "log", lines)
        preprocess(dataset, raw, tmp_path / f"data{number}", protocol="strict")

    def before_the_cut(number, method):
        data = tmp_path / f"data{number}"
        train(data, tmp_path / "run", method=method, device="cpu", settings=SMALL_NETWORK)
        [(clicks,)] = rows(data, f"select count(*) from clicks where click_time_s < {cut}")
        scores = predictions(tmp_path / "run")
        return [row for row in zip(*scores.values(), strict=True) if row[0] < clicks]

    for method in ("pretrain", "vanilla", "gdfm"):
        first, second = before_the_cut(0, method), before_the_cut(1, method)
        assert len(first) > 100
        assert first == second
    # The oracle does look ahead, which shows that this test can tell.
    assert before_the_cut(0, "oracle") != before_the_cut(1, "oracle")
