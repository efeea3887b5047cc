"""Each recipe of docs/recipes.md, on GA4's real export or on a made-up log."""

import json
import re
from datetime import datetime

import duckdb
import polars as pl
import pytest
import yaml

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import Predictor, append, init, predict, preprocess, report
from gdfm.training import train

from helpers import ROOT, SMALL_NETWORK, real_slice, rows, write_lines
from plain_log import clicks, counts, save

PAGE = (ROOT / "docs" / "recipes.md").read_text()
N = pl.int_range(pl.len())


def block(heading, language):
    section = PAGE.partition(f"## {heading}")[2]
    return re.search(rf"(?s)```{language}\n(.*?)```", section)[1]


def spec(heading):
    return yaml.safe_load(block(heading, "yaml"))


def converted(clicks_sql, purchases_sql, window_s):
    """Clicks, and those that are the last before a purchase. Both have a `key` and a second `s`."""
    return duckdb.sql(f"""
        with clicks as ({clicks_sql}), purchases as ({purchases_sql})
        select (select count(*) from clicks), count(distinct (key, clicked)) from (
            select *, (select max(s) from clicks c where c.key = p.key and c.s <= p.s) as clicked
            from purchases p
        ) where s - clicked <= {window_s}
    """).fetchall()[0]


def test_ga4_sessions(tmp_path):
    raw = real_slice("ga4_export")
    events = f"select user_pseudo_id as key, event_timestamp // 1000000 as s from '{raw}/*.parquet'"
    first = """qualify coalesce(ecommerce.transaction_id, '(not set)') = '(not set)'
        or 1 = row_number() over (partition by ecommerce.transaction_id order by s)"""
    expected = converted(
        f"{events} where event_name = 'session_start'",
        f"{events} where event_name = 'purchase' {first}",
        3 * 86_400,
    )
    assert counts(preprocess(spec("Google Analytics 4"), raw, tmp_path)) == expected == (6_805, 57)


def test_ga4_by_item(tmp_path):
    raw, example = real_slice("ga4_export"), ROOT / "docs" / "examples" / "ga4_export.yaml"
    items = f"""
        select (user_pseudo_id, item.item_name) as key, event_timestamp // 1000000 as s
        from '{raw}/*.parquet', unnest(items) as _(item) where item.item_name <> '(not set)'
    """
    expected = converted(
        f"{items} and event_name = 'view_item'", f"{items} and event_name = 'purchase'", 7_200
    )
    assert len(example.read_text().splitlines()) < 30
    assert counts(preprocess(example, raw, tmp_path / "data")) == expected
    assert expected[0] == 45_975 and expected[1] > 100
    assert rows(tmp_path / "data", "select count(distinct session_number_bin) > 3 from clicks")[0][
        0
    ]
    report(tmp_path / "data")
    train(tmp_path / "data", tmp_path / "run", method="sequential", settings=SMALL_NETWORK)
    day = min(raw.iterdir())
    predict(tmp_path / "run", day, tmp_path / "p.parquet")
    scores = pl.read_parquet(tmp_path / "p.parquet").head(100)
    views = pl.read_parquet(day)[scores["line"].unique(maintain_order=True) - 1]
    assert Predictor(tmp_path / "run").score(views.to_dicts())["p"].head(100).equals(scores["p"])
    assert "# item: items.item_name\n" in init(raw, tmp_path / "draft.yaml").read_text()


def seconds(text):
    return int(datetime.fromisoformat(f"2024-{text}+00:00").timestamp())


def ga4_event(time, name, device, account=None, medium=None, order=None, dollars=None):
    return {
        "event_timestamp": seconds(time) * 10**6,
        "event_name": name,
        "event_params": [{"key": "page_title", "value": {"string_value": "Home"}}],
        "user_pseudo_id": device,
        "user_id": account,
        "device": {"category": "mobile"},
        "geo": {"country": "Peru"},
        "traffic_source": {"medium": "organic"},
        "session_traffic_source_last_click": {"manual_campaign": {"medium": medium}},
        "ecommerce": {"transaction_id": order, "purchase_revenue_in_usd": dollars},
    }


def test_ga4_with_late_events_logins_and_no_consent(tmp_path):
    data, raw = tmp_path / "data", tmp_path / "raw"
    first_day = [
        ga4_event("03-01 09:00", "session_start", "phone", medium="cpc"),
        ga4_event("03-01 09:01", "login", "phone", "ann"),
        ga4_event("03-01 10:00", "session_start", None),
        ga4_event("03-01 10:05", "purchase", None, order="T0", dollars=5.0),
        ga4_event("03-01 11:00", "session_start", "tablet", medium="email"),
        ga4_event("03-01 11:01", "scroll", "tablet"),
    ]
    save(pl.DataFrame(first_day), raw / "events_20240301.parquet")
    preprocess(spec("Google Analytics 4"), raw, data)

    first_day += [
        ga4_event("03-01 11:30", "purchase", "tablet", order="T1", dollars=20.0),
        ga4_event("03-01 12:00", "session_start", "tv", medium="(none)"),
    ]
    second_day = [ga4_event("03-02 09:00", "purchase", "till", "ann", order="T2", dollars=7.0)]
    save(pl.DataFrame(first_day[::-1]), raw / "events_20240301.parquet")
    save(pl.DataFrame(second_day), raw / "events_20240302.parquet")
    append(data, raw, until="2024-03-09")
    query = "select medium, first_medium, delay_s, value from delays order by click_time_s"
    assert rows(data, query) == [
        ("cpc", "organic", 86_400, 7),
        ("email", "organic", 1_800, 20),
        ("(none)", "organic", None, None),
    ]


