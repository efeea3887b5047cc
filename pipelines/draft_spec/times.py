"""Guesses which columns are times, and what each is the time of."""

import re

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.quoting import identifier
from gdfm.data_contracts.support.times import DAY_S, EARLIEST_DATE_S, ISO, SPREADSHEET, UNIX_UNITS
from gdfm.pipelines.draft_spec import names, outcomes
from gdfm.pipelines.draft_spec.draft import Draft, question
from gdfm.pipelines.draft_spec.names import has_word, is_plan, named, ranked
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.ingest.times import fitting_formats, to_seconds
from gdfm.pipelines.ingest.values import only_where

_TIME_NAME = re.compile(r"(?i)time|date|stamp|(^|[\W_])(ts|at|t|ms|when)$|[a-z]At$")
_PAST_TENSE = re.compile(r"(?i)(clicked|bought|sold|converted|purchased|ordered|created)$")
_PLACEHOLDER = (
    r"^(-1|0)(\.0+)?$|^(0000-00-00|0001-01-01|1900-01-01|1970-01-01[ T]00:00|9999-12-31)|^-$"
)
_LIKE_A_TIME = r"^[0-9]{8}|[0-9][-/.:][0-9]+[-/.: ]|[A-Za-z]{3}[- ,]+[0-9]{2}|[0-9],? [0-9]{4}"
_DATE = r"^[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}$"
_TIME_OF_DAY = r"(?i)^[0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?( ?[ap]m)?$"
_FEW_ROWS = 0.01
_PROBE = 2_000
_YEARS_2000_TO_2040_S = (946_684_800, 2_208_988_800)

TIME_FIELDS = (
    *("click_time", "event_time", "conversion_time", "lost_time", "reported_time"),
    *("updated_time", "refund_time"),
)

Times = dict[str, pl.Series]
"""Each time column, in seconds."""

_NOT_THE_CLICK = f"{names.CONVERTS}|{names.REPORTED}|post|after|updated"


