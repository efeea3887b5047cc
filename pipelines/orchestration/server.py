"""Starts and stops Prefect's own processes, with their state under the working folder."""

import base64
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from gdfm.data_contracts.support.errors import GdfmError

HOST = "127.0.0.1"
STATE_FOLDER = Path(".gdfm")
PREFECT = [sys.executable, "-m", "prefect"]
CLIENT_AUTH, _SERVER_AUTH = "PREFECT_API_AUTH_STRING", "PREFECT_SERVER_API_AUTH_STRING"

_START_TIMEOUT_S = 180
_STOP_TIMEOUT_S = 15
_BUSY_WAITS_S = (0, 0.2, 1, 2, 4)
"""Before each try of a request. The server answers 503 while its SQLite file is locked."""


def prefect_settings(port: int) -> dict[str, str]:
    """Return the environment that points Prefect at our server and keeps it from phoning home."""
    return {
        "PREFECT_HOME": str((STATE_FOLDER / "prefect").resolve()),
        "PREFECT_API_URL": f"http://{HOST}:{port}/api",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "DO_NOT_TRACK": "1",
    }


def auth_settings() -> dict[str, str]:
    """Return the server's password, if it has one, for our own commands and the worker."""
    from prefect.settings import Settings

    secret = Settings().server.api.auth_string
    return dict.fromkeys((CLIENT_AUTH, _SERVER_AUTH), secret.get_secret_value()) if secret else {}


def free_port(wanted: int = 0) -> int:
    """Return `wanted` if it is free, or any free port for 0."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, wanted))
        except (OSError, OverflowError) as error:
            raise GdfmError(
                f"Port {wanted} cannot be used ({error}). If `gdfm up` is running already, use "
                "that one; otherwise choose another with --port."
            ) from error
        return int(probe.getsockname()[1])


@contextmanager
def prefect_process(
    arguments: list[str], environment: dict[str, str], log_file: Path | None
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a Prefect command, and on leaving stop it and whatever it started."""
    with log_file.open("wb") if log_file else nullcontext() as output:
        process = subprocess.Popen(
            [*PREFECT, *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output or sys.stderr,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C reaches only us, so the worker stops before its server
        )
    try:
        yield process
    finally:
        try:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(_STOP_TIMEOUT_S)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextmanager
def prefect_server(port: int, environment: dict[str, str]) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a server, and yield it once it answers."""
    Path(environment["PREFECT_HOME"]).mkdir(parents=True, exist_ok=True)
    log_file = STATE_FOLDER / "server.log"
    arguments = ["server", "start", "--host", HOST, "--port", str(port), "--analytics-off"]
    with prefect_process(arguments, environment, log_file) as server:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not _is_healthy(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise GdfmError(f"The Prefect server did not start. See {log_file}.")
            time.sleep(0.2)
        yield server


@contextmanager
def server_for_this_process() -> Iterator[None]:
    """Run a server for flows called here. Import Prefect only inside, to get its settings."""
    port = free_port()
    os.environ.update(prefect_settings(port), PREFECT_LOGGING_LEVEL="WARNING")
    if secret := os.environ.get(_SERVER_AUTH):
        os.environ[CLIENT_AUTH] = secret
    with interrupted_by_signals(), prefect_server(port, dict(os.environ)):
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogHandler

        try:
            yield
        finally:  # both send in the background, and would wait a minute for a stopped server
            APILogHandler().flush()
            EventsWorker.drain_all(timeout=_STOP_TIMEOUT_S)


@contextmanager
def interrupted_by_signals() -> Iterator[None]:
    """Treat `kill` and a closed terminal like Ctrl-C, so that no child is left behind."""
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {stop: signal.signal(stop, signal.default_int_handler) for stop in stops}
    try:
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)


def call_api(
    port: int,
    path: str,
    body: dict[str, Any] | None = None,
    *,
    method: str = "POST",
    auth: str | None = None,
) -> Any:
    """Send a GET, or `body`, to the server. Prefect's own client would take seconds to import."""
    headers = {"Content-Type": "application/json"}
    if auth:
        headers["Authorization"] = f"Basic {base64.b64encode(auth.encode()).decode()}"
    method, content = ("GET", None) if body is None else (method, json.dumps(body))
    for wait_s in _BUSY_WAITS_S:
        time.sleep(wait_s)
        with closing(HTTPConnection(HOST, port, timeout=10)) as connection:
            connection.request(method, f"/api/{path}", content, headers)
            response = connection.getresponse()
            answer = response.read()
        if response.status != HTTPStatus.SERVICE_UNAVAILABLE:
            break
    if response.status >= 400:
        raise ConnectionError(f"Prefect answered {response.status} to {path}")
    return json.loads(answer or "null")


def _is_healthy(port: int) -> bool:
    try:
        return bool(call_api(port, "health"))
    except OSError:
        return False
