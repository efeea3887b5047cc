"""Guesses which columns are times, how they are written, and what each is the time of."""

import re

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import DAY_S, EARLIEST_DATE_S, ISO, SPREADSHEET, UNIX_UNITS
from gdfm.pipelines.draft_spec import names, outcomes
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.names import has_word, named, ranked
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

Times = dict[str, pl.Series]
"""Each time column, in seconds."""

_NOT_THE_CLICK = f"{names.CONVERTS}|{names.REPORTED}|post|after|updated"


def as_times(log: Sample, name: str, stated: str | None) -> pl.Series | None:
    """Return a column in seconds, or None if it does not hold times."""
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
    """Return whether numbers are times, by the column's name or by being likely dates."""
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


def time_columns(log: Sample, time_format: str | None) -> Times:
    delay = outcomes.delay_column(log)
    found = {name: as_times(log, name, time_format) for name in log.names if name != delay}
    times = {name: seconds for name, seconds in found.items() if seconds is not None}
    # Beside dates, a small number of seconds is a duration.
    dated = {name: s for name, s in times.items() if (s >= EARLIEST_DATE_S).any()}
    if not times:
        if lists := [
            name for name in log.names if log.filled(name).str.contains(r"^\[\s*\{").any()
        ]:
            raise GdfmError(
                f"No column of {log.table.path} reads as a time. If the events are inside the list "
                f"{lists[0]!r}, write a spec that gives it as `unnest`: see docs/own-logs.md."
            )
        raise GdfmError(
            f"No column of {log.table.path} reads as a time. Say how times are written, as in "
            "--time-format '%d/%m/%Y %H:%M' or --time-format seconds."
        )
    return dated or times


def finest(times: Times) -> list[str]:
    """Return the columns, the best filled first, without mere dates if any has times of day."""
    fine = [name for name, seconds in times.items() if (seconds % DAY_S).n_unique() > 2]
    return sorted(fine or times, key=lambda name: -times[name].count())


def own_time(times: Times, hint: str) -> str:
    """Return the column that says when a row's own event happened."""
    filled = finest(well_filled(times))
    trusted = [name for name in filled if not named([name], names.DEVICE_CLOCK)] or filled
    return named(trusted, hint, "event|^t(ime|s)|derived", "", unless=_NOT_THE_CLICK) or filled[0]


def following(times: Times, when: str) -> list[str]:
    """Return the columns whose times mostly come after those of `when`, the best first."""
    later = {
        name: seconds
        for name, seconds in times.items()
        if (seconds > times[when]).sum() > (seconds < times[when]).sum()
    }
    return list(dict.fromkeys([*(finest(later) if later else []), *later]))


def well_filled(times: Times) -> Times:
    most = max(seconds.count() for seconds in times.values())
    return {name: seconds for name, seconds in times.items() if seconds.count() >= 0.9 * most}


def refund_times(times: Times, is_sale: pl.Series, draft: Draft) -> list[str]:
    """Set `refund_time` and return its column, if there is one that only some sales have."""
    for name in [] if "refund" in draft.values else ranked(times, names.TAKEN_BACK):
        of_sales = times[name].filter(is_sale).count()
        if 0.9 * times[name].count() <= of_sales < is_sale.sum():
            draft.set("refund_time", name, "Guessed: when a conversion was taken back.")
            return [name]
    return []


def late_reports(log: Sample, times: Times, when: str, draft: Draft) -> list[str]:
    """Set `reported_time` and `conversion_id`, and return the former's column, if any."""
    # One time for all rows is when the file was loaded, not when each became known.
    later = following(times, when) if when in times else []
    varying = [name for name in later if times[name].drop_nulls().n_unique() > 2]
    if reported := named(varying, names.REPORTED, unless=names.DEVICE_CLOCK):
        note = "Guessed: when it became known, which drives the reveals."
        draft.set("reported_time", reported, note)
    repeat = named(log.names, names.CONVERSION_ID)
    if not repeat and (bare := named(log.names, "^(order|transaction|booking)$")):
        ids = cleaned(log[bare]).drop_nulls()  # it may also be a position, or a flag
        repeat = bare if ids.n_unique() > max(20, len(ids) / 2) else None
    if repeat:
        draft.set("conversion_id", repeat, "Guessed: reports that share it count once.")
    return [reported] if reported else []
