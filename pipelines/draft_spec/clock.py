"""Suggests the label window, the revealing times and the periods, from the log's own delays."""

import numpy as np

from gdfm.data_contracts.support.times import (
    DAY_S,
    HOUR_S,
    ROUND_DURATIONS_S,
    format_duration,
    format_moment,
    write_duration,
)
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.trial import Trial
from gdfm.pipelines.loading.period import start_before
from gdfm.pipelines.loading.time_counts import TimeCounts

_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)
_WINDOW_SHARE = 0.99
_WORTH_WAITING = 3
"""A window up to so many times as long is taken if it holds every conversion."""
_CLICKS_IN_A_WINDOW = 500


def suggest_clock(trial: Trial, sampled_share: float, draft: Draft) -> None:
    times, zone = TimeCounts.of(trial.clicks["click_time_s"]), trial.spec.time_zone
    first_s, last_s = times.bulk_s()
    span_s = max(1, last_s - first_s)
    delays_s = trial.clicks["delay_s"].drop_nulls().to_numpy()
    delays_s = delays_s[delays_s >= 0]

    quarter_s = _round_down(span_s / 4)
    draft.gap()
    if len(delays_s):
        *reveals_s, needed_s = np.quantile(delays_s, [*_SHARES, _WINDOW_SHARE], method="higher")
        window_s = max(60, _round_up(needed_s))
        if len(refunds_s := trial.refund_delays_s.to_numpy()):  # these count only within it too
            nearly_all_s = np.quantile(refunds_s, _WINDOW_SHARE, method="higher")
            window_s = max(window_s, min(_round_up(nearly_all_s), quarter_s))
        whole_s = _round_up(np.append(delays_s, refunds_s).max())
        if whole_s <= min(_WORTH_WAITING * window_s, span_s / 4):
            window_s = max(window_s, whole_s)
        where = "" if sampled_share == 1 else " in a sample"
        note = (
            f"Of {len(delays_s):,} conversions{where}, half came within "
            f"{format_duration(reveals_s[2])} and 99% within {format_duration(needed_s)}. "
            f"This window holds {np.sum(delays_s <= window_s):,}; later ones count as none."
        )
        if len(refunds_s):
            note += f" It holds {np.sum(refunds_s <= window_s):,} of {len(refunds_s):,} refunds."
        if 2 * needed_s > span_s:
            note += " A longer log may show longer delays."
    else:
        window_s, note = (
            max(60, quarter_s),
            "No conversion was found, so this is only a placeholder.",
        )
        reveals_s = [window_s / 100, window_s / 10]
    draft.set("label_window", write_duration(window_s), note)
    deltas_s = sorted({s for s in map(_round_up, reveals_s) if s < window_s}) or [
        _round_down(window_s / 4)
    ]
    draft.set(
        "revealing_times",
        list(map(write_duration, deltas_s)),
        "Suggested: about when 10, 30, 50, 70 and 90% have come. The label window is the last.",
    )
    _suggest_pretraining(span_s, window_s, draft)
    busy_s = span_s * _CLICKS_IN_A_WINDOW * sampled_share / len(trial.clicks)
    stream_s = max(
        60, min(_round_up(max(busy_s, span_s / 2_000)), _round_down(span_s / 30), 6 * HOUR_S)
    )
    draft.set("stream_window", write_duration(stream_s))

    if times.span_s[0] < first_s:
        start = format_moment(start_before(first_s, stream_s), zone)
        draft.set(
            "start", start, "Guessed: a few clicks lie long before the rest, and are left out."
        )
    if times.span_s[1] > last_s:
        note = "Guessed: a few clicks lie long after the rest, and are held back."
        draft.set("complete_until", format_moment(last_s, zone), note)
    else:
        draft.comment(
            "How far the conversions reach is inferred from their times. If you know, say so:"
        )
        draft.comment(f"complete_until: {format_moment(last_s, zone)}")


def _suggest_pretraining(span_s: int, window_s: int, draft: Draft) -> None:
    """Set a pretraining period that leaves two label windows to score, or say that none does."""
    usual_s = min(14 * DAY_S, max(60, _round_down(span_s / 4)))
    pretraining_s = min(usual_s, max(60, _round_down((span_s - 2 * window_s) / 2)))
    note = f"Suggested from the log's {format_duration(span_s)} and its clicks per hour."
    if span_s - 2 * window_s < max(120, usual_s / 4):
        pretraining_s = usual_s
        needed_s = pretraining_s + 2 * window_s
        shortage = (
            f"The default model trains on it, but its metrics need more than "
            f"{format_duration(needed_s)}: the pretraining and two label windows. That is "
            f"{format_duration(max(60, needed_s - span_s))} more. A shorter label_window would "
            "bring them sooner, but count real conversions as none."
        )
        note += f" {shortage}"
    draft.set("pretraining", write_duration(pretraining_s), note)


def _round_up(seconds: float) -> int:
    return next((s for s in ROUND_DURATIONS_S if s >= seconds), ROUND_DURATIONS_S[-1])


def _round_down(seconds: float) -> int:
    return max((s for s in ROUND_DURATIONS_S if s <= seconds), default=ROUND_DURATIONS_S[0])
