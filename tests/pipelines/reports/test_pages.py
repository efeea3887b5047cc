"""The pages in headless Chromium with no network, on a log whose every name is awkward."""

import csv
import io
import json
import os
import re
import shutil
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
import polars as pl
import pytest
import yaml
from advertisers import REPORT_SPEC, arrivals, pulls_of
from matplotlib.image import imread
from playwright.sync_api import sync_playwright

from gdfm.pipelines import compare, forecast, init, preprocess, report

import plain_log
from helpers import ROOT, SMALL_NETWORK, real_slice, rows
from own_logs import START

NAMES = [
    "<img src=x onerror=\"document.title='hit'\">",
    'it\'s "x"; drop view clicks; -- $until_s {{ 7 * 7 }} ${HOME}',
    "=cmd|' /C calc'!A0",
    "^.*$",
    "in_time_order",
]
VALUES = ["</table><script>document.title='hit'</script>", "=1+1", "$\\frac{$ o'neil"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages") / '<b>it\'s "$HOME" [x] =1'
    folder.mkdir()
    raw = folder / "<i>log's.csv"
    with raw.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["click <time>", "=paid'", *NAMES])
        for n in range(900):
            time, kind = START + 300 * n, n % 3
            paid = (time + 60 * 10**kind) * 1000 if n % 4 == 0 else ""
            writer.writerow([time * 1000, paid, *[VALUES[kind]] * len(NAMES)])
        writer.writerow([VALUES[0], "", *NAMES])
    spec = init(raw, folder / "<u>shop.yaml")
    assert list(yaml.safe_load(spec.read_text())["features"]) == NAMES
    preprocess(spec, raw, folder / "data")
    return folder / "data"


_SPILLING = """[...document.querySelectorAll('body *')]
    .filter(it => it.checkVisibility() && (print || !it.closest('.scroll')))
    .filter(it => it.getBoundingClientRect().right > innerWidth + 1)
    .map(it => it.outerHTML.slice(0, 99))"""
_INKS = """[...new Set([...document.querySelectorAll('p, td, th, b, small, h3, dd, span')]
    .filter(it => it.innerText).map(it => getComputedStyle(it).color))]"""


def brightness(colour):
    return sum(
        w * int(n) / 255
        for w, n in zip((0.21, 0.72, 0.07), re.findall(r"\d+", colour), strict=True)
    )


@pytest.fixture(scope="module")
def browser():
    program = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    )
    if not program:
        pytest.skip("Chromium is not on the path, and CHROMIUM does not name it")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def visit(browser):
    """Opens a page, checks that it is whole and inert in every setting, and returns its text."""

    def run(path, images=None):
        with browser.new_context(offline=True) as context:
            page, requests, complaints = context.new_page(), [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("console", lambda message: complaints.append(message.text))
            page.goto(path.as_uri())
            assert page.locator("u, i:not([class])").count() == 0
            assert page.locator("script").count() == page.locator("#segments").count()
            assert images in (None, page.locator("img").count())
            for link in page.evaluate("[...document.links].map(it => it.href.split('#')[0])"):
                assert Path(url2pathname(urlsplit(link).path)).is_file()
            check_print(page)
            page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
            check_screens(page)
            assert len([url for url in requests if not url.startswith("data:")]) == 1
            assert not complaints and page.title() != "hit"
            text = page.inner_text("body")
        assert all(word in text for word in ("Made on 20", "complete up to", "simulated"))
        assert not re.search(r"\b(nan|None|inf)\b%?\t", text)
        return text

    return run


def check_print(page):
    """On A4 with margins. Backgrounds are left out, and nothing can be opened or scrolled."""
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1_000})
    assert page.evaluate(f"print => {_SPILLING}", True) == []
    cells = "[...document.querySelectorAll('tr:not(.opened) > td')]"
    assert page.evaluate(f"{cells}.every(it => it.checkVisibility())")
    assert page.locator("tbody th").count() == 0  # only a table's head repeats on each sheet
    heights = "[...document.querySelectorAll('.bars span')].map(it => it.clientTop)"
    assert all(height > 4 for height in page.evaluate(heights))


