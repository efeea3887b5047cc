"""The deployments, through a real server, worker and `prefect` command."""

import json
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from gdfm.pipelines import preprocess
from gdfm.pipelines.orchestration.server import call_api, free_port

from helpers import ROOT, SMALL_NETWORK
from own_logs import shop, tables, write_log, write_spec

pytestmark = pytest.mark.slow


def runs_in(port, state):
    return call_api(port, "flow_runs/filter", {"flow_runs": {"state": {"type": {"any_": [state]}}}})


def test_deployments_take_raw_logs_to_models(taobao_log, tmp_path, shell_environment):
    port, real = free_port(), ROOT.parent / "shared" / "data" / "taobao_head.csv.gz"
    shell = {"cwd": tmp_path, "env": shell_environment, "text": True, "stdout": subprocess.PIPE}

    def deployment(name, *options):
        command = ["prefect", "deployment", "run", name, *options]
        return subprocess.run(command, **shell, stderr=subprocess.STDOUT, timeout=300)

    with subprocess.Popen(["gdfm", "up", "--port", str(port)], **shell) as up:
        try:
            assert up.stdout.readline().startswith("Ready")

            [hourly] = [d for d in call_api(port, "deployments/filter", {}) if d["schedules"]]
            assert (hourly["name"], hourly["paused"]) == ("refresh-hourly", True)
            assert hourly["schedules"][0]["schedule"]["cron"] == "10 * * * *"
            without_data = deployment("refresh/refresh-hourly", "--watch")
            assert without_data.returncode == 1
            assert "data/live is not a prepared dataset" in without_data.stdout
            [failed] = runs_in(port, "FAILED")
            assert "gdfm preprocess" in failed["state"]["message"]

            (tmp_path / "data" / "raw" / "taobao").mkdir(parents=True)
            shutil.copy(real if real.exists() else taobao_log, tmp_path / "data" / "raw" / "taobao")
            assert deployment("preprocess/preprocess-taobao").returncode == 0
            settings = f"settings={json.dumps(SMALL_NETWORK)}"
            trained = deployment(
                "train/train-taobao", "-p", settings, "--watch"
            )  # it waits its turn
            assert trained.returncode == 0, trained.stdout

            metrics = json.loads((tmp_path / "runs/taobao-gdfm/metrics.json").read_text())
            assert metrics["method"] == "gdfm" and metrics["auc"] > 0.5
            assert f"{metrics['auc']:.4f}" in artifact(port, "taobao-gdfm-metrics")
            assert ("59,764 clicks" if real.exists() else "clicks") in artifact(
                port, "taobao-dataset"
            )
            tasks = {run["name"].split("-")[0] for run in call_api(port, "task_runs/filter", {})}
            assert {"stage", "check_contracts", "publish", "pretrain_model", "run_stream"} <= tasks

            other_flows(port, tmp_path, shell)
        finally:
            up.send_signal(signal.SIGINT)
            status = up.wait(60)
    assert status == 0
    assert free_port(port) == port
    assert not (tmp_path / "prefect.toml").exists()


def artifact(port, key):
    return call_api(port, f"artifacts/{key}/latest")["data"]


def test_a_busy_port_is_named(tmp_path, gdfm):
    with socket.create_server(("127.0.0.1", 0)) as other:
        status, _, error = gdfm("up", "--port", other.getsockname()[1])
    assert status == 1
    assert "--port" in error


def other_flows(port, folder, shell):
    """In one process, since a deployment spends most of its time starting."""
    raw = write_log(folder / "raw", tables("events", *shop(seed=0)))
    preprocess(write_spec(folder / "shop.yaml", "events"), raw, folder / "shop", until="2d")
    script = f"""
from distributed import LocalCluster
from prefect import flow
from gdfm.data_contracts import GdfmError
from gdfm.pipelines import flows
from gdfm.pipelines.orchestration.tasks import _run_as_task

errors = [OSError("flaky mount"), None, GdfmError("bad log"), None]

def stage():
    if error := errors.pop(0):
        raise error

@flow
def twice():
    _run_as_task("stage", stage, True)
    _run_as_task("stage", stage, True)

print(twice(return_state=True).name, len(errors))
settings = {SMALL_NETWORK!r}
with LocalCluster(n_workers=1, processes=False, dashboard_address="127.0.0.1:0") as dask:
    options = dict(until="3d", settings=settings, cluster=dask.scheduler_address)
    print(flows.refresh("shop", "raw", "run", "models", **options)["version"])
print(*flows.compare("shop", "both", "vanilla", seeds=1, references=False, settings=settings))
"""
    # A step is tried again after a disk error, but not after bad input.
    assert (
        subprocess.run([sys.executable, "-c", script], **shell).stdout == "Failed 1\n1\nvanilla\n"
    )
    assert call_api(port, "task_runs/count", {"task_runs": {"name": {"like_": "shard-"}}}) > 3
    assert "vanilla" in artifact(port, "comparison")
    assert "Appended" in artifact(port, "shop-refresh-dataset")
    assert "Log loss" in artifact(port, "shop-refresh-metrics")
    assert "Early conversions" in artifact(port, "shop-refresh-calibration")
