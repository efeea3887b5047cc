"""What each format version wrote opens whole, and can be carried on. The logs are simulated."""

import json
import shutil
import sqlite3
from contextlib import closing

import polars as pl
import pytest
import yaml

from gdfm.pipelines import (
    Predictor,
    append,
    preprocess,
    rebuild,
    refresh,
    report,
    rollback,
    validate,
)
from gdfm.pipelines.serving.registry import read_index
from gdfm.training import train

import reference
from helpers import ROOT, fingerprints, predictions, rows, stored_tables
from own_logs import HOUR, START, expected_clicks, shop, tables
from ported import check_vectors

STORED = ROOT / "tests" / "stored"
VIEWS, ACTIONS = shop(seed=5, clicks=150, days=2)


def clicks_after(hours, delay_to="when"):
    files = tables("joined", VIEWS, ACTIONS)
    clicks = expected_clicks("joined", files, START + hours * HOUR, delay_to=delay_to)
    return [click[:-1] for click in clicks]


@pytest.fixture
def v1(tmp_path):
    return shutil.copytree(STORED / "v1", tmp_path / "copy")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_dataset_opens_unchanged_and_grows(version, tmp_path):
    folder = shutil.copytree(STORED / f"v{version}", tmp_path / "copy")
    data = folder / "dataset"
    before = fingerprints(data)
    assert rows(data, "from clicks") == clicks_after(28, "when" if version > 2 else "known")
    validate(data, out=tmp_path / "checked")
    report(data, out=tmp_path / "report")
    assert fingerprints(data) == before
    unchanged = append(data, folder / "*-0.csv", until="28h")
    assert (unchanged["appended"], unchanged["format_version"]) == (None, version)
    assert before.items() <= fingerprints(data).items()

    grown = append(data, folder / "*.csv", until="50h", conversions_until="50h")
    assert grown["format_version"] == 3
    assert rows(data, "from clicks") == clicks_after(50)
    validate(data)


def test_criteo_s_held_clicks_of_format_1_come_due(v1):
    folder = v1 / "criteo"
    append(folder / "dataset", folder / "second.txt", until="45d")
    text = (folder / "first.txt").read_text() + (folder / "second.txt").read_text()
    assert stored_tables(folder / "dataset") == reference.criteo(text, "strict", 45 * reference.DAY)


def test_a_run_of_format_1_resumes(v1):
    expected = json.loads((v1 / "expected.json").read_text())
    append(v1 / "dataset", v1 / "*-1.csv", until="50h")
    metrics = train(v1 / "dataset", v1 / "run", resume=True)
    assert metrics["log_loss"] == pytest.approx(expected["log_loss"], abs=1e-3)
    last = predictions(v1 / "run")["p"][-3:]
    assert last == pytest.approx(expected["last_predictions"], abs=1e-3)


def test_a_published_folder_of_format_1_is_refreshed_and_rolled_back(v1):
    models, expected = v1 / "published", json.loads((v1 / "expected.json").read_text())
    first_scores = [pytest.approx(row, abs=1e-5) for row in expected["scores"]]
    assert [version["number"] for version in read_index(models)["versions"]] == [1]
    assert Predictor(models).score(VIEWS[:3]).rows() == first_scores

    options = {"run": v1 / "run", "models": models, "until": "50h", "max_loss_increase": 9}
    assert refresh(v1 / "dataset", v1 / "*-1.csv", **options)["version"] == 2
    assert Predictor(models).score(VIEWS[:3]).rows() != first_scores
    assert rollback(models)["number"] == 1
    assert Predictor(models).score(VIEWS[:3]).rows() == first_scores


def test_a_run_and_an_export_of_format_2_score_resume_and_grow(tmp_path):
    folder = shutil.copytree(STORED / "v2", tmp_path / "copy") / "features"
    models, expected = folder / "published", json.loads((folder / "expected.json").read_text())
    assert json.loads((models / "features.json").read_text())["format_version"] == 2
    check_vectors(models)
    scores = Predictor(models).score(pl.read_csv(folder.parent / "clicks-0.csv").tail(5))
    assert scores.rows() == [pytest.approx(row, abs=1e-5) for row in expected["scores"]]

    options = {"run": folder / "run", "models": models, "until": "50h", "max_loss_increase": 9}
    result = refresh(folder / "dataset", folder.parent / "*-1.csv", **options)
    assert (result["version"], result["metrics"]["format_version"]) == (2, 3)
    # That release took a late report for a longer delay.
    assert result["metrics"]["log_loss"] == pytest.approx(expected["log_loss"], abs=5e-3)


