"""What a forecast is made from: a dataset's cohorts at its time, and at earlier ones."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gdfm.data_contracts.manifest import Input
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import (
    DAY_S,
    EARLIEST_DATE_S,
    format_duration,
    parse_moment,
)
from gdfm.pipelines.forecasting.cohorts import Cohorts
from gdfm.pipelines.forecasting.periods import Calendar, Periods
from gdfm.pipelines.options import Forecast

SHOWN_S = 28 * DAY_S
"""By default the table starts this long before the open clicks."""


@dataclass(frozen=True)
class History:
    folder: Path
    spec: Spec
    inputs: list[Input]
    warnings: list[str]
    cohorts: Cohorts
    since_s: int
    replays: list[tuple[int, Periods]]
    """For the backtest: past moments, and the days that had just ended at each."""
    cohorts_then: Callable[[int], Cohorts | None]
    feeds: str
    notes: list[str]
    segment_columns: list[str]
    """What the log calls each column of the segments."""
    method: str | None = None


def by_names(options: Forecast) -> list[str]:
    return [options.by] if isinstance(options.by, str) else list(map(str, options.by or []))


def moment_of(flag: str, given: object, calendar: Calendar) -> int:
    if flag == "--since" and str(given).lower() == "start":
        return 0
    try:
        moment_s = parse_moment(str(given), calendar.time_zone)
    except GdfmError as error:
        raise GdfmError(f"{flag}: {error}") from None
    if moment_s >= EARLIEST_DATE_S and not calendar.has_dates:
        raise GdfmError(f"{flag}: this log counts seconds from its own start. Give such a number.")
    return moment_s


def table_start_s(calendar: Calendar, options: Forecast, since_s: int) -> int:
    """Return the start of the period that holds this time. The one of `all` may start any time."""
    if options.grain == "all" and options.since is not None and calendar.week_start is None:
        return since_s
    return int(calendar.periods(options.grain.replace("all", "day"), since_s, since_s).edges_s[0])


def no_truth(folder: Path, window_s: int, then: str) -> GdfmError:
    return GdfmError(
        f"No day of {folder} has been watched for all of its label window of "
        f"{format_duration(window_s)}{then}, so there is no truth for a backtest. "
        "Leave out --backtest."
    )
