"""Reads a spec from YAML. A fault is reported with its field, and with the remedy."""

import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gdfm.data_contracts.spec import fields
from gdfm.data_contracts.spec.clock import resolve_clock
from gdfm.data_contracts.spec.expectations import resolve_expectations
from gdfm.data_contracts.spec.model import DATASETS, Spec
from gdfm.data_contracts.spec.published import as_published
from gdfm.data_contracts.spec.roles import resolve_roles
from gdfm.data_contracts.spec.totals import resolve_totals
from gdfm.data_contracts.spec.values import FieldError, choose
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import suggestion

_BUILT_IN = Path(__file__).parents[1] / "specs"
_MAX_BYTES = 2**18
_SECTIONS: dict[object, type[fields.Section]] = {
    "features": fields.FeatureFields,
    "outcome": fields.OutcomeFields,
    "published": fields.PublishedFields,
}
_IN_ITS_PLACE = {
    "lost": " Give `lost_time` in its place. For a column of stages, compute that under `columns`, "
    "as in `lost_at: case when stage = 'Lost' then close_date end`.",
    "lost_time": " Give a loss a row of its own, and list its values in the `behaviour` column "
    "under `lost`.",
}


def load_spec(dataset: str | os.PathLike[str] | Mapping[str, Any]) -> Spec:
    """The spec of `criteo` or `taobao`, the one in a YAML file, or one with these fields."""
    if isinstance(dataset, Mapping):
        return _checked(
            _resolve(as_yaml_values({"name": "log", **dataset}), "The spec"), "The spec"
        )
    if isinstance(dataset, str) and dataset.lower() in DATASETS:
        return parse_spec((_BUILT_IN / f"{dataset.lower()}.yaml").read_bytes(), dataset)
    path = Path(dataset).expanduser()
    if not path.is_file():
        raise GdfmError(
            f"{str(dataset)!r} is not {', '.join(DATASETS)} or a spec file.\n"
            "`gdfm init RAW --out SPEC.yaml` drafts a spec for your own log."
        )
    if path.stat().st_size > _MAX_BYTES:
        raise GdfmError(f"{path} is too large to be a spec. The spec comes first, then the logs.")
    return _checked(parse_spec(path.read_bytes(), str(path)), str(path))


def as_yaml_values(value: Any) -> Any:
    """Return Python values as the spec's YAML reader gives them: text, lists and mappings."""
    if isinstance(value, Mapping):
        return {str(key): as_yaml_values(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_yaml_values, value))
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.0f}s"
    return "" if value is None else str(value)


def _checked(spec: Spec, source: str) -> Spec:
    if spec.rules and _layout(spec) != _layout(load_spec(spec.rules)):
        raise GdfmError(
            f"{source}: published: the {spec.rules} rules need that log's own columns and actions. "
            "Remove this field to read another log."
        )
    return spec


def parse_spec(content: bytes, source: str) -> Spec:
    return _resolve(_parse_yaml(content, source), source)


def _resolve(values: dict[str, Any], source: str) -> Spec:
    try:
        shape = choose(values.get("shape", ""), list(fields.SHAPES))
    except ValueError as error:
        raise GdfmError(f"{source}: shape: {error}") from None
    try:
        given = fields.SHAPES[shape].model_validate(values | {"shape": shape})
        name = given.name or Path(source).stem
        if len(name) > 100 or min(name, default="") < " ":
            raise FieldError("name", "must be one line of at most 100 characters.")
        if isinstance(given, fields.TotalsFields):
            return resolve_totals(given, name)
        spec = Spec(name=name, **resolve_clock(given), **resolve_roles(given))
        spec = replace(spec, expectations=resolve_expectations(given.expectations, spec))
        return as_published(spec, given.published) if given.published else spec
    except ValidationError as error:
        # A misspelled field also leaves one missing, so it is the better one to name.
        first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        field = ".".join(map(str, first["loc"]))
        raise GdfmError(f"{source}: {field}: {_explain(first, shape)}") from None
    except FieldError as error:
        raise GdfmError(f"{source}: {error}") from None


def _explain(fault: ErrorDetails, shape: str) -> str:
    outer, name = fault["loc"][0], str(fault["loc"][-1])
    is_nested = len(fault["loc"]) > 1
    own_fields = fields.SHAPES[shape].model_fields
    known = _SECTIONS[outer].model_fields if is_nested and outer in _SECTIONS else own_fields
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    if fault["type"] == "extra_forbidden":
        shapes = [other for other, model in fields.SHAPES.items() if name in model.model_fields]
        if shapes and shape == "totals":
            return "belongs to a log of clicks, and this spec's shape is totals. Remove it."
        if shapes and not is_nested:
            remedy = _IN_ITS_PLACE.get(name, "")
            return (
                f"belongs to the shape {' or '.join(shapes)}, and this spec's is {shape}.{remedy}"
            )
        hint = suggestion(name, known) or f" Choose from: {', '.join(known)}."
        return f"there is no such field.{hint}"
    if outer == "expectations" and fault["type"] in ("dict_type", "list_type"):
        return "must be a list, with items such as `- {type: TYPE, column: price}`."
    if fault["type"] in ("dict_type", "model_type"):
        [example] = own_fields[str(outer)].examples or [{"key": "value"}]
        return f"must hold indented lines such as `{yaml.safe_dump(example).strip()}`."
    if fault["type"] == "missing":
        needed = known[name].description or "a value"
        return f"is missing. Give {needed[0].lower()}{needed[1:]}."
    return "must be a single value, not a list or a section."


class _TextLoader(yaml.BaseLoader):
    """Every value stays text, so a column called `no` or `007` keeps its name."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen: set[str] = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"{key.value} is given twice", key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _parse_yaml(content: bytes, source: str) -> dict[str, Any]:
    try:
        values = yaml.load(content, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise GdfmError(
            f"{source}{line}: {error.problem}.\nIndent with spaces, and put quotes around a value "
            "that holds a colon or starts with a sign such as % or *."
        ) from None
    except (yaml.YAMLError, RecursionError):
        values = None
    if not isinstance(values, dict):
        raise GdfmError(
            f"{source} is not a spec, which is UTF-8 YAML with lines such as `shape: clicks`.\n"
            "The spec comes first, then the logs. `gdfm init RAW --out SPEC.yaml` drafts one."
        )
    return values


def _layout(spec: Spec) -> object:
    return spec.raw_columns, spec.actions, spec.classes, spec.tie_break, set(spec.parameters)
