"""A team's own server and worker, set up by the manual's commands from an installed wheel."""

import json
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml
from live_shop import SPEC, Shop
from postgres_server import PASSWORD, running_server

from gdfm.data_contracts.support.output import claim_output
from gdfm.pipelines.orchestration.server import call_api, free_port

from helpers import ROOT, rows, user_environment
from plain_log import SPEC as PLAIN_SPEC
from plain_log import clicks

pytestmark = pytest.mark.slow
PATIENCE_S = 300
MANUAL = (ROOT / "docs" / "prefect.md").read_text()


def documented(start):
    """Return the manual's block of code that starts with these words."""
    [block] = re.findall(rf"```\w+\n({re.escape(start)}.*?)```", MANUAL, re.DOTALL)
    return block


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return result


def install_wheel(folder):
    source, site = folder / "source", folder / "site"
    for package in ("api", "data_contracts", "pipelines", "sql", "training"):
        shutil.copytree(ROOT / package, source / package)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, *offline, "--target", site, source], check=True)
    shutil.rmtree(source)
    return site


@contextmanager
def terminal(command, folder, environment):
    folder.mkdir()
    with (folder / "terminal.log").open("w") as output:
        process = subprocess.Popen(
            ["bash", "-ec", command],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def webhook_receiver():
    """Yield its URL, and a queue of the texts that were posted to it."""
    texts = queue.Queue()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            texts.put(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", texts
        server.shutdown()


@dataclass
class Team:
    folder: Path
    port: int
    environment: dict
    alerts: queue.Queue

    @property
    def project(self):
        return self.folder / "our project"

    def run(self, *command, status=0):
        done = subprocess.run(
            command,
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_S,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def api(self, path, body=None):
        return call_api(self.port, path, body)

    def is_up(self):
        with suppress(OSError):
            return self.api("health")

    def start(self, deployment, **parameters):
        deployment_id = self.api(f"deployments/name/{deployment}")["id"]
        return self.api(f"deployments/{deployment_id}/create_flow_run", {"parameters": parameters})

    def outcome(self, run):
        def final_state():
            state = self.api(f"flow_runs/{run['id']}")["state"]
            return state["type"] not in ("SCHEDULED", "PENDING", "RUNNING") and state

        return wait_for(final_state)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("team"), free_port()
    environment = user_environment(folder) | {
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_SERVER_API_PORT": str(port),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_WORKER_QUERY_SECONDS": "0.5",
    }
    with ExitStack() as stack:
        stack.enter_context(terminal(documented("prefect server"), folder / "server", environment))
        url, alerts = stack.enter_context(webhook_receiver())
        environment |= {"PYTHONPATH": str(install_wheel(folder))}
        team = Team(folder, port, environment, alerts)
        (team.project / "data").mkdir(parents=True)
        wait_for(team.is_up)
        team.run("bash", "-ec", documented("cp "))
        # Or a test that runs at ten past the hour would get one more refresh.
        hourly = team.api("deployments/name/refresh/refresh-hourly")
        assert not hourly["paused"] and hourly["schedules"][0]["active"]
        team.api(f"deployments/{hourly['id']}/pause_deployment", {})
        of_worker = environment | {"PGPASSWORD": PASSWORD}
        stack.enter_context(terminal(documented("prefect worker"), folder / "worker", of_worker))
        alert = documented("from gdfm.pipelines.flows import alert_on_failure")
        team.run(sys.executable, "-c", re.sub('https://[^"]*', url, alert) * 2)
        Shop(team.project / "data").log(range(14))
        (team.project / "shop.yaml").write_text(yaml.safe_dump(SPEC))
        team.run("bash", "-ec", documented("prefect deployment run").splitlines()[0])
        yield team


def test_relative_paths_start_at_the_folder_of_the_deploy(team):
    assert rows(team.project / "data" / "live", "select count(*) from delays") == [(14 * 600,)]
    assert [path.name for path in (team.folder / "worker").iterdir()] == ["terminal.log"]
    assert team.api("deployments/count", {}) == 10


def test_a_refresh_that_fails_or_crashes_is_an_alert_and_a_skipped_one_is_none(team):
    busy = Shop(team.project / "busy")
    with claim_output(busy.models, "models"):
        skipped = team.start("refresh/refresh-hourly", models=str(busy.models))
        assert team.outcome(skipped)["name"] == "Skipped"

    failed = team.start("refresh/refresh-hourly", data='the "new" <shop> {{url}}')
    text = team.alerts.get(timeout=PATIENCE_S)
    assert text.startswith(f"refresh run {failed['name']} failed: ")
    assert 'the "new" <shop> {{url}} is not a prepared dataset' in text
    assert f"127.0.0.1:{team.port}/runs/flow-run/{failed['id']}" in text

    # The kernel does the same to a run that is out of memory.
    (team.project / "killed.py").write_text("import os\nos.kill(os.getpid(), 9)\n")
    crashed = team.start("refresh/refresh-hourly", method="killed.py:Method")
    text = team.alerts.get(timeout=PATIENCE_S)
    assert text.startswith(f"refresh run {crashed['name']} crashed: ") and "SIGKILL" in text
    assert team.alerts.empty() and team.api("automations/count", {}) == 1


@pytest.fixture
def database():
    with running_server() as server:
        yield server


def everything_stored(team):
    """Return the bytes of the server's database, its journal and its terminal, and the worker's."""
    files = (team.folder / "prefect-home").glob("prefect.db*")
    return b"".join(path.read_bytes() for path in [*files, *team.folder.glob("*/terminal.log")])


def test_a_database_password_never_reaches_the_server(team, database):
    table = f"{database.url()}#clicks"
    with database.cursor() as cursor:
        cursor.adbc_ingest("clicks", clicks().to_arrow())
    (team.project / "plain.yaml").write_text(yaml.safe_dump(PLAIN_SPEC))
    public = f"{database.url(password=None)}#clicks"
    by_parameter = public.replace("#", f"?password={PASSWORD}#")

    # The server refuses a run or a deployment with it, and the worker has it from PGPASSWORD.
    for raw in (table, ["data/incoming", table], by_parameter):
        with pytest.raises(ConnectionError, match="409"):
            team.start("append/append-live", raw=raw)
    prefect_file = (team.project / "prefect.yaml").read_text()
    (team.project / "bad.yaml").write_text(prefect_file.replace("data/incoming", f'"{table}"'))
    deploy = ["prefect", "deploy", "--name", "append-live", "--prefect-file", "bad.yaml"]
    assert "PGPASSWORD" in team.run(*deploy, status=1)
    deployed = team.start("preprocess/preprocess-criteo", dataset="plain.yaml", raw=public, out="a")

    script = f"""
from prefect import flow
from gdfm import pipelines
from gdfm.data_contracts.support.steps import step
from gdfm.pipelines import flows

url = {table!r}
parent = flow(lambda: flows.append("b", [{by_parameter!r}], until="latest"), name="parent")

@step(may_retry=False)
def careless(data, raw):
    raise ValueError(f"no driver for {{raw}}")

states = [
    flows.preprocess("plain.yaml", url, "b", return_state=True),
    parent(return_state=True),
    flows.append.with_options(name="theirs")("b", url + "_typo", return_state=True),
    flows.append("b", url, max_bad_share="much", return_state=True),
    flows.append(url, "b", return_state=True),
]
pipelines.append = lambda data, raw, **options: careless(data, raw)
states.append(flows.append("b", url, return_state=True))
print(*(state.name for state in states))
"""
    printed = team.run(sys.executable, "-c", script)
    assert "Completed Completed Failed Failed Failed Failed" in printed and PASSWORD not in printed
    assert team.outcome(deployed)["type"] == "COMPLETED"
    for data in ("a", "b"):
        assert rows(team.project / data, "select count(*) from delays") == [(1_500,)]

    # Events are written in batches, so wait for the last run's.
    last = {"filter": {"event": {"name": ["prefect.flow-run.Failed"]}}}
    wait_for(lambda: "no driver" in json.dumps(team.api("events/filter", last)))
    stored = everything_stored(team)
    assert f"no driver for {public}".encode() in stored
    assert PASSWORD.encode() not in stored
