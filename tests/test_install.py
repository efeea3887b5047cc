"""Installed away from the checkout, gdfm has all its files and runs the main job."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from helpers import ROOT

pytestmark = pytest.mark.slow


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def files_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder) for path in paths}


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
    run(gdfm, "simulate", "taobao", "--rows", "3000", "--out", "log.gz", cwd=home)
    if origin == "git":  # it has the same files as the wheel
        return
    run(gdfm, "preprocess", "taobao", "log.gz", "--out", "data", cwd=home)
    run(gdfm, "train", "data", "--out", "run", "--set", "hidden_sizes=8", cwd=home)
    sql = "select count(*) as n from clicks where split = 'stream'"
    [clicks] = json.loads(run(gdfm, "query", "data", sql, "--format", "json", cwd=home))
    assert json.loads((home / "run" / "metrics.json").read_text())["scored_clicks"] == clicks["n"]
