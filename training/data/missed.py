"""Finds the clicks and conversions that the stream hears of only after it has passed their time.

A later load may have brought them to a resumed run, or the log may give a late report.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gdfm.data_contracts.support.times import DAY_S
from gdfm.training.data.dataset import UNKNOWN, Clicks, Dataset, RowGroup
from gdfm.training.data.timetable import Timetable

_CATCH_UP_S = 7 * DAY_S


@dataclass(frozen=True)
class Missed:
    clicks: Clicks
    is_new: NDArray[np.bool_]
    """Whether the click itself came late, and not only its conversion."""
    window: NDArray[np.int64]
    """The place in the timetable of the window that learns of it."""
    catch_up_windows: int
    """So many windows share what later loads have brought."""


def find_missed(dataset: Dataset, timetable: Timetable, seen_version: str | None) -> Missed | None:
    """`seen_version` is that of the dataset on which the windows before these were streamed."""
    manifest, spec = dataset.manifest, dataset.spec
    seen_loads = manifest.loads_by(seen_version) if seen_version else len(manifest.loads)
    streamed_s, scored_s = timetable.from_s, int(timetable.moments_s[0])
    first_new_id, changed_from_s = manifest.next_click_id, scored_s
    if seen_version and manifest.has_reports and seen_loads < len(manifest.loads):
        first_new_id = manifest.loads[seen_loads - 1].next_click_id if seen_loads else 0
        changed_from_s = manifest.changed_from_s(seen_version)
    # Late conversions alone would make batches of nothing but positives, so they are shared out.
    shares = max(1, min(timetable.complete, -(-_CATCH_UP_S // spec.stream_window_s)))
    moments_s = timetable.moments_s[1 : 1 + timetable.complete]

    def of_group(group: RowGroup) -> tuple[Clicks, NDArray[np.int64], NDArray[np.bool_]] | None:
        click_id, time_s, delay_s, load, known_s = dataset.conversion_arrivals(group)
        happened_s = np.where(delay_s == UNKNOWN, np.iinfo(np.int64).max, time_s + delay_s)
        window = moments_s.searchsorted(known_s, "right")
        is_reported_late = (known_s >= scored_s) & (window < timetable.complete)
        is_reported_late &= happened_s < streamed_s + window * spec.stream_window_s
        is_loaded_late = (load >= seen_loads) & (happened_s < streamed_s) & (known_s < scored_s)
        is_loaded_late |= (click_id >= first_new_id) & (time_s < scored_s)
        is_missed = (is_reported_late | is_loaded_late) & (time_s >= spec.stream_start_s)
        if not is_missed.any():
            return None
        clicks = dataset.read(group)
        clicks = clicks[np.isin(clicks.click_id, click_id[is_missed])]
        rows = np.isin(click_id, clicks.click_id)
        return (
            clicks,
            np.where(is_loaded_late, click_id % shares, window)[rows],
            is_loaded_late[rows],
        )

    found = [
        of_one
        for part in manifest.parts
        if (changed_from_s < scored_s and part.last_time_s >= changed_from_s)
        or (dataset.has_report_times and part.last_known_s >= scored_s)
        for group in dataset.row_groups(part.first_time_s, part.last_time_s + 1)
        if (of_one := of_group(group))
    ]
    if not found:
        return None
    pieces, windows, are_loaded_late = zip(*found, strict=True)
    clicks = Clicks.concatenate(pieces)
    is_new = (clicks.click_id >= first_new_id) & (clicks.time_s < scored_s)
    # A conversion that is taken for withdrawn is no news.
    is_news = is_new | (clicks.delay_s[:, 0] != UNKNOWN)
    catch_up_windows = shares if any(map(np.any, are_loaded_late)) else 0
    return Missed(
        clicks[is_news], is_new[is_news], np.concatenate(windows)[is_news], catch_up_windows
    )
