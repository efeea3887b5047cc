"""Makes a Prefect flow of a command, in which each step is a task."""

import errno
import inspect
import logging
import re
import textwrap
from collections import deque
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import partial, wraps
from typing import Annotated, Any, Literal

from prefect import Flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Cancelled, Failed

from gdfm.data_contracts.support.errors import BusyError, GdfmError
from gdfm.data_contracts.support.options import Option, options_of, set_parameters
from gdfm.data_contracts.support.passwords import without_password
from gdfm.data_contracts.support.progress import log
from gdfm.data_contracts.support.steps import running_steps_with
from gdfm.pipelines.orchestration.passwords import (
    NO_PASSWORD,
    PasswordHidingFlow,
    hiding_passwords,
)

Body = Callable[..., dict[str, Any]]

_RETRY_DELAYS_S = [2.0, 10.0]
_REMEMBERED = 8
"""So many results are kept to see which later step takes them. Each may hold a model."""
_LASTING = (errno.EACCES, errno.EPERM, errno.EROFS)


def flow_of(
    declaration: type, optional: str = "", *, yields: bool = False
) -> Callable[[Body], Flow[..., Any]]:
    """Return a decorator that makes a flow, with the declared options as its parameters.

    One of them may be made `optional`. A flow that `yields` is skipped while another process is at
    work on its folders.
    """

    def decorate(body: Body) -> Flow[..., Any]:
        @wraps(body)
        def run(*args: Any, **kwargs: Any) -> dict[str, Any] | State[Any]:
            log.setLevel(log.level or logging.INFO)  # progress bars, in the worker's terminal
            options = inspect.signature(run).bind(*args, **kwargs).arguments
            try:
                with hiding_passwords(), running_steps_with(StepsAsTasks()):
                    return body(**options)
            except BusyError as error:
                if not yields:
                    return _failed(error)
                return Cancelled(message=str(error), name="Skipped", data=error)
            except GdfmError as error:
                return _failed(error)

        parameters = [_parameter(o, o.name == optional) for o in options_of(declaration)]
        set_parameters(run, parameters)
        return PasswordHidingFlow(run, name=body.__name__, description=declaration.__doc__)

    return decorate


def _failed(error: GdfmError) -> State[Any]:
    """Log the error's message without a traceback, and return the failed state."""
    get_run_logger().error("%s", error)
    return Failed(message=str(error), data=error)


def log_summary(summary: str) -> None:
    get_run_logger().info("%s", summary)


def publish_summary(key: str, summary: str) -> None:
    """Write a summary to the run's log, and publish it as an artifact."""
    log_summary(summary)
    # Indented, it is a code block, in which a path stays text.
    create_markdown_artifact(
        textwrap.indent(without_password(summary), "    "),
        key=re.sub("[^a-z0-9]+", "-", key.lower()).strip("-"),
    )


def _parameter(option: Option, is_optional: bool) -> inspect.Parameter:
    annotation: Any = Literal[option.flag.choices] if option.flag.choices else option.plain_type
    default = None if is_optional else option.default
    return inspect.Parameter(
        option.name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=default,
        annotation=Annotated[annotation | None if default is None else annotation, NO_PASSWORD],
    )


def _drop_expected_tracebacks(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], GdfmError):
        record.exc_info = None
    return True


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_drop_expected_tracebacks)


class Value:
    """A step's argument or result, wrapped so that Prefect can trace it without copying it."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def holds(self, argument: Any) -> bool:
        """Return whether the argument is this result, one of its parts, or has it as a part."""
        own_parts, argument_parts = _with_parts(self.content), _with_parts(argument)
        return id(argument) in own_parts or id(self.content) in argument_parts


class StepsAsTasks:
    """Runs each step of a command as a Prefect task, with its arguments and its result."""

    def __init__(self) -> None:
        self._results: deque[Value] = deque(maxlen=_REMEMBERED)

    def __call__(self, name: str, call: "partial[Any]", may_retry: bool) -> Any:
        bound = inspect.signature(call.func).bind(*call.args, **call.keywords)
        bound.apply_defaults()
        arguments = bound.arguments
        values = {key: self._value_of(argument) for key, argument in arguments.items()}
        sources = [r for r in self._results if any(map(r.holds, arguments.values()))]

        def body(*given: Value, **by_name: Value) -> Value:
            named = dict(zip(values, given, strict=False)) | by_name
            with hiding_passwords():
                return Value(call.func(**{key: value.content for key, value in named.items()}))

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        set_parameters(body, [inspect.Parameter(key, kind, annotation=Value) for key in values])
        run = task(
            name=name,
            description=inspect.getdoc(call.func),
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(_RETRY_DELAYS_S) if may_retry else 0,
            retry_delay_seconds=_RETRY_DELAYS_S,
            retry_condition_fn=_is_input_output_error,
        )(body)
        # Each also follows the step before it, whose files it may read.
        earlier: list[Any] = [*sources, *list(self._results)[-1:]]
        self._results.append(result := run(**values, wait_for=earlier))  # type: ignore[call-overload]
        return result.content

    def _value_of(self, argument: Any) -> Value:
        made = (r for r in self._results if r.content is argument and _with_parts(argument))
        return next(made, Value(argument))


def _with_parts(value: Any) -> set[int]:
    parts = vars(value).values() if is_dataclass(value) else value if type(value) is tuple else ()
    plain = (type(None), int, float, str)
    return {id(part) for part in (value, *parts) if not isinstance(part, plain)}


def _is_input_output_error(task: object, task_run: object, state: State[Any]) -> bool:
    """Return whether a second try may help, as with a flaky disk but not with a bad log."""
    import duckdb

    error = state.result(raise_on_failure=False)
    if isinstance(error, OSError | duckdb.IOException):
        return getattr(error, "errno", None) not in _LASTING
    # Polars passes some on inside errors of its own.
    return not isinstance(error, GdfmError) and bool(re.search(r"\(os error \d+\)", str(error)))
