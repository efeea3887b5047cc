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

from prefect import Flow, flow, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import State
from prefect.states import Cancelled, Failed

from gdfm.data_contracts.support.errors import BusyError, GdfmError
from gdfm.data_contracts.support.options import Option, options_of, set_parameters
from gdfm.data_contracts.support.progress import log
from gdfm.data_contracts.support.steps import running_steps_with
from gdfm.pipelines.orchestration.steps import StepsAsTasks

Body = Callable[..., dict[str, Any]]


def flow_of(
    declaration: type, optional: str = "", *, yields: bool = False
) -> Callable[[Body], Flow[..., Any]]:
    """A flow with the declared options as its parameters, of which one may be made `optional`.

    One that `yields` is skipped while another process is at work on its folders.
    """

    def decorate(body: Body) -> Flow[..., Any]:
        @functools.wraps(body)
        def run(*args: Any, **kwargs: Any) -> dict[str, Any] | State[Any]:
            log.setLevel(log.level or logging.INFO)  # progress bars, in the worker's terminal
            options = inspect.signature(run).bind(*args, **kwargs).arguments
            try:
                with running_steps_with(StepsAsTasks()):
                    return body(**options)
            except BusyError as error:
                if not yields:
                    return _failed(error)
                return Cancelled(message=str(error), name="Skipped", data=error)
            except GdfmError as error:
                return _failed(error)

        parameters = [_parameter(o, o.name == optional) for o in options_of(declaration)]
        set_parameters(run, parameters)
        return flow(name=body.__name__, description=declaration.__doc__)(run)

    return decorate


def _failed(error: GdfmError) -> State[Any]:
    """With its message, and no traceback."""
    get_run_logger().error("%s", error)
    return Failed(message=str(error), data=error)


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


def _drop_expected_tracebacks(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], GdfmError):
        record.exc_info = None
    return True


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_drop_expected_tracebacks)
