"""`gdfm validate` on stored data, and each warning on a log with its mistake."""

import os
import random
import shutil

import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import preprocess, validate
from gdfm.training import train

from helpers import fingerprints, rows, write_lines
from own_logs import DAY, HOUR, START

SPEC = """
shape: clicks
click_time: time
conversion_time: bought
time_format: seconds
features: {site: {kind: id, bins: 64}, price: number, user: {kind: text, bins: 999983}, note: text}
label_window: 1h
pretraining: 2d
"""


def warnings_of(tmp_path, spoil=lambda click: click):
    """Of 5 days of clicks that are quiet at night, where one site converts far the best."""
    rng, lines = random.Random(0), ["time,bought,site,price,user,note"]
    for number in range(30_000):
        time, site = rng.randrange(5 * DAY), rng.randrange(30)
        delay = rng.randrange(60) if rng.random() < (0.8 if site == 0 else 0.15) else None
        click = {"time": time, "delay": delay, "site": site, "price": rng.random(), "note": "x"}
        click["user"] = f"u{number}"
        if (time % DAY >= 2 * HOUR or rng.random() < 0.02) and (click := spoil(click)):
            bought = "" if click["delay"] is None else START + time + click["delay"]
            lines.append(
                f"{START + time},{bought}," + "{site},{price},{user},{note}".format(**click)
            )
    (tmp_path / "spec.yaml").write_text(SPEC)
    manifest = preprocess(
        tmp_path / "spec.yaml", write_lines(tmp_path / "log", lines), tmp_path / "data"
    )
    return manifest["warnings"]


def during(click, first_hour, hours):
    return first_hour <= click["time"] // HOUR < first_hour + hours


def test_a_sound_log_has_no_warning(tmp_path):
    assert warnings_of(tmp_path) == []


MISTAKES = {
    "missing hours": (
        lambda c: None if during(c, 58, 3) else c,
        "3 hour(s) have almost no clicks, the first at 2024-03-03 10:00",
    ),
    "lost conversions": (
        lambda c: c | {"delay": None} if during(c, 82, 2) else c,
        "2 hour(s) have almost no conversions, the first at 2024-03-04 10:00:00+00:00.",
    ),
    "another unit": (
        lambda c: c | {"price": c["price"] * 100} if during(c, 48, 99) else c,
        "Between pretraining and the stream, price drifted.",
    ),
    "another rate": (
        lambda c: c | {"delay": None} if during(c, 48, 99) and c["time"] % 2 else c,
        "The conversion rate is 17",
    ),
    "patterned ids": (lambda c: c | {"site": c["site"] * 16}, "Many ids of site share a bin."),
    "an order number": (
        lambda c: c | {"note": "" if c["delay"] is None else f"o{c['price']}"},
        "The label is given away by note.",
    ),
    "a status of some buyers": (
        lambda c: c | {"note": "shipped"} if c["delay"] and c["delay"] < 15 else c,
        "The label is given away by note.",
    ),
    "no conversions": (lambda c: c | {"delay": None}, "No click converts"),
}


@pytest.mark.parametrize(("spoil", "summary"), MISTAKES.values(), ids=MISTAKES)
def test_each_mistake_gets_its_warning_and_no_other(spoil, summary, tmp_path):
    [warning] = warnings_of(tmp_path, spoil)
    assert warning.startswith(summary)
    assert warning in (tmp_path / "data" / "validation" / "index.html").read_text()


@pytest.fixture
def data(shop_data, tmp_path):
    return shutil.copytree(shop_data, tmp_path / "data")


def test_sound_data_passes_and_the_report_can_go_elsewhere(data, tmp_path, gdfm):
    before = fingerprints(data)
    status, out, _ = gdfm("validate", data, "--out", tmp_path / "elsewhere")
    assert status == 0 and "passes all" in out
    assert "Passed" in (tmp_path / "elsewhere" / "validation" / "index.html").read_text()
    assert fingerprints(data) == before
    assert "not a prepared dataset" in gdfm("validate", tmp_path)[2]


def test_damaged_files_fail_with_their_names_and_offending_rows(data, gdfm):
    changed, missing, *_ = sorted((data / "outcomes").rglob("*.parquet"))
    pl.read_parquet(changed.read_bytes()).with_columns(label=pl.lit(7, pl.Int8)).write_parquet(
        changed
    )
    missing.unlink()
    next((data / "quarantine").iterdir()).write_bytes(b"junk")
    status, _, error = gdfm("validate", data)
    assert status == 1
    assert "files: as_written fails (3)" in error and "files: readable fails" in error
    page = (data / "validation" / "index.html").read_text()
    assert all(
        text in page
        for text in ("Failed.", changed.name, missing.name, "label_follows_delay", ">7</td>")
    )


def test_one_flipped_bit_is_named_not_read(data, tmp_path):
    victim = min((data / "clicks").rglob("*.parquet"))
    content = bytearray(victim.read_bytes())
    content[len(content) // 3] ^= 1
    victim.write_bytes(content)
    with pytest.raises(GdfmError, match=victim.name):
        rows(data, "from counts")
    os.utime(victim, (0, 0))  # as a failing disk would leave it
    for read in (lambda: validate(data), lambda: train(data, tmp_path / "run")):
        with pytest.raises(GdfmError, match=victim.name):
            read()
