"""`gdfm up` with an auth string, beside another's schedule, and after the power has gone."""

import base64
import json
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from urllib.request import Request, urlopen

import psutil
import pytest
import yaml
from live_shop import Shop

from gdfm.pipelines.orchestration.server import free_port

from helpers import ROOT, user_environment, write_lines

pytestmark = pytest.mark.slow
AUTH = "admin:secret"
STALLING = """
import pathlib, time
while pathlib.Path("stall").exists():
    time.sleep(0.2)
from gdfm.training.methods.sequential import Sequential
"""


def test_a_restart_after_a_hard_kill(tmp_path):
    shop, port = Shop(tmp_path).start(), free_port()
    ours = yaml.safe_load((ROOT / "prefect.yaml").read_text())
    [hourly] = [d for d in ours["deployments"] if d["name"] == "refresh-hourly"]
    hourly["parameters"] = {"data": "data", "raw": "incoming", "run": "run", "models": "models"}
    hourly["parameters"]["method"] = "stalling.py:Sequential"
    hourly["schedules"] = [{"cron": "0 0 29 2 *"}]
    hourly["concurrency_limit"] = {"limit": 1, "collision_strategy": "CANCEL_NEW"}  # as in 33ba00e
    # As in a copy of the file of f113666.
    folder = {"directory": "{{ $GDFM_WORKING_FOLDER }}"}
    ours |= {"build": None, "pull": [{"prefect.deployments.steps.set_working_directory": folder}]}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(ours | {"deployments": [hourly]}))
    (tmp_path / "stalling.py").write_text(STALLING)

    def api(path, body):
        basic = base64.b64encode(AUTH.encode()).decode()
        headers = {"Content-Type": "application/json", "Authorization": f"Basic {basic}"}
        url = f"http://127.0.0.1:{port}/api/{path}"
        with urlopen(Request(url, json.dumps(body).encode(), headers)) as response:
            return json.load(response)

    def run_until(*states):
        [its] = api("deployments/filter", {"deployments": {"name": {"any_": [hourly["name"]]}}})
        run = api(f"deployments/{its['id']}/create_flow_run", {})
        while run["state_type"] not in (*states, "FAILED", "CANCELLED", "CRASHED"):
            time.sleep(0.3)
            [run] = api("flow_runs/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}})
        return run["state_type"]

    @contextmanager
    def up():
        command = ["gdfm", "up", "--port", str(port), "--prefect-file", "mine.yaml"]
        environment = user_environment(tmp_path) | {"PREFECT_SERVER_API_AUTH_STRING": AUTH}
        with subprocess.Popen(
            command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE
        ) as its:
            try:
                assert its.stdout.readline().startswith(b"Ready")
                yield psutil.Process(its.pid)
            finally:
                its.send_signal(signal.SIGINT)

    stall = write_lines(tmp_path / "stall", [])
    with up() as process:
        theirs = {
            "name": "theirs",
            "flow_id": api("flows/", {"name": "theirs"})["id"],
            "parameters": {"data": "a table of theirs"},
            "schedules": [{"schedule": {"cron": "0 0 29 2 *"}}],
        }
        api("deployments/", theirs)
        assert run_until("RUNNING") == "RUNNING"
        everyone = [process, *process.children(recursive=True)]
        for one in everyone:
            with suppress(psutil.NoSuchProcess):
                one.kill()
        psutil.wait_procs(everyone, 5)

    stall.unlink()
    shop.log([14])
    with up():
        state = run_until("COMPLETED")
        paused = [d["name"] for d in api("deployments/filter", {}) if d["paused"]]
        assert (state, paused) == ("COMPLETED", [])
        running = {"flow_runs": {"state": {"type": {"any_": ["RUNNING"]}}}}
        assert api("flow_runs/count", running) == 0
    assert json.loads((shop.models / "published.json").read_text())["published"] == 2
