import random

import pytest

from gdfm.pipelines import preprocess, simulate
from gdfm.pipelines.cli import main
from gdfm.pipelines.engine import spill, tables
from gdfm.pipelines.ingest import blocks
from gdfm.pipelines.transform import planning, reports

import own_logs
from helpers import criteo_line, real_slice, text_of, write_lines
from reference import DAY


@pytest.fixture(scope="session")
def taobao_log(tmp_path_factory):
    return simulate("taobao", tmp_path_factory.mktemp("raw") / "taobao.csv", rows=8_000, seed=1)


@pytest.fixture(scope="session")
def criteo_log(tmp_path_factory):
    """The first 13 days of a simulated log: pretraining and 72 windows."""
    path = simulate("criteo", tmp_path_factory.mktemp("raw") / "criteo.txt", rows=30_000, seed=1)
    lines = text_of(path).splitlines()
    return write_lines(path, [line for line in lines if int(line.split("\t")[0]) < 13 * DAY])


@pytest.fixture(scope="session")
def taobao_data(taobao_log, tmp_path_factory):
    """With tiny row groups, so that the stream crosses many of their edges."""
    data = tmp_path_factory.mktemp("data") / "taobao"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "ROW_GROUP_ROWS", 100)
        preprocess("taobao", taobao_log, data)
    return data


@pytest.fixture(scope="session")
def criteo_data(criteo_log, tmp_path_factory):
    data = tmp_path_factory.mktemp("data") / "criteo"
    preprocess("criteo", criteo_log, data)
    return data


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    data = tmp_path_factory.mktemp("data") / "real"
    preprocess("taobao", real_slice("taobao_head.csv.gz"), data)
    return data


@pytest.fixture(scope="session")
def sparse_data(tmp_path_factory):
    """Empty, one-row and one-class windows, no conversion in pretraining, and open clicks."""
    folder, rng = tmp_path_factory.mktemp("sparse"), random.Random(0)
    times = [5, 9 * DAY, *(day * DAY + rng.randrange(9_000) for day in (10, 11, 40, 41) * 3)]
    delays = [None, None, 0, 30 * DAY, 60, None, None, 900, None, 5, 901, None, None, None]
    lines = [
        criteo_line(time, "" if delay is None else time + delay, time % 7)
        for time, delay in zip(times, delays, strict=True)
    ]
    preprocess("criteo", write_lines(folder / "log", lines), folder / "data", until="42d")
    return folder / "data"


def prepared_shop(folder, **changes):
    raw = own_logs.write_log(folder / "raw", own_logs.tables("events", *own_logs.shop(seed=0)))
    spec = own_logs.write_spec(folder / "shop.yaml", "events", **changes)
    preprocess(spec, raw, folder / "data", until="3d")
    return folder / "data"


@pytest.fixture(scope="session")
def shop_data(tmp_path_factory):
    """An event log with a multi-class outcome, late reports and open clicks."""
    return prepared_shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="session")
def binary_shop_data(tmp_path_factory):
    return prepared_shop(tmp_path_factory.mktemp("shop"), outcome=None)


@pytest.fixture
def in_small_pieces(monkeypatch):
    """Make a small log go through many blocks, shards and parts, as a large one does."""
    monkeypatch.setattr(blocks, "_PIECE_CHARS", 5_000)
    monkeypatch.setattr(blocks, "BLOCK_CHARS", 10_000)
    monkeypatch.setattr(spill, "_SHARD_ROWS", 400)
    monkeypatch.setattr(planning, "PART_ROWS", 100)
    monkeypatch.setattr(reports, "FILE_ROWS", 200)
    monkeypatch.setattr(reports, "_SMALL_FILE_ROWS", 50)
    monkeypatch.setattr(spill, "_BATCH_ROWS", 50)
    monkeypatch.setattr(spill, "_SCATTERED_BATCH_ROWS", 7)


@pytest.fixture
def gdfm(capsys):
    """Run the command line. Returns its exit status, standard output and standard error."""
    return lambda *arguments: (main([str(word) for word in arguments]), *capsys.readouterr())


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that both workers finish together."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path not in slow, "training" not in item.path.parts))
