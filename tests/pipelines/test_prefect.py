"""The deployments, through a real server, worker and `prefect` command."""

import json
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from gdfm.pipelines._server import call_api, free_port

from helpers import ROOT

pytestmark = pytest.mark.slow


def runs_in(port, state):
    return call_api(port, "flow_runs/filter", {"flow_runs": {"state": {"type": {"any_": [state]}}}})


def test_deployments_take_raw_logs_to_models(criteo_log, taobao_log, tmp_path, shell_environment):
    port, real = free_port(), ROOT.parent / "shared" / "data" / "taobao_head.csv.gz"
    shell = {"cwd": tmp_path, "env": shell_environment, "text": True, "stdout": subprocess.PIPE}

    def deployment(name, *options):
        command = ["prefect", "deployment", "run", name, *options]
        return subprocess.run(command, **shell, stderr=subprocess.STDOUT, timeout=300)

    with subprocess.Popen(["gdfm", "up", "--port", str(port)], **shell) as up:
        try:
            assert up.stdout.readline().startswith("Ready")

            without_log = deployment("preprocess/preprocess-criteo", "--watch")
            assert without_log.returncode == 1
            assert "gdfm simulate criteo" in without_log.stdout
            [failed] = runs_in(port, "FAILED")
            assert "labs.criteo.com" in failed["state"]["message"]

            for dataset, log in (
                ("criteo", criteo_log),
                ("taobao", real if real.exists() else taobao_log),
            ):
                (tmp_path / "data" / "raw" / dataset).mkdir(parents=True)
                shutil.copy(log, tmp_path / "data" / "raw" / dataset)
                assert deployment(f"preprocess/preprocess-{dataset}").returncode == 0
                trained = deployment(f"train/train-{dataset}", "--watch")  # it waits its turn
                assert trained.returncode == 0, trained.stdout

                metrics = json.loads((tmp_path / f"runs/{dataset}-gdfm/metrics.json").read_text())
                assert metrics["method"] == "gdfm" and metrics["auc"] > 0.5
                assert f"{metrics['auc']:.4f}" in artifact(port, f"{dataset}-gdfm-metrics")
                assert "Kept as clicks" in artifact(port, f"{dataset}-dataset")
            options = [
                "-p",
                "methods=vanilla",
                "-p",
                "seeds=1",
                "-p",
                "references=false",
                "--watch",
            ]
            assert deployment("compare/compare-criteo", *options).returncode == 0
            assert "vanilla,0," in (tmp_path / "runs/criteo-comparison/results.csv").read_text()
            assert "vanilla" in artifact(port, "comparison")
            if real.exists():
                assert "59,764 clicks" in artifact(port, "taobao-dataset")
            tasks = {run["name"].split("-")[0] for run in call_api(port, "task_runs/filter", {})}
            assert {"stage", "check_contracts", "publish", "pretrain_model", "run_stream"} <= tasks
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


def test_a_step_is_tried_again_after_a_disk_error_but_not_after_bad_input(
    tmp_path, shell_environment
):
    script = """
from gdfm.data_contracts import GdfmError
from gdfm.pipelines._server import server_for_this_process

errors = [OSError("flaky mount"), None, GdfmError("bad log"), None]

def stage():
    if error := errors.pop(0):
        raise error

with server_for_this_process():
    from prefect import flow
    from gdfm.pipelines.flows import _as_task

    @flow
    def twice():
        _as_task(stage)()
        _as_task(stage)()

    print(twice(return_state=True).name, len(errors))
"""
    result = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=shell_environment,
        capture_output=True,
        text=True,
    )
    assert result.stdout == "Failed 1\n"
