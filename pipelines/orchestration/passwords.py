"""Keeps database passwords from the Prefect server, which stores and shows all that it gets."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect import Flow
from pydantic import Field

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.passwords import split_passwords, without_password

_URL_WITH_PASSWORD: dict[str, Any] = {
    "type": "string",
    "pattern": "://[^/:]*:.*@|://.*[?&](ssl)?password=",
}
NO_PASSWORD = Field(
    json_schema_extra={
        "not": {
            "description": "a password: give the worker PGPASSWORD or ~/.pgpass instead",
            "anyOf": [_URL_WITH_PASSWORD, {"type": "array", "contains": _URL_WITH_PASSWORD}],
        }
    }
)
"""Only the server enforces this, before it stores a deployment or a deployment's run."""


class PasswordHidingFlow(Flow[..., Any]):
    """A flow that runs with its parameters as given, and reports them without their passwords."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        serialized = super().serialize_parameters(parameters)
        return {name: _without_passwords(value) for name, value in serialized.items()}

    def with_options(self, **options: Any) -> Flow[..., Any]:
        copy = super().with_options(**options)
        copy.__class__ = type(self)  # Prefect makes a plain Flow
        return copy


@contextmanager
def hiding_passwords() -> Iterator[None]:
    """Replace an error that quotes a password, since Prefect sends its message and traceback."""
    try:
        yield
    except Exception as error:
        shown = "".join(traceback.format_exception(error))
        if without_password(shown) == shown:
            raise
        if isinstance(error, GdfmError):
            raise GdfmError(without_password(str(error))) from None
        raise RuntimeError(without_password(shown)) from None


def _without_passwords(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_passwords(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_without_passwords(part) for part in value]
    return split_passwords(value)[0] if isinstance(value, str) else value


def _hide_in_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_password(record.getMessage()), None
    return True


# The last lists all the parameters when one of them has the wrong type.
for _logger in ("prefect.flow_runs", "prefect.task_runs", "prefect.flows"):
    logging.getLogger(_logger).addFilter(_hide_in_record)
