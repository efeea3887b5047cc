"""Works out the spec of a report of totals from its fields."""

from gdfm.data_contracts.spec.fields import TotalsFields
from gdfm.data_contracts.spec.model import CONVERSION, COST, VALUE, RawColumn, Spec
from gdfm.data_contracts.spec.roles import (
    check_header,
    check_time_formats,
    computed_columns,
    time_column,
)
from gdfm.data_contracts.spec.values import FieldError
from gdfm.data_contracts.support.names import plain_name


def resolve_totals(fields: TotalsFields, name: str) -> Spec:
    columns = [time_column(fields, "period", fields.period)]
    if fields.reported_time:
        columns.append(time_column(fields, "reported_s", fields.reported_time))
    figures = {
        "conversions": fields.conversions,
        "clicks": fields.clicks,
        VALUE: fields.value,
        COST: fields.cost,
    }
    columns += [
        RawColumn(figure, "number", f"The report's {source}", source=source)
        for figure, source in figures.items()
        if source
    ]
    columns += [
        RawColumn(f"segment_{place}", "text", f"The report's {source}", source=source)
        for place, source in enumerate(fields.segments)
    ]
    seen = set()
    for column in columns:
        if plain_name(column.source) in seen or not plain_name(column.source):
            raise FieldError(repr(column.source), "is given twice, or is no column's name.")
        seen.add(plain_name(column.source))
    check_time_formats(fields, columns)
    check_header(fields, columns)
    return Spec(
        name=name,
        shape="totals",
        raw_columns=columns,
        revealing_times_s=[fields.label_window],
        time_zone=fields.time_zone,
        header=fields.header,
        decimal=fields.decimal or "",
        columns=computed_columns(fields),
        where=fields.where.strip(),
        has_value=bool(fields.value),
        has_cost=bool(fields.cost),
        actions=[CONVERSION],
        # The rest is about clicks.
        pretraining_s=0,
        stream_window_s=0,
        wait_s=0,
        ids=[],
        features=[],
    )


def segments_of(spec: Spec) -> list[str]:
    """List the segments' columns as the user's spec names them."""
    return [column.source for column in spec.raw_columns if column.kind == "text"]
