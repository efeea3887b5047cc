"""Guesses how a delay is written, and the flag that says which rows have converted."""

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.draft_spec import outcomes
from gdfm.pipelines.draft_spec.censoring import event_flags, unit_until_end
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.names import has_word, sql_name
from gdfm.pipelines.draft_spec.sample import Sample

_UNITS = {
    "milliseconds": "ms|millis|milliseconds",
    "microseconds": "us|micros|microseconds",
    "seconds": "s|secs?|seconds",
    "minutes": "mins?|minutes",
    "hours": "h|hrs?|hours",
    "days": "d|days?",
}
_SHORT_S = 100
_NEARLY_ALL = 0.95


def guess_delay(log: Sample, name: str, click_s: pl.Series, draft: Draft) -> pl.Series:
    """Set the delay's column and unit, and return whether each row has a conversion."""
    delays = outcomes.numbers_of(log, name)
    if delays is None:
        raise GdfmError(f"conversion_delay: {name} does not hold numbers.")
    draft.set("conversion_delay", name, "Guessed: the time from the click to its conversion.")
    has_converted = (delays >= 0).fill_null(False)
    flag = next(iter(event_flags(log, draft)), None)
    is_waiting = ~outcomes.is_yes(log, flag) if flag else pl.repeat(False, len(log), eager=True)
    waits = delays.filter(is_waiting)
    if not log.table.dialect.is_duration(name) or name in log.reading.columns:
        _set_unit(name, delays, unit_until_end(waits, click_s.filter(is_waiting)), draft)
    elif "delay_unit" in draft.values:
        draft.replace("delay_unit", "seconds", "A column of durations has its own unit.")
    usual, rows = delays.fill_null(-1).alias("delay").value_counts(sort=True).row(0)
    is_placeholder = usual >= 0 and 2 * rows > len(delays)
    if is_placeholder and not (flag and "converted" in draft.given):
        note = "Guessed: most rows have this delay, so it stands for no conversion."
        draft.set("blank_times", [f"{usual:.15g}"], note)
        has_converted &= (delays != usual).fill_null(False)
    elif flag and (waits >= 0).sum() > _NEARLY_ALL * len(waits):
        draft.set("converted", flag, "Guessed: without it, the delay is only the wait so far.")
        if log.clean(flag).has_nulls():
            draft.compute(flag, f"{sql_name(flag)} is true", "Guessed: a blank flag says no.")
        has_converted &= ~is_waiting
    return has_converted


def guess_flag(log: Sample, has_converted: pl.Series, draft: Draft) -> None:
    """Set a flag that agrees with the conversions. One that denies some would take them away."""
    for name in [] if "converted" in (*draft.given, *draft.values) else outcomes.flag_columns(log):
        is_flagged = outcomes.is_yes(log, name)
        if 2 * (is_flagged & has_converted).sum() <= (is_flagged | has_converted).sum():
            continue
        if denied := (has_converted & ~is_flagged & log.clean(name).is_not_null()).sum():
            draft.spent[name] = "it tells whether the click converted"
            draft.check(
                f"Check {name}: it says no for {denied:,} conversions that were read, which count "
                "like the others. To leave them out, give it as `converted`."
            )
        else:
            draft.set("converted", name, "Guessed: a flag to check the conversions against.")
        return


def _set_unit(name: str, delays: pl.Series, until_end: str | None, draft: Draft) -> None:
    by_name = next((unit for unit, words in _UNITS.items() if has_word(name, words)), None)
    if until_end:
        draft.set("delay_unit", until_end, "Guessed: in it, the open clicks all end at one time.")
    elif by_name:
        draft.set("delay_unit", by_name, "From its name.")
    else:
        draft.set("delay_unit", "seconds", "Assumed.")
        if "delay_unit" not in draft.given and (delays < _SHORT_S).all():
            draft.check(
                f"All delays are below {_SHORT_S}, so check whether they are hours or days, and "
                "give `delay_unit`."
            )
