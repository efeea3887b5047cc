"""The pages in headless Chromium with no network, on a log whose every name is awkward."""

import csv
import io
import json
import os
import shutil

import pytest
import yaml
from playwright.sync_api import sync_playwright

from gdfm.pipelines import compare, forecast, init, preprocess, report

from helpers import SMALL_NETWORK, rows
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


@pytest.fixture(scope="module")
def visit():
    """Opens a page, checks that it is whole and inert, and returns its text."""
    program = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    )
    if not program:
        pytest.skip("Chromium is not on the path, and CHROMIUM does not name it")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)

        def run(path, images):
            page = browser.new_context(
                offline=True, viewport={"width": 1200, "height": 800}
            ).new_page()
            requests, complaints = [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("console", lambda message: complaints.append(message.text))
            page.goto(path.as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
            assert len([url for url in requests if not url.startswith("data:")]) == 1
            assert not complaints and page.title() != "hit"
            assert page.locator("script, u, i:not([class])").count() == 0
            assert (
                page.evaluate("[...document.images].map(image => image.naturalWidth > 100)")
                == [True] * images
            )
            assert page.evaluate("document.documentElement.scrollWidth") <= 1200
            return page.inner_text("body")

        yield run
        browser.close()


def test_the_delay_report(data, visit):
    text = visit(report(data), images=3)
    assert all(word in text for word in (*NAMES, *VALUES, "<u>shop"))
    assert "Half of the conversions come within 10 min, and 90% within 1.7 h." in text
    assert "the median is 1 min where it is" in text


def test_the_validation_report_opens_with_its_verdict_and_accounting(data, visit):
    text = visit(data / "validation" / "index.html", images=0)
    assert text.index("Passed") < text.index("Kept as clicks\t900") < text.index("Data dictionary")
    assert all(word in text for word in (*NAMES, VALUES[0][:30], "<i>log's.csv"))
    for page in (data / "validation" / "data_docs").rglob("*.html"):
        assert "onerror=" not in page.read_text()


def test_the_comparison(data, visit, tmp_path):
    compare(data, tmp_path, methods="vanilla", seeds=1, references=False, settings=SMALL_NETWORK)
    assert "<u>shop" in visit(tmp_path / "index.html", images=2)


def test_the_forecast(data, visit, tmp_path):
    forecast(data, tmp_path / "<u>soon.csv", by=NAMES[:3], backtest=2)
    text = visit(tmp_path / "<u>soon.html", images=0)
    assert text.index("Expect") < text.index("change rank") < text.index("Error of this forecast")
    assert "<u>shop" in text and "<u>soon.csv" in text


def test_names_and_values_stay_text_in_sql_and_csv(data, gdfm):
    for name in NAMES:
        status, out, _ = gdfm("query", data, "delay_by_segment", "--by", name, "--format", "json")
        assert status == 0 and {row["value"] for row in json.loads(out)} == set(VALUES)
    assert rows(data, "select count(*) from clicks") == [(900,)]
    header, _, second = csv.reader(
        io.StringIO(gdfm("query", data, "from delays limit 2", "--format", "csv")[1])
    )
    assert f"'{NAMES[2]}" in header and second[-1] == "'=1+1"
