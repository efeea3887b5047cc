"""The deployments, through a real server, worker and `prefect` command."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import duckdb
import polars as pl
import pytest

from gdfm.pipelines import preprocess, report
from gdfm.pipelines.orchestration.server import call_api, free_port

from helpers import ROOT, SMALL_NETWORK, real_slice, rows, user_environment
from own_logs import shop, tables, write_log, write_spec

pytestmark = pytest.mark.slow


def runs_in(port, state):
    return call_api(port, "flow_runs/filter", {"flow_runs": {"state": {"type": {"any_": [state]}}}})


@pytest.fixture(scope="module")
def prefect(tmp_path_factory):
    """`gdfm up` in a folder of its own."""
    folder, port = tmp_path_factory.mktemp("prefect"), free_port()
    shell = {
        "cwd": folder,
        "env": user_environment(folder),
        "text": True,
        "stdout": subprocess.PIPE,
    }

    def run(deployment, *options):
        command = ["prefect", "deployment", "run", deployment, *options]
        return subprocess.run(command, **shell, stderr=subprocess.STDOUT, timeout=900)

    with subprocess.Popen(["gdfm", "up", "--port", str(port)], **shell) as up:
        try:
            assert up.stdout.readline().startswith("Ready")
            yield SimpleNamespace(folder=folder, port=port, shell=shell, run=run)
        finally:
            up.send_signal(signal.SIGINT)
            status = up.wait(60)
    assert status == 0
    assert free_port(port) == port
    assert not (folder / "prefect.toml").exists()


def parameters(**values):
    texts = (f"{name}={v if isinstance(v, str) else json.dumps(v)}" for name, v in values.items())
    return [word for text in texts for word in ("-p", text)]


def test_the_schedule_is_paused_without_its_dataset_and_a_run_says_why(prefect):
    [hourly] = [d for d in call_api(prefect.port, "deployments/filter", {}) if d["schedules"]]
    assert (hourly["name"], hourly["paused"]) == ("refresh-hourly", True)
    assert hourly["schedules"][0]["schedule"]["cron"] == "10 * * * *"
    without_data = prefect.run("refresh/refresh-hourly", "--watch")
    assert without_data.returncode == 1
    assert "data/live is not a prepared dataset" in without_data.stdout
    [failed] = runs_in(prefect.port, "FAILED")
    assert "gdfm preprocess" in failed["state"]["message"]


@pytest.mark.parametrize("name", ["criteo", "taobao"])
def test_deployments_take_a_benchmark_log_to_a_model(name, prefect, request):
    real = ROOT.parent / "shared" / "data" / "taobao_head.csv.gz"
    is_real = name == "taobao" and real.exists()
    raw = prefect.folder / "data" / "raw" / name
    raw.mkdir(parents=True)
    shutil.copy(real if is_real else request.getfixturevalue(f"{name}_log"), raw)
    assert prefect.run(f"preprocess/preprocess-{name}").returncode == 0
    # It waits its turn.
    trained = prefect.run(f"train/train-{name}", *parameters(settings=SMALL_NETWORK), "--watch")
    assert trained.returncode == 0, trained.stdout

    metrics = json.loads((prefect.folder / f"runs/{name}-gdfm/metrics.json").read_text())
    assert metrics["method"] == "gdfm" and metrics["auc"] > 0.5
    assert f"{metrics['auc']:.4f}" in artifact(prefect.port, f"{name}-gdfm-metrics")
    assert ("59,764 clicks" if is_real else "clicks") in artifact(prefect.port, f"{name}-dataset")
    tasks = {run["name"].split("-")[0] for run in call_api(prefect.port, "task_runs/filter", {})}
    assert {"read_logs", "check_contracts", "publish", "pretrain_model", "run_stream"} <= tasks
    runs = {run["id"]: run for run in call_api(prefect.port, "task_runs/filter", {})}
    edges = {
        (runs[source["id"]]["name"].split("-")[0], argument, run["name"].split("-")[0])
        for run in runs.values()
        for argument, sources in run["task_inputs"].items()
        for source in sources
    }
    assert edges >= {
        ("check_contracts", "manifest", "publish"),
        ("pretrain_model", "model", "prepare_method"),
    }


def test_deployments_take_criteo_s_real_search_log_to_a_report_and_metrics(prefect):
    raw, data = real_slice("criteo_search.parquet"), prefect.folder / "search"
    spec = ROOT / "docs" / "examples" / "criteo_search.yaml"
    options = parameters(dataset=str(spec), raw=str(raw), out="search", force=True)
    assert prefect.run("preprocess/preprocess-criteo", *options).returncode == 0
    options = parameters(data="search", method="sequential", settings=SMALL_NETWORK)
    trained = prefect.run("train/train-criteo", *options, "--watch")
    assert trained.returncode == 0, trained.stdout

    summary = artifact(prefect.port, "criteo-search-dataset")
    assert "2,530,931 clicks" in summary and "255,865 conversions" in summary
    assert "1,091 row(s) are marked as converted" in summary and "given away" not in summary
    delays = pl.read_parquet(raw)["time_delay_for_conversion"]
    assert rows(data, "select count(*), count(delay_s), sum(delay_s) from delays") == [
        (len(delays), 255_865, delays.filter(delays.is_between(0, 14 * 86_400)).sum())
    ]
    assert "2,530,931 clicks" in report(data).read_text()
    metrics = json.loads((prefect.folder / "runs/search-sequential/metrics.json").read_text())
    assert metrics["scored_clicks"] > 1_000_000
    assert 0.75 < metrics["pooled"]["auc"] < 0.8 and 0.9 < metrics["calibration"] < 1.1


def test_deployments_take_weekly_deliveries_of_ga4_to_a_report_and_a_model(prefect):
    """Each delivery repeats the last three days of the one before."""
    raw, spec = real_slice("ga4_funnel.parquet"), ROOT / "docs" / "examples" / "ga4_funnel.yaml"
    log, data, weeks = pl.read_parquet(raw), prefect.folder / "ga4", prefect.folder / "weeks"
    day = (pl.col("event_timestamp") // 86_400_000_000).pipe(lambda days: days - days.min())
    weeks.mkdir()
    for week in range(14):
        delivery = log.filter(day.is_between(7 * week - 3, 7 * week + 6))
        delivery.write_parquet(weeks / f"week-{week}.parquet")
        if week:
            done = prefect.run(
                "append/append-live", *parameters(data="ga4", raw="weeks"), "--watch"
            )
        else:
            options = parameters(dataset=str(spec), raw="weeks", out="ga4")
            done = prefect.run("preprocess/preprocess-criteo", *options, "--watch")
        assert done.returncode == 0, done.stdout
    options = parameters(data="ga4", method="sequential", settings=SMALL_NETWORK)
    trained = prefect.run("train/train-criteo", *options, "--watch")
    assert trained.returncode == 0, trained.stdout
    metrics = json.loads((prefect.folder / "runs/ga4-sequential/metrics.json").read_text())
    assert metrics["scored_clicks"] > 150_000 and 0.8 < metrics["calibration"] < 1.25

    [(until,)] = rows(data, "select max(clicks_until_s) from loads")
    preprocess(spec, raw, prefect.folder / "ga4-once", until=until)
    for query in (
        "select click_time_s, label, conversion_delay_s, cart_delay_s, value from clicks",
        "select conversion_id, order_time_s, value, is_first, fate from orders",
    ):
        query += " order by all"
        assert rows(data, query) == rows(prefect.folder / "ga4-once", query)
    sessions = log.filter(pl.col("event_timestamp") // 10**6 <= until, event_name="session_start")
    assert f"{len(sessions):,} clicks" in report(data).read_text()

    query = (ROOT / "tests" / "ga4_money.sql").read_text()
    *orders, repeats = duckdb.execute(query, {"raw": str(raw)}).fetchall()
    assert sum(value for *_, value in [*orders, repeats]) == 179_147
    assert (
        rows(data, "select fate, count(*), sum(value) from orders group by 1 order by 1") == orders
    )
    assert rows(data, "select sum(value) from clicks") == [orders[0][2:]]


def artifact(port, key):
    return call_api(port, f"artifacts/{key}/latest")["data"]


def test_a_busy_port_is_named(tmp_path, gdfm):
    with socket.create_server(("127.0.0.1", 0)) as other:
        status, _, error = gdfm("up", "--port", other.getsockname()[1])
    assert status == 1
    assert "--port" in error


def test_a_password_in_the_prefect_file_is_refused_at_once(tmp_path, gdfm):
    url = "postgresql://ann:tr0ub4dor@127.0.0.1/shop#sales"
    mine = tmp_path / "mine.yaml"
    mine.write_text(f"deployments:\n  - schedules: [{{parameters: {{raw: '{url}'}}}}]\n")
    status, _, error = gdfm("up", "--prefect-file", mine, "--port", -1)
    assert status == 1 and "Line 2" in error and "PGPASSWORD" in error and "tr0ub4dor" not in error


def test_the_other_flows(prefect):
    """In one process, since a deployment spends most of its time starting."""
    port, folder, shell = prefect.port, prefect.folder, prefect.shell
    raw = write_log(folder / "raw", tables("events", *shop(seed=0)))
    preprocess(write_spec(folder / "shop.yaml", "events"), raw, folder / "shop", until="2d")
    script = f"""
