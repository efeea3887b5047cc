"""Refuses a rebuild from only some of the logs, which would put less in the place of more."""

import polars as pl

from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import DAY_S, format_moment
from gdfm.pipelines.forecasting.recent import read_columns

_LEAST_SHARE, _FEW = 0.1, 20


def check_no_day_is_lost(live: Version, built: Version) -> None:
    """Days before the new spec's `start` or after its --until are left out on purpose."""
    spec, end_s = built.manifest.spec, built.manifest.complete_until
    has_own_start = spec.valid_from_s < built.manifest.parts[0].first_time_s - DAY_S
    first_s = spec.valid_from_s if has_own_start or built.manifest.lines("before_start") else 0
    end_s = end_s if built.manifest.lines("held_back") else live.manifest.complete_until
    days = _by_day(live, first_s, end_s).join(_by_day(built, first_s, end_s), "day_s", "left")
    for name, least in (("clicks", 1), ("conversions", _FEW)):
        before, now = pl.col(name), pl.col(f"{name}_right").fill_null(0)
        if len(lost := days.filter(before >= least, now < _LEAST_SHARE * before).sort("day_s")):
            day_s, had, has = lost.select("day_s", before, now).row(0)
            raise GdfmError(
                f"These logs lack most {name} of {len(lost):,} day(s) that {live.folder} has. "
                f"The day from {format_moment(day_s, spec.time_zone)} has {has:,} in place of "
                f"{had:,}.\nNothing was changed. Pass all the logs, or give --force."
            )


def _by_day(version: Version, first_s: int, last_s: int) -> pl.DataFrame:
    time_s, tallies = pl.col("click_time_s"), []
    for part in version.manifest.parts:
        clicks = read_columns(version, [part], "clicks", ["click_time_s"])
        rows = clicks.hstack(read_columns(version, [part], "outcomes", ["conversion_delay_s"]))
        days = rows.filter(time_s.is_between(first_s, last_s)).group_by(
            day_s=time_s // DAY_S * DAY_S
        )
        tallies.append(days.agg(clicks=pl.len(), conversions=pl.count("conversion_delay_s")))
    return pl.concat(tallies).group_by("day_s").sum()
