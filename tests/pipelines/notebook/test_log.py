"""`Log` gives what the commands give, from frames and with no file named."""

import gc
import pickle
import random
import re
from datetime import datetime, timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from markupsafe import escape
from polars.testing import assert_frame_equal

from gdfm import Log
from gdfm.data_contracts import GdfmError

START, DAY = datetime(2024, 1, 1), 86_400
NAMED = {"click_time": "time", "conversion_time": "bought"}
ODD = "<script>$x$</script>"


def leads(count=3_000, days=40):
    """Leads that are won, lost or still open. One campaign is slow, and one only two days old."""
    rng, rows = random.Random(0), []
    for time_s in sorted(rng.randrange(days * DAY) for _ in range(count)):
        is_new = time_s > (days - 2) * DAY and rng.random() < 0.5
        campaign = "new" if is_new else rng.choice(["fast", ODD, None])
        end_s = time_s + 1 + int(rng.expovariate(1 / (DAY * (3 if campaign == ODD else 0.5))))
        fate = rng.choice(["won", "lost", "none"]) if end_s < (days - 0.1) * DAY else "none"
        at = START + timedelta(seconds=end_s)
        rows.append(
            {"time": START + timedelta(seconds=time_s), "campaign": campaign}
            | {"device": rng.choice("ab"), "customer": f"u{rng.randrange(500)}"}
            | {"bought": at if fate == "won" else None, "lost_at": at if fate == "lost" else None}
        )
    return pl.DataFrame(rows, infer_schema_length=None)


@pytest.fixture(scope="module")
def frame():
    return leads().drop("lost_at")


@pytest.fixture(scope="module")
def log(frame):
    return Log(frame, **NAMED, label_window="10d")


def test_it_counts_what_the_frame_holds(log, frame):
    in_time = frame.filter(pl.col("bought") - pl.col("time") <= timedelta(days=10))
    counted = log.query("select count(*), count_if(label = 1)::int from clicks")
    assert counted.row(0) == (len(frame), len(in_time))


def test_every_kind_of_frame_and_a_file_give_the_same(log, frame, tmp_path):
    frame.write_csv(tmp_path / "log.csv")
    pandas = frame.to_pandas().astype({"campaign": "category"}).set_index("time")
    stream = pa.RecordBatchReader.from_stream(frame.to_arrow())
    for raw in (pandas, stream, tmp_path / "log.csv"):
        other = Log(raw, **NAMED, label_window=timedelta(days=10))
        assert_frame_equal(other.delays("campaign").table, log.delays("campaign").table)


def test_it_says_what_it_guessed(frame, caplog):
    log = Log(frame, conversion_time="bought")
    assert log.guesses["click_time"].value == "time" and "conversion_time" not in log.guesses
    assert "click_time: time" in caplog.text and "3,000 clicks" in caplog.text
    assert escape(log.guesses["label_window"].note) in log._repr_html_()


def test_delays_equal_a_slow_estimate_with_losses_and_open_clicks():
    frame, end, window_s = leads(), START + timedelta(days=40), 10 * DAY
    fields = {"lost_time": "lost_at", "label_window": "10d", "until": end, "conversions_until": end}
    log = Log(frame, **NAMED, **fields)
    result = log.delays(by=["campaign", "device"])
    assert len(result.table) == 8
    for row in result.table.to_dicts():
        exits = []
        for lead in frame.to_dicts():
            if (lead["campaign"], lead["device"]) == (row["campaign"], row["device"]):
                age_s = ((lead["bought"] or lead["lost_at"] or end) - lead["time"]).total_seconds()
                fate = "won" if lead["bought"] else "lost" if lead["lost_at"] else None
                exits.append((age_s, fate) if age_s <= window_s else (window_s, None))
        waiting, curve = 1.0, {0: 0.0}
        for age_s in sorted({age_s for age_s, fate in exits if fate}):
            at_risk = sum(its >= age_s for its, _ in exits)
            won, lost = (exits.count((age_s, fate)) for fate in ("won", "lost"))
            curve[age_s] = max(curve.values()) + waiting * won / at_risk
            waiting *= 1 - (won + lost) / at_risk
        rate = max(curve.values())
        assert row["clicks"] == len(exits)
        assert row["estimated_rate"] == pytest.approx(rate)
        assert row["estimated_median_delay_s"] == min(
            s for s in curve if curve[s] >= rate / 2 - 1e-9
        )
        assert (row["watched_s"] <= 2 * DAY) == (row["campaign"] == "new")
    whole = log.query("select delay_s, estimated_rate from delay_estimates()")
    assert_frame_equal(log.delays().curves, whole)


def test_results_show_charts_and_keep_text_as_text(log):
    results = [log.delays(["campaign"]), log.forecast(["campaign"]), log.delays(), log.forecast()]
    pages = [result._repr_html_() for result in results]
    assert [page.count("<img") for page in pages] == [1, 4, 1, 1]
    assert all("<table" in page and "<script" not in page for page in pages)
    assert all(escape(ODD) in page and "(blank)" in page for page in pages[:2])
    assert "<table" in log.forecast("campaign", grain="all")._repr_html_()


