"""Finds what later loads have added to the time that a resumed run has already streamed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gdfm.training.data.dataset import UNKNOWN, Clicks, Dataset, RowGroup


@dataclass(frozen=True)
class Missed:
    """Clicks that came late, and clicks whose conversion came late."""

    clicks: Clicks
    first_new_id: int

    def are_new(self, clicks: Clicks) -> NDArray[np.bool_]:
        """Say of each click whether it came late itself."""
        return clicks.click_id >= self.first_new_id


def find_missed(dataset: Dataset, version_id: str, streamed_s: int) -> Missed | None:
    """Return what a run has missed that streamed this earlier version up to `streamed_s`."""
    manifest = dataset.manifest
    seen_loads = manifest.loads_by(version_id)
    if not manifest.has_reports or seen_loads == len(manifest.loads):
        return None
    first_new_id = manifest.loads[seen_loads - 1].next_click_id if seen_loads else 0
    from_s = max(manifest.changed_from_s(version_id), dataset.spec.stream_start_s)

    def missed_ids(group: RowGroup) -> NDArray[np.int64]:
        click_id, time_s, delay_s, load = dataset.conversion_loads(group)
        is_late_conversion = (
            (delay_s != UNKNOWN) & (load >= seen_loads) & (time_s + delay_s < streamed_s)
        )
        is_streamed = (time_s >= from_s) & (time_s < streamed_s)
        return click_id.compress(is_streamed & ((click_id >= first_new_id) | is_late_conversion))

    pieces = []
    for group in dataset.row_groups(from_s, streamed_s):
        if len(ids := missed_ids(group)):
            clicks = dataset.read(group)
            pieces.append(clicks[np.isin(clicks.click_id, ids)])
    if not pieces:
        return None
    clicks = Clicks.concatenate(pieces)
    # A conversion that is taken for withdrawn is no news.
    is_news = (clicks.click_id >= first_new_id) | (clicks.delay_s[:, 0] != UNKNOWN)
    return Missed(clicks[is_news], first_new_id)
