"""How far a dataset's conversions reached at each past moment, and where they are now."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gdfm.data_contracts.manifest import Load, Manifest
from gdfm.data_contracts.support.times import format_duration, format_moment


class Watermarks:
    """The conversions' watermark over time. It never lies ahead of the moment itself."""

    def __init__(self, loads: Iterable[Load]) -> None:
        steps = [
            step
            for load in loads
            for step in load.watermarks or [[load.known_from_s, load.complete_until]]
        ]
        self._from_s, self._until_s = np.array(steps, np.int64).T

    def at(self, moment_s: int) -> int:
        """Return the time up to which conversions were known at this moment."""
        begun_s = self._until_s[self._from_s <= moment_s]
        return min(moment_s, int(begun_s[-1])) if len(begun_s) else -1

    def reached_at(self, times_s: ArrayLike) -> NDArray[np.int64]:
        """Return the moment at which it first reached each time, or that time if it has not."""
        step = np.maximum.accumulate(self._until_s).searchsorted(times_s)
        return np.asarray(np.maximum(times_s, np.append(self._from_s, 0)[step]), np.int64)


def describe_feeds_of(manifest: Manifest) -> str:
    return describe_feeds(vars(manifest.loads[-1]), manifest.spec.time_zone)


def describe_feeds(load: Mapping[str, Any], zone: str) -> str:
    """Say how far the clicks and the conversions reach after a load, and why we think so."""
    clicks_s, conversions_s = load["clicks_until_s"], load["complete_until"]
    clicks, conversions = (format_moment(time_s, zone) for time_s in (clicks_s, conversions_s))
    if clicks_s == conversions_s:
        return f"Clicks and conversions are complete up to {clicks}: {load['evidence']}."
    side = "earlier" if conversions_s < clicks_s else "later"
    gap = format_duration(abs(clicks_s - conversions_s))
    return (
        f"Clicks are complete up to {clicks}.\n"
        f"Conversions are complete up to {conversions}, {gap} {side}: {load['evidence']}."
    )
