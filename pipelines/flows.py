"""The Prefect flows. Each has its command's options as parameters, and its steps as tasks."""

from functools import partial
from pathlib import Path
from typing import Any

# Its import parses source, which fails now and then on Python 3.11 once a flow's threads run.
import gdfm.data_contracts.spec.fields  # noqa: F401
from gdfm import pipelines, training
from gdfm.pipelines.options import Append, Compare, Forecast, Preprocess, Rebuild, Refresh
from gdfm.pipelines.orchestration.alerts import alert_on_failure
from gdfm.pipelines.orchestration.tasks import flow_of, log_summary, publish_summary
from gdfm.pipelines.reports import operations, summaries
from gdfm.training.evaluation.summary import describe_run
from gdfm.training.options import Train

__all__ = [
    "alert_on_failure",
    "append",
    "compare",
    "forecast",
    "preprocess",
    "rebuild",
    "refresh",
    "train",
]


@flow_of(Preprocess)
def preprocess(**options: Any) -> dict[str, Any]:
    manifest = pipelines.preprocess(**options)
    summary = summaries.describe_dataset(manifest, Path(options["out"]))
    publish_summary(f"{manifest['spec']['name']}-dataset", summary)
    return manifest


@flow_of(Append)
def append(**options: Any) -> dict[str, Any]:
    manifest, data = pipelines.append(**options), Path(options["data"])
    publish_summary(f"{data.name}-append", summaries.describe_append(manifest, data))
    return manifest


@flow_of(Train, optional="out")
def train(data: str, out: str | None = None, **options: Any) -> dict[str, Any]:
    """By default the run goes to runs/<data's name>-<method>."""
    from gdfm.training.run import default_method

    method = (options.get("method") or default_method(data)).rpartition(":")[2]
    folder = Path(out or f"runs/{Path(data).name}-{method}")
    metrics = training.train(data, folder, **options)
    summary = describe_run(metrics, folder)
    publish_summary(f"{metrics['dataset']}-{metrics['method']}-metrics", summary)
    return metrics


@flow_of(Compare)
def compare(**options: Any) -> dict[str, Any]:
    rows = pipelines.compare(**options)
    publish_summary("comparison", summaries.describe_comparison(rows, Path(options["out"])))
    return {row["method"]: row for row in rows}


@flow_of(Forecast)
def forecast(**options: Any) -> dict[str, Any]:
    """Its result leaves out the tables, which are in the files."""
    result = pipelines.forecast(**options)
    publish_summary(f"{Path(options['data']).name}-forecast", summaries.describe_forecast(result))
    return {
        name: result[name]
        for name in ("open_days", "accuracy", "feeds", "warnings", "notes", "files")
    }


@flow_of(Refresh, yields=True)
def refresh(**options: Any) -> dict[str, Any]:
    result = pipelines.refresh(**options, _notify=partial(_show, options["data"], "refresh"))
    log_summary(operations.describe_publication(result, Path(options["models"])))
    return result


@flow_of(Rebuild)
def rebuild(**options: Any) -> dict[str, Any]:
    result = pipelines.rebuild(**options, _notify=partial(_show, options["data"], "rebuild"))
    if options.get("models"):
        log_summary(operations.describe_publication(result, Path(options["models"])))
    return result


def _show(data: str, command: str, topic: str, summary: str) -> None:
    publish_summary(f"{Path(data).name}-{command}-{topic}", summary)
