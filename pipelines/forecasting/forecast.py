"""`gdfm forecast`: reads the recent clicks, works out what they will come to, and writes that."""

from pathlib import Path
from typing import Any

from gdfm.data_contracts.columns import kept_column
from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.store import Version, open_version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.steps import step
from gdfm.data_contracts.support.times import format_duration, parse_moment
from gdfm.data_contracts.watermarks import Watermarks, describe_feeds_of
from gdfm.data_contracts.withdrawals import WITHDRAWAL_MEMORY_S
from gdfm.pipelines.forecasting.backtest import (
    accuracy,
    closed_days,
    replay,
    scored_days,
    unrecorded_lag_s,
    with_first_lag,
)
from gdfm.pipelines.forecasting.files import Files, files_for
from gdfm.pipelines.forecasting.outlook import outlook_at
from gdfm.pipelines.forecasting.page import overview_of, render_page
from gdfm.pipelines.forecasting.recent import (
    learning_start_s,
    read_recent,
    read_withdrawal_lags_s,
)
from gdfm.pipelines.forecasting.scores import with_scores
from gdfm.pipelines.forecasting.table import Periods, by_period_and_segment, periods_over
from gdfm.pipelines.options import Forecast


@takes(Forecast)
def forecast(options: Forecast) -> dict[str, Any]:
    """Write the forecast of the dataset in `data` to the file `out`, and its page beside that.

    Returns the `forecast` and the `backtest` as Polars tables, the latter's `accuracy`, the totals
    of the `open_days`, how far the `feeds` reach, the dataset's `warnings`, `notes` on what to
    beware of, and the `files`.
    """
    version = open_version(Path(options.data).expanduser())
    by, files = check_forecast(version, options)
    return make_forecast(version, options, by, files)


def check_forecast(version: Version, options: Forecast) -> tuple[list[RawColumn], Files]:
    """Return the columns to group by and the files to write, or raise if they cannot be used."""
    names = [options.by] if isinstance(options.by, str) else options.by or []
    by = {column.name: column for column in (kept_column(version.manifest.spec, n) for n in names)}
    folders = [version.folder, *([Path(options.run).expanduser()] if options.run else [])]
    return list(by.values()), files_for(options.out, version.manifest.spec, folders)


@step(may_retry=True)
def make_forecast(
    version: Version, options: Forecast, by: list[RawColumn], files: Files
) -> dict[str, Any]:
    manifest, spec = version.manifest, version.manifest.spec
    if manifest.complete_until < manifest.parts[0].first_time_s:
        raise GdfmError(
            f"The conversions of {version.folder} end before its first click, so nothing can be "
            f"forecast.\n{describe_feeds_of(manifest)}"
        )
    first_s = learning_start_s(spec, manifest.parts[-1].last_time_s, manifest.complete_until)
    periods = _periods(version, options, first_s)
    lags_s = read_withdrawal_lags_s(version, first_s - WITHDRAWAL_MEMORY_S)
    days = closed_days(version, options.backtest, lags_s) if options.backtest else None
    if days:
        start_s, first_lag_s = int(days.edges_s[0]), unrecorded_lag_s(manifest, days)
        watermark_s = Watermarks(manifest.loads).at(start_s) - first_lag_s
        first_s = learning_start_s(spec, start_s, watermark_s)
    first_s -= int(lags_s.max(initial=0))
    log = then = read_recent(version, by, min(first_s, int(periods.edges_s[0])))
    method, notes = None, []
    if options.run:
        scored = with_scores(
            log, version, Path(options.run).expanduser(), is_for_backtest=bool(days)
        )
        log, then, method = scored.now, scored.then, scored.method
        if days and len(with_p := scored_days(days, then)) < len(days):
            notes.append(f"The backtest has only the {len(with_p)} day(s) that the run has scored.")
            days = with_p

    if days and first_lag_s:
        then = with_first_lag(then, manifest, days)
        notes.append(
            "The log does not say when its older conversions were reported, so the backtest has "
            f"them come {format_duration(first_lag_s)} late, as the first load found."
        )

    outlook = outlook_at(log, log.now_s)
    table = by_period_and_segment(outlook, log.between(periods.edges_s[0], log.now_s), periods)
    replayed = replay(then, days) if days else None
    figures = None if replayed is None else accuracy(replayed)
    overview = overview_of(outlook, manifest)
    overview.notes.extend(notes)
    warnings = [*options._warnings, *manifest.warnings]
    page = render_page(version, overview, method, replayed, figures, files.table, warnings)
    files.write(table, replayed, page)
    written = {"forecast": files.table, "page": files.page} | (
        {"backtest": files.backtest} if days else {}
    )
    return {
        "forecast": table,
        "backtest": replayed,
        "accuracy": figures,
        "open_days": overview.open_days,
        "feeds": describe_feeds_of(manifest),
        "warnings": warnings,
        "notes": overview.notes,
        "files": {name: str(path) for name, path in written.items()},
    }


def _periods(version: Version, options: Forecast, usual_since_s: int) -> Periods:
    spec, parts = version.manifest.spec, version.manifest.parts
    first_s, last_s = parts[0].first_time_s, parts[-1].last_time_s
    since_s = usual_since_s if options.since is None else _parse_since(options.since, spec)
    if since_s > last_s:
        raise GdfmError(f"--since {options.since} is after the last click of {version.folder}.")
    return periods_over(spec, options.grain, max(first_s, since_s), last_s)


def _parse_since(since: int | str, spec: Spec) -> int:
    try:
        return 0 if str(since).lower() == "start" else parse_moment(str(since), spec.time_zone)
    except GdfmError as error:
        raise GdfmError(f"--since: {error}") from None
