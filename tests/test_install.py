"""Installed away from the checkout, gdfm has all its files and runs the main job."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import httpx
import pytest

from helpers import ROOT

pytestmark = pytest.mark.slow

FRAMES = """
import numpy as np
import polars as pl

rng, click = np.random.default_rng(0), np.arange(4_000)
time_s, buys = 1_704_067_200 + 600 * click, rng.random(4_000) < np.where(click % 2, 0.1, 0.5)
bought = pl.from_epoch(pl.Series(time_s + rng.integers(1, 20_000, 4_000)))
frame = pl.select(
    time=pl.from_epoch(pl.Series(time_s)),
    campaign=pl.Series(["brand", "social"] * 2_000),
    bought=pl.when(pl.Series(buys)).then(bought),
)
new_clicks = frame.tail(2)
"""
"""Half of the brand's clicks convert, and a tenth of the others."""


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def files_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder) for path in paths}


def served(gdfm, model, clicks):
    command = [gdfm, "serve", model, "--port", "0"]
    with subprocess.Popen(command, cwd=model, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://[\d.]+:\d+", server.stdout.readline())[0]
            body = {"dataframe_records": clicks}
            answer = httpx.post(f"{url}/invocations", json=body, timeout=60, trust_env=False)
        finally:
            server.terminate()
    return [scores["p"] for scores in answer.json()["predictions"]]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_elsewhere(origin, tmp_path):
    source, home = tmp_path / "source", tmp_path / "home"
    caches = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__")

    def local(folder, names):
        outputs = ["build", "data", "dist", "runs"] if folder == str(ROOT) else []
        return [*caches(folder, names), *outputs]

    shutil.copytree(ROOT, source, symlinks=True, ignore=local)
    if origin == "wheel":
        run(sys.executable, "-m", "build", cwd=source)  # an sdist, and the wheel from that
        [target] = (source / "dist").glob("*.whl")
    else:
        run("git", "init", "--quiet", cwd=source)
        run("git", "add", ".", cwd=source)
        run("git", "-c", "user.name=test", "-c", "user.email=test", "commit", "-qm.", cwd=source)
        target = f"git+{source.as_uri()}"

    # Libraries are borrowed by path, which leaves the checkout's editable install behind.
    venv.create(home)
    python, gdfm = home / "bin" / "python", home / "bin" / "gdfm"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", target, cwd=home)
    [site] = home.glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)

    found = run(python, "-c", "from gdfm.pipelines import cli; print(cli.__file__)", cwd=home)
    assert found.startswith(str(site))
    assert (site / "gdfm/pipelines/prefect.yaml").read_text() == (ROOT / "prefect.yaml").read_text()
    for package in ("data_contracts", "pipelines", "sql", "training"):
        assert files_of(site / "gdfm" / package) == files_of(ROOT / package)

    five_lines = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    keeping = five_lines.replace("log.train()", "(model := log.train())") + "model.save('shop')"
    run(python, "-c", FRAMES + keeping, cwd=home)
    clicks = [{"time": "2024-01-29 12:00:00", "campaign": name} for name in ("brand", "social")]
    assert served(gdfm, home / "shop", clicks) == pytest.approx([0.5, 0.1], abs=0.1)
    if origin == "git":  # it has the same files as the wheel
        return
    run(gdfm, "simulate", "taobao", "--rows", "3000", "--out", "log.gz", cwd=home)
    run(gdfm, "preprocess", "taobao", "log.gz", "--out", "data", cwd=home)
    run(gdfm, "train", "data", "--out", "run", "--set", "hidden_sizes=8", cwd=home)
    sql = "select count(*) as n from clicks where split = 'stream'"
    [clicks] = json.loads(run(gdfm, "query", "data", sql, "--format", "json", cwd=home))
    assert json.loads((home / "run" / "metrics.json").read_text())["scored_clicks"] == clicks["n"]
