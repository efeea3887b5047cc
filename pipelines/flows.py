"""The Prefect flows. Each has its command's options as parameters, and its steps as tasks."""

from pathlib import Path
from typing import Any

from gdfm import pipelines, training
from gdfm.pipelines.options import Compare, Forecast, Preprocess, Refresh
from gdfm.pipelines.orchestration.tasks import flow_of, log_summary, publish_summary
from gdfm.pipelines.reports import summaries
from gdfm.training.evaluation.summary import describe_run
from gdfm.training.options import Train

__all__ = ["compare", "forecast", "preprocess", "refresh", "train"]


@flow_of(Preprocess)
def preprocess(**options: Any) -> dict[str, Any]:
    manifest = pipelines.preprocess(**options)
    summary = summaries.describe_dataset(manifest, Path(options["out"]))
    publish_summary(f"{manifest['spec']['name']}-dataset", summary)
    return manifest


@flow_of(Train, optional="out")
def train(data: str, out: str | None = None, **options: Any) -> dict[str, Any]:
    """By default the run goes to runs/<data's name>-<method>."""
    method = (options.get("method") or "gdfm").rpartition(":")[2]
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
    return {name: result[name] for name in ("open_days", "accuracy", "notes", "files")}


@flow_of(Refresh)
def refresh(**options: Any) -> dict[str, Any]:
    def show(topic: str, summary: str) -> None:
        publish_summary(f"{Path(options['data']).name}-refresh-{topic}", summary)

    result = pipelines.refresh(**options, _notify=show)
    log_summary(summaries.describe_publication(result, Path(options["models"])))
    return result