def check_screens(page):
    for width, scheme in ((400, "dark"), (1_200, "light")):
        page.emulate_media(media="screen", color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(f"print => {_SPILLING}", False) == []
        inks = list(map(brightness, page.evaluate(_INKS)))
        assert min(inks) > 0.55 if scheme == "dark" else max(inks) < 0.45
        for image in page.locator("img").all()[:2]:
            # It is not shrunk until its labels are unreadable, and those stand out from the page.
            page.wait_for_function(
                "it => it.width > 0.85 * it.naturalWidth", arg=image.element_handle()
            )
            shades = imread(io.BytesIO(image.screenshot()))[..., :3]
            assert (
                shades.min(axis=2) > 0.6 if scheme == "dark" else shades.max(axis=2) < 0.4
            ).mean() > 0.001
            assert (np.median(shades) < 0.2) == (scheme == "dark")


def test_the_delay_report(data, visit):
    text = visit(report(data), images=3)
    assert all(word in text for word in (*NAMES, *VALUES, "<u>shop"))
    assert "Half of the conversions come within 10 min, and 90% within 1.7 h." in text
    assert re.search("the median is (1 min|1.7 h), against 10 min for all", text)


def test_the_validation_report_opens_with_its_verdict_and_accounting(data, visit):
    text = visit(data / "validation" / "index.html", images=0)
    assert text.index("Passed") < text.index("Kept as clicks\t900") < text.index("Data dictionary")
    assert all(word in text for word in (*NAMES, VALUES[0][:30], "<i>log's.csv"))
    for page in (data / "validation" / "data_docs").rglob("*.html"):
        assert "onerror=" not in page.read_text()


def test_the_comparison(data, visit, tmp_path):
    compare(data, tmp_path, methods="vanilla", seeds=1, references=False, settings=SMALL_NETWORK)
    assert "<u>shop" in visit(tmp_path / "index.html")


def test_the_forecast(data, visit, tmp_path):
    forecast(data, tmp_path / "<u>soon.csv", by=NAMES[:3], backtest=2)
    text = visit(tmp_path / "<u>soon.html", images=0)
    assert text.index("Yesterday") < text.index("Every segment") < text.index("Error of this")
    assert "<u>shop" in text and "<u>soon.csv" in text


def test_a_marketer_finds_sorts_and_opens_every_campaign(browser, tmp_path):
    new, clicks = arrivals(0, size=100)
    new[5] //= 10
    pulls = pulls_of(new, clicks).with_columns(cost=pl.col("clicks") / 2)
    is_paused = (pl.col("campaign") == "007") & (pl.col("day") > pl.max("day") - timedelta(9))
    preprocess(REPORT_SPEC | {"cost": "cost"}, pulls.filter(~is_paused), tmp_path / "data")
    forecast(tmp_path / "data", tmp_path / "f.csv", by=["campaign"])
    with browser.new_context(offline=True, viewport={"width": 390, "height": 800}) as context:
        (page := context.new_page()).goto((tmp_path / "f.html").as_uri())
        names = page.locator("#segments tbody:visible summary")
        assert names.count() == 12
        for _ in range(2):
            page.get_by_role("button", name="Cost per conversion").click()
        assert names.all_inner_texts()[::11] == ["005", "007"]
        cell = page.locator("#segments td[data-title='Cost per conversion']").first
        assert "worse" in cell.inner_text() and cell.bounding_box()["x"] < 390
        page.get_by_role("searchbox").fill("007")
        assert (
            names.all_inner_texts() == ["007"] and not page.locator("#segments svg:visible").count()
        )
        names.click()
        assert page.locator("#segments svg:visible").count() == 1


REAL = {
    "taobao": ("taobao_head.csv.gz", True),
    "talkingdata": ("talkingdata_sample.csv.gz", True),
    "rees46": ("rees46_sample.csv.gz", False),
    "ga4_export": ("ga4_export", False),
    "ga4_funnel": ("ga4_funnel.parquet", False),
    "criteo_search": ("criteo_search.parquet", False),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*REAL, "tiny"])
