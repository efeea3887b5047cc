"""Suggests the label window, the revealing times and the periods, from the log's own delays."""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdfm.data_contracts.support.times import (
    DAY_S,
    HOUR_S,
    ROUND_DURATIONS_S,
    format_duration,
    format_moment,
    parse_duration,
    write_duration,
)
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.trial import Trial, trial_spec
from gdfm.pipelines.loading.period import LONGEST_USUAL_PRETRAINING_S, start_before
from gdfm.pipelines.loading.time_counts import TimeCounts

_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)
_WINDOW_SHARE = 0.99
_WORTH_WAITING = 3
"""A window up to so many times as long is taken if it holds every conversion."""
_CLICKS_IN_A_WINDOW, _MOST_WINDOWS = 500, 2_000
_PRETRAINING_CONVERSIONS, _PRETRAINING_SHARE = 200, 0.1
"""The first model gets so many conversions, or this share of a log that has few."""
_LONGEST_PRETRAINING_S = 3_650 * DAY_S


def suggest_clock(trial: Trial, sampled_share: float, draft: Draft) -> None:
    times, zone = TimeCounts.of(trial.logged_s), trial.spec.time_zone
    first_s, last_s = times.bulk_s()
    span_s = max(1, last_s - first_s)
    delays_s = trial.clicks["delay_s"].drop_nulls().to_numpy()
    delays_s = delays_s[delays_s >= 0]

    draft.gap()
    window_s = _set_window(delays_s, trial.refund_delays_s.to_numpy(), span_s, sampled_share, draft)
    reveals_s = [window_s / 100, window_s / 10]
    if len(
        counted_s := delays_s[delays_s <= window_s] if "label_window" in draft.given else delays_s
    ):
        reveals_s = list(np.quantile(counted_s, _SHARES, method="higher"))
    deltas_s = sorted({s for s in map(_round_up, reveals_s) if s < window_s}) or [
        _round_down(window_s / 4) if window_s > ROUND_DURATIONS_S[0] else 0
    ]
    draft.set(
        "revealing_times",
        list(map(write_duration, deltas_s)),
        "Suggested: about when 10, 30, 50, 70 and 90% have come. The label window is the last.",
    )
    bulk = trial.clicks.filter(pl.col("click_time_s").is_between(first_s, last_s))
    _suggest_pretraining(bulk, span_s, window_s, sampled_share, draft)
    busy_s = span_s * _CLICKS_IN_A_WINDOW * sampled_share / len(trial.clicks)
    are_dates = (bulk["click_time_s"] % DAY_S).n_unique() <= 2
    longest_s = DAY_S if are_dates or span_s > _MOST_WINDOWS * 6 * HOUR_S else 6 * HOUR_S
    wanted_s = _round_up(max(busy_s, span_s / _MOST_WINDOWS, DAY_S if are_dates else 0))
    stream_s = max(60, min(wanted_s, _round_down(span_s / 30), longest_s))
    draft.set("stream_window", write_duration(stream_s), "Suggested from the clicks per hour.")

    if times.span_s[0] < first_s:
        start = format_moment(start_before(first_s, stream_s), zone)
        draft.set(
            "start", start, "Guessed: a few clicks lie long before the rest, and are left out."
        )
    if times.span_s[1] > last_s:
        note = "Guessed: a few clicks lie long after the rest, and are held back."
        draft.set("complete_until", format_moment(last_s, zone), note)
    elif "complete_until" not in draft.given:
        draft.comment(
            "How far the conversions reach is inferred from their times. If you know, say so:"
        )
        draft.offer(f"complete_until: {format_moment(last_s, zone)}")


