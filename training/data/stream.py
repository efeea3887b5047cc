"""The stream. It alone decides what is known when."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from gdfm.data_contracts.coverage import scoring_start_s
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.training.data.cache import FrozenCache
from gdfm.training.data.dataset import UNKNOWN, Clicks, Dataset, RowGroup
from gdfm.training.data.missed import find_missed
from gdfm.training.data.reveals import Reveals, Schedule, reveal
from gdfm.training.data.timetable import make_timetable

Times = NDArray[np.int64]
Piece = tuple[Clicks, Times, int]
"""Clicks, the times of their reveals, and the schedule's entry that brings them."""


@dataclass(frozen=True)
class Window:
    index: int
    start_s: int
    to_score: Clicks | None
    """The clicks that come until this window can be learned from, once scoring has started."""
    revealed: Reveals | None
    """What the schedule reveals during it."""
    is_complete: bool
    """Otherwise more may yet come in it, and nothing is revealed."""
    is_catching_up: bool = False
    """Whether some of what the run has missed is left for later windows."""


class Stream:
    def __init__(
        self,
        dataset: Dataset,
        schedule: Schedule,
        device: torch.device,
        cache: FrozenCache | None = None,
        first_window: int = 0,
        until_s: int | None = None,
        seen_version: str | None = None,
    ) -> None:
        """`seen_version` is that of the dataset on which the earlier windows were streamed."""
        self._dataset, self._schedule, self._device, self._cache = dataset, schedule, device, cache
        spec = dataset.spec
        if min(schedule.offsets_s, default=0) < 0 or set(schedule.at_actions) - set(spec.actions):
            raise GdfmError(
                f"{schedule} cannot be served: offsets start at 0, and the actions of this dataset "
                f"are {', '.join(spec.actions)}."
            )
        self._first_window, self._before_s = (
            first_window,
            dataset.manifest.parts[-1].last_time_s + 1,
        )
        self._timetable = make_timetable(dataset.manifest, first_window, until_s)
        self._from_s = self._timetable.from_s
        self._missed = find_missed(dataset, self._timetable, seen_version)
        if self._missed and cache and self._missed.clicks:
            self._missed.clicks.frozen = cache.compute(self._missed.clicks)

    def __len__(self) -> int:
        return len(self._timetable.starts_s)

    def __iter__(self) -> Generator[Window, None, None]:
        dataset, timetable = self._dataset, self._timetable
        scored_s = np.maximum(timetable.moments_s, scoring_start_s(dataset.manifest)).tolist()
        arrivals = _Feed(dataset.row_groups(scored_s[0], self._before_s), self._read, 0, None)
        feeds = self._feeds()
        for place, start_s in enumerate(timetable.starts_s):
            end_s, is_complete = start_s + dataset.spec.stream_window_s, place < timetable.complete
            arrived = [clicks for clicks, _ in arrivals.take(scored_s[place], scored_s[place + 1])]
            revealed = [
                (clicks, times_s, entry)
                for entry, feed in enumerate(feeds if is_complete else [])
                for clicks, times_s in feed.take(start_s, end_s)
            ]
            revealed += self._missed_reveals(place, start_s) if is_complete else []
            now_s = timetable.moments_s[place + 1]
            yield Window(
                self._first_window + place,
                start_s,
                Clicks.concatenate(arrived) if arrived else None,
                self._reveal(revealed, start_s, now_s) if revealed else None,
                is_complete,
                self._missed is not None and place + 1 < self._missed.catch_up_windows,
            )
            if self._cache:
                self._cache.forget_before(end_s - max(self._schedule.offsets_s, default=0))

    def late_window(self) -> Window:
        """Return the missed clicks to score, and any missed reveals that no new window takes."""
        missed, late_clicks = self._missed, None
        if missed:
            is_scored = missed.clicks.time_s >= scoring_start_s(self._dataset.manifest)
            late_clicks = missed.clicks[missed.is_new & is_scored] or None
        pieces = [] if self._timetable.complete else self._missed_reveals(0, self._from_s)
        now_s = self._timetable.moments_s[0]
        revealed = self._reveal(pieces, self._from_s, now_s) if pieces else None
        return Window(self._first_window, self._from_s, late_clicks, revealed, is_complete=False)

    @cached_property
    def nothing(self) -> Reveals:
        """No rows, in the usual shapes."""
        clicks = self._dataset.read(next(self._dataset.row_groups(0, self._before_s)))[:0]
        return self._reveal([(clicks, clicks.time_s, 0)], 0, 0)

    def _feeds(self) -> list["_Feed"]:
        dataset, spec = self._dataset, self._dataset.spec
        # Under `paper`, the later reveals of pretraining clicks enter the stream too.
        first_s = spec.valid_from_s if dataset.manifest.protocol == "paper" else spec.stream_start_s

        def feed(reach_s: int, offset_s: int, action: int | None) -> _Feed:
            groups = dataset.row_groups(max(first_s, self._from_s - reach_s), self._before_s)
            return _Feed(groups, self._read, offset_s, action)

        def reach_s(action: str) -> int:
            return spec.label_window_s if action in spec.windowed_actions else self._from_s

        return [
            *(feed(offset_s, offset_s, None) for offset_s in self._schedule.offsets_s),
            *(
                feed(reach_s(name), 0, spec.actions.index(name))
                for name in self._schedule.at_actions
            ),
        ]

    def _missed_reveals(self, place: int, start_s: int) -> list[Piece]:
        """Return the past reveals that show something of which the window at this place learns."""
        if not self._missed:
            return []
        rows = np.flatnonzero(self._missed.window == place)
        clicks, is_new = self._missed.clicks[rows], self._missed.is_new[rows]
        news_from_s = np.where(is_new, 0, clicks.delay_s[:, 0])
        # The windows of this run have already shown all but what was still to be reported.
        was_hidden = (clicks.known_s[:, :1] >= self._timetable.moments_s[0]).any(axis=1)
        before_s = np.where(was_hidden & ~is_new, start_s, self._from_s)
        actions = [self._dataset.spec.actions.index(name) for name in self._schedule.at_actions]
        elapsed_s = [np.full(len(clicks), offset_s) for offset_s in self._schedule.offsets_s]
        elapsed_s += [clicks.delay_s[:, action] for action in actions]
        pieces = []
        for entry, after_s in enumerate(elapsed_s):
            is_news = (after_s >= news_from_s) & (clicks.time_s + after_s < before_s)
            if is_news.any():
                pieces.append((clicks[is_news], (clicks.time_s + after_s)[is_news], entry))
        return pieces

    def _read(self, group: RowGroup) -> Clicks:
        clicks = self._dataset.read(group)
        if self._cache and clicks and not clicks.frozen.shape[1]:
            clicks.frozen = self._cache.outputs(clicks)
        return clicks

    def _reveal(self, pieces: list[Piece], window_start_s: int, now_s: int) -> Reveals:
        """Make rows of the pieces, with only the actions that were reported before `now_s`."""
        groups, times_s, entries = zip(*pieces, strict=True)
        clicks = Clicks.concatenate(groups)
        entry = np.repeat(entries, [len(group) for group in groups])
        elapsed_s = np.concatenate(times_s) - clicks.time_s
        rows, actions = (clicks.known_s >= now_s).nonzero()
        clicks.delay_s[rows, actions], clicks.snapshots[rows, :, actions] = UNKNOWN, 0
        if self._schedule.at_actions:  # in an order that does not depend on the row groups
            order = np.lexsort((clicks.click_id, entry))
            order = order[~self._are_of_hidden_actions(clicks, entry)[order]]
            clicks, entry, elapsed_s = clicks[order], entry[order], elapsed_s[order]
        if self._schedule.final_label:  # which the dataset has only once W has passed
            is_mature = clicks.time_s <= self._dataset.last_mature_s
            clicks, entry, elapsed_s = clicks[is_mature], entry[is_mature], elapsed_s[is_mature]
        return reveal(
            clicks,
            entry,
            elapsed_s,
            self._dataset.spec.revealing_times_s,
            self._device,
            final_label=self._schedule.final_label,
            age_s=np.maximum(elapsed_s, window_start_s - clicks.time_s),
        )

    def _are_of_hidden_actions(self, clicks: Clicks, entry: Times) -> NDArray[np.bool_]:
        are_so = np.zeros(len(entry), bool)
        for its_entry, name in enumerate(self._schedule.at_actions, len(self._schedule.offsets_s)):
            delay_s = clicks.delay_s[:, self._dataset.spec.actions.index(name)]
            are_so |= (entry == its_entry) & (delay_s == UNKNOWN)
        return are_so


