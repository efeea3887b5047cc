"""Runs shards on a Dask cluster whose workers see the output folder at the same path.

A shard's work and its input go through that folder, so the scheduler carries only their names. A
shard writes only files of its own, so Dask can run it again when its worker dies.
"""

import logging
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib.metadata import version
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

os.environ.setdefault("DO_NOT_TRACK", "1")  # Prefect reads it on import

import cloudpickle
from distributed import Future, KilledWorker
from distributed.client import ClosedClientError, FutureCancelledError
from distributed.comm import CommClosedError
from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.settings import get_current_settings
from prefect_dask import PrefectDaskClient

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import log

_CONNECT_S = 10
_WITHOUT_WORKERS_S = 120
_LOOK_EVERY_S = 2
_MUST_MATCH = ("gdfm", "duckdb", "polars", "pyarrow")  # rows are sharded by Polars' hash


class Cluster:
    def __init__(self, client: PrefectDaskClient, address: str, folder: Path) -> None:
        self._client, self._address, self._folder = client, address, folder
        self._in_flow = FlowRunContext.get() is not None

    def threads(self) -> int:
        """Of all the workers, once there is one."""
        if not self._client.nthreads():
            log.warning("The cluster at %s has no worker. Waiting for one.", self._address)
            try:
                self._client.wait_for_workers(1, _WITHOUT_WORKERS_S)
            except TimeoutError:
                raise GdfmError(
                    f"The cluster at {self._address} has had no worker for {_WITHOUT_WORKERS_S} s."
                    f"\nStart one with `dask worker {self._address}`, and run this again."
                ) from None
        return max(1, sum(self._client.nthreads().values()))

    def starter(self, work: Callable[[Any], Any]) -> Callable[[Any], Callable[[], Any]]:
        """A function that starts `work` on an item, and returns one that waits for the result."""
        work_file, versions = self._put(work), _versions()
        as_task = task(name="shard", cache_policy=NO_CACHE)(_run_shard)
        server, workers = get_current_settings().api.url or "", list(self._client.nthreads())
        run = as_task if self._in_flow and can_reach(server, workers) else _run_shard

        def start(item: Any) -> Callable[[], Any]:
            item_file = self._put(item)
            future = self._client.submit(run, work_file, item_file, versions, pure=False)
            return partial(self._result, future, item_file)

        return start

    def _put(self, content: object) -> str:
        path = self._folder / f"{uuid.uuid4().hex}.shard"
        with path.open("wb") as file:
            cloudpickle.dump(content, file)
        return str(path)

    def _result(self, future: Future, item_file: str) -> Any:
        while not future.done():
            try:
                future.exception(timeout=_LOOK_EVERY_S)
            except TimeoutError:
                self.threads()  # which gives up if the last worker has gone for good
        result = cloudpickle.loads(future.result())
        future.release()  # or Dask would run it again if its worker died later
        Path(item_file).unlink()
        return result


@contextmanager
def join_cluster(address: str, folder: Path) -> Iterator[Cluster]:
    try:
        client = PrefectDaskClient(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise GdfmError(
            f"No Dask scheduler answers at {address} ({error}).\n"
            "--cluster takes the address that `dask scheduler` prints, such as tcp://HOST:8786."
        ) from error
    with _quietly(), client:
        try:
            yield Cluster(client, address, folder)
        except KilledWorker as error:
            raise GdfmError(
                "One shard has stopped several workers in turn, most likely for want of memory.\n"
                "Give each worker more than --memory-limit, and one thread."
            ) from error
        except (ClosedClientError, CommClosedError, FutureCancelledError) as error:
            raise GdfmError(
                f"Lost the Dask scheduler at {address}. Nothing was changed: run this again."
            ) from error


@contextmanager
def _quietly() -> Iterator[None]:
    """Dask's client logs a traceback for each fault that we go on to name."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def can_reach(server: str, workers: list[str]) -> bool:
    """A task's worker calls the flow's server, and a loopback address would mean itself."""
    are_local = bool(workers) and all(map(_is_on_this_machine, workers))
    return are_local or not _is_on_this_machine(server)


def _is_on_this_machine(address: str) -> bool:
    url = urlsplit(address)
    try:
        return url.scheme == "inproc" or ip_address(url.hostname or "127.0.0.1").is_loopback
    except ValueError:
        return url.hostname == "localhost"


def _versions() -> str:
    return ", ".join(f"{name} {version(name)}" for name in _MUST_MATCH)


def _run_shard(work_file: str, item_file: str, versions: str) -> bytes:
    """The result is packed, or Dask and Prefect would each walk through it."""
    if versions != _versions():
        raise GdfmError(f"A worker has {_versions()}. Install the same there as here: {versions}.")
    if not Path(item_file).exists():
        raise GdfmError(
            f"A worker cannot see {Path(item_file).parent}.\n"
            "Put the dataset on storage that every worker has at the same path."
        )
    result = _work(work_file)(cloudpickle.loads(Path(item_file).read_bytes()))
    return bytes(cloudpickle.dumps(result))


@lru_cache(maxsize=1)
def _work(path: str) -> Any:
    return cloudpickle.loads(Path(path).read_bytes())
