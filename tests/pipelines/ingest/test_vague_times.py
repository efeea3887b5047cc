"""Dates, hours, serial dates, the hour that recurs, and zones in titles."""

import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, preprocess
from gdfm.pipelines.ingest.heading import zone_in_titles
from gdfm.pipelines.ingest.times import fitting_formats

from helpers import rows, write_lines
from plain_log import EVENTS, JOINED, SPEC, as_events, clicks, counts, joined, save

TIMES = pl.col("clicked_at", "bought_at")
KNOWN = "select click_time_s + delay_s from delays where delay_s >= 0 order by click_id"


def seconds(times):
    return [(time_s,) for time_s in times.drop_nulls().dt.epoch("s")]


def local(times, zone, form="%Y-%m-%d %H:%M:%S"):
    return times.dt.convert_time_zone(zone).dt.strftime(form)


@pytest.mark.parametrize("shape", ["clicks", "joined", "events"])
@pytest.mark.parametrize(("form", "unit"), [("%Y-%m-%d", "1d"), ("%Y-%m-%d %H", "1h")])
def test_an_action_with_only_a_date_or_an_hour_is_known_at_its_end(tmp_path, shape, form, unit):
    zone = "America/New_York"  # whose 10 March has 23 hours
    log = clicks().with_columns(
        local(pl.col("bought_at"), zone, form), pl.col("clicked_at").dt.to_string("iso")
    )
    spec, raw = {"clicks": (SPEC, log), "joined": (JOINED, joined(log))}.get(shape) or (
        EVENTS,
        as_events(log),
    )
    manifest = preprocess(spec | {"time_zone": zone}, raw, tmp_path, until="30d")
    ends = clicks()["bought_at"].dt.convert_time_zone(zone).dt.truncate(unit).dt.offset_by(unit)
    assert rows(tmp_path, KNOWN) == seconds(ends - timedelta(seconds=1))
    assert any(w.startswith("300 conversions or other actions have") for w in manifest["warnings"])


def test_dates_are_dates_in_parquet_in_a_pattern_and_after_a_cast(tmp_path):
    day, log = pl.col("bought_at").dt.date(), clicks()
    ends = seconds(log["bought_at"].dt.truncate("1d") + timedelta(seconds=86_399))
    ways = [
        (day, {}),
        (day.dt.strftime("%d.%m.%Y"), {"time_format": {"bought_at": "%d.%m.%Y"}}),
        (day.cast(pl.Datetime), {"columns": {"bought_at": "bought_at::date"}}),
    ]
    for number, (column, fields) in enumerate(ways):
        preprocess(SPEC | fields, log.with_columns(column), tmp_path / str(number), until="30d")
        assert rows(tmp_path / str(number), KNOWN) == ends


@pytest.mark.parametrize("is_joined", [False, True])
def test_a_conversion_in_its_click_s_minute_is_not_before_it(tmp_path, is_joined):
    log = clicks().with_columns(
        bought_at=pl.when(pl.col("bought_at").is_not_null()).then(
            pl.col("clicked_at").dt.strftime("%Y-%m-%d %H:%M")
        )
    )
    spec, raw = (JOINED, joined(log)) if is_joined else (SPEC, log)
    assert counts(preprocess(spec, raw, tmp_path, until="30d")) == (1_500, 300)
    assert rows(tmp_path, "select max(delay_s) < 60 from delays") == [(True,)]


@pytest.mark.parametrize("mark", [".", ","])
def test_serial_dates_give_the_same_seconds(tmp_path, mark):
    days = (TIMES.dt.epoch("s") / 86_400 + 25_569).round(8)
    clicks().with_columns(days).write_csv(
        tmp_path / "log", separator=";", decimal_comma=mark == ","
    )
    with pytest.raises(GdfmError, match="set time_format to 'spreadsheet'"):
        preprocess(SPEC, tmp_path / "log", tmp_path / "data")
    preprocess(SPEC | {"time_format": "spreadsheet"}, tmp_path / "log", tmp_path / "data")
    assert rows(tmp_path / "data", KNOWN) == seconds(clicks()["bought_at"])


@pytest.mark.parametrize(
    ("form", "found"),
    [("%Y-%m-%dT%H", "iso"), *((form, form) for form in ("%Y%m%d%H", "%y%m%d%H", "%d/%m/%Y %H"))],
)
def test_formats_with_only_an_hour_are_found(form, found):
    assert fitting_formats(clicks()["clicked_at"].dt.strftime(form)) == [found]


def autumn(zone):
    """Two days around the night, every delay 40 minutes."""
    first = {"Europe/Paris": (10, 26), "America/Chicago": (11, 2)}
    log = clicks(first=datetime(2024, *first[zone], tzinfo=UTC), gap_s=97)
    sold = pl.when(pl.col("bought_at").is_not_null()).then(pl.col("clicked_at"))
    return log.with_columns(bought_at=sold + timedelta(minutes=40))


HOURS = {"label_window": "2h", "pretraining": "4h", "stream_window": "1h"}