class _Feed:
    """One entry of a schedule: it walks the clicks once, and hands each out when its time comes.

    At a fixed offset it holds one row group. For an action it holds the clicks that await theirs.
    """

    def __init__(
        self,
        groups: Iterator[RowGroup],
        read: Callable[[RowGroup], Clicks],
        offset_s: int,
        action: int | None,
    ) -> None:
        self._groups, self._read, self._offset_s, self._action = groups, read, offset_s, action
        self._next = next(groups, None)
        self._read_to_s = 0
        self._waiting: list[tuple[Clicks, Times]] = []

    def take(self, start_s: int, end_s: int) -> list[tuple[Clicks, Times]]:
        """The clicks revealed in [start_s, end_s), with those times. Periods must move forward."""
        while (
            self._next
            and max(self._read_to_s, self._next.part.first_time_s) + self._offset_s < end_s
        ):
            if clicks := self._read(self._next):  # a rank may have none of a tiny row group
                self._read_to_s = int(clicks.time_s[-1])
                self._waiting.append(self._in_reveal_order(clicks))
            self._next = next(self._groups, None)
        pieces = []
        for clicks, times_s in self._waiting:
            first, last = np.searchsorted(times_s, [start_s, end_s])
            if last > first:
                pieces.append((clicks[first:last], times_s[first:last]))
        self._waiting = [(c, t) for c, t in self._waiting if len(t) and t[-1] >= end_s]
        return pieces

    def _in_reveal_order(self, clicks: Clicks) -> tuple[Clicks, Times]:
        if self._action is None:
            return clicks, clicks.time_s + self._offset_s
        delay_s = clicks.delay_s[:, self._action]
        times_s = clicks.time_s + delay_s
        acted = np.flatnonzero(delay_s != UNKNOWN)
        rows = acted[np.argsort(times_s[acted], kind="stable")]
        return clicks[rows], times_s[rows]
