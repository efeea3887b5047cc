"""The bodies of MLflow's scoring protocol: a request's rows, and their predictions."""

import codecs
import math
from collections.abc import Iterable
from typing import Any

import polars as pl
from pydantic_core import from_json

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.serving.inputs import ClickError

MOST_BYTES, MOST_ROWS = 16 * 2**20, 100_000
_MOST_DEPTH = 16
_RECORDS, _SPLIT = "dataframe_records", "dataframe_split"
_LARGEST_WHOLE = 10**308


class TooLargeError(GdfmError):
    """A request is past one of the limits."""


def read_rows(body: bytes) -> list[dict[str, Any]]:
    """Return a request's clicks. Other fields of the body, such as `params`, are ignored."""
    try:
        request = from_json(body.removeprefix(codecs.BOM_UTF8), cache_strings="keys")
    except ValueError as error:
        raise GdfmError(f"The body cannot be read as JSON in UTF-8: {error}.") from error
    if not isinstance(request, dict) or (_RECORDS in request) == (_SPLIT in request):
        raise GdfmError(
            f"The body must be an object with either {_RECORDS} or {_SPLIT}, as in "
            f'{{"{_RECORDS}": [{{"campaign": "spring"}}]}}.'
        )
    if _RECORDS in request:
        rows = _checked_list(request[_RECORDS], _RECORDS)
    else:
        rows = _from_split(request[_SPLIT])
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            raise ClickError(index, "it is not an object of fields and values")
        for name, value in row.items():
            if type(value) is not str and (fault := _fault_of(value, 0)):
                raise ClickError(index, f"{name[:100]} {fault}")
    return rows


def as_predictions(scores: pl.DataFrame, rows: int) -> list[dict[str, Any]]:
    """Return a record for each row. If a list was unnested, each score is a list by element."""
    if "index" in scores:
        by_row = scores.group_by(pl.col("index").cast(pl.Int64)).agg(pl.exclude("index"))
        every_row = pl.int_range(rows, eager=True).to_frame("index")
        scores = every_row.join(by_row, "index", "left", maintain_order="left").drop("index")
    return scores.to_dicts()


def _from_split(split: Any) -> list[dict[str, Any]]:
    columns = split.get("columns") if isinstance(split, dict) else None
    if not (isinstance(columns, list) and all(isinstance(name, str) for name in columns)):
        raise GdfmError(f"{_SPLIT} must be an object with `columns`, a list of names, and `data`.")
    if len(set(columns)) < len(columns):
        raise GdfmError(f"{_SPLIT} has two columns of one name. Rename or drop one.")
    data = _checked_list(split.get("data"), f"The data of {_SPLIT}")
    for index, values in enumerate(data):
        if not isinstance(values, list) or len(values) != len(columns):
            raise ClickError(index, f"it is not a list of {len(columns):,} values, like `columns`")
    return [dict(zip(columns, values, strict=True)) for values in data]


def _checked_list(rows: Any, name: str) -> list[Any]:
    if not isinstance(rows, list):
        raise GdfmError(f"{name} must be a list, with an entry for each click.")
    if len(rows) > MOST_ROWS:
        raise TooLargeError(
            f"The request has {len(rows):,} rows, and the limit is {MOST_ROWS:,}. Split it."
        )
    return rows


def _fault_of(value: Any, depth: int) -> str | None:
    """Say what is wrong with a value that the parser took, but that no click can have."""
    if isinstance(value, float):
        return None if math.isfinite(value) else "is not a finite number; send null for a blank"
    if isinstance(value, int):
        return None if abs(value) < _LARGEST_WHOLE else "is too large a number"
    if not isinstance(value, list | dict):
        return None
    if depth == _MOST_DEPTH:
        return f"is nested more than {_MOST_DEPTH} deep"
    inside: Iterable[Any] = value.values() if isinstance(value, dict) else value
    return next(filter(None, (_fault_of(inner, depth + 1) for inner in inside)), None)
