"""Guesses the columns with what a conversion is worth, what a click cost and what is refunded."""

import polars as pl

from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.behaviours import are_conversions
from gdfm.pipelines.draft_spec.draft import Draft, inline
from gdfm.pipelines.draft_spec.names import has_word, named, ranked
from gdfm.pipelines.draft_spec.roles import Roles
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.trial import Trial
from gdfm.pipelines.ingest.numbers import currencies_in, to_numbers
from gdfm.pipelines.ingest.values import cleaned

_WORTH = (
    rf"({names.BUYS}|basket|cart).*(revenue|amount|value|total)|revenue|gmv|turnover",
    "^(deal|opportunity|closed?|contract|won)(value|amount|size)|^amount$",
    "amount|^(grand)?total|^value|^payout|^commission",
    "^(mrr|arr|acv|tcv)(usd|eur|gbp)?$",
    "price$",
)
_NOT_WORTH = (
    r"refund|tax|vat$|shipping|discount|quantity|qty|ltv|lifetime|cost|bid|budget|currency|params"
    r"|items$|count$|days|times?$|expected|weighted|forecast|projected|declared"
    r"|(annual|monthly|company)revenue|income"
)
_ONE_CURRENCY = "usd|eur|gbp"
_COST, _NOT_COST = "cost|cpc|spend|spent", "max|avg|average|shipping|goods|unit|product|item|time"
_MANY_ZEROS = 0.05
_PROBE = 200


def guess_money(roles: Roles, samples: list[Sample], trial: Trial, draft: Draft) -> None:
    clicks, log = samples[0], samples[-1]
    is_sale = _are_sales(log, trial, draft)
    value, amounts = _value(log, is_sale, roles.has_stages, draft)
    costs = [name for name in clicks.names if "cost" not in draft.given and has_word(name, _COST)]
    costs = [name for name in costs if not has_word(name, f"{_NOT_COST}|{names.BEFOREHAND}")]
    rows = trial.clicks["input_row"]
    cost = next((n for n in costs if _any_above_0(clicks, n, clicks[n].gather(rows), draft)), None)
    if value or cost:
        draft.gap()
    if value:
        _set_value(log, value, amounts, is_sale, draft)
    if cost and has_word(cost, "micros?|cents"):
        draft.check(f"To use {cost}, first bring it to the unit of the value, under `columns`:")
        draft.offer(f"cost: {inline(cost)}")
    elif cost:
        draft.set("cost", cost, "Guessed: what the click cost, in the currency of any value.")


def as_amounts(name: str, cells: pl.Series, log: Sample, draft: Draft) -> pl.Series | None:
    """Return the numbers, or None unless nearly all cells are. This may set `decimal`."""
    values = cleaned(cells)
    plain = values.cast(pl.Float64, strict=False)
    is_plain = plain.count() == values.count() and plain.is_finite().all()
    if is_plain and log.table.dialect.separator != ";" and draft.values.get("decimal") != ",":
        return plain
    probe = values.drop_nulls().head(_PROBE)
    if max(to_numbers(probe, mark, "", name).count() for mark in ".,") < 0.9 * len(probe):
        return None
    readings = {mark: to_numbers(values, mark, "", name) for mark in ".,"}
    most = max(numbers.count() for numbers in readings.values())
    if most < 0.999 * values.count():
        return None
    marks = [mark for mark, numbers in readings.items() if numbers.count() == most]
    has_commas = log.table.dialect.separator == ";" or values.str.contains(",", literal=True).any()
    if len(marks) == 1 and has_commas and "decimal" not in draft.values:
        draft.set("decimal", marks[0], f"Guessed from {name}.")
    return readings[marks[0]]


