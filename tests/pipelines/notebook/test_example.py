"""The example notebook runs in a real kernel, and finds the rates that it has simulated."""

import nbformat
import pytest
from nbclient import NotebookClient

from helpers import ROOT

_CHECK = """
assert ((model.score(new_clicks)["p"].to_numpy() / truth["rate"] - 1).abs() < 0.2).all()
last = forecast.table.filter(campaign="search").tail(3)
assert last["seen"].sum() < 0.05 * last["clicks"].sum()
assert abs(last["expected"].sum() / last["clicks"].sum() / 0.08 - 1) < 0.2
"""


@pytest.mark.slow
def test_the_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "docs/examples/notebook.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(_CHECK))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert shown.count("<img") == 4
    assert (tmp_path / "data/notebook/manifest.json").exists()
    assert (tmp_path / "runs/notebook/model.pt").exists()
