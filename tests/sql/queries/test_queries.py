"""The named queries, on clicks worked out on paper and on a known true rate."""

import json
import math
import random
import shutil
import subprocess
from datetime import date

import pytest

from gdfm.pipelines import preprocess
from gdfm.sql.connection import QUERIES

from helpers import rows, user_environment, write_lines
from own_logs import HOUR, START

SPEC = """
shape: clicks
click_time: time
conversion_time: bought
actions: {cart: carted}
time_format: seconds
time_zone: Asia/Kolkata
features: {ad: text}
label_window: 1h
revealing_times: [1min, 10min]
pretraining: 1h
"""


def prepare(folder, clicks, until):
    """From (time, conversion delay, cart delay, ad)."""
    (folder / "spec.yaml").write_text(SPEC)
    lines = [
        f"{START + time},{bought and START + time + bought},{carted and START + time + carted},{ad}"
        for time, bought, carted, ad in clicks
    ]
    raw = write_lines(folder / "log.csv", ["time,bought,carted,ad", *lines])
    preprocess(folder / "spec.yaml", raw, folder / "data", until=START + until)
    return folder / "data"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Four closed clicks just before Kolkata's midnight, then three watched for 5 minutes."""
    t = 18 * HOUR + 1_799
    closed = [(t, 60, None, "a"), (t, 1_000, 30, "a"), (t, None, 30, "a"), (t, 3_601, None, "b")]
    young = [(t + 2 * HOUR - 300, delay, None, "b") for delay in (100, None, 900)]
    return prepare(tmp_path_factory.mktemp("paper"), closed + young, t + 2 * HOUR)


def test_estimates_on_paper(data):
    # Of 7 clicks one converts at 60 s; of 6, one at 100 s; two leave at 300 s; of 3, one at 1000 s.
    final = 1 - 6 / 7 * 5 / 6 * 2 / 3
    assert rows(data, "select delay_s, clicks_watched, estimated_rate from delay_estimates()") == [
        (60, 7, pytest.approx(1 / 7)),
        (100, 6, pytest.approx(2 / 7)),
        (1_000, 3, pytest.approx(final)),
    ]
    assert rows(data, "from conversion_rates()") == [pytest.approx((7, 3, 2, 1, 3 / 7, 0.5, final))]
    assert rows(data, "from delay_quantiles() where quantile in (0.25, 0.5, 0.75)") == [
        (0.25, 60, 60),
        (0.5, 100, 100),
        (0.75, 1_000, 1_000),
    ]
    assert rows(data, "from missed_by_wait() where wait_s in (30, 60, 600, 3600)") == [
        (30, 3, 1, 1),
        pytest.approx((60, 2, 2 / 3, 1 - 1 / 7 / final)),
        pytest.approx((600, 1, 1 / 3, 1 - 2 / 7 / final)),
        (3_600, 0, 0, 0),
    ]
    for delay, conversions in rows(data, "select delay_s, conversions from delay_curve()"):
        assert conversions == sum(delay >= d for d in (60, 100, 1_000))


def test_groups_on_paper(data):
    assert rows(data, "from delay_by_segment('AD')") == [
        ("a", 3, 2, 0, pytest.approx(2 / 3), 60, 1_000),
        ("b", 4, 1, 2, 0, 100, 100),
    ]
    assert rows(data, "from delay_by_day()") == [
        (date(2024, 3, 1), 4, 2, 0, 0.5, 60, 1_000),
        (date(2024, 3, 2), 3, 1, 2, None, 100, 100),
    ]


def test_early_signals_on_paper(data):
    one_in_three = -(math.log(1 / 3) + 2 * math.log(2 / 3)) / 3
    assert rows(data, "from early_signals() where delta_s = 60") == [
        (
            "conversion",
            60,
            1,
            pytest.approx(1 - 0.75 * one_in_three / math.log(2)),
            0,
            None,
            pytest.approx(1 / 3),
        ),
        ("cart", 60, 2, pytest.approx(0), 2, 0.5, 0),
    ]


def test_the_estimates_find_the_true_rate_and_delay_where_most_clicks_are_open(tmp_path):
    rng = random.Random(0)
    clicks = [
        (rng.randrange(5_000), rng.randint(1, HOUR) if rng.random() < 0.2 else None, None, "a")
        for _ in range(40_000)
    ]
    data = prepare(tmp_path, clicks, 5_000)
    [(seen, estimated)] = rows(data, "select seen_rate, estimated_rate from conversion_rates()")
    assert seen < 0.14 and estimated == pytest.approx(0.2, abs=0.008)
    [(_, seen, estimated)] = rows(data, "from delay_quantiles() where quantile = 0.5")
    assert seen < 1_400 and estimated == pytest.approx(1_800, abs=80)


def test_the_effect_of_taobao_s_repair(real_data):
    delays = rows(real_data, "select raw_delay_s from delays where delay_s is not null")
    assert dict(rows(real_data, "select effect, conversions from repair_effect()")) == {
        "bought before the view": sum(d < 0 for (d,) in delays),
        "bought promptly": sum(0 <= d <= 600 for (d,) in delays),
        "stretched": sum(600 < d < 12 * HOUR for (d,) in delays),
        "stretched and capped": 224,
    }


def test_the_dictionary_describes_every_view(criteo_data, shop_data):
    for data in (criteo_data, shop_data):
        assert rows(data, "select view, name, type from data_dictionary()") == [
            (view, name, kind)
            for view in ("clicks", "snapshots", "counts", "delays", "orders", "loads", "quarantine")
            for name, kind, *_ in rows(data, f"describe {view}")
        ]


def test_the_command_lists_and_runs_them(data, gdfm):
    listed = [row["query"] for row in json.loads(gdfm("query", "--format", "json")[1])]
    assert listed == sorted(QUERIES)
    for name in listed:
        status, out, _ = gdfm("query", data, name, *["--by", "Ad"] * bool(QUERIES[name]))
        assert status == 0 and out.count("\n") > 2
    assert "Did you mean 'delay_quantiles'" in gdfm("query", data, "delay_quantile")[2]
    assert "this dataset keeps: ad" in gdfm("query", data, "delay_by_segment", "--by", "x")[2]


def test_the_stock_shell_opens_a_moved_dataset(data, tmp_path):
    moved = shutil.copytree(data, tmp_path / "it's moved")
    sql = "select value, clicks, days from delay_by_segment('ad'), "
    sql += "(select count(*) as days from delay_by_day()) order by 1"
    out = subprocess.check_output(
        ["duckdb", "-init", "views.sql", "-csv", "-c", sql],
        cwd=moved,
        env=user_environment(tmp_path),
        text=True,
    )
    assert out.split() == ["value,clicks,days", "a,3,2", "b,4,2"]