def _are_sales(log: Sample, trial: Trial, draft: Draft) -> pl.Series:
    if behaviour := draft.behaviour:
        return are_conversions(log, behaviour, draft)
    if draft.values["shape"] == "joined":
        return pl.repeat(True, len(log.cells), eager=True)
    sold = trial.clicks.drop_nulls("delay_s")["input_row"]
    return pl.int_range(len(log.cells), eager=True).is_in(sold.cast(pl.Int64).implode())


def _value(
    log: Sample, is_sale: pl.Series, has_stages: bool, draft: Draft
) -> tuple[str | None, pl.Series]:
    if "value" in draft.given:
        name = log.find(draft.given["value"])
        amounts = as_amounts(name, log[name].filter(is_sale), log, draft) if name else None
        return name, pl.Series(dtype=pl.Float64) if amounts is None else amounts
    usable = [name for name in log.names if not has_word(name, f"{names.BEFOREHAND}|id")]
    converted = [name for name in usable if named([name], _ONE_CURRENCY)]
    unreadable: list[str] = []
    for name in ranked([*converted, *usable], *_WORTH, unless=_NOT_WORTH):
        amounts = as_amounts(name, log[name].filter(is_sale), log, draft)
        if amounts is None and log[name].filter(is_sale).str.contains("[1-9]").any():
            unreadable.append(name)
        if amounts is None or not (amounts > 0).any():
            continue
        # In a click's own row, a price that every click has says nothing of its order.
        others = log[name].filter(~is_sale)
        is_of_a_deal = has_stages and ("lost_time" in draft.values or not named([name], "price$"))
        if draft.values["shape"] != "clicks" or is_of_a_deal or _are_mostly_blank(others):
            return name, amounts
    for name in unreadable[:1]:
        draft.gap()
        draft.check(
            f"Not all of {name} are numbers. Until it is the value, any refund is whole. Make it "
            "one under `columns`, with regexp_extract or try_cast, to use:"
        )
        draft.offer(f"value: {inline(name)}")
    return None, pl.Series()


def _set_value(
    log: Sample, name: str, amounts: pl.Series, is_sale: pl.Series, draft: Draft
) -> None:
    currency = None if named([name], _ONE_CURRENCY) else named(log.names, "currency(code)?$")
    varies = currency and cleaned(log[currency].filter(is_sale)).drop_nulls().n_unique() > 1
    if len(currencies_in(log[name])) > 1:
        currency, varies = "The currency", True
    if varies and "value" not in draft.given:
        draft.check(f"{currency} varies. Bring {name} to one currency under `columns`, to use:")
        draft.offer(f"value: {inline(name)}")
        return
    draft.set("value", name, "Guessed: what a conversion is worth. A blank is unknown.")
    zeros = int((amounts == 0).sum())
    blanks = [0] if zeros > _MANY_ZEROS * len(amounts) else []
    if (amounts == -1).any():
        blanks.append(-1)
    if blanks:
        count = f"{amounts.is_in(list(map(float, blanks))).sum():,} of {len(amounts):,}"
        note = f"Guessed: {count} conversions that were read have these, taken for unknown."
        draft.set("blank_values", blanks, note)
    if "refund" in draft.values or "refund_time" in draft.values:
        fitting = ranked(log.names, rf"({names.TAKEN_BACK}).*(amount|value|total)|amountrefund")
        in_its_currency = sorted(fitting, key=lambda other: other[-3:] != name[-3:])
        if back := next((n for n in in_its_currency if _any_above_0(log, n, log[n], draft)), None):
            draft.set("refund_value", back, "Guessed: the amount taken back. A blank is all of it.")


def _any_above_0(log: Sample, name: str, cells: pl.Series, draft: Draft) -> bool:
    amounts = as_amounts(name, cells, log, draft)
    return amounts is not None and bool((amounts.abs() > 0).any())


def _are_mostly_blank(cells: pl.Series) -> bool:
    filled = cleaned(cells).drop_nulls()
    return bool(filled.str.contains(r"^[^-]*[1-9]").sum() <= 0.1 * len(cells))
