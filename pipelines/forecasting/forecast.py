"""`gdfm forecast`: works out what a dataset's open periods will come to, and writes that."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gdfm.data_contracts import store
from gdfm.data_contracts.columns import kept_column
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.steps import step
from gdfm.pipelines.forecasting.backtest import accuracy, run_backtest
from gdfm.pipelines.forecasting.bookings import by_conversion_date
from gdfm.pipelines.forecasting.costs import with_costs
from gdfm.pipelines.forecasting.inputs.history import History, by_names
from gdfm.pipelines.forecasting.inputs.history_of_clicks import history_of_clicks
from gdfm.pipelines.forecasting.inputs.history_of_totals import history_of_totals
from gdfm.pipelines.forecasting.lift import controls_of, with_lift
from gdfm.pipelines.forecasting.outlook import outlook_of
from gdfm.pipelines.forecasting.output.files import Files, files_for
from gdfm.pipelines.forecasting.output.notes import notes_on
from gdfm.pipelines.forecasting.output.page import Page, open_days, page_rows
from gdfm.pipelines.forecasting.sums import Sums, Targets, rows_of
from gdfm.pipelines.forecasting.table import draws_of, labelled
from gdfm.pipelines.options import Forecast
from gdfm.pipelines.totals import store as totals_store
from gdfm.pipelines.totals.spend import read_spend


@takes(Forecast)
def forecast(options: Forecast) -> dict[str, Any]:
    """Write the forecast of the dataset in `data` to the file `out`, and its page beside that.

    Returns the `forecast` and the `backtest` as Polars tables, the latter's `accuracy`, the totals
    of the `open_days`, how far the `feeds` reach, the dataset's `warnings`, `notes` on what to
    beware of, and the `files`.
    """
    return make_forecast(options, check_forecast(options))


def check_forecast(options: Forecast) -> Files:
    """Return the files to write, or raise if the options do not fit the dataset."""
    data = Path(options.data).expanduser()
    if is_totals := store.is_totals(data):
        spec = totals_store.read_manifest(data).spec
    else:
        spec = store.read_manifest(data).spec
        for name in by_names(options):
            kept_column(spec, name)
    if (options.target_return or options.target_cost) and not (spec.has_cost or options.spend):
        raise GdfmError("A target needs costs. Give the spec its `cost`, or give --spend FILE.")
    if options.target_return and not spec.has_value:
        raise GdfmError("--target-return needs the spec's `value`. --target-cost does not.")
    if options.spend and spec.has_cost:
        raise GdfmError(f"{data} has costs of its own. Leave out --spend, or the spec's `cost`.")
    if options.control is not None and is_totals and not spec.reads("clicks"):
        raise GdfmError("--control compares rates, so the spec needs `clicks`.")
    return files_for(options, spec)


@step(may_retry=True)
def make_forecast(options: Forecast, files: Files) -> dict[str, Any]:
    data = Path(options.data).expanduser()
    if store.is_totals(data):
        history = history_of_totals(data, options)
    else:
        history = history_of_clicks(store.open_version(data), options)
    cohorts, since_s = history.cohorts, history.since_s
    spend = _spend(options, history)
    if spend is not None and options.since is None:
        since_s = max(since_s, _first_period_s(spend, history, options.grain))
    if options.control is not None:
        controls_of(cohorts.segments, str(options.control))  # so that a typo fails at once

    outlook, segments, calendar = outlook_of(cohorts), cohorts.segments, cohorts.calendar
    notes = [*notes_on(cohorts, outlook, options, since_s), *history.notes]
    backtest = run_backtest(history, outlook) if history.replays else None
    if options.date_of == "conversion":
        outlook = by_conversion_date(outlook, cohorts, options.grain, since_s)
        calendar = replace(calendar, week_start=None)
    else:
        outlook, segments, on_costs = with_costs(outlook, cohorts, spend, since_s)
        notes += on_costs
    if since_s > (last_s := int(outlook.entries["time_s"].to_numpy().max(initial=-1))):
        raise GdfmError("No conversion has been booked since then, and none is still to come.")

    periods = calendar.periods(options.grain, since_s, last_s)
    rows = {"table": rows_of(outlook, periods, np.ones(max(1, len(segments)), bool))}
    is_chosen = options.since is not None or options.grain == "all"
    rows |= page_rows(outlook, calendar, cohorts, since_s if is_chosen else None)
    sums = Sums(outlook, list(rows.values()))
    tables = dict(
        zip(rows, sums.tables(Targets(options.target_return, options.target_cost)), strict=True)
    )
    if options.control is not None:
        controls = controls_of(segments, str(options.control))
        for name in ("table", "segments"):
            tables[name] = with_lift(tables[name], rows[name], sums, controls)

    table = labelled(tables["table"], rows["table"], segments)
    figures = accuracy(backtest) if backtest else None
    warnings = [*options._warnings, *history.warnings]
    page = Page(history, options, segments, rows, tables).render(
        files, backtest, figures, warnings, notes
    )
    if files.draws:
        files.write_draws(draws_of(sums, rows["table"], segments))
    files.write(table, backtest.days if backtest else None, page)
    written = {"forecast": files.table, "page": files.page, "draws": files.draws}
    written["backtest"] = files.backtest if backtest else None
    return {
        "forecast": table,
        "backtest": backtest and backtest.days,
        "accuracy": figures,
        "open_days": open_days(rows, tables),
        "feeds": history.feeds,
        "warnings": warnings,
        "notes": notes,
        "files": {name: str(path) for name, path in written.items() if path},
    }


def _spend(options: Forecast, history: History) -> pl.DataFrame | None:
    if options.spend is None:
        return None
    if not history.cohorts.calendar.has_dates:
        raise GdfmError("--spend goes by dates, and this log counts seconds from its own start.")
    return read_spend(options.spend, history.segment_columns, history.spec.time_zone)


def _first_period_s(spend: pl.DataFrame, history: History, grain: str) -> int:
    """Return the start of the period with the first spend. Earlier ones would have only guesses."""
    calendar = history.cohorts.calendar
    days = calendar.periods("day", history.since_s, history.cohorts.now_s)
    first = int(days.names.search_sorted(spend["period"][0], "right")) - 1
    first_s = int(days.edges_s[max(0, first)])
    return int(calendar.periods(grain, first_s, first_s).edges_s[0])
