"""Runs a command's steps as Prefect tasks, each with its arguments and its result."""

import errno
import inspect
import re
from collections import deque
from dataclasses import is_dataclass
from functools import partial
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import set_parameters

_RETRY_DELAYS_S = [2.0, 10.0]
_REMEMBERED = 8
"""So many results are kept to see which later step takes them. Each may hold a model."""
_LASTING = (errno.EACCES, errno.EPERM, errno.EROFS)


class Value:
    """Prefect draws its graph by which result goes where, and would copy a bare one's insides."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def holds(self, argument: Any) -> bool:
        """As itself, as one of its parts, or as a part of the argument."""
        ours, its = _with_parts(self.content), _with_parts(argument)
        return id(argument) in ours or id(self.content) in its


class StepsAsTasks:
    def __init__(self) -> None:
        self._results: deque[Value] = deque(maxlen=_REMEMBERED)

    def __call__(self, name: str, call: "partial[Any]", may_retry: bool) -> Any:
        bound = inspect.signature(call.func).bind(*call.args, **call.keywords)
        bound.apply_defaults()
        arguments = bound.arguments
        values = {key: self._value_of(argument) for key, argument in arguments.items()}
        sources = [r for r in self._results if any(map(r.holds, arguments.values()))]

        def body(*given: Value, **by_name: Value) -> Value:
            contents = {key: value.content for key, value in by_name.items()}
            return Value(call.func(*(value.content for value in given), **contents))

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
    """A second try can outlast a flaky disk or mount. A bad log is as bad the next time."""
    import duckdb

    error = state.result(raise_on_failure=False)
    if isinstance(error, OSError | duckdb.IOException):
        return getattr(error, "errno", None) not in _LASTING
    # Polars passes some on inside errors of its own.
    return not isinstance(error, GdfmError) and bool(re.search(r"\(os error \d+\)", str(error)))
