"""Sums a log's clicks into cohorts. A click's time of day and its p go into their exposure."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.forecasting.cohorts import MEMORY_SLOTS, Cohorts, check_cell_count
from gdfm.pipelines.forecasting.inputs.recent import Recent
from gdfm.pipelines.forecasting.nowcasting.triangle import TINY, Floats, Integers, total
from gdfm.pipelines.forecasting.periods import Calendar
from gdfm.sql.life_table import life_table

_FEWEST_SLOTS, _KNOTS, _SAMPLED_CLICKS = 8, 120, 1_000
_JUMP_SHARE = 0.005

Curve = Callable[[Integers], Floats]
"""The share of conversions that have come by each age."""


def calendar_of(spec: Spec) -> Calendar:
    return Calendar(spec.time_zone, spec.has_dates)


def memory_s(spec: Spec) -> int:
    """Return how far back the model learns, with a few days to spare for those that are cut."""
    return spec.label_window_s + (MEMORY_SLOTS + 3) * DAY_S


def _first_learned(clicks: Recent) -> int:
    """Return the place of the first click within the memory. Days without clicks do not count."""
    ends_s = np.arange(clicks.watermark_s, clicks.time_s[0] - DAY_S - 1, -DAY_S)
    places = np.unique(clicks.time_s.searchsorted(ends_s, "right"))
    return int(places[max(0, len(places) - 1 - memory_s(clicks.spec) // DAY_S)])


def cohorts_of_clicks(clicks: Recent, since_s: int, grain: str = "day") -> Cohorts:
    """Return the cohorts, which are also cut at `since_s`, and from there by hour at that grain."""
    return placed_in_cohorts(clicks, since_s, grain)[0]


def delay_curve(clicks: Recent) -> Curve:
    """Return the delay curve of all these clicks, to the second."""
    return _fine_curve(clicks, _first_learned(clicks))


def placed_in_cohorts(clicks: Recent, since_s: int, grain: str = "day") -> tuple[Cohorts, Integers]:
    """Return the cohorts as `cohorts_of_clicks` does, and each click's row among them."""
    spec, time_s, age_s = clicks.spec, clicks.time_s, clicks.age_s
    learned = _first_learned(clicks)
    slot_s = _slot_length_s(spec, age_s[learned:])
    lags = -(-spec.label_window_s // slot_s) + 1
    cohort, table, segments = _grouped(clicks, slot_s, since_s, grain)

    p, curve = exposure_of(clicks), _fine_curve(clicks, learned)
    phase_s = age_s % slot_s
    phases_s = _sample(phase_s[learned : time_s.searchsorted(clicks.watermark_s, "right")])
    usual = curve(phases_s[:, None] + slot_s * np.arange(lags)).mean(axis=0)
    early = ((curve(np.arange(slot_s)) + 1e-6) / (usual[0] + 1e-6))[phase_s]
    early[age_s < 0] = 1
    places = _open_at_watermark(clicks)
    open_age_s = age_s[places]
    left = (1.001 - curve(open_age_s)) / (1.001 - usual[(open_age_s // slot_s).clip(0, lags - 1)])

    def summed(values: Floats | None, places: Integers | slice = slice(None)) -> Floats:
        return total((cohort[places],), values, (len(table),))

    exposure = summed(p)
    table = table.with_columns(
        watched=-pl.col("slot"),
        clicks=summed(None),
        exposure=exposure,
        early=summed(p * early) / exposure,
        room=summed(None, clicks.open),
        open_exposure=summed(p[places] * np.where(open_age_s < 0, 1, left), places),
        p=summed(p * p) / exposure,
    )
    if clicks.cost is not None:
        table = table.with_columns(
            cost=summed(np.nan_to_num(clicks.cost)), costed=summed(1 - np.isnan(clicks.cost))
        )
    recent_s = _sample(time_s[time_s.searchsorted(clicks.watermark_s - spec.label_window_s) :])
    cohorts = Cohorts(
        segments,
        table,
        _events(clicks, cohort, slot_s),
        _standing(clicks, cohort),
        calendar_of(spec),
        clicks.watermark_s,
        clicks.now_s,
        slot_s,
        lags,
        np.arange(min(0, table["slot"].to_numpy().min()) - 1, 1),
        partial(_pace, curve, recent_s),
    )
    return cohorts, cohort


def _slot_length_s(spec: Spec, ages_s: Integers) -> int:
    """Return a day, unless the log is too short to hold a few. A window has at most 365 slots."""
    least_s = max(1, spec.label_window_s // 365, int(np.abs(ages_s[[0, -1]]).max()) // 200)
    return int(min(max((ages_s[0] - max(0, ages_s[-1])) // _FEWEST_SLOTS, least_s), DAY_S))


def _grouped(
    clicks: Recent, slot_s: int, since_s: int, grain: str
) -> tuple[Integers, pl.DataFrame, pl.DataFrame]:
    """Return each click's cohort, the cohorts' `segment`, `time_s` and `slot`, and the segments."""
    first_s, last_s = int(clicks.time_s[0]), int(clicks.time_s[-1])
    calendar, ages_s = calendar_of(clicks.spec), clicks.age_s[[-1, 0]] // slot_s
    cuts_s = [
        calendar.periods("day", first_s, last_s).edges_s,
        calendar.periods("hour", since_s, last_s).edges_s if grain == "hour" else [since_s],
        clicks.watermark_s + 1 - np.arange(ages_s[0], ages_s[1] + 2) * slot_s,
    ]
    # The clicks are in time order, so each piece of time is one stretch of them.
    starts = np.unique(clicks.time_s.searchsorted(np.concatenate([*cuts_s, [first_s]])))
    starts = starts[starts < len(clicks)]
    piece = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(clicks)))
    check_cell_count(max(1, len(clicks.segments)) * len(starts) // 2)
    key = clicks.segment * len(starts) + piece
    is_used = np.bincount(key) > 0
    segment, piece = np.divmod(np.flatnonzero(is_used), len(starts))
    present, segment = np.unique(segment, return_inverse=True)
    table = pl.DataFrame(
        {
            "segment": segment,
            "series": segment,
            "time_s": clicks.time_s[starts][piece],
            "slot": -(clicks.age_s[starts] // slot_s)[piece],
        }
    )
    segments = clicks.segments[present] if clicks.segments.width else clicks.segments
    return (is_used.cumsum() - 1)[key], table, segments


def exposure_of(clicks: Recent) -> Floats:
    """Return each click's p, or its segment's mean if it has none, or 1 without a model."""
    if clicks.p is None or (is_unscored := np.isnan(clicks.p)).all():
        return np.ones(len(clicks))
    p = np.maximum(clicks.p, 1e-7)
    segment, scores, size = clicks.segment[~is_unscored], p[~is_unscored], clicks.segment.max() + 1
    sums, counts = (total((segment,), of, (size,)) for of in (scores, None))
    p[is_unscored] = ((sums + scores.mean()) / (counts + 1))[clicks.segment[is_unscored]]
    return p


def _open_at_watermark(clicks: Recent) -> Integers:
    """Return the places of the open clicks, and of those that converted past the watermark."""
    place, delay_s = clicks.conversions["place"].to_numpy(), clicks.conversions["delay_s"]
    return np.append(clicks.open, place[delay_s.to_numpy() > clicks.age_s[place]])


def _fine_curve(clicks: Recent, first: int) -> Curve:
    """Return the delay curve on a grid of seconds. It tells the clicks of one slot apart.

    This is the life table's Nelson-Aalen estimate.
    """
    window_s, ages_s = clicks.spec.label_window_s, clicks.age_s[first:]
    conversions = clicks.conversions.filter(pl.col("place") >= first)
    place, delays_s = conversions["place"].to_numpy() - first, conversions["delay_s"].to_numpy()
    shared, counts = np.unique(_sample(delays_s, 20_000), return_counts=True)
    jumps = shared[counts >= max(3, _JUMP_SHARE * counts.sum())]  # as where a log has only dates
    knots = np.concatenate([[0], np.geomspace(1, window_s, _KNOTS).round(), jumps - 1, jumps])
    knots = np.unique(knots.clip(0, window_s).astype(np.int64))
    older = len(ages_s) - ages_s[::-1].searchsorted(knots)
    step = knots.searchsorted(delays_s)
    events = total((step[place < older[step]],), None, (len(knots),)) + 0.5 / len(knots)
    exits = pl.DataFrame({"delay_s": knots, "events": events, "leaving": -np.diff(older, append=0)})
    watched = life_table(exits).filter(pl.col("at_risk") > 0.02 * older[0])
    reached = np.append(watched["mean_events"], 0)[: max(1, len(watched))] + TINY
    # Past the ages that have been seen, it goes on rising by the logarithm of the age.
    unseen = np.log1p(knots[len(reached) :]) / np.log1p(max(1, knots[len(reached) - 1]))
    reached = np.append(reached, reached[-1] * unseen)
    return lambda ages_s: np.asarray(np.interp(ages_s, knots, reached / reached[-1], left=0))


def _pace(curve: Curve, clicks_s: Integers, times_s: Integers) -> Floats:
    return np.asarray(
        curve(times_s[:, None] - clicks_s).sum(axis=1) + (times_s - clicks_s[0]) / 1e12
    )


def _sample(values: Integers, most: int = _SAMPLED_CLICKS) -> Integers:
    return values[:: 1 + len(values) // most] if len(values) else np.zeros(1, np.int64)


def _events(clicks: Recent, cohort: Integers, slot_s: int) -> dict[str, pl.DataFrame]:
    def events(rows: pl.DataFrame, at_s: pl.Series, count: pl.Expr | int = 1) -> pl.DataFrame:
        place = rows["place"].to_numpy()
        age_s = clicks.age_s[place]
        lag = (age_s // slot_s - (clicks.watermark_s - at_s.to_numpy()) // slot_s).clip(min=0)
        rows = rows.with_columns(cohort=cohort[place], after=lag - 1, lag=lag, count=count)
        return rows.select("cohort", "after", "lag", pl.col("count").cast(pl.Float64), "value")

    def after_click(rows: pl.DataFrame) -> pl.Series:
        return rows["delay_s"] + pl.Series(clicks.time_s[rows["place"].to_numpy()])

    first = clicks.before_further_orders()
    found = {"conversions": events(first, after_click(first))}
    further = clicks.orders.filter(~pl.col("place").is_first_distinct()).drop_nulls("value")
    if len(further):
        found["further_orders"] = events(further, after_click(further), 0)
    if len(withdrawn := clicks.conversions.drop_nulls("withdrawn_s")):
        found["withdrawals"] = events(withdrawn, withdrawn["withdrawn_s"])
    if clicks.spec.has_refunds:
        refunds = _refunds_of_sales(clicks).with_columns(
            pl.when(pl.col("is_whole")).then("value").otherwise(pl.col("value").fill_null(0))
        )
        found["refunds"] = events(refunds, refunds["logged_time_s"], pl.col("is_whole"))
    if clicks.lost_s is not None:
        (place,) = (clicks.lost_s <= clicks.now_s).nonzero()
        place = np.setdiff1d(place, first["place"])  # a won deal may have a closing date too
        lost = pl.DataFrame({"place": place}).with_columns(value=None)
        found["losses"] = events(lost, pl.Series(clicks.lost_s[place].astype(np.int64)))
    return found


def _refunds_of_sales(clicks: Recent) -> pl.DataFrame:
    sales = clicks.conversions.filter(pl.col("withdrawn_s").is_null())
    return clicks.refunds.join(sales, "place", "semi", maintain_order="left")


def _standing(clicks: Recent, cohort: Integers) -> pl.DataFrame:
    spec, value = clicks.spec, pl.col("value")
    sales = clicks.conversions.filter(pl.col("withdrawn_s").is_null())
    place = sales["place"].to_numpy()
    columns = {"seen": pl.lit(1.0)}
    if spec.has_value:
        columns |= {"seen_value": value.fill_null(0), "blanks": value.is_null() * 1.0}
    if spec.has_refunds:
        taken = clicks.refunds.group_by("place").agg(pl.any("is_whole"), taken=pl.sum("value"))
        sales = sales.join(taken, "place", "left", maintain_order="left")
        columns["net_seen"] = kept = 1.0 - pl.col("is_whole").fill_null(False)
        if spec.has_value:
            left = (value - pl.col("taken").fill_null(0)).clip(lower_bound=0).fill_null(0)
            columns |= {"net_seen_value": left, "net_blanks": value.is_null() * kept}
    sales = sales.with_columns(cohort=cohort[place], time_s=sales["delay_s"] + clicks.time_s[place])
    return sales.with_columns(**columns).select("cohort", "time_s", *columns)