def _set_window(
    delays_s: NDArray[np.int64],
    refunds_s: NDArray[np.int64],
    span_s: int,
    sampled_share: float,
    draft: Draft,
) -> int:
    """Set the label window, and return it in seconds."""
    if draft.set("label_window", None):
        return trial_spec(draft, label_window=draft.values["label_window"]).label_window_s
    quarter_s = _round_down(span_s / 4)
    least_s = max([60, *map(parse_duration, draft.given.get("revealing_times", ()))])
    if not len(delays_s):
        note = "No conversion was found, so this is only a placeholder."
        draft.set("label_window", write_duration(max(least_s, quarter_s)), note)
        return max(least_s, quarter_s)
    median_s, needed_s = np.quantile(delays_s, [0.5, _WINDOW_SHARE], method="higher")
    window_s = max(least_s, _round_up(needed_s))
    if len(refunds_s):  # these count only within it too
        nearly_all_s = np.quantile(refunds_s, _WINDOW_SHARE, method="higher")
        window_s = max(window_s, min(_round_up(nearly_all_s), quarter_s))
    whole_s = _round_up(np.append(delays_s, refunds_s).max())
    if whole_s <= min(_WORTH_WAITING * window_s, span_s / 4):
        window_s = max(window_s, whole_s)
    where = "" if sampled_share == 1 else " in a sample"
    note = (
        f"Of {len(delays_s):,} conversions{where}, half came within "
        f"{format_duration(median_s)} and 99% within {format_duration(needed_s)}. "
        f"This window holds {np.sum(delays_s <= window_s):,}; later ones count as none."
    )
    if len(refunds_s):
        note += f" It holds {np.sum(refunds_s <= window_s):,} of {len(refunds_s):,} refunds."
    if 2 * needed_s > span_s:
        note += " A longer log may show longer delays."
    draft.set("label_window", write_duration(window_s), note)
    return window_s


def _suggest_pretraining(
    clicks: pl.DataFrame, span_s: int, window_s: int, sampled_share: float, draft: Draft
) -> None:
    """Set a period with enough conversions for a model, and say if too little is left to score."""
    since_start_s = clicks["click_time_s"] - clicks["click_time_s"].min()
    known_s = (since_start_s + clicks["delay_s"]).filter(clicks["delay_s"] <= window_s).sort()
    enough = math.ceil(
        min(_PRETRAINING_CONVERSIONS * sampled_share, _PRETRAINING_SHARE * len(known_s))
    )
    # At least half of the clicks are left for the stream.
    least_s = min(known_s[enough - 1] + 1, since_start_s.sort()[len(clicks) // 2]) if enough else 0
    usual_s = min(LONGEST_USUAL_PRETRAINING_S, max(60, _round_down(span_s / 4)))
    pretraining_s = min(usual_s, max(60, _round_down((span_s - 2 * window_s) / 2)))
    if span_s - 2 * window_s < max(120, usual_s / 4):
        pretraining_s = usual_s
    if pretraining_s < least_s:
        unit_s = next((s for s in (DAY_S, HOUR_S) if least_s > 3 * s), 60)
        pretraining_s = min(math.ceil(least_s / unit_s) * unit_s, _LONGEST_PRETRAINING_S)
    about = "" if sampled_share == 1 else "about "
    note = (
        f"Suggested from the log's {format_duration(span_s)} and its conversions, of which "
        f"{about}{round(int((known_s < pretraining_s).sum()) / sampled_share):,} are known by then."
    )
    if (needed_s := pretraining_s + 2 * window_s) >= span_s:
        note += (
            f" The default model trains on it, but its metrics need more than "
            f"{format_duration(needed_s)}: the pretraining and two label windows. That is "
            f"{format_duration(max(60, needed_s - span_s))} more. A shorter label_window would "
            "bring them sooner, but count real conversions as none."
        )
    draft.set("pretraining", write_duration(pretraining_s), note)


def _round_up(seconds: float) -> int:
    return next((s for s in ROUND_DURATIONS_S if s >= seconds), ROUND_DURATIONS_S[-1])


def _round_down(seconds: float) -> int:
    return max((s for s in ROUND_DURATIONS_S if s <= seconds), default=ROUND_DURATIONS_S[0])
