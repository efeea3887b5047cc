"""Joint draws of what each entry will come to, and by the same steps its mean."""

from collections.abc import Iterator

import numpy as np

from gdfm.pipelines.forecasting.nowcasting.triangle import TINY, Floats, Integers
from gdfm.pipelines.forecasting.outlook import Outlook, ToCome

Measures = dict[str, Floats]
"""`conversions`, and any of `value`, `net_conversions` and `net_value`, as [entries, draws]."""

COLUMNS = {
    "conversions": ("seen", "expected", "low", "high"),
    "value": ("seen_value", "expected_value", "value_low", "value_high"),
    "net_conversions": ("net_seen", "net_expected", "net_low", "net_high"),
    "net_value": ("net_seen_value", "net_expected_value", "net_value_low", "net_value_high"),
}
"""The table's columns for each measure: what is seen, its mean, and the ends of its interval."""
SEEN = {measure: names[0] for measure, names in COLUMNS.items()}
_DRAWS, _FEWEST_DRAWS, _MOST_IN_ALL, _MOST_IN_A_BLOCK = 1_000, 200, 4 * 10**7, 5 * 10**5
_GUESS_SD = 0.5
"""The error of a curve's unseen tail, in all segments and again in each."""
_BANDS_AGREE = 0.6
"""The correlation of two bands' errors, in one segment or in all."""
_FREEDOM = 8
"""A few weeks of replays tell the size of a shared error only roughly, so it is Student's t."""


class Average:
    """Takes each step at its mean. The steps are independent, so the result is the mean too."""

    def to_come(self, name: str, kind: ToCome, entries: Integers) -> Floats:
        return np.asarray(kind.by_stage[entries].sum(axis=1, keepdims=True))

    def count(self, mean: Floats, dispersion: Floats | float, room: Floats | float) -> Floats:
        return mean

    def some_of(self, count: Floats, chance: Floats) -> Floats:
        return np.asarray(count * chance.clip(0, 1))

    def size(self, relative_variance: Floats) -> Floats | float:
        return 1.0

    def by_segment(self, relative_variance: Floats, entries: Integers) -> Floats | float:
        return 1.0


class Chance(Average):
    """Draws each step. It is seeded, so the same data gives the same draws."""

    def __init__(self, outlook: Outlook, draws: int) -> None:
        self._random, self._draws = np.random.default_rng(0), draws
        self._segment, self._slot = (outlook.entries[n].to_numpy() for n in ("series", "slot"))
        self._shared: dict[str, tuple[Floats, Floats, Floats, int]] = {}

    def to_come(self, name: str, kind: ToCome, entries: Integers) -> Floats:
        """Return the mean of each entry, given one draw of all the model's errors."""
        bands, covariance = len(kind.nowcast.sds), kind.nowcast.fit.covariance
        if name not in self._shared:
            scale = np.sqrt(_FREEDOM / self._random.chisquare(_FREEDOM, self._draws))
            first = int(self._slot[kind.mean > 0].min(initial=self._slot.max()))
            of_slots = self._normal(self._slot.max() - first + 1)
            self._shared[name] = scale * self._by_band(bands), of_slots, self._normal(), first
        of_all, of_slots, of_tail, first = self._shared[name]
        segments, segment = np.unique(self._segment[entries], return_inverse=True)
        band, slot = kind.band[entries], (self._slot[entries] - first).clip(min=0)
        cells, cell = np.unique(segment * len(of_slots) + slot, return_inverse=True)

        stages = len(covariance[0])
        root = np.linalg.cholesky(covariance[segments] + 1e-9 * np.eye(stages))
        a = np.exp(root @ self._normal(len(segments), stages))
        a /= a.mean(axis=2, keepdims=True)
        by_stage = kind.by_stage[entries]
        mean = sum(by_stage[:, [k]] * a[segment, k] for k in range(stages))

        sds = kind.nowcast.sds[band].T[..., None]
        error = np.hypot(sds[0], np.sqrt(kind.own_variance[entries, None]))
        error = error * self._normal(len(cells))[cell] + sds[2] * of_slots[slot]
        error += sds[1] * self._by_band(bands, len(segments))[band, segment] + sds[3] * of_all[band]
        factor = np.exp(error.clip(max=5))
        if (guessed := kind.guessed[entries, None]).any():
            tail = np.exp(_GUESS_SD * (of_tail + self._normal(len(segments))) - _GUESS_SD**2)
            factor *= 1 + guessed * (tail[segment] - 1)
        return np.asarray(mean * factor / factor.mean(axis=1, keepdims=True))

    def count(self, mean: Floats, dispersion: Floats | float, room: Floats | float) -> Floats:
        """Draw counts with this mean and φ times its variance, of at most `room`."""
        if np.any(excess := np.asarray(dispersion) - 1):
            mean = self._random.standard_gamma(mean / (excess + 1e-6)) * (excess + 1e-6)
        if np.isinf(room).all():
            return np.asarray(self._random.poisson(mean.clip(max=1e15)), np.float64)
        return self.some_of(np.asarray(room), mean / (room + TINY))

    def some_of(self, count: Floats, chance: Floats) -> Floats:
        whole = np.ceil(count.clip(min=0) - 1e-6)  # a report may count fractions of a conversion
        drawn = self._random.binomial(whole.astype(np.int64), chance.clip(0, 1))
        return np.asarray(drawn * (count / whole.clip(min=1)))

    def size(self, relative_variance: Floats) -> Floats:
        """Draw lognormal factors of mean 1."""
        variance = np.log1p(relative_variance)
        return np.asarray(np.exp(np.sqrt(variance) * self._normal(len(variance)) - variance / 2))

    def by_segment(self, relative_variance: Floats, entries: Integers) -> Floats:
        segments, segment = np.unique(self._segment[entries], return_inverse=True)
        return np.asarray(self.size(relative_variance[segments, None])[segment])

    def _normal(self, *shape: int) -> Floats:
        return self._random.standard_normal((*shape, self._draws))

    def _by_band(self, bands: int, *shape: int) -> Floats:
        common, own = self._normal(*shape), self._normal(bands, *shape)
        return np.asarray(np.sqrt(_BANDS_AGREE) * common + np.sqrt(1 - _BANDS_AGREE) * own)


