"""The notebook's charts. A user's text goes into the captions and tables, and never in here."""

from collections.abc import Callable

import numpy as np
import polars as pl
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gdfm.data_contracts.support.times import DAY_S, HOUR_S
from gdfm.pipelines.reports.charts import INK, embedded

COLOURS = [str(colour) for colour in TABLEAU_COLORS.values()]
_COMING, _LEAVING = "#f0a848", "#b4b4b4"
_CURVE_POINTS = 400


def image(draw: Callable[[Figure], object], *, is_small: bool = False) -> str:
    return embedded(draw, *((4.4, 2.2) if is_small else (7.2, 3.2)), columns=4)


def curves(segments: list[tuple[pl.DataFrame, int]], figure: Figure) -> None:
    """Draw each segment's curve for as long as any of its clicks has been watched."""
    axes, longest_s = figure.subplots(), max(watched_s for _, watched_s in segments)
    unit, unit_s = ("Days", DAY_S) if longest_s > 2 * DAY_S else ("Hours", HOUR_S)
    for (curve, watched_s), colour in zip(segments, COLOURS, strict=False):
        delays_s = np.linspace(0, watched_s, _CURVE_POINTS)
        rates = np.r_[0, curve["estimated_rate"].to_numpy()]
        steps = curve["delay_s"].to_numpy().searchsorted(delays_s, "right")
        axes.plot(delays_s / unit_s, rates[steps], color=colour)
    axes.set(xlabel=f"{unit} since the click", xlim=(0, None), ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid()


def periods(rows: pl.DataFrame, names: pl.Series, figure: Figure) -> None:
    """Draw one segment's conversions in each of the periods `names`."""
    axes, place = figure.subplots(), names.search_sorted(rows["period"]).to_numpy()
    seen, expected, low, high = (rows[n].to_numpy() for n in ("seen", "expected", "low", "high"))
    axes.bar(place, np.minimum(seen, expected), color=COLOURS[0], label="seen")
    axes.bar(place, (expected - seen).clip(min=0), bottom=seen, color=_COMING, label="to come")
    if (seen > expected).any():
        leaving = (seen - expected).clip(min=0)
        axes.bar(place, leaving, bottom=expected, color=_LEAVING, label="to be withdrawn")
    axes.vlines(place, low, high, color=INK, linewidth=1, label="90% interval")
    ticks = np.unique(np.linspace(0, len(names) - 1, 3).round().astype(int))
    axes.set_xticks(ticks, [str(names[int(tick)])[:16] for tick in ticks])
    top = 1.05 * max(1, seen.max(), np.nan_to_num(high).max())
    axes.set(xlim=(-1, len(names)), ylim=(0, top), ylabel="Conversions")
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
