"""What the delay report and the comparison conclude, on simulated logs whose truth is known."""

import html
import re

import numpy as np
import polars as pl
import pytest

from gdfm.data_contracts.store import read_manifest
from gdfm.pipelines import preprocess, report
from gdfm.pipelines.reports.comparison.statistics import SeedResult, conclusion
from gdfm.pipelines.reports.delays.differences import rank_conversions, rank_values, with_findings
from gdfm.sql import connect

from own_logs import DAY, HOUR, START

DAYS, CLICKS = 20, 200_000
SPEC = {
    "shape": "clicks",
    "click_time": "at",
    "conversion_time": "bought",
    "time_format": "seconds",
    "features": {"campaign": "category", "site": "category"},
    "label_window": "14d",
    "pretraining": "2d",
}


def prepared(folder, slowness, seed):
    """500 campaigns of unequal size and rate. Fifty start on the last day, and so look quick."""
    rng = np.random.default_rng(seed)
    campaign = (500 * rng.random(CLICKS) ** 1.5).astype(int)
    at = START + rng.integers(np.where(campaign % 10 == 1, DAYS - 1, 0) * DAY, DAYS * DAY)
    delay = rng.lognormal(np.log(3 * HOUR), 1.5, CLICKS) * np.where(campaign == 337, slowness, 1)
    is_sold = rng.random(CLICKS) < 0.1 + campaign % 7 * 0.05
    log = {"at": at, "bought": np.where(is_sold, at + delay.astype(int), -1)}
    log |= {"campaign": [f"ad-{n}" for n in campaign], "site": rng.integers(5, size=CLICKS)}
    preprocess(SPEC | {"blank_times": [-1]}, pl.DataFrame(log), folder, until=START + DAYS * DAY)
    return folder


def text_of(data):
    return " ".join(re.sub("<[^>]+>", "", report(data).read_text()).split())


def test_one_slow_campaign_among_500_is_named(tmp_path):
    text = text_of(prepared(tmp_path, 8, seed=0))
    found = re.search(r"slower where campaign is ad-337: the median is ([0-9.]+) (h|d)", text)
    assert float(found[1]) * {"h": 1, "d": 24}[found[2]] == pytest.approx(22, rel=0.5)
    assert "No other segment differs" in text
    assert "Wait longer where campaign is ad-337:" in text


@pytest.mark.parametrize("seed", range(3))
def test_with_no_difference_none_is_named(seed, tmp_path):
    text = text_of(prepared(tmp_path, 1, seed))
    assert "No segment's delays differ by more than chance" in text
    assert "Wait longer" not in text
    connection = connect(tmp_path)
    ranked = rank_conversions(connection, read_manifest(tmp_path))
    values = with_findings({"": rank_values(connection, ranked, "campaign")})[""].filter(
        "is_tested"
    )
    assert (values["shift"] / values["error"]).std() == pytest.approx(1, abs=0.1)
    young = values.filter(pl.col("value").str.ends_with("1"))
    assert young["median_s"].median() == pytest.approx(3 * HOUR, rel=0.15)


def advice(folder, campaigns, young=None):
    """Each campaign is a number of clicks and a slowness. `young` starts on the last four days."""
    rng = np.random.default_rng(0)
    clicks, slowness = zip(*campaigns.values(), strict=True)
    names = np.repeat(list(campaigns), clicks)
    at = START + rng.integers(np.where(names == young, DAYS - 4, 0) * DAY, DAYS * DAY)
    delay = rng.lognormal(np.log(3 * HOUR), 1, len(at)) * np.repeat(slowness, clicks)
    bought = np.where(rng.random(len(at)) < 0.5, at + delay.astype(int), -1)
    log = pl.DataFrame({"at": at, "bought": bought, "campaign": names, "site": "one"})
    preprocess(SPEC | {"blank_times": [-1]}, log, folder, until=START + DAYS * DAY)
    return text_of(folder).split("How long to wait?")[1].split("What tells early?")[0]


def waits_s(text):
    found = re.search(r"([0-9.]+) (h|d) for 80% of its conversions, and ([0-9.]+) (h|d)", text)
    return [float(found[n]) * {"h": HOUR, "d": DAY}[found[n + 1]] for n in (1, 3)]


@pytest.mark.parametrize("name", ["007", "<b>R&D</b>", ""])
def test_the_wait_names_the_slowest_segment_that_matters(name, tmp_path):
    quick = {f"quick-{n}": (2_000, 0.001) for n in range(4)}
    others = {"usual": (60_000, 1), "slowish": (3_000, 4), "tiny": (200, 40)}
    text = html.unescape(advice(tmp_path, quick | others | {name: (8_000, 8)}))
    assert f"Wait longer where campaign is {name or '(blank)'}: about" in text
    assert "allowing for open clicks" in text
    delays_s = np.random.default_rng(1).lognormal(np.log(24 * HOUR), 1, 1_000_000)
    truth_s = np.quantile(delays_s[delays_s <= 14 * DAY], [0.8, 0.95])
    assert waits_s(text) == pytest.approx(truth_s, rel=0.08)
    page = (tmp_path / "report" / "index.html").read_text()
    findings = page.split('id="findings"')[1].split("</table>")[0]
    *crowd, last = re.findall(r'campaign</td><td class="long">(.*?)</td>', findings)
    assert (sorted(crowd), last) == (list(quick), html.escape(name or "(blank)"))


def test_the_wait_names_no_segment_that_is_only_a_little_slower(tmp_path):
    assert "Wait longer" not in advice(tmp_path, {"usual": (30_000, 1), "slowish": (6_000, 1.5)})
    assert "2 values, of which 2 differ" in text_of(tmp_path)


def test_a_new_segment_s_wait_is_a_lower_bound(tmp_path):
    text = advice(tmp_path, {"usual": (30_000, 1), "new": (3_000, 16)}, young="new")
    assert "Wait longer where campaign is new: at least" in text
    assert 2 * DAY < waits_s(text)[0] < 4 * DAY


def runs(conversions=20, seeds=2, **leads):
    def run(seed, lead):
        losses = 0.3 - lead + np.random.default_rng(seed).normal(0, 0.004, 100)
        windows = pl.DataFrame({"log_loss": losses}).with_columns(
            clicks=500, conversions=conversions
        )
        return [SeedResult({"log_loss": losses.mean()}, windows)] * seeds

    return {name: run(seed, lead) for seed, (name, lead) in enumerate(leads.items())}


@pytest.mark.parametrize(
    ("compared", "sentence"),
    [
        (
            runs(a=0, b=0.03, oracle=0.1),
            r"b is best here: its log loss is (9|10)\.\d+% below that of a",
        ),
        (
            runs(a=0, b=0.03, c=0.03),
            r"[bc] leads, but cannot be told apart from [bc].*ahead of a\.",
        ),
        (runs(seeds=1, a=0, b=0.03), r"^One seed cannot rank.* b had the lowest.*--seeds 3"),
        (runs(a=0, b=0), "too small to rank these methods, or they are alike"),
        (runs(conversions=0, a=0, b=0.03), "too small to rank the methods: 0 conversion"),
        (runs(a=0, oracle=0.1), "nothing to rank"),
    ],
)
def test_a_comparison_s_conclusion(compared, sentence):
    assert re.search(sentence, conclusion(compared))