def test_every_page_of_a_log_prints_and_reads_on_a_phone(name, visit, tmp_path):
    data, spec = tmp_path / "data", ROOT / "docs" / "examples" / f"{name}.yaml"
    if name == "tiny":
        raw, is_compared = (
            plain_log.save(plain_log.clicks(40, gap_s=40_000), tmp_path / "a.csv"),
            True,
        )
        spec = plain_log.SPEC
    else:
        raw, is_compared = real_slice(REAL[name][0]), REAL[name][1]
        spec = (
            name if name == "taobao" else spec if spec.exists() else init(raw, tmp_path / "s.yaml")
        )
    column = preprocess(spec, raw, data)["spec"]["ids"][-1]
    delays = visit(report(data))
    assert raw.name in delays and "Validation" in delays.splitlines()[1]
    assert "Delays" in visit(data / "validation" / "index.html").splitlines()[1]
    forecast(data, tmp_path / "soon.csv", by=[column])
    assert "ValidationDelayssoon.csv" in visit(tmp_path / "soon.html")
    if name == "taobao":
        assert delays.index("within 36.5 min") < delays.index("12 h")
    if is_compared:
        options = {"seeds": 1, "references": False, "settings": SMALL_NETWORK}
        compare(data, tmp_path / "both", methods="pretrain,sequential", **options)
        assert name == "taobao" or "too small to rank" in visit(tmp_path / "both" / "index.html")


def test_a_failure_opens_with_the_file_the_fault_and_the_next_command(visit, gdfm, tmp_path):
    lines = plain_log.clicks().write_csv().splitlines()
    spec = tmp_path / "shop.yaml"
    spec.write_text(yaml.safe_dump(plain_log.SPEC))
    (raw := tmp_path / "raw").mkdir()
    (raw / "a.csv").write_text("\n".join([*lines[:500], "too,few"]))
    broken = [line.replace("-03-", "-13-") if n % 3 else line for n, line in enumerate(lines[500:])]
    (raw / "b.csv").write_text("\n".join([lines[0], *broken]))
    status, _, error = gdfm("preprocess", spec, raw, "--out", tmp_path / "data")
    assert status == 1 and "line 3 of " in error and "a.csv" not in error
    page = tmp_path / "data.failed" / "validation" / "index.html"
    text = visit(page)
    command = f"gdfm preprocess {spec} {raw} --out {tmp_path / 'data'}"
    firsts = ["b.csv has 667 rows", "not an ISO 8601 time", broken[1], command, "a.csv"]
    assert sorted(firsts, key=text.index) == firsts
    assert "In bad rows\t133" in text and "In the log\t300" in text

    (raw / "c.csv").write_text("\n".join([lines[0], *broken[1:3]]))
    assert gdfm("preprocess", spec, raw, "--out", tmp_path / "data")[0] == 1
    assert "c.csv does not read" in page.read_text() and command in page.read_text()
    (raw / "c.csv").unlink()
    lenient = re.search("add (--.*)\\.\n", text)[1].split()
    assert gdfm(*command.split()[1:], *lenient)[0] == 0
    assert "Warning: 133" in visit(tmp_path / "data" / "validation" / "index.html")[:900]


def test_a_simulated_log_says_so_and_long_values_stay_apart(taobao_data, visit, tmp_path):
    assert "taobao (simulated)" in visit(report(taobao_data, out=tmp_path / "report"))
    log = plain_log.clicks().with_columns(campaign="x" * 900 + plain_log.pl.col("campaign"))
    preprocess(plain_log.SPEC, log, tmp_path / "data")
    assert all(f"xad{n}" in visit(report(tmp_path / "data")) for n in (0, 6))


def test_names_and_values_stay_text_in_sql_and_csv(data, gdfm):
    for name in NAMES:
        status, out, _ = gdfm("query", data, "delay_by_segment", "--by", name, "--format", "json")
        assert status == 0 and {row["value"] for row in json.loads(out)} == set(VALUES)
    assert rows(data, "select count(*) from clicks") == [(900,)]
    header, _, second = csv.reader(
        io.StringIO(gdfm("query", data, "from delays limit 2", "--format", "csv")[1])
    )
    assert f"'{NAMES[2]}" in header and second[-1] == "'=1+1"
