"""`gdfm init` drafts a spec that works, and guesses nothing that is ambiguous."""

import itertools
import json
from datetime import UTC, datetime

import pytest
import yaml

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import init, preprocess
from gdfm.pipelines.draft_spec import sample

from helpers import real_slice, write_lines
from own_logs import START, shop, tables, write_log


def draft(raw, tmp_path, **options):
    return yaml.safe_load(init(raw, tmp_path / "spec.yaml", **options).read_text())


def kinds(spec):
    return {name: feature["kind"] for name, feature in spec["features"].items()}


def test_talkingdata(tmp_path, gdfm):
    status, out, _ = gdfm(
        "init", real_slice("talkingdata_sample.csv.gz"), "--out", tmp_path / "s.yaml"
    )
    spec = yaml.safe_load((tmp_path / "s.yaml").read_text())
    assert status == 0 and "gdfm preprocess" in out
    assert (spec["click_time"], spec["conversion_time"]) == ("click_time", "attributed_time")
    assert kinds(spec) == dict.fromkeys(["ip", "app", "device", "os", "channel"], "category")
    assert (spec["converted"], spec["history"]) == ("is_attributed", ["ip"])
    assert "Left out is_attributed: it tells whether the click converted" in out
    assert "Of 227 conversions, half came within 3.3 min" in out


def test_rees46(tmp_path):
    spec = draft(real_slice("rees46_sample.csv.gz"), tmp_path)
    roles = [spec[key] for key in ("shape", "user", "item", "click", "conversion", "actions")]
    assert roles == ["events", "user_id", "product_id", "view", "purchase", {"cart": "cart"}]
    assert {"price": "number", "brand": "category", "category_id": "category"}.items() <= kinds(
        spec
    ).items()


@pytest.mark.parametrize("shape", ["clicks", "events", "joined"])
def test_each_shape_is_recognised_from_a_sample_and_its_draft_prepares(
    shape, tmp_path, monkeypatch
):
    monkeypatch.setattr(sample, "_MOST_ROWS", 500)
    raw = write_log(tmp_path / "raw", tables(shape, *shop(seed=0)))[::-1]
    spec = draft(raw, tmp_path)
    assert (spec["shape"], spec["reported_time"]) == (shape, "reported")
    assert {"item": "category", "brand": "category", "price": "number"}.items() <= kinds(
        spec
    ).items()
    assert not {"size", "order"} & set(spec["features"])
    assert "in a sample" in (tmp_path / "spec.yaml").read_text()
    manifest = preprocess(tmp_path / "spec.yaml", raw, tmp_path / "data")
    assert manifest["summary"]["clicks"] == 600
    assert manifest["summary"]["conversions"] > 100


def test_revealing_times_follow_the_delays_and_strays_are_noted(tmp_path):
    delays = [-1] * 5 + [50, 500, 3_000, 20_000, 80_000]
    lines = [
        json.dumps(
            {
                "ts": (t := START + 6_000 * n) * 1000,
                "paid_ms": (t + d) * 1000 if d > 0 else -1,
                "ad": n % 3,
            }
        )
        for n, d in enumerate(delays * 30)
    ]
    lines.append(json.dumps({"ts": (START - 10**7) * 1000, "ad": 1}))
    spec = draft(write_lines(tmp_path / "log", lines), tmp_path)
    assert (spec["time_format"], spec["blank_times"]) == ("milliseconds", ["-1"])
    assert (spec["revealing_times"], spec["label_window"]) == (["1min", "10min", "1h", "6h"], "1d")
    assert spec["start"] == "2024-03-01 00:00:00+00:00"


def dated(days):
    lines = ["Export;;;", "Clicked;Sold;Ad <b>;Price"]
    for day, hour in itertools.product(days, range(24)):
        clicked, sold = (f"{day:02}.03.2024 {hour}:{minute}" for minute in (10, 25))
        lines.append(f"{clicked};{sold * (hour % 3 == 0)};a{day % 3};1.{100 + day},5")
    return lines