def test_a_network_that_format_2_holds_as_a_graph_scores():
    folder, clicks = STORED / "v2" / "graph", pl.read_csv(STORED / "v2" / "clicks-0.csv").tail(5)
    expected = json.loads((folder / "expected.json").read_text())["scores"]
    assert Predictor(folder).score(clicks)["p"].to_list() == pytest.approx(expected, abs=1e-5)


def test_money_and_refunds_of_format_2_open_score_and_grow(tmp_path):
    folder = shutil.copytree(STORED / "v2" / "money", tmp_path / "copy")
    log, expected = folder / "log.csv", json.loads((folder / "expected.json").read_text())
    scores = Predictor(folder / "run").score(pl.read_csv(log).tail(3))
    assert scores.rows() == [pytest.approx(row, rel=1e-4) for row in expected["scores"]]
    append(folder / "dataset", [], until="8d")
    preprocess(folder / "shop.yaml", log, tmp_path / "at-once", until="8d")
    for sql in ("from clicks", "select * exclude (source) from refunds"):
        assert rows(folder / "dataset", sql) == rows(tmp_path / "at-once", sql) != []
    assert train(folder / "dataset", folder / "run", resume=True)["format_version"] == 3


def test_an_export_of_what_format_2_holds_adds_nothing(tmp_path):
    folder = shutil.copytree(STORED / "v2" / "money", tmp_path / "copy")
    data, money = folder / "dataset", "select click_id, label, value, net_value from clicks"
    before = rows(data, money)
    until = json.loads((data / "manifest.json").read_text())["complete_until"]
    manifest = append(data, pl.read_csv(folder / "log.csv").reverse(), until=until)
    assert rows(data, money) == before
    assert (manifest["format_version"], manifest["appended"]["added_orders"]) == (3, 0)


def test_format_2_gets_a_shorter_window_without_its_logs(tmp_path):
    folder = shutil.copytree(STORED / "v2", tmp_path / "copy")
    spec = yaml.safe_load((folder / "shop.yaml").read_text()) | {"label_window": "3h"}
    rebuild(folder / "dataset", spec=spec)
    preprocess(spec, folder / "*-0.csv", tmp_path / "once", until="28h")
    assert rows(folder / "dataset", "from clicks") == rows(tmp_path / "once", "from clicks")


def test_the_reports_of_format_3_are_restated(tmp_path):
    """The sample has two loads. The second restated o1, withdrew o2 and brought a late click."""
    data = shutil.copytree(STORED / "v3" / "orders" / "dataset", tmp_path / "data")
    money = "select click_id, coalesce(value, 0), coalesce(net_value, 0) from clicks"
    assert rows(data, money) == [(0, 6, 4), (3, 0, 0), (1, 0, 0), (2, 0, 0)]
    sales = {"id": ["b"], "sold": [100], "order": ["o2"], "amount": [8], "status": ["paid"]}
    append(data, pl.DataFrame(sales).with_columns(what=pl.lit("sale")))
    assert rows(data, money) == [(0, 6, 4), (3, 0, 0), (1, 8, 8), (2, 0, 0)]


def test_a_run_of_format_3_with_crossed_features_scores_and_resumes(tmp_path):
    folder = shutil.copytree(STORED / "v3", tmp_path / "copy")
    expected = json.loads((folder / "crosses" / "expected.json").read_text())["scores"]
    scores = Predictor(folder / "crosses").score(pl.read_csv(folder / "clicks-0.csv").tail(5))
    assert scores["p"].to_list() == pytest.approx(expected, abs=1e-5)
    append(folder / "dataset", folder / "*.csv", until="50h", conversions_until="50h")
    metrics = train(folder / "dataset", folder / "crosses", resume=True)
    assert metrics["learned_until_s"] == START + 48 * HOUR - 1 and metrics["scored_clicks"]


def test_a_dataset_of_format_4_fetches_only_what_its_table_has_changed(tmp_path):
    """Of 60 clicks, every third bought for 10. One then paid 25, and another was deleted."""
    folder = shutil.copytree(STORED / "v4", tmp_path / "copy")
    data, totals = folder / "dataset", "select count(*), sum(value) from clicks"
    manifest = data / "manifest.json"
    manifest.write_text(manifest.read_text().replace("/srv/shop", str(folder.resolve())))
    assert rows(data, totals) == [(59, 205)]
    with closing(sqlite3.connect(folder / "shop.db")) as database, database:
        database.execute("update clicks set amount = 40 where id = 30")
        database.execute("delete from clicks where id = 36")
    grown = append(data, f"{folder}/shop.db#clicks")
    assert (grown["format_version"], grown["inputs"][-1]["lines"]) == (4, 1)
    assert rows(data, totals) == [(58, 210)]
    validate(data)
