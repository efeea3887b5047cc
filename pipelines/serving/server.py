"""`gdfm serve`: uvicorn answers requests, while a thread loads new models and new history."""

import gc
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import uvicorn

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.serving.app import make_app
from gdfm.pipelines.serving.following import RETRY_S, FollowedModel

_LOOK_EVERY_S = 0.1
_FINISHING_S = 10
"""How long the requests under way may take, once it is told to stop."""


def serve(run: str, data: str | None, host: str, port: int, notify: Callable[[str], None]) -> None:
    """Answer requests until SIGINT or SIGTERM. `notify` gets the URL once the model is loaded."""
    with _listen(host, port) as listener:
        model = FollowedModel(run, data, "cpu", is_watched=True)
        torch.set_num_threads(1)  # requests have their own threads, and PyTorch's spin when idle
        config = uvicorn.Config(
            make_app(model),
            ws="none",
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=_FINISHING_S,
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again after it has stopped, which would end us with a failure.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, server.handle_exit)
        gc.collect()
        gc.freeze()  # or a request would now and then wait for a walk through all the libraries
        with _watching(model):
            name = f"[{host}]" if listener.family == socket.AF_INET6 else host
            notify(f"http://{name}:{listener.getsockname()[1]}")
            server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    if not host.strip():  # as from an unset variable, and it would mean every address
        raise GdfmError("--host is empty. Give an address, such as 127.0.0.1.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise GdfmError(
            f"Cannot listen on port {port} of {host}: {error}.\nGive another --port or --host."
        ) from error
    # Connections inherit it. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


@contextmanager
def _watching(model: FollowedModel) -> Iterator[None]:
    stopped = threading.Event()
    watcher = threading.Thread(target=_watch, args=(model, stopped), name="watcher")
    watcher.start()
    try:
        yield
    finally:
        stopped.set()
        watcher.join()


def _watch(model: FollowedModel, stopped: threading.Event) -> None:
    """Take up each new model and each change to its dataset. No failure ends the watch."""
    version, last_failure, retry_at = model.in_use.version, "", 0.0
    while not stopped.wait(_LOOK_EVERY_S):
        try:
            model.update()
            if model.in_use.version != version:
                version = model.in_use.version
                log.info("Now serving %s.", f"version {version}" if version else "a new model")
            if time.monotonic() >= retry_at:
                model.in_use.scorer.past.update()
                last_failure = ""
        except Exception as error:
            retry_at = time.monotonic() + RETRY_S
            if str(error) != last_failure:
                log.warning("What is in memory stays in use. %s", last_failure := str(error))
