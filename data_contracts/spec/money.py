"""Works out from a spec's fields the raw columns with amounts, and checks that they fit."""

from typing import Any

from gdfm.data_contracts.spec.fields import SpecFields
from gdfm.data_contracts.spec.model import COST, REFUND_TIME, REFUND_VALUE, VALUE, RawColumn
from gdfm.data_contracts.spec.values import FieldError


def resolve_money(fields: SpecFields) -> dict[str, Any]:
    """That part of `Spec`."""
    if _has_refund_rows(fields) and fields.refund_time:
        raise FieldError("refund_time", "takes the place of `refund`. Give only one.")
    if fields.refund_value and not has_refunds(fields):
        raise FieldError("refund_value", "needs `refund` or `refund_time`, which say when.")
    for name in ("refund_value", "blank_values"):
        if getattr(fields, name) and not fields.value:
            raise FieldError(name, "needs `value`, the column with what a conversion is worth.")
    return {
        "has_value": bool(fields.value),
        "has_cost": bool(fields.cost),
        "has_refunds": has_refunds(fields),
        "blank_values": fields.blank_values,
    }


def has_refunds(fields: SpecFields) -> bool:
    return _has_refund_rows(fields) or bool(fields.refund_time)


def cost_columns(fields: SpecFields) -> list[RawColumn]:
    return _amount(COST, "What the click cost", fields.cost)


def value_columns(fields: SpecFields) -> list[RawColumn]:
    """A refund's own row has its amount where a sale's has, unless the spec says otherwise."""
    refunded = fields.refund_value or (fields.value if _has_refund_rows(fields) else None)
    return [
        *_amount(VALUE, "What the conversion is worth", fields.value),
        *_amount(REFUND_VALUE, "The amount taken back", refunded),
    ]


def names_for_money(fields: SpecFields) -> set[str]:
    """Those that the dataset and its views then need. Without the field, a user's column may."""
    names = {VALUE, "value"} if fields.value else set()
    if fields.cost:
        names |= {COST, "cost"}
    if has_refunds(fields):
        names |= {REFUND_TIME, REFUND_VALUE, "net_label", "net_value"}
    return names


def _has_refund_rows(fields: SpecFields) -> bool:
    return bool(getattr(fields, "refund", None))


def _amount(name: str, meaning: str, source: str | None) -> list[RawColumn]:
    return [RawColumn(name, "number", meaning, True, source=source)] if source else []
