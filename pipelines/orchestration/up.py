"""`gdfm up`: a Prefect server, a work pool, the deployments and a worker, until Ctrl-C."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from gdfm.data_contracts.store import is_dataset
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.passwords import without_password
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.orchestration.server import (
    CLIENT_AUTH,
    HOST,
    STATE_FOLDER,
    auth_settings,
    call_api,
    free_port,
    interrupted_by_signals,
    prefect_process,
    prefect_server,
    prefect_settings,
)

Api = Callable[..., Any]

_POOL = "gdfm"
_DEPLOYMENTS = Path(__file__).parents[1] / "prefect.yaml"
_CLIENT_FILE = Path("prefect.toml")
_CLIENT_FILE_HEADER = "# Written by `gdfm up`, which removes it again when it stops.\n"


def run_server_and_worker(port: int, prefect_file: Path | None) -> None:
    deployments = prefect_file or _DEPLOYMENTS
    if not deployments.is_file():
        raise GdfmError(f"{deployments} does not exist.")
    _check_has_no_password(deployments)
    port = free_port(port)
    environment = {
        "PREFECT_WORKER_QUERY_SECONDS": "2",
        # These let `prefect deployment run --watch` show a run's summary or its error.
        "PREFECT_SERVER_LOGS_STREAM_OUT_ENABLED": "true",
        "PREFECT_SERVER_LOGS_STREAM_PUBLISHING_ENABLED": "true",
        **os.environ,
        **prefect_settings(port),
        **auth_settings(),
        "GDFM_WORKING_FOLDER": str(Path.cwd()),  # users' copies of an earlier prefect.yaml name it
    }
    with interrupted_by_signals(), suppress(KeyboardInterrupt), ExitStack() as stack:
        log.info("Starting a Prefect server on %s:%s", HOST, port)
        server = stack.enter_context(prefect_server(port, environment))
        api = partial(call_api, port, auth=environment.get(CLIENT_AUTH))
        _close_interrupted_runs(api)  # of one that was killed
        log.info("Deploying %s", deployments.name)
        _run(["work-pool", "create", _POOL, "--type", "process", "--overwrite"], environment)
        _run(["--no-prompt", "deploy", "--all", "--prefect-file", str(deployments)], environment)
        _tend_deployments(api, deployments)
        stack.callback(_close_interrupted_runs, api)
        # One run at a time, so that training which is queued after preprocessing waits for it.
        arguments = [
            "worker",
            "start",
            "--pool",
            _POOL,
            "--limit",
            "1",
            "--install-policy",
            "never",
        ]
        worker = stack.enter_context(prefect_process(arguments, environment, None))
        export = stack.enter_context(_client_file(environment["PREFECT_API_URL"]))
        if CLIENT_AUTH in environment.keys() - os.environ.keys():
            export += f"  export {CLIENT_AUTH}=...  # as the server's\n"
        print(
            f"Ready. Dashboard: http://{HOST}:{port}\nIn another terminal, in this folder:\n"
            f"{export}  prefect deployment run preprocess/preprocess-criteo --watch\n"
            "  prefect deployment run train/train-criteo --watch\n"
            "and likewise for taobao. Ctrl-C stops everything.",
            flush=True,
        )
        while server.poll() is None and worker.poll() is None:
            time.sleep(0.5)
        stopped = "worker" if server.poll() is None else f"server (see {STATE_FOLDER}/server.log)"
        raise GdfmError(f"The Prefect {stopped} stopped by itself.")
    log.info("Stopped the worker and the server.")


def _check_has_no_password(prefect_file: Path) -> None:
    """Refuse what the server would store, or would quote into our log as it refuses it."""
    for number, line in enumerate(prefect_file.read_text(errors="replace").splitlines(), 1):
        # A pull step's repository may have a token, which is Prefect's own affair.
        if "postgres" in line.lower() and without_password(line) != line:
            raise GdfmError(
                f"Line {number} of {prefect_file} has a database password, which Prefect would "
                "store and show. Take it out, and set PGPASSWORD or write ~/.pgpass."
            )


def _run(arguments: list[str], environment: dict[str, str]) -> None:
    log_file = STATE_FOLDER / "deploy.log"
    with prefect_process(arguments, environment, log_file) as process:
        if process.wait():
            raise GdfmError(f"`prefect {' '.join(arguments)}` failed. See {log_file}.")


def _tend_deployments(api: Api, prefect_file: Path) -> None:
    """Free the slots of the file's own deployments, and pause those that have no dataset yet."""
    listed = yaml.safe_load(prefect_file.read_bytes()).get("deployments") or []
    ours = {(entry.get("name"), entry.get("entrypoint")) for entry in listed}
    names = {"deployments": {"name": {"any_": [name for name, _ in ours if name]}}}
    for deployment in api("deployments/filter", names):
        entrypoint = deployment["entrypoint"] or ""
        if (deployment["name"], entrypoint) not in ours or "gdfm.pipelines" not in entrypoint:
            continue
        if limit := deployment.get("global_concurrency_limit"):
            # A slot's lease was in the killed server's memory, so nothing would give it back.
            api(f"v2/concurrency_limits/{limit['id']}", {"active_slots": 0}, method="PATCH")
        if deployment["schedules"] and (data := deployment["parameters"].get("data")):
            # Without its dataset, a scheduled run could only fail, every time.
            is_ready = is_dataset(Path(data).expanduser())
            change = "resume" if is_ready else "pause"
            api(f"deployments/{deployment['id']}/{change}_deployment", {})
            state = "runs on its schedule" if is_ready else f"is paused: {data} is no dataset yet"
            log.info("%s %s", deployment["name"], state)


def _close_interrupted_runs(api: Api) -> None:
    """Mark the runs that a stopping worker killed as crashed, or they would show as running."""
    unfinished = {
        "flow_runs": {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}},
        "work_pools": {"name": {"any_": [_POOL]}},
    }
    crashed = {"state": {"type": "CRASHED", "message": "`gdfm up` was stopped."}, "force": True}
    with suppress(OSError):  # the server may be what stopped
        for run in api("flow_runs/filter", unfinished):
            api(f"flow_runs/{run['id']}/set_state", crashed)


@contextmanager
def _client_file(api_url: str) -> Iterator[str]:
    """Point `prefect` commands in this folder at our server. Yield what a user must add, if any."""
    export = f"  export PREFECT_API_URL={api_url}\n"
    if _CLIENT_FILE.exists() and not _CLIENT_FILE.read_bytes().startswith(
        _CLIENT_FILE_HEADER.encode()
    ):
        yield export
        return
    _CLIENT_FILE.write_text(
        f'{_CLIENT_FILE_HEADER}api.url = "{api_url}"\nserver.analytics_enabled = false\n'
    )
    try:
        yield export if os.environ.get("PREFECT_API_URL", api_url) != api_url else ""
    finally:
        _CLIENT_FILE.unlink(missing_ok=True)
