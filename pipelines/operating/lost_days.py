"""Refuses a rebuild from only some of the logs, which would put less in the place of more."""

from pathlib import Path

import polars as pl

from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed
from gdfm.data_contracts.support.progress import log
from gdfm.data_contracts.support.times import DAY_S, HOUR_S, format_moment
from gdfm.pipelines.forecasting.inputs.recent import read_columns

_LEAST_SHARE = 0.1
_RULES = (
    ("clicks", "day", DAY_S, 1),
    ("clicks", "hour", HOUR_S, 10),
    ("conversions", "day", DAY_S, 20),
)
"""What is counted, over which time, and from how many the loss of most is no correction."""


def check_no_day_is_lost(live: Version, built: Version) -> None:
    """Days before the new spec's `start` or after its --until are left out on purpose."""
    spec, end_s = built.manifest.spec, built.manifest.end_s
    has_own_start = spec.valid_from_s < built.manifest.parts[0].first_time_s - DAY_S
    first_s = spec.valid_from_s if has_own_start or built.manifest.lines("before_start") else 0
    end_s = end_s if built.manifest.lines("held_back") else live.manifest.end_s
    hours = [_by_hour(version, first_s, end_s) for version in (live, built)]
    for name, unit, length_s, least in _RULES:
        start_s = pl.col("start_s") // length_s * length_s
        old, new = (its.group_by(start_s).agg(pl.sum(name)) for its in hours)
        before, now = pl.col(name), pl.col(f"{name}_right").fill_null(0)
        lost = old.join(new, "start_s", "left").filter(before >= least, now < _LEAST_SHARE * before)
        if len(lost):
            from_s, had, has = lost.sort("start_s").select("start_s", before, now).row(0)
            raise GdfmError(
                f"These logs lack most {name} of {len(lost):,} {unit}(s) that {live.folder} has. "
                f"The {unit} from {format_moment(from_s, spec.time_zone)} has {has:,} in place of "
                f"{had:,}.\nNothing was changed. Pass all the logs, or give --force."
            )


def warn_of_missing_files(live: Version, built: Version) -> None:
    inputs = built.manifest.inputs
    known = {key for its in inputs for key in (Path(its.source).name, its.text_sha256)}
    absent = [
        its.source
        for its in live.manifest.inputs
        if its.lines > 1 and known.isdisjoint((Path(its.source).name, its.text_sha256))
    ]
    if absent := list(dict.fromkeys(absent)):
        log.warning("%s has read files that are not among these: %s.", live.folder, listed(absent))


def _by_hour(version: Version, first_s: int, last_s: int) -> pl.DataFrame:
    time_s, tallies = pl.col("click_time_s"), []
    for part in version.manifest.parts:
        clicks = read_columns(version, [part], "clicks", ["click_time_s"])
        rows = clicks.hstack(read_columns(version, [part], "outcomes", ["conversion_delay_s"]))
        rows = rows.filter(time_s.is_between(first_s, last_s))
        hours = rows.group_by(start_s=time_s // HOUR_S * HOUR_S)
        tallies.append(hours.agg(clicks=pl.len(), conversions=pl.count("conversion_delay_s")))
    return pl.concat(tallies)
