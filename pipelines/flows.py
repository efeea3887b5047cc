"""The Prefect flows: the command line's steps, each as a task."""

import functools
import logging
import os
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar

os.environ.setdefault("DO_NOT_TRACK", "1")  # Prefect reads it on import

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Failed

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.cli.comparing import DEFAULT_METHODS, describe_comparison
from gdfm.pipelines.cli.serving import describe_outcome, describe_step
from gdfm.pipelines.reports.summaries import describe_dataset
from gdfm.training.cli import describe_run

__all__ = ["compare", "preprocess", "refresh", "train"]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# These start afresh from their inputs, so a second try can outlast a flaky disk or mount.
# The others change what they were given, and a bad log is as bad the next time.
_REPEATABLE_STEPS = {
    "find_unread",
    "stage",
    "make_clicks",
    "match_actions",
    "fit_bins",
    "write_tables",
    "check_contracts",
    "pretrain_model",
    "prepare_method",
    "write_comparison",
}
_RETRY_DELAYS_S = [2.0, 10.0]


def _failing_plainly(
    body: Callable[_Arguments, _Result],
) -> Callable[_Arguments, _Result | State[Any]]:
    """An expected failure fails the run with its message, and no traceback."""

    @functools.wraps(body)
    def run(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result | State[Any]:
        try:
            return body(*args, **kwargs)
        except GdfmError as error:
            get_run_logger().error("%s", error)
            return Failed(message=str(error), data=error)

    return run


@flow(name="preprocess")
@_failing_plainly
def preprocess(
    dataset: str,
    raw: str | list[str],
    out: str,
    protocol: Literal["paper", "strict"] | None = None,
    until: int | str | None = None,
    hash_width: int = 1,
    memory_limit: str = "2GB",
    max_bad_share: float = 0.01,
    cluster: str | None = None,
) -> dict[str, Any]:
    """Turn raw logs into a validated, binned dataset. `dataset` is criteo, taobao or a spec."""
    from gdfm.pipelines.prepare.steps import preprocess as run_steps

    manifest = run_steps(
        dataset,
        raw,
        out,
        protocol=protocol,
        until=until,
        hash_width=hash_width,
        memory_limit=memory_limit,
        max_bad_share=max_bad_share,
        cluster=cluster,
        _step=_as_task,
    )
    _report(f"{manifest['spec']['name']}-dataset", describe_dataset(manifest, Path(out)))
    return manifest


@flow(name="train")
@_failing_plainly
def train(
    data: str,
    out: str | None = None,
    method: str | None = None,
    seed: int | None = None,
    preset: Literal["paper", "tuned"] | None = None,
    device: str = "auto",
    settings: dict[str, Any] | None = None,
    resume: bool = False,
) -> dict[str, Any]:
    """Train and score one method. By default the run goes to runs/<data's name>-<method>."""
    from gdfm.training.run import train as run_steps

    folder = Path(out or f"runs/{Path(data).name}-{(method or 'gdfm').rpartition(':')[2]}")
    metrics = run_steps(
        data,
        folder,
        method=method,
        seed=seed,
        preset=preset,
        device=device,
        settings=settings,
        resume=resume,
        _step=_as_task,
    )
    _report(f"{metrics['dataset']}-{metrics['method']}-metrics", describe_run(metrics, folder))
    return metrics


@flow(name="compare")
@_failing_plainly
def compare(
    data: str,
    out: str,
    methods: str = DEFAULT_METHODS,
    seeds: int = 3,
    references: bool = True,
    preset: Literal["paper", "tuned"] | None = None,
    device: str = "auto",
    settings: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Train methods over seeds, and write results.csv and index.html."""
    from gdfm.pipelines.reports.comparison.steps import compare as run_steps

    rows = run_steps(
        data,
        out,
        methods=methods,
        seeds=seeds,
        references=references,
        preset=preset,
        device=device,
        settings=settings,
        _step=_as_task,
    )
    _report("comparison", describe_comparison(rows, Path(out)))
    return {row["method"]: row for row in rows}


@flow(name="refresh")
@_failing_plainly
def refresh(
    data: str,
    raw: str | list[str],
    run: str,
    models: str,
    until: int | str = "latest",
    holdout: str | None = None,
    max_loss_increase: float = 0.01,
    max_miscalibration: float = 1.5,
    segments: list[str] | None = None,
    method: str | None = None,
    device: str = "auto",
    settings: dict[str, Any] | None = None,
    memory_limit: str = "2GB",
    max_bad_share: float = 0.01,
    cluster: str | None = None,
) -> dict[str, Any]:
    """Append, validate, train on, and publish the model unless it is worse than the last."""
    from gdfm.pipelines.serving.refresh import refresh as run_steps

    def notify(kind: str, content: dict[str, Any]) -> None:
        topic = {"manifest": "dataset", "comparison": "calibration"}.get(kind, kind)
        _report(
            f"{Path(data).name}-refresh-{topic}",
            describe_step(kind, content, Path(data), Path(run)),
        )

    result = run_steps(
        data,
        raw,
        run=run,
        models=models,
        until=until,
        holdout=holdout,
        max_loss_increase=max_loss_increase,
        max_miscalibration=max_miscalibration,
        segments=segments or (),
        method=method,
        device=device,
        settings=settings,
        memory_limit=memory_limit,
        max_bad_share=max_bad_share,
        cluster=cluster,
        _step=_as_task,
        _notify=notify,
    )
    get_run_logger().info("%s", describe_outcome(result, Path(models)))
    return result


def _as_task(step: Callable[_Arguments, _Result], /) -> Callable[_Arguments, _Result]:
    def run(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        log.setLevel(log.level or logging.INFO)  # progress bars, in the worker's terminal
        # Arguments and result stay in this closure, or Prefect would walk and copy each of them.
        results: list[_Result] = []
        is_repeatable = step.__name__ in _REPEATABLE_STEPS
        as_task = task(
            name=step.__name__,
            cache_policy=NO_CACHE,
            retries=len(_RETRY_DELAYS_S) if is_repeatable else 0,
            retry_delay_seconds=_RETRY_DELAYS_S,
            retry_condition_fn=_is_input_output_error,
        )
        as_task(lambda: results.append(step(*args, **kwargs)))()
        return results[-1]

    return run


def _is_input_output_error(task: object, task_run: object, state: State[Any]) -> bool:
    import duckdb

    return isinstance(state.result(raise_on_failure=False), OSError | duckdb.IOException)


def _report(key: str, summary: str) -> None:
    get_run_logger().info("%s", summary)
    # Indented, it is a code block, in which a path stays text.
    create_markdown_artifact(
        textwrap.indent(summary, "    "), key=re.sub("[^a-z0-9]+", "-", key.lower()).strip("-")
    )


def _drop_expected_tracebacks(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], GdfmError):
        record.exc_info = None
    return True


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_drop_expected_tracebacks)