INSTRUCTIONS = ["### INSTRUCTIONS ###", '# Set the TimeZone value in the "parameters" row', ""]
UPLOADS = [  # from the sample's 14:31:32 in Chicago on, all name 19:31:32 UTC
    'b,Sale,"Mar 14, 2024 2:31:32 PM",10,USD,1002',
    "c,SALE,03/14/2024 14:31:32,10,USD,1003",
    "d,Sale,2024-03-14T14:31:32,10,USD,1004",
    "e,Sale,2024-03-15 00:31:32+0500,10,USD,1005",
    "f,Sale,2024-03-14 12:31:32 America/Los_Angeles,10,USD,1006",
    "g,Sale,03/14/2024 8:31:32 PM Europe/Berlin,10,USD,1007",
    "h,Lead,2024-03-14 14:31:32,,,1002",
]
ADJUSTMENTS = [
    "1001,Sale,2024-03-15 09:00:00,RESTATE,85,USD",  # older than the sample's 70
    "1002,Lead,2024-03-15 09:00:00,RETRACT,,",
    "1003,Sale,2024-03-15 09:00:00,RETRACT,,",
    "1003,Sale,2024-03-16 09:00:00,RESTATE,99,USD",
]


def google_ads_files(folder):
    report, upload, adjustment = (
        sample.splitlines() for sample in block("Google Ads", "text").split("\n\n")
    )
    retraction = [
        "Parameters:TimeZone=-0500,,,",
        "Order ID,Conversion Name,Adjustment Time,Adjustment Type",
        "1004,Sale,03/17/2024 09:00:00,RETRACT",
    ]
    files = {
        "clicks": report + [f"2024-03-14,{gclid},Brand,DESKTOP" for gclid in "bcdefgh"],
        "upload": INSTRUCTIONS + upload + UPLOADS,
        "adjust": adjustment + ADJUSTMENTS,
        "retract": retraction,
        "again": upload + UPLOADS[:3],
    }
    return {name: write_lines(folder / f"{name}.csv", lines) for name, lines in files.items()}


@pytest.mark.parametrize(
    "loads",
    [
        ["clicks upload adjust retract again"],
        ["clicks upload", "adjust retract", "again"],
        ["clicks again retract adjust", "upload"],
    ],
)
def test_google_ads(tmp_path, loads):
    files, data = google_ads_files(tmp_path), tmp_path / "data"
    first, *later = ([files[name] for name in load.split()] for load in loads)
    manifest = preprocess(spec("Google Ads"), first, data, until="2024-03-20")
    for load in later:
        manifest = append(data, load, until="2024-03-20")
    delay_s = seconds("03-14 19:31:32") - seconds("03-13 23:00")  # from midnight in Berlin
    assert rows(data, "select delay_s, value from delays order by click_id") == [
        *[(delay_s, 70), (delay_s, 10), (None, None), (None, None)],
        *[(delay_s, 10), (delay_s, 10), (delay_s, 10), (None, None)],
    ]
    withdrawn = "select conversion_id from orders where fate <> 'counted' order by 1"
    assert rows(data, withdrawn) == [("1003",), ("1004",)]
    assert not manifest["accounting"]["quarantined"]


def test_a_sale_without_its_click_id_is_no_adjustment(tmp_path):
    files = google_ads_files(tmp_path)
    files["upload"].write_text(files["upload"].read_text().replace("Google Click ID", "GCLID"))
    with pytest.raises(GdfmError, match="Google Click ID is blank"):
        preprocess(spec("Google Ads"), list(files.values()), tmp_path / "data")


def transaction(number, click_ref, status, amount, validated=None):
    return json.dumps(
        {
            "id": number,
            "commissionStatus": status,
            "commissionAmount": {"amount": amount, "currency": "GBP"},
            "clickRefs": click_ref and {"clickRef": click_ref},
            "transactionDate": f"2024-03-02T1{number}:00:00",
            "validationDate": validated and f"2024-03-{validated}T08:00:00",
        }
    )


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_an_affiliate_network(tmp_path, order):
    log = [f"{ref},2024-03-02 10:00:00,https://{ref}.example/page" for ref in "abcd"]
    log = write_lines(tmp_path / "clicks.csv", ["click_ref,clicked_at,referrer", *log])
    pulls = [
        [transaction(n, ref, "pending", 5) for n, ref in enumerate([*"abcd", None], start=1)],
        [
            transaction(1, "a", "approved", 4.5, "10"),
            transaction(2, "b", "declined", 5, "10"),
            transaction(3, "c", "deleted", 0, "11"),
        ],
    ]
    first, second = (write_lines(tmp_path / f"pull-{n}.jsonl", pulls[n]) for n in order)
    data = tmp_path / "data"
    preprocess(spec("An affiliate network"), [log, first], data, until="2024-03-12")
    append(data, second, until="2024-03-13")
    assert rows(data, "select site, delay_s, value from delays where delay_s > 0 order by 1") == [
        ("a.example", 3_600, 4.5),
        ("d.example", 14_400, 5),
    ]
    fates = [fate for (fate,) in rows(data, "select fate from orders order by conversion_id")]
    assert fates == ["counted", "withdrawn", "withdrawn", "counted", "no_id"]


