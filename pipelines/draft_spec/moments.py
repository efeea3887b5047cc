"""Guesses what each of a log's time columns is the time of."""

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import DAY_S, EARLIEST_DATE_S
from gdfm.pipelines.draft_spec import names, outcomes
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.names import named, ranked
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.times import as_times
from gdfm.pipelines.ingest.values import cleaned

Times = dict[str, pl.Series]
"""Each time column, in seconds."""

_NOT_THE_CLICK = f"{names.CONVERTS}|{names.REPORTED}|post|after|updated"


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
    """The best filled first, and without mere dates where there are times of day."""
    fine = [name for name, seconds in times.items() if (seconds % DAY_S).n_unique() > 2]
    return sorted(fine or times, key=lambda name: -times[name].count())


def own_time(times: Times, hint: str) -> str:
    """The column that says when a row's own event happened."""
    filled = finest(well_filled(times))
    trusted = [name for name in filled if not named([name], names.DEVICE_CLOCK)] or filled
    return named(trusted, hint, "event|^t(ime|s)|derived", "", unless=_NOT_THE_CLICK) or filled[0]


def following(times: Times, when: str) -> list[str]:
    """The columns whose times mostly come after those of `when`, the best first."""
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
    """Sets `refund_time`, and returns its column, if there is one that only some sales have."""
    for name in [] if "refund" in draft.values else ranked(times, names.TAKEN_BACK):
        of_sales = times[name].filter(is_sale).count()
        if 0.9 * times[name].count() <= of_sales < is_sale.sum():
            draft.set("refund_time", name, "Guessed: when a conversion was taken back.")
            return [name]
    return []


def late_reports(log: Sample, times: Times, when: str, draft: Draft) -> list[str]:
    """Sets `reported_time` and `conversion_id`. Returns the former's column, if there is one."""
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