def uncertain(outlook: Outlook, shown: Integers) -> Integers:
    """Return those of the entries shown that can still change, or that have a blank amount."""
    is_uncertain = np.any([kind.mean > 1e-9 for kind in outlook.to_come.values()], axis=0)
    if outlook.amounts:
        is_uncertain |= outlook.entries["blanks"].to_numpy() > 0
    return np.asarray(shown[is_uncertain[shown]])


def draw_count(entries: int) -> int:
    return int(np.clip(_MOST_IN_ALL // max(1, entries), _FEWEST_DRAWS, _DRAWS))


def blocks_of(outlook: Outlook, entries: Integers, draws: int) -> Iterator[Integers]:
    """Split entries into blocks of whole series, whose draws fit in a little memory."""
    segment = outlook.entries["series"].to_numpy()[entries]
    cuts = np.unique(segment.searchsorted(segment[:: max(1, _MOST_IN_A_BLOCK // draws)]))
    if len(entries):
        yield from np.split(entries, cuts[1:])


def outcomes(outlook: Outlook, entries: Integers, steps: Average, fills_blanks: bool) -> Measures:
    """Return the final figures. Without `fills_blanks`, an amount that is blank counts as 0."""
    rows, amounts = outlook.entries[entries], outlook.amounts
    its = {name: rows[name].to_numpy()[:, None] for name in rows.columns}
    to_come = {name: steps.to_come(name, kind, entries) for name, kind in outlook.to_come.items()}
    conversions = outlook.to_come["conversions"]
    dispersion = conversions.nowcast.dispersion[conversions.band[entries], None]
    new = steps.count(to_come["conversions"], dispersion, its["room"])
    spread = amounts.spread[its["series"]] if amounts else np.zeros((1, 1))

    def worth(count: Floats) -> Floats:
        """Return the sum of so many amounts of mean 1."""
        return count * steps.size(spread / count.clip(min=1))

    added, blank = np.zeros((1, 1)), np.zeros((1, 1))
    if amounts:
        segment, known = its["series"], amounts.known_share[its["series"]]
        with_amount = new if fills_blanks else steps.some_of(new, known)
        added = (
            worth(with_amount) * its["amount"] * steps.by_segment(amounts.late_variance, entries)
        )
        mean = amounts.mean[segment] * steps.by_segment(amounts.mean_variance, entries)
        if "further_orders" in to_come:
            orders = steps.count(to_come["further_orders"], 1, np.inf)
            added = added + worth(orders) * outlook.further_size * mean
        if fills_blanks and its["blanks"].any():
            blank = worth(its["blanks"]) * mean / its["blanks"].clip(min=TINY)

    def less(kind: str, count: Floats, value: Floats) -> tuple[Floats, Floats]:
        """Take off what this kind of event will take back."""
        if kind not in to_come:
            return count, value
        chance, share = (to_come.get(n, to_come[kind]).clip(0, 1) for n in (kind, f"{kind}_value"))
        gone = steps.some_of(count, chance)
        # The value goes with the conversions, and more or less of it than of them.
        paid_back = steps.some_of(gone, share / (chance + TINY))
        paid_back += steps.some_of(count - gone, (share - chance) / (1 - chance + TINY))
        part = paid_back / count.clip(min=TINY)
        part *= steps.size(spread * (1 - part).clip(min=0) / paid_back.clip(min=1))
        return count - gone, value * (1 - part).clip(min=0)

    count, value = (
        its["seen"] + new,
        its.get("seen_value", 0) + added + its.get("blanks", 0) * blank,
    )
    if "net_seen" not in its:
        found = dict(zip(SEEN, less("withdrawals", count, value), strict=False))
    else:  # what has been refunded may be withdrawn too, which the net figures do not feel
        net_value = its.get("net_seen_value", 0) + added + its.get("net_blanks", 0) * blank
        refunded = its["seen"] - its["net_seen"]
        stays, worth_of_it = less("withdrawals", refunded.clip(min=1), value - net_value)
        net, net_value = less("withdrawals", its["net_seen"] + new, net_value)
        found = {"conversions": net + stays * (refunded > 0), "value": net_value + worth_of_it}
        found["net_conversions"], found["net_value"] = less("refunds", net, net_value)
    return {name: values for name, values in found.items() if SEEN[name] in its}