def formats_of_column(log: Sample, name: str, stated: str | None) -> list[str]:
    """Return the formats that fit some of a column's values, if it seems meant to hold times."""
    values = log.probe(name)
    values = real_times(log, name) if values.str.contains(_PLACEHOLDER).any() else values
    values = values.gather_every(1 + len(values) // _PROBE)
    if values.is_empty():
        return []
    if log.table.dialect.is_timestamp(name):
        return [ISO]
    is_named = stated or _TIME_NAME.search(name) or _PAST_TENSE.search(name)
    if not (is_named or values.str.contains(_LIKE_A_TIME).any()):
        return []
    is_stated = stated and "%" in stated and fits(values, stated)
    formats = [stated] if stated and is_stated else fitting_formats(values)
    return formats if formats and _is_meant(name, values, formats[0], stated) else []


def fits(values: pl.Series, time_format: str) -> bool:
    return 2 * to_seconds(values, time_format, "UTC").count() > len(values)


def _as_times(log: Sample, name: str, draft: Draft, *, is_stated: bool) -> pl.Series | None:
    """Return a column in seconds, or None if it does not hold times."""
    stated = draft.time_format(name)
    formats = formats_of_column(log, name, stated)
    if is_stated and not formats:
        values = real_times(log, name).head(_PROBE)
        formats = [stated] if stated and fits(values, stated) else fitting_formats(values)
        if values.is_empty():
            formats = [ISO]
        elif not formats:
            asked = f"{name} holds {values[0]!r}, which does not read as a time. How is it written?"
            raise question(asked, "time_format", [], example="%d/%m/%Y %H:%M")
    if not formats:
        return None
    text = log.clean(name)
    return to_seconds(
        only_where(text, ~text.str.contains(_PLACEHOLDER).fill_null(False)), formats[0], "UTC"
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


def placeholder_times(log: Sample, name: str) -> list[str]:
    values = log.filled(name)
    return values.filter(values.str.contains(_PLACEHOLDER)).unique().sort().to_list()[:10]


def real_times(log: Sample, name: str) -> pl.Series:
    return log.filled(name).filter(~log.filled(name).str.contains(_PLACEHOLDER))


def time_columns(log: Sample, draft: Draft) -> Times:
    delay = log.find(draft.values.get("conversion_delay")) or outcomes.delay_column(log)
    stated = {log.find(draft.values.get(field)) for field in TIME_FIELDS}
    found = {
        name: _as_times(log, name, draft, is_stated=name in stated)
        for name in log.names
        if name != delay or name in stated
    }
    times = {name: seconds for name, seconds in found.items() if seconds is not None}
    # Beside dates, a small number of seconds is a duration.
    dated = {name for name, seconds in times.items() if (seconds >= EARLIEST_DATE_S).any()}
    return {name: s for name, s in times.items() if name in dated | stated or not dated}


def no_time_error(log: Sample) -> GdfmError:
    if lists := [name for name in log.names if log.filled(name).str.contains(r"^\[\s*\{").any()]:
        return GdfmError(
            f"No column of {log.table.path} reads as a time. If the events are inside the list "
            f"{lists[0]!r}, write a spec that gives it as `unnest`: see docs/own-logs.md."
        )
    return GdfmError(
        f"No column of {log.table.path} reads as a time. Say how times are written, as in "
        "--time-format '%d/%m/%Y %H:%M' or --time-format seconds."
    )


def join_times_of_day(log: Sample, draft: Draft) -> None:
    """Join each column of times of day to the nearest column of dates that is filled like it."""

    def holds(name: str, pattern: str) -> bool:
        values = log.probe(name)
        return values.str.contains(pattern).sum() > (1 - _FEW_ROWS) * len(values)

    def are_filled_alike(day: str, clock: str) -> bool:
        differing = log.clean(day).is_null() != log.clean(clock).is_null()
        return differing.sum() <= _FEW_ROWS * len(log.filled(day))

    days = [name for name in log.names if holds(name, _DATE)]
    for clock in (name for name in log.names if days and holds(name, _TIME_OF_DAY)):
        place = log.names.index(clock)
        nearest = sorted(days, key=lambda day: abs(log.names.index(day) + 0.5 - place))
        if day := next((day for day in nearest if are_filled_alike(day, clock)), None):
            sql = f"concat_ws(' ', {identifier(day)}, {identifier(clock)})"
            draft.compute(day, sql, "Each date with its time of day.")
            draft.spent[clock] = f"it is the time of day of {day}"
            days.remove(day)


def finest(times: Times) -> list[str]:
    """Return the columns, the best filled first, without mere dates if any has times of day."""
    fine = [name for name, seconds in times.items() if (seconds % DAY_S).n_unique() > 2]
    return sorted(fine or times, key=lambda name: -times[name].count())


def own_time(times: Times, hint: str) -> str:
    """Return the column that says when a row's own event happened."""
    later = (*names.UPDATED, names.CLOSING, names.LATEST, names.LOST, names.WINS)
    own = {n: s for n, s in times.items() if not (is_plan(n) or named([n], *later))}
    candidates = well_filled(own if any(s.count() for s in own.values()) else times)
    filled = finest(candidates)
    trusted = [name for name in filled if not named([name], names.DEVICE_CLOCK)] or filled
    plain = named(trusted, hint, "event|^t(ime|s)|derived", unless=_NOT_THE_CLICK)
    for pattern in () if plain else (hint, *names.STARTS):
        if starts := ranked(
            candidates, pattern, unless=f"{names.BUYS}|{names.PAYS}|{names.REPORTED}"
        ):
            start = finest({name: times[name] for name in starts})[0]
            # A date stays the start, unless another column has its times of day.
            days = times[start] // DAY_S
            same_day = (n for n in trusted if (times[n] // DAY_S == days).sum() > 0.9 * len(days))
            return start if start in trusted else next(same_day, start)
    return plain or named(trusted, unless=_NOT_THE_CLICK) or filled[0]


def following(times: Times, when: str) -> list[str]:
    """Return the columns whose times mostly come after those of `when`, the best first."""

    def follows(seconds: pl.Series) -> bool:
        start_s = times[when]
        if (seconds % DAY_S == 0).all():  # a date may mean any time of its day
            start_s = start_s // DAY_S * DAY_S
        return (seconds > start_s).sum() > (seconds < start_s).sum()

    later = {name: seconds for name, seconds in times.items() if name != when and follows(seconds)}
    return list(dict.fromkeys([*(finest(later) if later else []), *later]))


def well_filled(times: Times) -> Times:
    most = max(seconds.count() for seconds in times.values())
    return {name: seconds for name, seconds in times.items() if seconds.count() >= 0.9 * most}


def refund_times(times: Times, is_sale: pl.Series, draft: Draft) -> None:
    """Set `refund_time`, if there is such a column that only some sales have."""
    for name in [] if "refund" in draft.values else ranked(times, names.TAKEN_BACK):
        of_sales = times[name].filter(is_sale).count()
        if 0.9 * times[name].count() <= of_sales < is_sale.sum():
            draft.set("refund_time", name, "Guessed: when a conversion was taken back.")
            return


def late_reports(log: Sample, times: Times, when: str, draft: Draft) -> None:
    """Set `reported_time` and `conversion_id`."""
    # One time for all rows is when the file was loaded, not when each became known.
    later = following(times, when) if when in times else []
    used = {log.find(draft.values.get(field)) for field in TIME_FIELDS}
    later = [name for name in later if name not in used]
    varying = [name for name in later if times[name].drop_nulls().n_unique() > 2]
    if reported := named(
        varying, names.REPORTED, unless=f"{names.DEVICE_CLOCK}|^({names.SYNC_TOOL})"
    ):
        note = "Guessed: when it became known, which drives the reveals."
        draft.set("reported_time", reported, note)
    repeat = named(log.names, names.CONVERSION_ID)
    if not repeat and (bare := named(log.names, "^(order|transaction|booking)$")):
        ids = log.filled(bare)  # it may also be a position, or a flag
        repeat = bare if ids.n_unique() > max(20, len(ids) / 2) else None
    if repeat:
        draft.set("conversion_id", repeat, "Guessed: reports that share it count once.")
