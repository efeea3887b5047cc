"""Guesses which columns are times, and how they are written."""

import re

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import ISO, SPREADSHEET, UNIX_UNITS
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.names import has_word
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.ingest.times import fitting_formats, to_seconds
from gdfm.pipelines.ingest.values import cleaned

_TIME_NAME = re.compile(r"(?i)time|date|stamp|(^|[\W_])(ts|at|t|ms|when)$|[a-z]At$")
_PAST_TENSE = re.compile(r"(?i)(clicked|bought|sold|converted|purchased|ordered|created)$")
_PLACEHOLDER = (
    r"^(-1|0)(\.0+)?$|^(0000-00-00|0001-01-01|1900-01-01|1970-01-01[ T]00:00|9999-12-31)|^-$"
)
_PROBE = 2_000
_YEARS_2000_TO_2040_S = (946_684_800, 2_208_988_800)


def as_times(log: Sample, name: str, stated: str | None) -> pl.Series | None:
    """A column in seconds, if it holds times."""
    values = _real_times(log, name)
    values = values.gather_every(1 + len(values) // _PROBE)
    if values.is_empty():
        return None
    if log.table.dialect.is_timestamp(name):
        formats = [ISO]
    elif stated and "%" in stated and 2 * to_seconds(values, stated, "UTC").count() > len(values):
        formats = [stated]
    else:
        formats = fitting_formats(values)
    if not formats or not _is_meant(name, values, formats[0], stated):
        return None
    text = cleaned(log[name])
    return to_seconds(
        text.set(text.str.contains(_PLACEHOLDER).fill_null(False), None), formats[0], "UTC"
    )


def _is_meant(name: str, values: pl.Series, time_format: str, stated: str | None) -> bool:
    if time_format in UNIX_UNITS:
        return _counts_time(name, values, time_format, stated)
    if time_format == SPREADSHEET:  # a salary or a postcode may look like one
        return stated == SPREADSHEET or bool(_TIME_NAME.search(name) or _PAST_TENSE.search(name))
    is_compact = values.str.contains("^[0-9]+$").all()
    return not (is_compact and has_word(name, "id|number|no"))


def _counts_time(name: str, values: pl.Series, unit: str, stated: str | None) -> bool:
    """A number is a time only with a name that says so, or, without one, as a likely date."""
    seconds = to_seconds(values, unit, "UTC").drop_nulls()
    is_recent = seconds.is_between(*_YEARS_2000_TO_2040_S).sum() > 0.9 * len(values)
    if not _TIME_NAME.search(name):
        spread_s = float(seconds.to_numpy().std())
        return bool(is_recent and not re.search("(?i)id$", name) and 0 < spread_s < 10**7)
    # With a fraction, a small number is more likely a spreadsheet's count of days.
    is_whole = not values.str.contains(r"\.[0-9]*[1-9]").any()
    is_named = re.search("(?i)stamp|(click|conv).*time", name)
    return bool(is_recent or stated == "seconds" or (is_whole and is_named))


def guess_time_formats(
    columns: list[tuple[int, str]],
    samples: list[Sample],
    draft: Draft,
    stated: str | None,
    zone: str | None,
) -> None:
    fitting = {}
    for place, name in columns:
        values = _real_times(samples[place], name)
        if samples[place].table.dialect.is_timestamp(name) or values.is_empty():
            continue
        fits_stated = stated and 2 * to_seconds(values, stated, "UTC").count() > len(values)
        fitting[name] = [stated] if stated and fits_stated else fitting_formats(values)
        if not fitting[name]:
            raise GdfmError(
                f"{name} mixes ways of writing a time, such as {values[0]!r} and {values[-1]!r}. "
                "Save it in one."
            )
    if stated and fitting and [stated] not in fitting.values():
        name = next(iter(fitting))
        raise GdfmError(
            f"--time-format {stated!r} fits no column. {name} reads as {fitting[name][0]!r}."
        )
    fitting = {name: _without_needless_fractions(formats) for name, formats in fitting.items()}
    certain = [formats[0] for formats in fitting.values() if len(formats) == 1]
    chosen = {}
    for name, formats in fitting.items():
        # Columns of one log share their order of day and month.
        formats = [f for f in formats if f in certain] or formats
        if len(formats) > 1:
            example = next(_real_times(samples[p], n)[0] for p, n in columns if n == name)
            options = " or ".join(f"--time-format '{option}'" for option in formats)
            raise GdfmError(
                f"{name} holds dates such as {example!r}, and none of them shows which part is "
                f"the day and which the month.\nSay which it is: {options}."
            )
        chosen[name] = formats[0]

    draft.gap()
    usual = next(iter(chosen.values()), ISO)
    every = {name: chosen.get(name, usual) for _, name in columns}
    draft.set("time_format", usual if set(every.values()) == {usual} else every)
    placeholders = {
        value
        for place, name in columns[1:]
        for value in samples[place]
        .filled(name)
        .filter(_is_placeholder(samples[place], name))
        .unique()
    }
    if placeholders and draft.values["shape"] == "clicks" and "blank_times" not in draft.values:
        draft.set("blank_times", sorted(placeholders)[:10], "Guessed: these stand for no time.")
    note = (
        "" if zone else "Assumed. It is the zone of times that name none, and of the report's days."
    )
    draft.set("time_zone", zone or "UTC", note)


def _without_needless_fractions(formats: list[str]) -> list[str]:
    return [
        f for f in formats if f == f.removesuffix(".%f") or f.removesuffix(".%f") not in formats
    ]


def _is_placeholder(log: Sample, name: str) -> pl.Series:
    return log.filled(name).str.contains(_PLACEHOLDER)


def _real_times(log: Sample, name: str) -> pl.Series:
    return log.filled(name).filter(~_is_placeholder(log, name))
