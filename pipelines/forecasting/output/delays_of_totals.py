"""The delay report of a report's totals. Its delays are those that the forecast's model finds."""

import calendar
import time
from pathlib import Path

import numpy as np

from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.forecasting.inputs.from_totals import cohorts_of_totals
from gdfm.pipelines.forecasting.inputs.pulls import group_pulls
from gdfm.pipelines.forecasting.nowcasting.backlogs import usual_cells
from gdfm.pipelines.forecasting.nowcasting.model import fit_model
from gdfm.pipelines.forecasting.nowcasting.replays import VOLATILITIES
from gdfm.pipelines.forecasting.nowcasting.triangle import TINY, Floats, total
from gdfm.pipelines.forecasting.output.page import MOST_LISTED
from gdfm.pipelines.reports.pages import render_template
from gdfm.pipelines.totals.store import open_totals

_FEWEST_CONVERSIONS, _MUCH_SLOWER = 50, 2
_CLEAR_WEEKDAY = 0.75


def delays_page(folder: Path) -> str:
    pulls = group_pulls(open_totals(folder), None)
    totals = pulls.totals
    cohorts, notes = cohorts_of_totals(pulls)
    triangle, finish = cohorts.conversions_triangle(), pulls.finished_after()
    fit = fit_model(triangle, VOLATILITIES[0], usual_cells(triangle))
    # Two weeks of slots weigh all weekdays alike.
    recent = np.flatnonzero(triangle.exposure.any(axis=0))[-14:]
    by_lag = fit.ag[:, triangle.stage] * fit.fw[recent].mean(axis=0)
    by_lag *= (triangle.exposure * fit.theta).sum(axis=1, keepdims=True)
    counts = total((triangle.counts.segment,), triangle.counts.size, (len(by_lag),))

    def delays(new: Floats) -> dict[str, float]:
        shares = new.cumsum() / (new.sum() + TINY)
        waits = {f"days_{n}": finish + int((shares.round(2) < n / 100).sum()) for n in (80, 95)}
        return waits | {"first": float(shares[0])}

    whole = delays(by_lag.sum(axis=0))
    listed = np.argsort(-counts, kind="stable")[: MOST_LISTED * bool(totals.segments)]
    segments = [
        {"name": cohorts.segments.row(int(n)), "conversions": counts[n], **delays(by_lag[n])}
        for n in listed
    ]
    slow = [
        its
        for its in segments
        if its["conversions"] >= _FEWEST_CONVERSIONS
        and its["days_80"] >= _MUCH_SLOWER * max(1, whole["days_80"])
    ]
    weekday = (triangle.reported_in - triangle.now + cohorts.watermark_s // DAY_S + 3) % 7
    booked = total((weekday[recent],), fit.fw[recent], (7,))
    is_quiet = (booked < _CLEAR_WEEKDAY * booked.mean()) & triangle.is_daily & (len(recent) == 14)
    withdrawn = cohorts.events.get("withdrawals")
    return render_template(
        "totals.html",
        totals=totals,
        whole=whole,
        shares=list(enumerate(by_lag.sum(axis=0).cumsum() / (by_lag.sum() + TINY), finish)),
        seen_days=finish + fit.last_seen_lag,
        segments=segments,
        slowest=max(slow, key=lambda its: its["days_80"], default=None),
        quiet_days=[calendar.day_name[day] for day in is_quiet.nonzero()[0]],
        corrected=0 if withdrawn is None else withdrawn["count"].sum(),
        conversions=cohorts.seen["seen"].sum(),
        pulls=pulls.describe(),
        fewest=_FEWEST_CONVERSIONS,
        notes=[*totals.warnings, *notes],
        made_s=int(time.time()),
    )
