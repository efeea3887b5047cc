"""What a reader of a forecast should beware of."""

import polars as pl

from gdfm.data_contracts.support.times import DAY_S, format_duration
from gdfm.pipelines.forecasting.cohorts import Cohorts
from gdfm.pipelines.forecasting.outlook import Outlook
from gdfm.pipelines.options import Forecast

_FEW_CONVERSIONS = 30


def notes_on(cohorts: Cohorts, outlook: Outlook, options: Forecast, since_s: int) -> list[str]:
    conversions, notes = outlook.to_come["conversions"], []
    fit, sales = conversions.nowcast.fit, cohorts.seen["seen"].sum()
    if not conversions.mean.any():
        notes.append(
            "Every click has closed, so no conversion is still to come. If some are in fact still "
            "arriving, say up to when they are complete with --conversions-until."
        )
    else:
        if fit.last_seen_lag < cohorts.lags - 2:
            watched = format_duration((fit.last_seen_lag + 1) * cohorts.slot_s)
            notes.append(
                f"Hardly any click has been watched for more than {watched}, which is less than "
                "the label window. Later conversions are a guess from the trend, with a wider "
                "interval."
            )
        if sales < _FEW_CONVERSIONS:
            notes.append(
                f"Only {sales:.0f} conversion(s) tell how late they come, so this is rough."
            )
    is_left = (-cohorts["slot"] >= cohorts.lags - 1) & (conversions.mean > 0)
    if (is_left & (cohorts["time_s"] >= since_s)).any():
        notes.append(
            "Some periods left the report before their label window ended, so what they brought "
            "later stays an estimate. Pull the whole window, or shorten the label window."
        )
    if "withdrawals" in outlook.to_come:
        notes.append(
            "Some conversions are withdrawn or corrected after they are reported. The expected "
            "figures allow for those still to be withdrawn, so they can be below those seen."
        )
    is_shown = cohorts["time_s"] >= since_s
    if "blanks" in cohorts.seen and (blanks := cohorts.seen["blanks"][is_shown].sum()):
        remedy = "The expected value has each at its segment's mean, and the value seen has none."
        notes.append(
            f"{blanks:,.0f} of {cohorts.seen['seen'][is_shown].sum():,.0f} recent conversions have "
            f"no amount. {remedy if outlook.amounts else 'So the expected value is unknown.'}"
        )
    starts_s = cohorts.table.filter(is_shown).group_by("segment").agg(pl.min("time_s"))["time_s"]
    if (
        options.control is not None
        and len(starts_s)
        and starts_s.to_numpy().max() > since_s + DAY_S
    ):
        day = cohorts.calendar.periods("day", *[starts_s.to_numpy().max()] * 2).names[0]
        notes.append(
            f"Not all arms have clicks before {day}. To compare them over the same days, give "
            f"--since {day}."
        )
    return notes
