"""The delay report's charts. A user's text goes into the page's tables, and never in here."""

from typing import Any

from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.times import DAY_S, HOUR_S, format_duration
from gdfm.pipelines.reports.charts import INK

Rows = list[dict[str, Any]]

_TICKS_S = (1, 10, 60, 600, HOUR_S, 6 * HOUR_S, DAY_S, 7 * DAY_S, 30 * DAY_S, 180 * DAY_S)


def curve(rows: Rows, logged: Rows, spec: Spec, has_open: bool, figure: Figure) -> None:
    """`logged` is the curve before the log's repair, if it has one."""
    axes, rows = figure.subplots(), [row for row in rows if row["delay_s"]]
    delays_s = [row["delay_s"] for row in rows]
    if logged:
        axes.plot(
            *([row[key] for row in logged] for key in ("delay_s", "share")), label="as logged"
        )
    label = "after the repair" if logged else "seen so far"
    axes.plot(delays_s, [row["share"] for row in rows], label=label)
    if has_open:
        estimates = [row["estimated_share"] for row in rows]
        axes.plot(delays_s, estimates, "--", label="allowing for open clicks")
    reveals = [row for row in rows if row["delay_s"] in spec.revealing_times_s]
    points = ([row[key] for row in reveals] for key in ("delay_s", "share"))
    axes.plot(*points, "o", color=INK, markersize=4, label="revealing times")
    axes.set(xscale="log", ylim=(0, 1.03), xlabel="Delay", ylabel="Conversions by then")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid()
    _duration_ticks(axes.xaxis, every=1 if figure.get_figwidth() > 5 else 2)


def by_day(rows: Rows, figure: Figure) -> None:
    axes, rows = figure.subplots(), [row for row in rows if row["conversions"]]
    days, is_open = [row["day"] for row in rows], [bool(row["open_clicks"]) for row in rows]
    for key, label in (("median_delay_s", "median"), ("p90_delay_s", "90% within")):
        delays_s = [max(1, row[key]) for row in rows]
        (line,) = axes.plot(days, delays_s, marker="o", markersize=4, label=label)
        young = [(day, s) for day, s, flag in zip(days, delays_s, is_open, strict=True) if flag]
        if young:
            style = {"markerfacecolor": "white", "color": line.get_color()}
            hollow = "still open" if key == "p90_delay_s" else None
            axes.plot(*zip(*young, strict=True), "o", markersize=5, label=hollow, **style)  # type: ignore[arg-type]
    axes.set(yscale="log", xlabel="Day of the click", ylabel="Delay")
    low_s, high_s = axes.get_ylim()
    axes.set_ylim(low_s / 3, high_s * 3)
    axes.grid(axis="y")
    _duration_ticks(axes.yaxis)
    if isinstance(days[0], int):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    elif len(days) <= 3:
        axes.set_xticks(days, [day.isoformat() for day in days])
    else:
        locator = AutoDateLocator(minticks=2, maxticks=int(figure.get_figwidth()) + 2)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def signals(rows: Rows, spec: Spec, figure: Figure) -> None:
    axes = figure.subplots()
    for action in spec.actions:
        shares = [row["share_explained"] or 0 for row in rows if row["action"] == action]
        axes.plot(shares, marker="o", markersize=4, label=action)
    labels = list(map(format_duration, spec.revealing_times_s))
    axes.set_xticks(
        range(len(labels)), labels, rotation=60 if len(labels) > 1.4 * figure.get_figwidth() else 0
    )
    axes.set(ylim=(0, 1.03), xlabel="Revealing time", ylabel="Uncertainty removed")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")


def _duration_ticks(axis: Axis, every: int = 1) -> None:
    low_s, high_s = axis.get_view_interval()
    ticks_s = [tick_s for tick_s in _TICKS_S if low_s <= tick_s <= high_s]
    ticks_s = ticks_s[:: every if len(ticks_s) > 5 else 1]
    axis.set_ticks(ticks_s, map(format_duration, ticks_s))
    axis.set_minor_locator(NullLocator())