def test_the_commands_work_on_what_is_saved(frame, gdfm, tmp_path):
    early = frame.filter(pl.col("time") < START + timedelta(days=30)).drop("customer")
    log, data = Log(early, **NAMED, until="30d"), tmp_path / "data"
    forecast = log.forecast(by=["campaign"], grain="week").table
    log.save(data)
    del log
    gc.collect()
    out = tmp_path / "out.parquet"
    assert gdfm("forecast", data, "--by", "campaign", "--grain", "week", "--out", out)[0] == 0
    assert_frame_equal(pl.read_parquet(out), forecast)

    again = Log(early, **NAMED, until="30d")
    again.save(data)  # as when the notebook is run again
    frame[len(early) :].write_csv(tmp_path / "new.csv")
    assert gdfm("append", data, tmp_path / "new.csv")[0] == 0
    for opened in (again, Log(data)):
        assert opened.delays().table["clicks"].item() == len(frame)
    with pytest.raises(GdfmError, match="holds another dataset"):
        Log(early, **NAMED, until="30d").save(data)
    with pytest.raises(GdfmError, match="left alone"):
        again.save(tmp_path)
    assert Log(data).delays().table["clicks"].item() == len(frame)


def test_a_model_outlives_its_log_and_scores_as_the_command_does(frame, gdfm, tmp_path):
    model = Log(frame, **NAMED, history=["customer"]).train(seed=1)
    gc.collect()
    new = frame.tail(20).drop("bought").with_columns(time=START + timedelta(days=40))
    scores = model.score(new.to_pandas())
    assert model.metrics["seed"] == 1 and "95% interval" in model._repr_html_()
    assert_frame_equal(pickle.loads(pickle.dumps(model)).score(new), scores)
    with pytest.raises(GdfmError, match="the log first"):
        model.save(tmp_path / "run")
    log, temporary = model._log, model.folder
    assert not log.forecast(run=model).table.equals(log.forecast().table)
    log.save(tmp_path / "data")
    model.save(tmp_path / "run")
    del model, log
    gc.collect()
    assert not temporary.exists()
    new.write_csv(tmp_path / "new.csv")
    out = tmp_path / "p.parquet"
    assert gdfm("predict", tmp_path / "run", tmp_path / "new.csv", "--out", out)[0] == 0
    assert pl.read_parquet(out)["p"].to_list() == pytest.approx(scores["p"].to_list())


def test_clicks_orders_and_spend_in_frames_of_their_own(frame):
    clicks = frame.with_row_index("gclid").drop("customer")
    orders = clicks.drop_nulls("bought").select("gclid", "bought", revenue=pl.lit(12.5))
    log = Log(clicks.drop("bought"), orders.to_pandas(), label_window="40d")
    spend = pd.DataFrame({"date": pd.date_range(START, periods=40), "cost": 100})
    [row] = log.forecast(grain="all", since=START, spend=spend).table.to_dicts()
    assert (row["seen"], row["seen_value"], row["cost"]) == (len(orders), 12.5 * len(orders), 4_000)


def test_a_report_of_totals_is_forecast():
    rows = [
        {"day": START.date() + timedelta(day), "pulled_on": START.date() + timedelta(pull)}
        | {"campaign": name, "clicks": 1_000, "conversions": 20 * min(pull - day, 5)}
        for pull in range(1, 41)
        for day in range(max(0, pull - 10), pull)
        for name in "ab"
    ]
    log = Log(pl.DataFrame(rows), shape="totals", reported_time="pulled_on", label_window="7d")
    forecast = log.forecast(by=["campaign"])
    assert forecast.table["seen"][-1] == 20
    assert forecast.table["expected"][-1] == pytest.approx(100, rel=0.1)
    assert forecast._repr_html_().count("<img") == 2
    with pytest.raises(GdfmError, match="report of totals"):
        log.delays()


def test_errors_name_keywords_and_columns(log, frame):
    with pytest.raises(GdfmError, match="`control` needs `by`"):
        log.forecast(control="fast")
    with pytest.raises(GdfmError, match=re.escape("campaign")):
        log.delays(by=["campain"])
    with pytest.raises(GdfmError, match="clicked"):
        Log(frame, click_time="clicked")
    with pytest.raises(GdfmError, match="click_time"):
        Log(frame, click_tme="time")
    events = frame.select("time", "customer", step=pl.Series(["k", "k", "z"] * 1_000))
    with pytest.raises(GdfmError, match=r"as in Log\(\.\.\., conversion='"):
        Log(events, user="customer", behaviour="step", click="k", actions={})


def test_pandas_own_kinds_of_column_are_segments_as_it_shows_them(frame):
    table = frame.to_pandas().rename(columns={"device": 7})
    table["band"] = pd.cut(table.index.to_series(), [0, 1_000, 3_000])
    table["month"] = table["time"].dt.to_period("M")
    log = Log(table, **NAMED, segments=["band", "month", 7])
    counts = dict(log.delays("band").table.select("band", "clicks").rows())
    assert counts == {None: 1, "(0, 1000]": 1_000, "(1000, 3000]": 1_999}
    assert {*log.delays("month").table["month"]} == {"2024-01", "2024-02"}
    assert {*log.delays([7]).table["7"]} == {*log.forecast([7]).table["7"]} == {"a", "b"}
