"""One user with a million events finishes, or is refused with the reason."""

import numpy as np
import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import preprocess

from helpers import rows
from reference import TAOBAO_START

EVENTS = 1_000_000


@pytest.fixture(scope="module")
def one_user(tmp_path_factory):
    """Two events a second, out of order. Each item is viewed thrice, and then bought."""
    event = np.random.default_rng(0).permutation(EVENTS)
    columns = {
        "user": np.full(EVENTS, 7),
        "item": event // 4,
        "category": np.full(EVENTS, 3),
        "behaviour": pl.Series(["pv", "pv", "pv", "buy"]).gather(event % 4),
        "time": TAOBAO_START + event // 2,
    }
    path = tmp_path_factory.mktemp("raw") / "robot.csv"
    pl.DataFrame(columns).write_csv(path, include_header=False)
    return path


def test_a_user_with_a_million_events(one_user, tmp_path):
    preprocess("taobao", one_user, tmp_path)
    assert rows(
        tmp_path,
        """select count(*), sum(label),
           count(*) filter (history_item_1 = (click_id - 5) % 10000 and history_action_1 = 1)
           from clicks""",
    ) == [(EVENTS // 4, EVENTS // 4, EVENTS // 4 - 5)]


def test_a_memory_limit_too_small_for_that_user(one_user, tmp_path):
    with pytest.raises(GdfmError, match=r"1,000,000 events of one user_id .* allows 250,000"):
        preprocess("taobao", one_user, tmp_path / "data", memory_limit="100MB")
    assert not (tmp_path / "data").exists()