from distributed import LocalCluster
from prefect import flow
from gdfm.data_contracts import GdfmError
from gdfm.pipelines import flows
from gdfm.data_contracts.support.output import claim_output
from pathlib import Path
import polars
from gdfm.pipelines.ingest import parquet
from functools import partial
from gdfm.pipelines.orchestration.tasks import StepsAsTasks

errors = [OSError("flaky mount"), None, GdfmError("bad log"), None]

def stage():
    if error := errors.pop(0):
        raise error

@flow
def twice():
    StepsAsTasks()("stage", partial(stage), True)
    StepsAsTasks()("stage", partial(stage), True)

print(twice(return_state=True).name, len(errors))
settings = {SMALL_NETWORK!r}
with LocalCluster(n_workers=1, processes=False, dashboard_address="127.0.0.1:0") as dask:
    options = dict(until="3d", settings=settings, cluster=dask.scheduler_address)
    print(flows.refresh("shop", "raw", "run", "models", **options)["version"])
print(*flows.compare("shop", "both", "vanilla", seeds=1, references=False, settings=settings))
flows.forecast("shop", "soon.csv", run="models")
polars.read_csv(next(Path("raw").iterdir()), n_rows=0).write_parquet("quiet.parquet")
flattened, faults = parquet.flattened, [OSError(5, "Input/output error")]

