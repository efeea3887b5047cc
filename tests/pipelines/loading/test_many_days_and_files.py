"""Small days share a part, small files share a batch, and neither changes a result."""

import random
from collections import Counter

import pytest

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, preprocess, validate
from gdfm.pipelines.ingest import blocks, reading
from gdfm.pipelines.transform import planning
from gdfm.training import train

from helpers import SMALL_NETWORK, predictions, rows, stored_tables, write_lines
from own_logs import DAY, START

SPEC = """
shape: clicks
click_time: time
conversion_time: bought
time_format: seconds
features: {ad: text, price: number}
label_window: 2d
pretraining: 108h
stream_window: 2d
"""
HEADER = "time,bought,ad,price"


@pytest.fixture
def spec(tmp_path):
    return write_lines(tmp_path / "spec.yaml", [SPEC])


def clicks(days, count):
    rng = random.Random(0)
    times = sorted(START + rng.randrange(days * DAY) for _ in range(count))
    return [
        f"{time},{time + rng.randrange(DAY) if rng.random() < 0.3 else ''},a{time % 5},{time % 9}"
        for time in times
    ]


def test_small_days_share_a_part_and_train_as_they_would_apart(spec, tmp_path, monkeypatch):
    raw = write_lines(tmp_path / "log", [HEADER, *clicks(20, 900)])
    shared = preprocess(spec, raw, tmp_path / "shared")
    monkeypatch.setattr(planning, "SHARED_PART_BYTES", 0)
    apart = preprocess(spec, raw, tmp_path / "apart")
    assert [part["day"] for part in shared["parts"]] == [0, 4]
    assert [part["day"] for part in apart["parts"]] == [0, 1, 2, 3, 4, *range(4, 20)]
    assert stored_tables(tmp_path / "shared") == stored_tables(tmp_path / "apart")
    for name in ("shared", "apart"):
        train(tmp_path / name, tmp_path / f"{name}-run", method="fnw", settings=SMALL_NETWORK)
    assert predictions(tmp_path / "shared-run") == predictions(tmp_path / "apart-run")
    validate(tmp_path / "shared")


def test_small_files_equal_one_file_and_keep_their_own_line_numbers(spec, tmp_path):
    lines = clicks(8, 900)
    lines[301], lines[302], lines[899] = "1,2", f"{START},{START - 9},a,1", f"{START},,a,x"
    (tmp_path / "raw").mkdir()
    for number in range(300):
        text = [HEADER, *lines[3 * number : 3 * number + 3]]
        separator = ";" if number % 70 == 0 else ","
        write_lines(tmp_path / "raw" / f"{number:03}", [t.replace(",", separator) for t in text])
    preprocess(spec, tmp_path / "raw", tmp_path / "many")
    preprocess(spec, write_lines(tmp_path / "log", [HEADER, *lines]), tmp_path / "one")
    assert rows(tmp_path / "many", "from clicks") == rows(tmp_path / "one", "from clicks")
    assert rows(tmp_path / "many", "select source[-3:], line, reason, text from quarantine") == [
        ("100", 3, "field_count", lines[301]),
        ("100", 4, "conversion_before_click", lines[302]),
        ("299", 4, "bad_value", lines[899]),
    ]


def test_each_small_file_has_its_own_decimal_mark_and_its_own_errors(spec, tmp_path):
    prices = {"a": '"1,5"', "b": "1.234", "c": "2"}
    raw = [write_lines(tmp_path / n, [HEADER, f"{START},,{n},{p}"]) for n, p in prices.items()]
    assert preprocess(spec, raw, tmp_path / "data")["bins"]["price_bin"]["edges"] == [1.234, 1.5, 2]
    broken = write_lines(tmp_path / "d", [HEADER, "2024-03-01,,a,1", "2024-03-02,,a,1"])
    with pytest.raises(GdfmError, match=r"/d does not read.*line 2 of .*time_format to 'iso'"):
        preprocess(spec, [*raw, broken], tmp_path / "data")


def test_a_new_file_is_read_once_and_a_known_one_adds_nothing(spec, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_PIECE_CHARS", 1_000)
    monkeypatch.setattr(blocks, "BLOCK_CHARS", 1_000)
    lines, data, opened = clicks(8, 400), tmp_path / "data", Counter()
    read_blocks = reading.read_blocks
    monkeypatch.setattr(
        reading,
        "read_blocks",
        lambda source, *rest: opened.update([source.path]) or read_blocks(source, *rest),
    )

    def log(folder, first, last):
        (tmp_path / folder).mkdir(exist_ok=True)
        return write_lines(tmp_path / folder / "part-0.csv", [HEADER, *lines[first:last]])

    first, second = log("day=1", 0, 150), log("day=2", 150, 300)
    preprocess(spec, first, data, until=int(lines[149][:10]))
    append(data, [first, second], until=int(lines[299][:10]))
    assert opened == {first: 1, second: 1}

    copy = write_lines(tmp_path / "copy.csv", [HEADER, *lines[:150]])
    added = append(data, [copy, log("day=2", 150, 400)], until=int(lines[-1][:10]))["appended"]
    assert (added["files"], added["clicks"], added["accounting"]["read_before"]) == (1, 100, 150)