def test_a_daily_ad_report(tmp_path, gdfm):
    sample, data = block("A daily ad report", "text").splitlines(), tmp_path / "data"
    later = [
        '2024-03-14,Brand,"1,204",310.50,15.00,"1,730.00"',
        "2024-03-15,Brand,900,250.00,--,0.00",
        'Total: Account,--,"2,104",560.50,15.00,"1,730.00"',
    ]
    pulls = [
        write_lines(tmp_path / "campaigns-2024-03-15.csv", sample),
        write_lines(tmp_path / "campaigns-2024-03-16.csv", sample[:3] + later),
    ]
    preprocess(spec("A daily ad report"), pulls, data)
    query = """select day(period), day(reported_on), clicks, cost, conversions, value
        from reports order by all"""
    table = pl.read_csv(gdfm("query", data, query, "--format", "csv")[1].encode())
    assert table.rows() == [
        (14, 15, 1_204, 310.5, 12.5, 1_480),
        (14, 16, 1_204, 310.5, 15, 1_730),
        (15, 16, 900, 250, 0, 0),
    ]


DEALS = [  # the id, the stage, the close date, the amount, the day of the version, and if deleted
    *[
        ("won", "Proposal", "04-30", 90, "01", False),
        ("won", "Closed Won", "03-05", 80, "06", False),
    ],
    ("planned", "Proposal", "03-03", 50, "02", False),
    ("lost early", "Closed Lost", "06-30", 50, "04", False),
    ("backdated", "Closed Won", "02-20", 7, "02", False),
    ("deleted", "Closed Won", "03-02", 50, "02", False),
    ("deleted", "Closed Won", "03-02", 50, "07", True),
    ("reopened", "Closed Lost", "03-02", 50, "02", False),
    ("reopened", "Proposal", "05-31", 50, "08", False),
    ("unwon", "Closed Won", "03-02", 50, "02", False),
    ("unwon", "Closed Lost", "03-09", 50, "09", False),
]


@pytest.mark.parametrize("cut", [0, 5])
def test_a_crm(tmp_path, cut):
    header = "Id,CreatedDate,StageName,CloseDate,Amount,SystemModstamp,IsDeleted,LeadSource,Type"
    lines = [
        f"{deal},2024-03-01T12:00:00.000+0000,{stage},2024-{closes},{amount},"
        f"2024-03-{day}T15:00:00.000+0000,{str(is_deleted).lower()},{deal},New"
        for deal, stage, closes, amount, day, is_deleted in sorted(DEALS, key=lambda deal: deal[4])
    ]
    data = tmp_path / "data"
    first = write_lines(tmp_path / "1.csv", [header, *lines[: cut or None]])
    preprocess(spec("A CRM"), first, data, until="2024-03-03" if cut else "2024-03-20")
    if cut:
        append(data, write_lines(tmp_path / "2.csv", [header, *lines[cut:]]), until="2024-03-20")
    query = """select LeadSource, (delay_s + 1) / 86400, (lost_delay_s + 1) / 86400, value
        from delays order by 1"""
    assert rows(data, query) == [  # a date counts at its end
        ("backdated", 0.5, None, 7),
        ("lost early", None, 3.5, None),
        ("planned", None, None, None),
        ("reopened", None, None, None),
        ("unwon", None, 8.5, None),
        ("won", 4.5, None, 80),
    ]


def test_a_funnel_across_devices(tmp_path):
    files = {
        "visits": [
            "device,visit_time,campaign",
            *("phone,2024-03-01 09:00:00,search", "tv,2024-03-01 09:30:00,brand"),
        ],
        "logins": ["device,account,login_time", "phone,ann,2024-03-01 09:05:00"],
        "purchases": ["account,purchase_time", "ann,2024-03-01 10:00:00"],
    }
    logs = [write_lines(tmp_path / f"{name}-1.csv", lines) for name, lines in files.items()]
    preprocess(spec("A funnel across devices"), logs, tmp_path / "data")
    found = rows(tmp_path / "data", "select campaign, delay_s from delays order by click_id")
    assert found == [("search", 3_600), ("brand", None)]


def test_a_warehouse_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = clicks().with_columns(is_test=N % 3 == 0, customer=N % 11)
    for _ in range(2):
        options = {"partition_by": ["country"]}
        log.write_delta(
            tmp_path / "warehouse/clicks", mode="overwrite", delta_write_options=options
        )
    names = {}
    exec(block("A warehouse table", "python"), names)
    assert counts(names["manifest"]) == (1_000, 200)
