"""The example specs take the real slices to a report and a model, and agree with a plain count."""

import csv
import gzip
import math
from datetime import UTC, datetime

from gdfm.pipelines import preprocess, report
from gdfm.training import train

from helpers import ROOT, real_slice, rows

EXAMPLES = ROOT / "docs" / "examples"


def read(path):
    with gzip.open(path, "rt", newline="") as file:
        return list(csv.DictReader(file))


def seconds(text):
    return int(datetime.fromisoformat(text.removesuffix(" UTC")).replace(tzinfo=UTC).timestamp())


def check(name, raw, clicks, delays, tmp_path):
    data = tmp_path / "data"
    preprocess(EXAMPLES / f"{name}.yaml", raw, data)
    assert rows(data, "select clicks, conversions from conversion_rates()") == [
        (clicks, len(delays))
    ]
    assert rows(data, "select delay_s from delays where delay_s is not null order by 1") == [
        (d,) for d in delays
    ]
    for quantile, delay in rows(data, "select quantile, delay_s from delay_quantiles()"):
        assert delay == delays[math.ceil(quantile * len(delays) - 1e-9) - 1]
    assert f"{clicks:,} clicks" in report(data).read_text()
    return train(data, tmp_path / "run", method="sequential")


def test_talkingdata(tmp_path):
    raw = real_slice("talkingdata_sample.csv.gz")
    log = read(raw)
    delays = sorted(
        seconds(r["attributed_time"]) - seconds(r["click_time"])
        for r in log
        if r["is_attributed"] == "1"
    )
    assert (len(log), len(delays), delays[113], delays[-1]) == (100_000, 227, 198, 46_341)
    assert check("talkingdata", raw, len(log), delays, tmp_path)["pooled"]["auc"] > 0.85


def test_rees46(tmp_path):
    raw = real_slice("rees46_sample.csv.gz")
    views, delays = {}, {}
    log = [row for row in read(raw) if row["user_session"] is not None]  # the last line is cut off
    for number, row in enumerate(log):
        if row["event_type"] == "view":
            views.setdefault((row["user_id"], row["product_id"]), []).append(
                (seconds(row["event_time"]), number)
            )
    for row in log:
        time = seconds(row["event_time"])
        before = [
            view for view in views.get((row["user_id"], row["product_id"]), []) if view[0] <= time
        ]
        if row["event_type"] == "purchase" and before:
            delays.setdefault(max(before), time - max(before)[0])
    within = sorted(delay for delay in delays.values() if delay <= 900)
    clicks = sum(map(len, views.values()))
    assert (clicks, len(within)) == (17_055, 211)
    assert check("rees46", raw, clicks, within, tmp_path)["scored_clicks"] > 2_000