def test_day_and_month_are_never_guessed(tmp_path):
    raw = write_lines(tmp_path / "log", dated(range(1, 13)))
    with pytest.raises(GdfmError, match=r"--time-format '%d.%m.%Y %H:%M' or --time-format '%m.%d"):
        draft(raw, tmp_path)
    with pytest.raises(GdfmError, match="fits no column"):
        draft(raw, tmp_path, time_format="%Y/%d")
    assert draft(raw, tmp_path, time_format="%m.%d.%Y %H:%M")["time_format"] == "%m.%d.%Y %H:%M"
    (tmp_path / "spec.yaml").unlink()
    spec = draft(write_lines(raw, dated(range(1, 14))), tmp_path, time_zone="Europe/Berlin")
    assert (spec["time_format"], spec["decimal"], spec["time_zone"]) == (
        "%d.%m.%Y %H:%M",
        ",",
        "Europe/Berlin",
    )
    assert kinds(spec) == {"Ad <b>": "category", "Price": "number"}


def test_what_cannot_be_drafted_says_why(criteo_log, taobao_log, tmp_path):
    for raw, message in (
        (criteo_log, "gdfm preprocess criteo"),
        (taobao_log, "gdfm preprocess taobao"),
        (write_lines(tmp_path / "a", ["ad,site", "1,x"]), "No column .* reads as a time"),
        (write_lines(tmp_path / "b", ["time,ad", "2024-03-01 10:00,1"]), "no second time"),
        (write_lines(tmp_path / "c", ["time,ad"]), "has no rows"),
    ):
        with pytest.raises(GdfmError, match=message):
            draft(raw, tmp_path)
    with pytest.raises(GdfmError, match="exists, so it is left alone"):
        init(criteo_log, tmp_path / "a")


def csv_of(path, clicks, **columns):
    """Each column is a function of the click's number and time."""
    rows = [[str(value(n, START + 977 * n)) for value in columns.values()] for n in range(clicks)]
    return write_lines(path, [",".join(columns), *map(",".join, rows)])


def stamp(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"


def test_columns_that_only_look_right_are_passed_over(tmp_path):
    raw = csv_of(
        tmp_path / "log",
        300,
        click_date=lambda n, t: stamp(t)[:10],
        click_dwell_time=lambda n, t: n % 50,
        signup_date=lambda n, t: stamp(t - 10**6),
        timestamp=lambda n, t: stamp(t),
        download_time=lambda n, t: stamp(t + 60) * (n % 5 == 0),
        _loaded_at=lambda n, t: stamp(START + 10**6),
        status=lambda n, t: ["done", "pending", "expired"][n % 5 and 1 + n % 2],
        row_id=lambda n, t: n % 3,
        rowid=lambda n, t: n % 7,
    )
    raw.write_text("Exported by,Jane,for,the,team,of,ads,in,March\n" + raw.read_text())
    spec = draft(raw, tmp_path)
    assert (spec["click_time"], spec["conversion_time"]) == ("timestamp", "download_time")
    assert "reported_time" not in spec
    assert {"row_id", "rowid"} <= set(spec["features"]) and "status" not in spec["features"]


def test_an_event_without_an_item_is_no_click(tmp_path):
    events = ["page_view", "page_view", "page_view", "view_item", "view_item", "purchase"]
    raw = csv_of(
        tmp_path / "log",
        300,
        event_date=lambda n, t: stamp(t)[:10],
        event_time=lambda n, t: stamp(t),
        event_name=lambda n, t: events[n % 6],
        user_id=lambda n, t: n // 6,
        campaign=lambda n, t: n % 4,
        item_id=lambda n, t: n // 60 if n % 6 > 2 else "",
    )
    spec = draft(raw, tmp_path)
    roles = [spec[key] for key in ("event_time", "item", "click", "ignore")]
    assert roles == ["event_time", "item_id", "view_item", ["page_view"]]


def test_two_tables_own_row_numbers_are_not_joined(tmp_path):
    own = {"id": lambda n, t: n, "created_at": lambda n, t: stamp(t)}
    clicks = csv_of(tmp_path / "paid_search.csv", 300, **own, ad=lambda n, t: n % 3)
    leads = csv_of(
        tmp_path / "leads.csv",
        30,
        **own | {"created_at": lambda n, t: stamp(START + 9_770 * n + 5)},
        visit_id=lambda n, t: 10 * n,
        page=lambda n, t: ["sale", "home"][n % 2],
    )
    spec = draft([leads, clicks], tmp_path)
    assert (spec["click_id"], spec["conversion_click_id"]) == ("id", "visit_id")
    assert "behaviour" not in spec
