"""Guesses the columns that say what became of a click: a delay, a flag, an order's status."""

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.quoting import literal
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.draft import Draft, inline
from gdfm.pipelines.draft_spec.names import has_word, named, ranked, sql_name
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.ingest.numbers import to_numbers
from gdfm.pipelines.ingest.values import cleaned

_UNITS = {
    "milliseconds": "ms|millis|milliseconds",
    "microseconds": "us|micros|microseconds",
    "seconds": "s|secs?|seconds",
    "minutes": "mins?|minutes",
    "hours": "h|hrs?|hours",
    "days": "d|days?",
}
_YES, _NO = ["1", "1.0", "true", "t", "yes", "y"], ["0", "0.0", "false", "f", "no", "n"]
FLAG_VALUES = _YES + _NO
_FLAG = rf"{names.CONVERTS}|book|^label$|^target$|^y$"
_STATUS = r"status|state$|approval|validation"
_VOID = (
    r"reject|cancel|declin|denied|void|fraud|invalid|fail|chargeback|revers|disapprov|refund|return"
)
_FEW_VALUES = 20
_SHORT_S = 100


def delay_column(log: Sample, until: str = rf"{names.CONVERTS}|book") -> str | None:
    fitting = [name for name in ranked(log.names, names.DELAY) if _numbers(log, name) is not None]
    return named(fitting, until, "^(delay|lag)")


def guess_delay(log: Sample, name: str, draft: Draft) -> pl.Series:
    """Set the delay's column and unit, and return whether each row has a conversion."""
    delays = _numbers(log, name)
    if delays is None:
        raise GdfmError(f"conversion_delay: {name} does not hold numbers.")
    draft.set("conversion_delay", name, "Guessed: the time from the click to its conversion.")
    unit = next((unit for unit, words in _UNITS.items() if has_word(name, words)), None)
    note = "From its name." if unit else "Assumed."
    if not unit and (delays < _SHORT_S).all():
        note += f" All delays are below {_SHORT_S}, so check whether they are hours or days."
    draft.set("delay_unit", unit or "seconds", note)
    has_converted = (delays >= 0).fill_null(False)
    if not delays.count():
        return has_converted
    usual, rows = delays.drop_nulls().alias("delay").value_counts(sort=True).row(0)
    if usual >= 0 and 2 * rows > len(delays):
        note = "Guessed: most rows have this delay, so it stands for no conversion."
        draft.set("blank_times", [f"{usual:.15g}"], note)
        has_converted &= delays != usual
    return has_converted


def is_flag(log: Sample, name: str) -> bool:
    values = set(log.few_values(name, len(FLAG_VALUES)))
    return bool(values & {*_YES}) and values <= {*FLAG_VALUES}


def is_yes(log: Sample, name: str) -> pl.Series:
    return log.clean(name).str.to_lowercase().is_in(_YES).fill_null(False)


def flag_columns(log: Sample) -> list[str]:
    return [name for name in ranked(log.names, _FLAG) if is_flag(log, name)]


def guess_flag(log: Sample, has_converted: pl.Series, draft: Draft) -> None:
    for name in flag_columns(log):
        is_flagged = is_yes(log, name)
        if 2 * (is_flagged & has_converted).sum() > (is_flagged | has_converted).sum():
            draft.set("converted", name, "Guessed: a flag to check the conversions against.")
            return


def point_at_status(log: Sample, is_conversion: pl.Series, draft: Draft) -> None:
    """Offer a line that leaves out rejected orders. Whether they count is for the user to say."""
    stated = f"{draft.given.get('where')} {draft.given.get('columns')}".lower()
    for name in (name for name in ranked(log.names, _STATUS) if name.lower() not in stated):
        values = cleaned(log[name].filter(is_conversion)).drop_nulls().str.to_lowercase()
        distinct = values.unique().sort().to_list()
        if len(distinct) > _FEW_VALUES or not (void := ranked(distinct, _VOID)):
            continue
        draft.gap()
        is_kept = " and ".join(
            f"lower({sql_name(name)}) is distinct from {literal(v)}" for v in void
        )
        field, entry = "where", inline(is_kept)
        if draft.values["shape"] == "clicks":  # the click stays, without its conversion
            when = draft.values.get("conversion_time") or draft.values["conversion_delay"]
            field, entry = "columns", inline({when: f"if({is_kept}, {sql_name(when)}, null)"})
        how = (
            f"add the next line to the `{field}` above"
            if field in draft.values
            else "remove the # from the next line"
        )
        draft.comment(
            f"Check {name}: {values.is_in(void).sum():,} of {is_conversion.sum():,} conversions "
            f"that were read are {' or '.join(void)}, and count like the others. "
            f"To leave them out, {how}."
        )
        draft.offer(f"{field}: {entry}")
        return


def _numbers(log: Sample, name: str) -> pl.Series | None:
    text = cleaned(log[name])
    numbers = to_numbers(text, ".", "", name).fill_null(to_numbers(text, ",", "", name))
    return numbers if numbers.count() > 0.99 * text.count() else None
