"""Reads a spec from YAML. docs/own-logs.md describes every field."""

import os
import re
from pathlib import Path

from gdfm.data_contracts.spec.clock import CLOCK_FIELDS, read_clock
from gdfm.data_contracts.spec.fields import Fields, parse_yaml
from gdfm.data_contracts.spec.model import DATASETS, Spec
from gdfm.data_contracts.spec.published import as_published
from gdfm.data_contracts.spec.roles import SHAPE_FIELDS, read_columns
from gdfm.data_contracts.support.errors import GdfmError

_BUILT_IN = Path(__file__).parents[1] / "specs"
_MAX_BYTES = 2**18


def load_spec(dataset: str | os.PathLike[str]) -> Spec:
    """Of `criteo`, `taobao` or a YAML file."""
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
    spec = parse_spec(path.read_bytes(), str(path))
    if spec.rules and _layout(spec) != _layout(load_spec(spec.rules)):
        raise GdfmError(
            f"{path}: published: the {spec.rules} rules need that log's own columns and actions. "
            "Remove this field to read another log."
        )
    return spec


def parse_spec(content: bytes, source: str) -> Spec:
    fields = parse_yaml(content, source)
    all_fields = ["name", "shape", "published", *CLOCK_FIELDS]
    fields.allow([*all_fields, *(key for keys in SHAPE_FIELDS.values() for key in keys)])
    shape = fields.choice("shape", list(SHAPE_FIELDS))
    for key in fields.names():
        if key not in (*all_fields, *SHAPE_FIELDS[shape]):
            shapes = " or ".join(name for name, keys in SHAPE_FIELDS.items() if key in keys)
            raise fields.error(key, f"belongs to the shape {shapes}, and this spec's is {shape}.")
    spec = Spec(name=_name(fields, source), **read_clock(fields), **read_columns(fields, shape))
    return as_published(spec, fields.section("published")) if "published" in fields else spec


def _name(fields: Fields, source: str) -> str:
    name = fields.text("name", Path(source).stem)
    if not re.fullmatch(r"[^\x00-\x1f]{1,100}", name):
        raise fields.error("name", "must be one line of at most 100 characters.")
    return name


def _layout(spec: Spec) -> object:
    return spec.raw_columns, spec.actions, spec.classes, spec.tie_break, set(spec.parameters)
