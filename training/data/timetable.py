"""When each window of the stream can be learned from, and so which clicks are scored before it.

A window is learned from at the moment when the conversions' watermark passes its end. With a prompt
feed that is its own end. With a lagging one, newer clicks have been scored by then.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.watermarks import Watermarks


@dataclass(frozen=True)
class Timetable:
    from_s: int
    """The start of its first window."""
    starts_s: range
    complete: int
    """So many of the first windows can be learned from."""
    moments_s: NDArray[np.int64]
    """The second after the window before the first was learned from, and then after each."""


def make_timetable(manifest: Manifest, first_window: int, until_s: int | None) -> Timetable:
    """Lay out the windows from `first_window` on, of which none is learned from past `until_s`."""
    spec, known_s = manifest.spec, manifest.complete_until
    from_s = spec.stream_start_s + first_window * spec.stream_window_s
    starts_s = range(from_s, manifest.parts[-1].last_time_s + 1, spec.stream_window_s)
    edges_s = from_s + spec.stream_window_s * np.arange(len(starts_s) + 1)
    known_s = known_s if until_s is None else min(until_s, known_s)
    complete = int((edges_s[1:] - 1 <= known_s).sum())
    moments_s, learned = edges_s.copy(), slice(0 if first_window else 1, complete + 1)
    moments_s[learned] = Watermarks(manifest.loads).reached_at(edges_s[learned] - 1) + 1
    return Timetable(from_s, starts_s, complete, np.maximum.accumulate(moments_s))
