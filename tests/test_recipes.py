"""Each recipe of docs/recipes.md, on GA4's real export or on a made-up log."""

import re
from datetime import timedelta

import duckdb
import polars as pl
import yaml

from gdfm.pipelines import Predictor, init, predict, preprocess, report
from gdfm.training import train

from helpers import ROOT, SMALL_NETWORK, real_slice, rows
from plain_log import clicks, counts, joined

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


def local(name, zone, pattern):
    return pl.col(name).dt.convert_time_zone(zone).dt.strftime(pattern)


def test_an_ad_platform(tmp_path):
    heading, log = "An ad platform's clicks", clicks()
    views, sales = joined(log)
    views.select(
        local("clicked_at", "Europe/Berlin", "%F %T").alias("Click time"),
        gclid="click_id",
        Campaign="campaign",
        Keyword="country",
    ).write_csv(tmp_path / "report.csv")
    sales = sales.with_columns(uploaded=pl.col("bought_at") + timedelta(hours=5), order=N)
    uploads = pl.concat([sales, sales.head(20)]).select(
        "click_id",
        pl.when(pl.col("order") < 30).then(pl.lit("Lead")).otherwise(pl.lit("Sale")),
        *(local(n, "America/Chicago", "%m/%d/%Y %I:%M:%S %p") for n in ("bought_at", "uploaded")),
        "order",
    )
    start = "".join(block(heading, "text").splitlines(keepends=True)[:2])
    (tmp_path / "upload.csv").write_text(start + uploads.write_csv(include_header=False))
    assert counts(preprocess(spec(heading), tmp_path / "*.csv", tmp_path / "data")) == (1_500, 270)
    delays_s = (log["bought_at"] - log["clicked_at"]).dt.total_seconds().drop_nulls()[30:]
    query = """select delay_s, known_time_s - click_time_s from delays join orders using (click_id)
        order by click_id"""
    assert rows(tmp_path / "data", query) == [(s, s + 5 * 3_600) for s in delays_s]


def test_an_affiliate_feed(tmp_path):
    heading, (views, sales) = "An affiliate feed", joined(clicks())
    views.select(
        "clicked_at",
        id="click_id",
        referrer="https://" + pl.col("campaign") + ".example/page" + N.cast(str),
        tags=pl.col("country") + "|sale",
    ).write_csv(tmp_path / "clicks.csv")
    feed = sales.select(
        N,
        "click_id",
        pl.col("bought_at").dt.strftime("%d.%m.%Y"),
        status=pl.when(N % 5 == 0).then(pl.lit("Rejected")).otherwise(pl.lit("approved")),
        commission=pl.lit("4,50"),
    )
    header = block(heading, "text").splitlines(keepends=True)[0]
    for name, part in {"feed-1.csv": feed[:200], "feed-2.csv": feed[100:]}.items():
        (tmp_path / name).write_text(header + part.write_csv(include_header=False, separator=";"))
    assert counts(preprocess(spec(heading), tmp_path / "*.csv", tmp_path / "data")) == (1_500, 240)
    assert rows(tmp_path / "data", "select count(distinct site) from delays") == [(7,)]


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
