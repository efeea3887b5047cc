"""Ad clicks over 60 days, with roughly the conversion rate and delays of Criteo's log."""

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

_DAYS = 60
_CHUNK_ROWS = 250_000
_BASE_LOGIT = -1.5

# Per integer column: the median, the spread of its logarithm, the share blank, its effect.
_INTEGERS = (
    (3, 1.0, 0.05, 0.30),
    (1, 0.7, 0.30, -0.20),
    (12, 1.2, 0.10, 0.25),
    (2, 0.9, 0.45, 0.15),
    (30, 1.4, 0.02, -0.15),
    (4, 0.8, 0.20, 0.10),
    (150, 1.6, 0.15, 0.20),
    (2_000, 1.9, 0.08, -0.10),
)
# Per hashed column: distinct ids, the share blank, the size of its effect, how far that drifts.
_CATEGORIES = (
    (2_000, 0.00, 0.35, 1.2),
    (120, 0.01, 0.30, 0.8),
    (5_000, 0.00, 0.70, 1.6),
    (600, 0.04, 0.30, 1.2),
    (40, 0.00, 0.25, 0.6),
    (900, 0.12, 0.25, 1.2),
    (20_000, 0.25, 0.20, 1.0),
    (12, 0.00, 0.25, 0.8),
    (50_000, 0.35, 0.15, 1.0),
)
# The logit of buying within the visit, then the Weibull shape and scale of the other delays.
_DELAY_SHAPES = {
    "typical": (-0.55, 0.75, 6 * DAY_S),
    "quick": (-1.2, 0.5, DAY_S),
    "slow": (-2.5, 1.2, 4 * DAY_S),
}
_CAMPAIGN = 2
_NEW_CAMPAIGNS = 400


def criteo_chunks(spec: Spec, rows: int, seed: int, world: World) -> Iterator[pl.DataFrame]:
    rng = np.random.default_rng(seed)
    effects = [
        DriftingEffects(rng, ids, scale, world.drift * turn) for ids, _, scale, turn in _CATEGORIES
    ]
    hashes = [
        pl.Series([f"{code:08x}" for code in rng.integers(0, 2**32, ids)])
        for ids, *_ in _CATEGORIES
    ]
    campaign_haste = rng.normal(0, 0.8, _CATEGORIES[_CAMPAIGN][0])

    for first in range(0, rows, _CHUNK_ROWS):
        size = min(_CHUNK_ROWS, rows - first)
        elapsed = (first + np.arange(size) + rng.random(size)) / rows
        click_time_s = daily_rhythm(elapsed, _DAYS)
        logit = _BASE_LOGIT + 0.25 * np.sin(2 * np.pi * 1.3 * world.drift * elapsed)
        features = []

        traits = rng.normal(size=(len(_INTEGERS), size))
        for trait, (median, spread, blank_share, effect) in zip(traits, _INTEGERS, strict=True):
            logit += effect * trait
            values = ((median + 1) * np.exp(spread * trait)).astype(np.int64) - 1
            features.append(_with_blanks(pl.Series(values), rng.random(size) < blank_share))

        ids = [skewed_ids(rng, size, vocabulary) for vocabulary, *_ in _CATEGORIES]
        # A third of the traffic goes to campaigns that start and end within the log.
        launched = (
            1_000 + (elapsed * _NEW_CAMPAIGNS).astype(np.int64) - skewed_ids(rng, size, 80, 8)
        )
        ids[_CAMPAIGN] = np.where(rng.random(size) < 1 / 3, launched, ids[_CAMPAIGN])
        for column, (_, blank_share, _, _) in enumerate(_CATEGORIES):
            logit += effects[column].at(ids[column], elapsed)
            text = hashes[column].gather(ids[column])
            features.append(_with_blanks(text, rng.random(size) < blank_share))

        delay_s = _delays_s(rng, world.delays, campaign_haste[ids[_CAMPAIGN]] + 0.5 * traits[0])
        converts = rng.random(size) < sigmoid(logit)
        times = [
            pl.Series(click_time_s),
            _with_blanks(pl.Series(click_time_s + delay_s), ~converts),
        ]
        names = (column.name for column in spec.raw_columns)
        yield pl.DataFrame(dict(zip(names, times + features, strict=True)))


def _delays_s(rng: np.random.Generator, shape: str, haste: Floats) -> Ints:
    """Draw delays. Some buy within the visit, others in days, and a few past the label window."""
    size, (visit_logit, weibull_shape, scale_s) = len(haste), _DELAY_SHAPES[shape]
    in_visit = rng.random(size) < sigmoid(haste + visit_logit)
    quick = rng.lognormal(np.log(600), 1.2, size)
    slow = rng.weibull(weibull_shape, size) * scale_s * np.exp(-0.3 * haste)
    return np.where(in_visit, quick, slow).astype(np.int64)


def _with_blanks(values: pl.Series, blank: np.ndarray) -> pl.Series:
    return values.scatter(np.flatnonzero(blank), None)