def flaky(*arguments):
    if faults:
        raise faults.pop()
    return flattened(*arguments)

parquet.flattened = flaky
flows.append("shop", ["raw", "quiet.parquet"], until="73h")
assert not faults
flows.rebuild("shop", "raw", run="run", models="models", max_loss_increase=9)
with claim_output(Path("models"), "models"):
    print(flows.refresh("shop", "raw", "run", "models", return_state=True).name)
"""
    # A step is tried again after a disk error, but not after bad input.
    assert (
        subprocess.run([sys.executable, "-c", script], **shell).stdout
        == "Failed 1\n1\nvanilla\nSkipped\n"
    )
    assert call_api(port, "task_runs/count", {"task_runs": {"name": {"like_": "shard-"}}}) > 3
    assert "soon.csv" in artifact(port, "shop-forecast") and (folder / "soon.html").exists()
    names = {its["name"] for its in call_api(port, "deployments/filter", {})}
    assert names >= {"append-live", "rebuild-live", "forecast-live"}
    assert "now has" in artifact(port, "shop-append")
    assert "Prepared" in artifact(port, "shop-rebuild-dataset")
    assert "vanilla" in artifact(port, "comparison")
    assert "Added" in artifact(port, "shop-refresh-dataset")
    assert "Log loss" in artifact(port, "shop-refresh-metrics")
    assert "Early conversions" in artifact(port, "shop-refresh-calibration")
