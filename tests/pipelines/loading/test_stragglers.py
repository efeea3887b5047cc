"""A last sale after a gap counts if the log's own delays explain it."""

from datetime import UTC, datetime

import polars as pl
import pytest

from gdfm.pipelines import append, preprocess
from gdfm.pipelines.reports.summaries import describe_holdings

HOUR, DAY = 3_600, 86_400
START = 1_709_251_200
LAST_CLICK = START + 20 * DAY + 12 * HOUR
SPEC = {"click_id": "id", "click_time": "at", "conversion_time": "sold", "label_window": "3d"}
SPEC |= {"time_format": "seconds"}


def log(shape, every_h, delays_h, last_sale_h):
    """Return clicks that all convert, up to the last click. That one's sale comes later."""
    times = range(LAST_CLICK, START, -int(every_h * HOUR))
    sold = [time + int(delays_h[n % len(delays_h)] * HOUR) for n, time in enumerate(times)]
    sold = [LAST_CLICK + last_sale_h * HOUR, *(s if s <= LAST_CLICK else None for s in sold[1:])]
    rows = pl.DataFrame({"id": range(1, len(sold) + 1), "at": times, "sold": sold})
    if shape == "clicks":
        return [rows]
    return [rows.drop("sold"), rows.drop("at").drop_nulls()]


@pytest.mark.parametrize("shape", ["clicks", "joined"])
@pytest.mark.parametrize(
    ("every_h", "delays_h", "counts"),
    [
        (6, [2, 24], True),  # 17 hours lack (2 + 17) / 2 / 6 = 1.6 sales
        (0.5, [2, 24], False),  # they lack 19
        (6, [1, 2], False),  # no other took over 2 hours
    ],
)
def test_a_sale_17_hours_after_the_last_click(shape, every_h, delays_h, counts, tmp_path):
    manifest = preprocess(SPEC | {"shape": shape}, log(shape, every_h, delays_h, 17), tmp_path)
    end_s = LAST_CLICK + 17 * HOUR * counts
    assert manifest["loads"][-1]["until_s"] == end_s and manifest["complete_until"] <= end_s
    assert manifest["summary"]["held_conversions"] == (not counts)
    assert ("1 conversion(s) lie past" in describe_holdings(manifest)) == (not counts)


def test_an_append_goes_by_the_stored_delays(tmp_path):
    clicks, sales = log("joined", 6, [2, 24], 17)
    many = pl.concat([sales[:1], *[sales[1:2]] * 10])  # fewer than 10 are never doubted
    before = preprocess(SPEC | {"shape": "joined"}, [clicks, sales[1:]], tmp_path)["summary"]
    assert append(tmp_path, many)["summary"]["conversions"] == before["conversions"] + 1


def test_a_sale_with_only_the_last_click_s_date(tmp_path):
    (rows,) = log("clicks", 0.5, [0.1], 1)
    rows = rows.filter((pl.col("at") < LAST_CLICK - 12 * HOUR) | (pl.col("id") == 1))
    rows = rows.with_columns(at=pl.from_epoch("at"), sold=pl.from_epoch("sold").dt.date())
    manifest = preprocess(SPEC | {"shape": "clicks", "time_format": "iso"}, rows, tmp_path)
    assert manifest["summary"]["conversions"] == len(rows)
    assert manifest["complete_until"] < datetime(2024, 3, 21, 12, 1, tzinfo=UTC).timestamp()
