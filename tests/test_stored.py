"""What each format version wrote opens whole, and can be carried on. The logs are simulated."""

import json
import shutil

import pytest

from gdfm.pipelines import Predictor, append, validate
from gdfm.pipelines.serving.registry import read_index
from gdfm.training import train

from helpers import ROOT, predictions, rows
from own_logs import HOUR, START, expected_clicks, shop, tables


@pytest.mark.parametrize(
    "stored", sorted((ROOT / "tests" / "stored").iterdir()), ids=lambda p: p.name
)
def test_an_earlier_format(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "copy")
    data, expected = folder / "dataset", json.loads((folder / "expected.json").read_text())
    views, actions = shop(seed=5, clicks=150, days=2)

    def reference(hours):
        clicks = expected_clicks("joined", tables("joined", views, actions), START + hours * HOUR)
        return [click[:-1] for click in clicks]

    validate(data)
    assert rows(data, "from clicks") == reference(28)
    assert [version["number"] for version in read_index(folder / "published")["versions"]] == [1]
    scores = Predictor(folder / "published").score(views[:3]).rows()
    assert scores == [pytest.approx(row, abs=1e-5) for row in expected["scores"]]

    append(data, folder / "*-1.csv", until="50h")
    assert rows(data, "from clicks") == reference(50)
    assert train(data, folder / "run", resume=True)["log_loss"] == pytest.approx(
        expected["log_loss"], abs=1e-3
    )
    assert predictions(folder / "run")["p"][-3:] == pytest.approx(
        expected["last_predictions"], abs=1e-3
    )
