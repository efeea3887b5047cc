"""Makes a Prefect flow of a command, in which each step is a task."""

import functools
import inspect
import logging
import os
import re
import textwrap
from collections.abc import Callable
from typing import Any, Literal

os.environ.setdefault("DO_NOT_TRACK", "1")  # Prefect reads it on import

from prefect import Flow, flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Failed

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import Option, options_of, set_parameters
from gdfm.data_contracts.support.progress import log
from gdfm.data_contracts.support.steps import running_steps_with

_RETRY_DELAYS_S = [2.0, 10.0]

Body = Callable[..., dict[str, Any]]


def flow_of(declaration: type, optional: str = "") -> Callable[[Body], Flow[..., Any]]:
    """A flow with the declared options as its parameters, of which one may be made `optional`."""

    def decorate(body: Body) -> Flow[..., Any]:
        @functools.wraps(body)
        def run(*args: Any, **kwargs: Any) -> dict[str, Any] | State[Any]:
            log.setLevel(log.level or logging.INFO)  # progress bars, in the worker's terminal
            options = inspect.signature(run).bind(*args, **kwargs).arguments
            try:
                with running_steps_with(_run_as_task):
                    return body(**options)
            except GdfmError as error:  # it fails the run with its message, and no traceback
                get_run_logger().error("%s", error)
                return Failed(message=str(error), data=error)

        parameters = [_parameter(o, o.name == optional) for o in options_of(declaration)]
        set_parameters(run, parameters)
        return flow(name=body.__name__, description=declaration.__doc__)(run)

    return decorate


def log_summary(summary: str) -> None:
    get_run_logger().info("%s", summary)


def publish_summary(key: str, summary: str) -> None:
    """To the run's log, and as an artifact."""
    log_summary(summary)
    # Indented, it is a code block, in which a path stays text.
    create_markdown_artifact(
        textwrap.indent(summary, "    "), key=re.sub("[^a-z0-9]+", "-", key.lower()).strip("-")
    )


def _parameter(option: Option, is_optional: bool) -> inspect.Parameter:
    annotation: Any = Literal[option.flag.choices] if option.flag.choices else option.plain_type
    default = None if is_optional else option.default
    return inspect.Parameter(
        option.name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=default,
        annotation=annotation | None if default is None else annotation,
    )


def _run_as_task(name: str, call: Callable[[], Any], may_retry: bool) -> Any:
    # Arguments and result stay in this closure, or Prefect would walk and copy each of them.
    results = []
    as_task = task(
        name=name,
        cache_policy=NO_CACHE,
        retries=len(_RETRY_DELAYS_S) if may_retry else 0,
        retry_delay_seconds=_RETRY_DELAYS_S,
        retry_condition_fn=_is_input_output_error,
    )
    as_task(lambda: results.append(call()))()
    return results[-1]


def _is_input_output_error(task: object, task_run: object, state: State[Any]) -> bool:
    """A second try can outlast a flaky disk or mount. A bad log is as bad the next time."""
    import duckdb

    return isinstance(state.result(raise_on_failure=False), OSError | duckdb.IOException)


def _drop_expected_tracebacks(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], GdfmError):
        record.exc_info = None
    return True


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_drop_expected_tracebacks)