def assert_is_right(data, log):
    times_s = rows(data, "select click_time_s from clicks order by 1")
    assert times_s == seconds(log["clicked_at"].sort())
    assert rows(data, "select delay_s, count(*) from delays where delay_s >= 0 group by 1") == [
        (2_400, 300)
    ]


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Chicago"])
@pytest.mark.parametrize("order", ["oldest first", "newest first", "as they arrived", "typed"])
def test_the_hour_that_recurs_goes_by_the_order_of_the_file(tmp_path, zone, order, in_small_pieces):
    log, rng = autumn(zone), random.Random(0)
    if order == "as they arrived":
        log = log[sorted(range(len(log)), key=lambda row: row + 3 * rng.random())]
    saved = (log.reverse() if order == "newest first" else log).with_columns(local(TIMES, zone))
    path = save(saved, tmp_path / "log.csv")
    if order == "typed":
        path = save(saved.with_columns(TIMES.str.to_datetime()), tmp_path / "log.parquet")
    preprocess(SPEC | HOURS | {"time_zone": zone}, path, tmp_path / "data", until="9d")
    assert_is_right(tmp_path / "data", log)


def test_a_time_with_its_own_offset_is_never_moved(tmp_path):
    log = autumn("Europe/Paris").sample(fraction=1, shuffle=True, seed=0)
    saved = log.with_columns(local(TIMES, "Europe/Paris", "%Y-%m-%dT%H:%M:%S%:z"))
    preprocess(SPEC | HOURS | {"time_zone": "Europe/Paris"}, saved, tmp_path, until="9d")
    assert_is_right(tmp_path, log)


@pytest.mark.parametrize("until", ["latest", "the hour"])
@pytest.mark.parametrize("is_joined", [False, True])
def test_hourly_appends_get_through_that_night(tmp_path, until, is_joined):
    log, zone = autumn("Europe/Paris"), "Europe/Paris"
    hours = [datetime(2024, 10, 26, 23, tzinfo=UTC) + timedelta(hours=n) for n in range(4)]
    edges = [log["clicked_at"][0], *hours, datetime(2024, 11, 1, tzinfo=UTC)]
    for number, end in enumerate(edges[1:]):
        tables = zip(joined(log), ("clicked_at", "bought_at"), strict=True)
        raw = [
            table.filter(pl.col(time).is_between(edges[number], end, "left")).with_columns(
                local(pl.selectors.datetime(), zone)
            )
            for table, time in (tables if is_joined else [(log, "clicked_at")])
        ]
        closed = (end - timedelta(seconds=1)).isoformat()
        if number == 0:
            spec = (JOINED if is_joined else SPEC) | HOURS | {"time_zone": zone}
            preprocess(spec, raw, tmp_path, until=closed)
        else:
            append(tmp_path, raw, until=until if until == "latest" and end in hours else closed)
    assert_is_right(tmp_path, log)


@pytest.mark.parametrize(
    ("title", "zone"),
    [
        ("Parameters:TimeZone=America/Chicago,,,", "America/Chicago"),
        ("Parameters:TimeZone=-0500;", "-05:00"),
        ("Sales for the US/Pacific region", None),
        ("Market: TZ", None),
        ("Sales (Asia/Tokyo)", "Asia/Tokyo"),
        ("UTC+09:00", "+09:00"),
        ("All times JST", ""),
        ("Times are in Japan Standard Time", ""),
        ('"Time zone: UTC+5:30"', "+05:30"),
        ("Timezone,GMT", "UTC"),
        ("Sales (europe/berlin)", "Europe/Berlin"),
        ("Time zone: (GMT-05:00) Eastern Time", ""),
        ("All times are in CST", ""),
        ("Clicks/Sales and times in March, exported 10:00 UTC", None),
    ],
)
def test_zones_in_titles(title, zone):
    assert zone_in_titles(["Report", title]) == (("", "") if zone is None else (title, zone))


@pytest.mark.parametrize(
    ("title", "zone"), [("America/Chicago", "America/Chicago"), ("+0900", "Asia/Tokyo")]
)
def test_a_title_gives_its_own_file_a_zone(tmp_path, title, zone):
    ads, sales = joined(clicks())
    lines = sales.with_columns(local(pl.col("bought_at"), zone)).write_csv().splitlines()
    path = write_lines(tmp_path / "sales.csv", [f"Parameters:TimeZone={title}", *lines])
    manifest = preprocess(JOINED, [ads, path], tmp_path / "data")
    assert rows(tmp_path / "data", KNOWN) == seconds(sales["bought_at"])
    assert any(title in warning for warning in manifest["warnings"])


def test_a_zone_in_doubt_is_refused_unless_the_times_or_the_spec_settle_it(tmp_path):
    def prepare(log, **fields):
        path = write_lines(tmp_path / "log", ["Time zone: CST", *log.write_csv().splitlines()])
        return counts(preprocess(SPEC | fields, path, tmp_path / "data"))

    wall = clicks().with_columns(local(TIMES, "Asia/Shanghai"))
    with pytest.raises(GdfmError, match=r"log has the title 'Time zone: CST'.*\n.*that file alone"):
        prepare(wall)
    assert prepare(wall, time_zone="Asia/Shanghai") == prepare(clicks()) == (1_500, 300)


@pytest.mark.parametrize(
    ("texts", "found"),
    [
        (["1/13/2016", "2/28/2016"], "%m/%d/%Y"),
        (["13-Jan-2016", "28-Feb-2016"], "%d-%b-%Y"),
        (["1/13/99 16", "2/28/16 7"], "%m/%d/%y %H"),
    ],
)
def test_a_year_is_not_split_into_a_year_and_an_hour(texts, found):
    assert fitting_formats(pl.Series(texts)) == [found]
