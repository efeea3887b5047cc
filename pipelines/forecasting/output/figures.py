"""A row of the forecast as the page words it: rounded, and judged better or worse."""

import math
from dataclasses import dataclass, replace
from typing import Any

from gdfm.pipelines.forecasting.draws import COLUMNS
from gdfm.pipelines.reports.formats import format_amount, format_estimate

Row = dict[str, Any]
_Z_90, _SURE, _NEGLIGIBLE = 1.645, 0.9, 0.015
_UNKNOWN = "unknown"


@dataclass(frozen=True)
class Figure:
    value: float | None
    """What it is sorted by."""
    text: str
    interval: str = ""
    verdict: str = ""
    """`better`, `worse`, or empty where chance could explain the difference."""
    change: str = ""


def figures_of(row: Row) -> dict[str, Figure]:
    """Return the figures that the row has, by title."""
    figures = {"Clicks": _known(row["clicks"])} if "clicks" in row else {}
    figures |= {"Seen": _known(row["seen"]), "Expected": _expected(row, "conversions")}
    if "clicks" in row:
        rates = [
            row[n] / row["clicks"] if row["clicks"] else None for n in COLUMNS["conversions"][1:]
        ]
        figures["Rate"] = _percent(*rates)
    if "lift" in row:
        lift = _percent(row["lift"], row["lift_low"], row["lift_high"])
        verdict = "" if lift.value is None else _verdict(row["lift_low"] > 0, row["lift_high"] < 0)
        figures["Lift"] = replace(lift, verdict=verdict)
    if "net_seen" in row:
        figures["Net of refunds"] = _expected(row, "net_conversions")
    if "seen_value" in row:
        blanks = round(row["blanks"])
        seen = _known(None if blanks and not row["seen_value"] else row["seen_value"])
        figures["Value seen"] = replace(
            seen, interval=f"{blanks:,} with no amount" if blanks else ""
        )
        figures["Expected value"] = _expected(row, "value")
    if "net_seen_value" in row:
        figures["Net value"] = _expected(row, "net_value")
    if "cost" in row:
        net = "net_" * ("net_seen" in row)
        figures["Cost"] = _known(row["cost"])
        names = (f"{net}cost_per_conversion{end}" for end in ("", "_low", "_high"))
        figures[_title(net, "cost per conversion")] = _estimate(*map(row.get, names))
        if "seen_value" in row:
            names = (net + name for name in ("return_on_cost", "return_low", "return_high"))
            figures[_title(net, "return on cost")] = _estimate(*map(row.get, names))
        if f"{net}chance_on_target" in row:
            figures["Chance on target"] = _chance(row[f"{net}chance_on_target"])
    return figures


def with_verdicts(row: Row, other: Row) -> dict[str, Figure]:
    """Judge the row's rate, and its cost per conversion and return, against another's."""
    figures, net = figures_of(row), "net_" * ("net_seen" in row)
    ratios = {"Rate": ("conversions", "clicks")} if "lift" not in row else {}
    if "chance_on_target" not in row:  # or else the target is what counts
        ratios[_title(net, "cost per conversion")] = (f"{net}conversions", "cost")
        ratios[_title(net, "return on cost")] = (f"{net}value", "cost")
    for title, (measure, per) in ratios.items():
        if title in figures and row[per] and other[per]:
            verdict = _against(row, other, measure, row[per] / other[per])
            figures[title] = replace(figures[title], verdict=verdict)
    return figures


def with_changes(row: Row, before: Row | None) -> dict[str, Figure]:
    """Add how each figure has changed since an earlier row, and whether that is good."""
    if before is None:
        return figures_of(row)
    figures, earlier = with_verdicts(row, before), figures_of(before)
    for title, measure in (("Expected", "conversions"), ("Expected value", "value")):
        if title in figures:
            figures[title] = replace(figures[title], verdict=_against(row, before, measure, 1))
    for title, figure in figures.items():
        is_comparable = title not in ("Seen", "Value seen", "Chance on target")
        if is_comparable and figure.value is not None and (value := earlier[title].value):
            figures[title] = replace(figure, change=f"{figure.value / value - 1:+z.0%}")
    return figures


def _against(row: Row, other: Row, measure: str, scale: float) -> str:
    """Compare with the other row times `scale`, allowing for what is to come and for chance."""
    _, expected, low, high = (row[name] for name in COLUMNS[measure])
    usual, count = other[COLUMNS[measure][1]], other["expected"] * scale
    if expected is None or not (usual and count > 0):
        return ""
    variance = (2 if "value" in measure else 1) * (1 + min(scale, 1)) / count  # amounts vary too
    chance = _Z_90 * usual * scale * math.sqrt(variance)
    return _verdict(
        expected - math.hypot(expected - low, chance) > usual * scale,
        expected + math.hypot(high - expected, chance) < usual * scale,
    )


def _verdict(is_better: bool, is_worse: bool) -> str:
    return "better" if is_better else "worse" if is_worse else ""


def _title(net: str, name: str) -> str:
    return f"Net {name}" if net else name.capitalize()


def _known(value: float | None) -> Figure:
    return Figure(value, _UNKNOWN if value is None else format_amount(round(value, 6)))


def _expected(row: Row, measure: str) -> Figure:
    seen, expected, low, high = (row[name] for name in COLUMNS[measure])
    if expected is None or expected == low == high:
        return _known(expected)
    return Figure(
        expected, *format_estimate(expected, low, high, seen, is_count="value" not in measure)
    )


def _estimate(value: float | None, low: float | None, high: float | None) -> Figure:
    if value is None or low is None:
        return Figure(None, "n/a")
    if high is not None and high - low < _NEGLIGIBLE * abs(value):
        low = high = value
    return Figure(value, *format_estimate(value, low, math.inf if high is None else high))


def _percent(*shares: float | None) -> Figure:
    figure = _estimate(*(None if share is None else 100 * share for share in shares))
    if figure.value is None:
        return figure
    return Figure(figure.value, f"{figure.text}%", figure.interval and f"{figure.interval}%")


def _chance(chance: float | None) -> Figure:
    if chance is None:
        return Figure(None, "n/a")
    text = "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"
    return Figure(chance, text, verdict=_verdict(chance >= _SURE, chance <= 1 - _SURE))
