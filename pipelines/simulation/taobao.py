"""Shop events over nine days, sorted by user, with the faults of Taobao's log."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.simulation.draws import (
    DriftingEffects,
    Floats,
    Ints,
    World,
    daily_rhythm,
    sigmoid,
    skewed_ids,
)

_CHUNK_USERS = 2_500
_ITEMS = 500_000
_CATEGORIES = 2_000
_BASE_LOGIT = -4.4
_MEDIAN_BUY_S = {"typical": 2_400, "quick": 900, "slow": 20_000}
_BROKEN_CLOCK_SHARE = 0.0005


def taobao_chunks(spec: Spec, rows: int, seed: int, world: World) -> Iterator[pl.DataFrame]:
    shop = _Shop(np.random.default_rng(seed), spec.valid_from_s, spec.valid_until_s, world)
    names = [column.name for column in spec.raw_columns]
    first_user = 1
    while rows > 0:
        chunk = shop.events(first_user).head(rows)
        yield chunk.select(names)
        first_user += _CHUNK_USERS
        rows -= len(chunk)


class _Shop:
    def __init__(self, rng: np.random.Generator, start_s: int, end_s: int, world: World) -> None:
        self._rng, self._start_s, self._end_s = rng, start_s, end_s
        self._median_buy_s = _MEDIAN_BUY_S[world.delays]
        self._item_ids = 1 + rng.choice(5_000_000, _ITEMS, replace=False)
        self._category_ids = 1 + rng.choice(5_000_000, _CATEGORIES, replace=False)
        self._category_of_item = skewed_ids(rng, _ITEMS, _CATEGORIES, 3)
        self._item_effects = DriftingEffects(rng, _ITEMS, 0.5, 1.0 * world.drift)
        self._category_effects = DriftingEffects(rng, _CATEGORIES, 0.9, 1.4 * world.drift)
        self._category_haste = rng.normal(0, 0.8, _CATEGORIES)

    def events(self, first_user: int) -> pl.DataFrame:
        """Return every event of the next `_CHUNK_USERS` users."""
        rng, span_s = self._rng, self._end_s - self._start_s
        views_per_user = np.clip(rng.lognormal(4.1, 0.9, _CHUNK_USERS), 1, 800).astype(np.int64)
        user = np.repeat(np.arange(_CHUNK_USERS), views_per_user)
        size = len(user)
        view_s = daily_rhythm(rng.random(size), span_s // DAY_S)
        item = skewed_ids(rng, size, _ITEMS, 20)
        second_category = (item % 50 == 0) & (rng.random(size) < 0.3)
        category = (self._category_of_item[item] + second_category) % _CATEGORIES

        buys = rng.random(size) < sigmoid(
            _BASE_LOGIT
            + rng.normal(0, 0.7, _CHUNK_USERS)[user]
            + self._item_effects.at(item, view_s / span_s)
            + self._category_effects.at(category, view_s / span_s)
        )
        buy_delay_s = rng.lognormal(
            np.log(self._median_buy_s) - self._category_haste[category], 2.0
        )
        behaviours: list[tuple[str, np.ndarray, Ints]] = [
            ("pv", rng.random(size) > 0.1 * buys, view_s),  # some purchases have no view
            ("pv", rng.random(size) < 0.15, view_s + self._delays_s(size, 3_600, 0)),
            ("buy", buys, view_s + self._signed(buy_delay_s, 0.2)),
            ("cart", self._hint(buys, 0.35, 0.04), view_s + self._delays_s(size, 90, 0.15)),
            ("fav", self._hint(buys, 0.12, 0.025), view_s + self._delays_s(size, 60, 0.15)),
        ]
        views = pl.DataFrame(
            {
                "user_id": first_user + user,
                "item_id": self._item_ids[item],
                "category_id": self._category_ids[category],
            }
        )
        events = pl.concat(
            views.with_columns(behaviour=pl.lit(name), event_time_s=self._logged(time_s)).filter(
                happens & (time_s >= 0) & (time_s < span_s)
            )
            for name, happens, time_s in behaviours
        )
        return events.sort("user_id", "event_time_s", maintain_order=True)

    def _hint(self, buys: np.ndarray, among_buyers: float, among_others: float) -> np.ndarray:
        return self._rng.random(len(buys)) < np.where(buys, among_buyers, among_others)

    def _delays_s(self, size: int, median_s: int, share_before: float) -> Ints:
        return self._signed(self._rng.lognormal(np.log(median_s), 2.0, size), share_before)

    def _signed(self, delay_s: Floats, share_before: float) -> Ints:
        before = self._rng.random(len(delay_s)) < share_before
        return np.where(before, -delay_s, delay_s).astype(np.int64)

    def _logged(self, time_s: Ints) -> Ints:
        """Return the Unix times that are logged, a few of them by a broken clock."""
        broken = self._rng.random(len(time_s)) < _BROKEN_CLOCK_SHARE
        nonsense = self._rng.integers(-(2**31), self._start_s, len(time_s))
        return np.where(broken, nonsense, self._start_s + time_s)
