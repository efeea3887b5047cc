"""A real Dask scheduler and two worker processes make the same files as this process alone."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from distributed import Client, LocalCluster

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.support.steps import running_steps_with
from gdfm.pipelines import append, preprocess
from gdfm.pipelines.engine import cluster as clustering
from gdfm.pipelines.engine import spill
from gdfm.pipelines.engine.cluster import can_reach
from gdfm.pipelines.ingest import blocks

from helpers import rows, stored_tables
from own_logs import shop, tables, write_log, write_spec

pytestmark = pytest.mark.slow


def scheduler():
    return LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with scheduler() as cluster, Client(cluster, set_as_default=False) as client:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        options = ["--no-nanny", "--no-dashboard", "--nthreads=1", "--host=127.0.0.1"]
        elsewhere = tmp_path_factory.mktemp("workers")
        workers = [
            subprocess.Popen([*command, *options, f"--name=w{n}"], cwd=elsewhere) for n in range(2)
        ]
        try:
            client.wait_for_workers(2, timeout=120)
            yield SimpleNamespace(
                address=cluster.scheduler_address, cluster=cluster, workers=workers
            )
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.fixture(autouse=True)
def in_several_shards(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CHARS", 2**17)
    monkeypatch.setattr(spill, "_SHARD_ROWS", 1_000)


def content(manifest):
    """All that does not follow from the version's random id or the clock."""
    same = ("complete_until", "bins", "inputs", "accounting", "summary", "warnings")
    stored = [sha for name, sha in manifest["file_sha256"].items() if "loads/" not in name]
    return [manifest[key] for key in same], stored


def test_criteo_from_the_command_line(criteo_log, criteo_data, dask, tmp_path, gdfm, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, *_ = gdfm("preprocess", "criteo", criteo_log, "--out=data", "--cluster", dask.address)
    assert status == 0
    assert stored_tables(Path("data")) == stored_tables(criteo_data)


def test_an_own_log_in_every_format_and_an_append(dask, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_PIECE_CHARS", 5_000)
    monkeypatch.setattr(blocks, "BLOCK_CHARS", 5_000)
    [clicks_file, sales_file] = sorted(write_log(tmp_path / "raw", tables("joined", *shop(seed=0))))
    sales, raw = pl.read_csv(sales_file, infer_schema=False), tmp_path / "raw"
    sales[:100].write_parquet(raw / "early.parquet")
    sales[100:].write_ndjson(raw / "late.jsonl")
    sales_file.unlink()
    assert clicks_file.stat().st_size > 15_000
    spec, made = write_spec(tmp_path / "shop.yaml", "joined"), []
    for data, cluster in ((tmp_path / "local", None), (tmp_path / "shared", dask.address)):
        preprocess(spec, raw, data, until="1d", cluster=cluster)
        made.append(content(append(data, [], until="2d", cluster=cluster)))
    assert made[0] == made[1]
    assert rows(
        tmp_path / "shared", "select max(click_time_s) - min(click_time_s) > 86400 from clicks"
    ) == [(True,)]


def test_a_worker_reports_a_file_that_it_cannot_read(criteo_log, dask, tmp_path):
    def damaging(name, call, may_retry):
        if name == "check_contracts":
            max(tmp_path.glob("data/.scratch/**/snapshots/*/*")).write_bytes(b"PAR1")
        return call()

    with running_steps_with(damaging), pytest.raises(GdfmError, match="opens as Parquet"):
        preprocess("criteo", criteo_log, tmp_path / "data", cluster=dask.address)


def test_a_worker_with_other_versions_is_refused(criteo_log, dask, tmp_path, monkeypatch):
    monkeypatch.setattr(clustering, "_MUST_MATCH", ("polars",))
    with pytest.raises(GdfmError, match="Install the same there"):
        preprocess("criteo", criteo_log, tmp_path / "data", cluster=dask.address)


def test_taobao_when_a_worker_is_killed_midway(taobao_log, dask, tmp_path):
    """The last to use the workers."""
    local = preprocess("taobao", taobao_log, tmp_path / "local")
    [victim] = [w for w in dask.cluster.scheduler.workers.values() if w.name == "w0"]
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(preprocess, "taobao", taobao_log, tmp_path / "data", cluster=dask.address)
        while not (victim.processing and any(tmp_path.glob("data/.scratch/*/clicks/*"))):
            assert not run.done(), run.result()
            time.sleep(0.002)
        dask.workers[0].kill()
        assert content(run.result()) == content(local)
    assert len(dask.cluster.scheduler.workers) == 1


def test_a_cluster_without_workers_or_scheduler_does_not_hang(criteo_log, tmp_path, monkeypatch):
    monkeypatch.setattr(clustering, "_WITHOUT_WORKERS_S", 0.2)
    monkeypatch.setattr(clustering, "_CONNECT_S", 1)
    with scheduler() as cluster, pytest.raises(GdfmError, match="has had no worker"):
        address = cluster.scheduler_address
        preprocess("criteo", criteo_log, tmp_path / "data", cluster=address)
    with pytest.raises(GdfmError, match="No Dask scheduler answers"):
        preprocess("criteo", criteo_log, tmp_path / "data", cluster=address)
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("worker", "server", "has_tasks"),
    [
        ("tcp://127.0.0.1:4000", "http://127.0.0.1:4200/api", True),
        ("tcp://192.0.2.7:4000", "http://127.0.0.1:4200/api", False),
        ("tcp://node7.example:4000", "http://localhost:4200/api", False),
        ("tcp://192.0.2.7:4000", "http://prefect.example/api", True),
    ],
)
def test_no_other_machine_is_sent_to_a_loopback_server(worker, server, has_tasks):
    """Only the addresses are compared, and none is called."""
    assert can_reach(server, [worker]) == has_tasks
