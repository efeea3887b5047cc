"""Feeds that lag, repeat and get corrected come out right, however they are cut into loads."""

import random
import shutil

import polars as pl
import pytest
from changing_feeds import DAY, END, START, deliver, draw, expected, spec_of

from gdfm.pipelines import append, preprocess, validate

from helpers import real_slice, rows

CLICKS = "select click_time_s, label, conversion_delay_s, coalesce(value, 0) from clicks order by 1"
STANDING = "select sum(value) from orders where fate not in ('withdrawn', 'left_out')"


def check_feed(shape, has_updated_time, seed, folder):
    rng = random.Random(f"{shape} {has_updated_time} {seed}")
    clicks, versions = draw(rng, shape)
    days = deliver(rng, shape, clicks, versions, has_updated_time)
    if has_updated_time:
        rng.shuffle(days)
    # The first load has a click and a sale. Later ones end at any time, even an earlier one.
    cuts = sorted(rng.sample(range(len(days) // 2, len(days)), rng.choice([0, 2, 3, 4])))
    data, raw, ids = folder / "data", folder / "raw", {}
    raw.mkdir()
    for first, end in zip([0, *cuts], [*cuts, len(days)], strict=True):
        for files in days[first:end]:
            for name, its in files.items():
                if its:
                    pl.DataFrame(its, infer_schema_length=None).write_csv(raw / name)
        until = END if end == len(days) else START + rng.randrange(4 * DAY, 9 * DAY)
        if first:
            manifest = append(data, raw, until=until)
        else:
            manifest = preprocess(spec_of(shape, has_updated_time), raw, data, until=until)
        for time_s, click_id in rows(data, "select click_time_s, click_id from clicks"):
            assert ids.setdefault(time_s, click_id) == click_id

    right_clicks, right_total = expected(shape, clicks, versions)
    assert rows(data, CLICKS) == right_clicks
    assert rows(data, STANDING) == [(right_total,)]
    assert sum(manifest["accounting"].values()) == sum(its["lines"] for its in manifest["inputs"])
    net = "select sum(added_clicks - withdrawn_clicks) from loads"
    assert rows(data, net) == [(len(right_clicks),)]
    return data


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("has_updated_time", [False, True])
@pytest.mark.parametrize("shape", ["clicks", "joined", "events"])
def test_a_drawn_feed_equals_the_reference(shape, has_updated_time, seed, tmp_path, request):
    if seed % 2:
        request.getfixturevalue("in_small_pieces")
    data = check_feed(shape, has_updated_time, seed, tmp_path)
    if not seed and has_updated_time:
        validate(data)


@pytest.mark.parametrize(
    ("case", "conversions", "value"),
    [
        ("repeat-orders", 308, 57_872),
        ("order-lines", 308, 108_686),
        ("restated-amounts", 308, 35_510),
        ("pending-then-rejected", 239, 26_904),
        ("late-click-file", 308, 35_510),
        ("late-sales-file", 308, 35_510),
        ("rolling-export", 308, 35_510),
        ("rewritten-day", 308, 35_510),
        ("half-written-row", 308, 35_510),
        ("compacted-delta", 308, 35_510),
    ],
)
def test_a_shared_case(case, conversions, value, tmp_path):
    folder, raw, data = real_slice(f"../cases/changing/{case}"), tmp_path / "raw", tmp_path / "data"
    for number, delivery in enumerate(sorted(path for path in folder.iterdir() if path.is_dir())):
        shutil.copytree(delivery, raw, dirs_exist_ok=True, copy_function=shutil.copyfile)
        if number:
            append(data, raw, until=delivery.name)
        else:
            preprocess(folder / "spec.yaml", raw, data, until=delivery.name)
    totals = "select count(*), count_if(label = 1), sum(value) from clicks"
    assert rows(data, totals) == [(1_500, conversions, value)]
