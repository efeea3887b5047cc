"""Finds the heading of a log whose columns are fixed, and known by their place or a header."""

import re
from collections import Counter

from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.spec.model import DATASETS, RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.ingest.blocks import MAX_HEADING_LINES
from gdfm.pipelines.ingest.heading import Heading
from gdfm.pipelines.ingest.table import PADDING

_SEPARATORS = "\t,;| "
_SAMPLE_BYTES = 2**17
_VALUE = re.compile(r"-?[0-9]+(\.0+)?|[0-9a-f]{8}")


def find_fixed_heading(text: bytes, path: str, spec: Spec) -> Heading:
    lines = text.lstrip(b"\n")[:_SAMPLE_BYTES].decode(errors="replace").split("\n")
    rows = [line for line in lines if line.strip(_SEPARATORS + PADDING)]
    if not rows:
        raise GdfmError(f"{path} is empty. {_shape(spec)}")
    separator = _separator(rows, spec)
    if separator is None:
        raise GdfmError(_wrong_shape(rows, path, spec))

    columns, heading_lines = spec.raw_columns, len(text) - len(text.lstrip(b"\n"))
    for line in lines[:MAX_HEADING_LINES]:
        fields = [field.strip(PADDING) for field in line.rstrip(separator).split(separator)]
        if _is_data(fields, spec):
            break
        heading_lines += 1
        if len(fields) == len(columns):
            columns = _named_columns(fields, path, spec)
    names = [column.source for column in columns]
    return Heading(separator, names, len(names), heading_lines, has_header=False)


def _separator(rows: list[str], spec: Spec) -> str | None:
    """Return the separator that splits the most rows into this log's number of fields."""
    wanted = len(spec.raw_columns) - 1
    fits = {
        separator: sum(
            row.rstrip(separator + " ").count(separator) <= wanted <= row.count(separator)
            for row in rows
        )
        for separator in _SEPARATORS
    }
    best = max(fits, key=fits.__getitem__)  # on a tie a space loses, being last
    return best if fits[best] else None


def _is_data(fields: list[str], spec: Spec) -> bool:
    """Return whether a line is a row and no title. A damaged row counts, to be quarantined."""
    if fields == list(map(str, range(len(spec.raw_columns)))):  # the header that pandas makes up
        return False
    choices = {choice for column in spec.raw_columns for choice in column.choices}
    values = [bool(_VALUE.fullmatch(field)) or field in choices for field in fields]
    return values[0] or sum(values) >= 2


def _named_columns(header: list[str], path: str, spec: Spec) -> list[RawColumn]:
    """Follow a header that names every column. Never read by position against one that objects."""
    named = [_column_called(name, spec) for name in header]
    known = [column for column in named if column]
    if len({column.name for column in known}) == len(header):
        return known
    for name, column, in_place in zip(header, named, spec.raw_columns, strict=True):
        if column not in (None, in_place):
            raise GdfmError(
                f"{path}: the header has {name!r} where {in_place.name} belongs.\nPut the columns "
                f"in this order, or give them these names: "
                f"{', '.join(column.name for column in spec.raw_columns)}."
            )
    return spec.raw_columns


def _column_called(name: str, spec: Spec) -> RawColumn | None:
    name = re.sub(r"[\s-]+", "_", name.lower())
    exact = [column for column in spec.raw_columns if column.name == name]
    alike = [c for c in spec.raw_columns if c.header and re.search(c.header, name)]
    return next(iter(exact or alike), None) if exact or len(alike) == 1 else None


def _wrong_shape(rows: list[str], path: str, spec: Spec) -> str:
    widths = Counter(1 + max(row.count(mark) for mark in _SEPARATORS.strip(" ")) for row in rows)
    [(width, _)] = widths.most_common(1)
    message = f"{path} is not a {spec.name} log: its rows have {width} field(s). {_shape(spec)}"
    for other in DATASETS:
        if len(load_spec(other).raw_columns) == width:
            return f"{message}\nIt has the shape of a {other} log: try `gdfm preprocess {other}`."
    return f"{message}\nFor a log of your own, start with `gdfm init`."


def _shape(spec: Spec) -> str:
    return f"A {spec.name} log has {len(spec.raw_columns)} fields in each row."


def ends_early(heading: Heading, spec: Spec, text: bytes) -> bool:
    """Return whether the last hash or time is shorter than those above it, and so was cut off."""
    *others, last = (
        line.decode().split(heading.separator) for line in text.rsplit(b"\n", 200)[-200:]
    )
    [kind] = [column.kind for column in spec.raw_columns if column.source == heading.names[-1]]
    lengths = {len(row[-1]) for row in others if len(row) == heading.width and row[-1]}
    return kind in ("hash", "time") and len(lengths) == 1 and 0 < len(last[-1]) < min(lengths)
