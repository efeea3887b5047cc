"""`gdfm up`: a Prefect server, a work pool, the deployments and a worker, until Ctrl-C."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gdfm.data_contracts.store import is_dataset
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.orchestration.server import (
    HOST,
    STATE_FOLDER,
    call_api,
    free_port,
    interrupted_by_signals,
    prefect_process,
    prefect_server,
    prefect_settings,
)

_POOL = "gdfm"
_DEPLOYMENTS = Path(__file__).parents[1] / "prefect.yaml"
_CLIENT_FILE = Path("prefect.toml")
_CLIENT_FILE_HEADER = "# Written by `gdfm up`, which removes it again when it stops.\n"


def run_server_and_worker(port: int, prefect_file: Path | None) -> None:
    deployments = prefect_file or _DEPLOYMENTS
    if not deployments.is_file():
        raise GdfmError(f"{deployments} does not exist.")
    port = free_port(port)
    environment = {
        "PREFECT_WORKER_QUERY_SECONDS": "2",
        # These let `prefect deployment run --watch` show a run's summary or its error.
        "PREFECT_SERVER_LOGS_STREAM_OUT_ENABLED": "true",
        "PREFECT_SERVER_LOGS_STREAM_PUBLISHING_ENABLED": "true",
        **os.environ,
        **prefect_settings(port),
        "GDFM_WORKING_FOLDER": str(Path.cwd()),
    }
    with interrupted_by_signals(), suppress(KeyboardInterrupt), ExitStack() as stack:
        log.info("Starting a Prefect server on %s:%s", HOST, port)
        server = stack.enter_context(prefect_server(port, environment))
        log.info("Deploying %s", deployments.name)
        _run(["work-pool", "create", _POOL, "--type", "process", "--overwrite"], environment)
        _run(["--no-prompt", "deploy", "--all", "--prefect-file", str(deployments)], environment)
        _pause_idle_schedules(port)
        stack.callback(_close_interrupted_runs, port)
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


def _run(arguments: list[str], environment: dict[str, str]) -> None:
    log_file = STATE_FOLDER / "deploy.log"
    with prefect_process(arguments, environment, log_file) as process:
        if process.wait():
            raise GdfmError(f"`prefect {' '.join(arguments)}` failed. See {log_file}.")


def _pause_idle_schedules(port: int) -> None:
    """Without its dataset, a scheduled run could only fail, every time."""
    for deployment in call_api(port, "deployments/filter", {}):
        data = deployment["parameters"].get("data")
        if deployment["schedules"] and data:
            is_ready = is_dataset(Path(data).expanduser())
            call_api(
                port,
                f"deployments/{deployment['id']}/{'resume' if is_ready else 'pause'}_deployment",
                {},
            )
            state = "runs on its schedule" if is_ready else f"is paused: {data} is no dataset yet"
            log.info("%s %s", deployment["name"], state)


def _close_interrupted_runs(port: int) -> None:
    """A stopping worker kills its runs, which would otherwise show as running for ever."""
    unfinished = {
        "flow_runs": {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}},
        "work_pools": {"name": {"any_": [_POOL]}},
    }
    crashed = {"state": {"type": "CRASHED", "message": "`gdfm up` was stopped."}, "force": True}
    with suppress(OSError):  # the server may be what stopped
        for run in call_api(port, "flow_runs/filter", unfinished):
            call_api(port, f"flow_runs/{run['id']}/set_state", crashed)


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
