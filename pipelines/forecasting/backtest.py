"""Forecasts past days with only what was known then, beside two simpler answers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.forecasting.cohorts import Cohorts
from gdfm.pipelines.forecasting.draws import COLUMNS
from gdfm.pipelines.forecasting.inputs.history import History
from gdfm.pipelines.forecasting.nowcasting.triangle import TINY, Floats, total
from gdfm.pipelines.forecasting.outlook import Outlook, outlook_of
from gdfm.pipelines.forecasting.periods import Periods
from gdfm.pipelines.forecasting.sums import Rows, Sums, Targets, rows_of
from gdfm.pipelines.forecasting.table import labelled

MANY = 10
"""Coverage is given apart for the rows that expect this many conversions."""
_LEAST_SHARE, _SCALING_SLOTS = 0.01, 28
_SUFFIXES = {"conversions": "", "value": "_value"}


@dataclass(frozen=True)
class Backtest:
    days: pl.DataFrame
    """Each day and segment, with `scaled` and the `final` truth."""
    weeks: pl.DataFrame
    """Each segment's last seven days, as forecast at the end of each day."""
    totals: pl.DataFrame
    """All segments together, over all the days that were then open."""


def run_backtest(history: History, outlook: Outlook) -> Backtest:
    """Judge the replays by the present, of which `outlook` tells what is not final yet."""
    final, made = history.cohorts, []
    unknown = np.where(outlook.to_come["conversions"].mean > 0, np.nan, 0)
    truths = {name: seen + unknown for name, seen in final.seen.items()}
    with progress("Replaying", len(history.replays), "day") as advance:
        for now_s, days in history.replays:
            if cohorts := history.cohorts_then(now_s):
                made.append(_replay(cohorts, days, final, truths))
            advance(1)
    if not sum(len(days) for days, *_ in made):
        raise GdfmError(
            "None of those days has a click, a report before it, and a final figure. Give "
            "--backtest more days."
        )
    return Backtest(
        *(pl.concat(frames, how="diagonal_relaxed") for frames in zip(*made, strict=True))
    )


def _replay(
    cohorts: Cohorts, days: Periods, final: Cohorts, truths: dict[str, Floats]
) -> list[pl.DataFrame]:
    outlook, last_s = outlook_of(cohorts), int(days.edges_s[-1]) - 1
    each = np.ones(cohorts.segment_count, bool)

    def span(length_s: int) -> Periods:
        edges_s = cohorts.calendar.periods("day", last_s - length_s + DAY_S, last_s).edges_s
        return Periods(edges_s[[0, -1]], days.names[-1:])

    groupings = [
        rows_of(outlook, days, each),
        rows_of(outlook, span(7 * DAY_S), each),
        rows_of(outlook, span(max(DAY_S, cohorts.lags * cohorts.slot_s)), None),
    ]
    # A blank amount has no truth, so it is left out on both sides.
    tables = Sums(outlook, groupings, fills_blanks=False).tables(Targets())
    frames = []
    for rows, table in zip(groupings, tables, strict=True):
        columns = [table["clicks"]] if "clicks" in table else []
        for measure, suffix in _SUFFIXES.items():
            if (seen := COLUMNS[measure][0]) in table:
                share = _usual_share(cohorts, outlook, "value" if suffix else "count", rows)
                truth = _truth(final, truths[seen], rows, cohorts.segments)
                columns += table[COLUMNS[measure]].get_columns()
                columns += [
                    (table[seen] / share).alias(f"scaled{suffix}"),
                    truth.alias(f"final{suffix}"),
                ]
        judged = labelled(pl.DataFrame(columns).fill_nan(None), rows, cohorts.segments)
        frames.append(judged.drop_nulls("final"))
    return frames


def _truth(final: Cohorts, truth: Floats, rows: Rows, segments: pl.DataFrame) -> pl.Series:
    """Return the final figure of each row. Its segments were numbered without the later ones."""
    period, shape = (
        rows.periods.of(final["time_s"]) + 1,
        (final.segment_count, len(rows.periods) + 2),
    )
    sums = total((final["segment"], period), truth, shape)[:, 1:-1]
    if rows.segment is None or not segments.width:
        return pl.Series(sums.sum(axis=0)[rows.period])
    numbers = {names: number for number, names in enumerate(final.segments.iter_rows())}
    segment = np.array([numbers[names] for names in segments.iter_rows()])
    return pl.Series(sums[segment[rows.segment], rows.period])


def _usual_share(cohorts: Cohorts, outlook: Outlook, column: str, rows: Rows) -> Floats:
    """Return the share that has usually come by the ages of each period, in closed slots if any."""
    events, exposure = cohorts.events["conversions"], cohorts["exposure"]
    triangle = cohorts.triangle(
        events, events[column].fill_null(0).to_numpy(), exposure, cohorts.lags
    )
    n, is_closed = triangle.by_lag(triangle.counts), triangle.last_lag == triangle.lags - 1
    is_closed[: -cohorts.lags - _SCALING_SLOTS] = False
    if not (by_lag := n[is_closed].sum(axis=0)).any():
        by_lag = outlook.to_come["conversions"].nowcast.fit.fw.sum(axis=0)
    age = round((cohorts.now_s - cohorts.watermark_s) / cohorts.slot_s) - cohorts["slot"]
    share = (by_lag.cumsum() / by_lag.sum())[age.clip(0, cohorts.lags - 1)]
    seen, whole = (np.bincount(rows.period, rows.sum(its * exposure)) for its in (share, 1))
    return np.asarray((seen / (whole + TINY)).clip(min=_LEAST_SHARE)[rows.period])


def accuracy(backtest: Backtest) -> dict[str, dict[str, Any]]:
    """Judge the replayed conversions and value. An error is Σ |miss| over the true total."""
    found, is_many = {}, pl.col("expected") >= MANY
    groups = {
        "large": backtest.days.filter(is_many),
        "small": backtest.days.filter(~is_many),
        "week": backtest.weeks.filter(is_many),
        "total": backtest.totals,
    }
    for measure, suffix in _SUFFIXES.items():
        if f"final{suffix}" not in backtest.days:
            continue
        names = (*COLUMNS[measure], f"scaled{suffix}", f"final{suffix}")
        seen, expected, low, high, scaled, final = map(pl.col, names)
        errors = {"seen_error": seen, "scaled_error": scaled, "error": expected}
        figures = (
            backtest.days.drop_nulls(names)
            .select(
                **{
                    name: (guess - final).abs().sum() / final.sum()
                    for name, guess in errors.items()
                },
                bias=expected.sum() / final.sum() - 1,
            )
            .row(0, named=True)
        )
        holds = final.is_between(low - 1e-6, high + 1e-6)
        for name, rows in groups.items():
            figures[f"{name}_rows"], figures[f"{name}_coverage"] = rows.select(
                a=holds.count(), b=holds.mean()
            ).row(0)
        found[measure] = {n: v if v is None or np.isfinite(v) else None for n, v in figures.items()}
    return found
