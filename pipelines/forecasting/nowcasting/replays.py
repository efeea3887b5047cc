"""Replays a triangle's own past, to choose the model's volatility and to learn its errors.

What is still to come of a cell, with mean m, has the variance φ m + m² (v + Σ σ²). v is the model's
own doubt about θ and a. The σ are the errors that it does not know of, each shared by some cells:
one cell, a segment, a slot, or all. φ and the σ are fitted to what the replays missed by, in
single cells and in each of those sums, so that sums of any kind get their right width.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from gdfm.pipelines.forecasting.nowcasting.backlogs import usual_cells, without_lone_backlogs
from gdfm.pipelines.forecasting.nowcasting.model import Fit, fit_model
from gdfm.pipelines.forecasting.nowcasting.slot_effects import Volatility
from gdfm.pipelines.forecasting.nowcasting.triangle import (
    TINY,
    Booleans,
    Floats,
    Integers,
    Triangle,
)

VOLATILITIES = (
    Volatility(0.08, 0.8),
    Volatility(0.04, 0.9),
    Volatility(0.2, 0.65),
    Volatility(0.7, 0.5),
)
"""The first is kept unless another has clearly done better."""
_CLEAR_GAIN = 0.015
_BANDS = (-1, 0, 1, 7)
"""Errors differ by the last lag that a slot has shown, so these each start a band of their own."""
_USUAL_SDS = np.array([0.1, 0.07, 0.05, 0.08])
_USUAL_WEIGHT, _MOST_WEIGHT = 0.5, 30
_CLOSED_SLOTS, _LEAST_PAST = 24, 10
_LEAST_KNOWN = 0.3
_MOST_REPLAYS = 36
_MOST_CHOOSING = 9
_MOST_SEGMENTS = 120


@dataclass(frozen=True)
class Nowcast:
    fit: Fit
    dispersion: Floats
    """φ, by band."""
    sds: Floats
    """The σ of a cell, a segment, a slot and all, as [bands, 4]."""


@dataclass(frozen=True)
class _Replay:
    """What was forecast for each [segment, slot] up to the present, and what then came."""

    band: Integers
    mean: Floats
    came: Floats
    own_variance: Floats
    by_stage: Floats
    """The mean of each [segment, slot, stage]."""
    covariance: Floats


def band_of(watched: Integers) -> Integers:
    return np.asarray(np.searchsorted(_BANDS, watched, "right") - 1)


def nowcast(triangle: Triangle, *, is_steady: bool = False) -> Nowcast:
    """Fit the model. What follows on from a conversion, as a refund does, `is_steady`."""
    volatilities = (None,) if is_steady else VOLATILITIES
    is_usual = usual_cells(triangle)
    triangle = without_lone_backlogs(triangle, is_usual)
    sample = triangle.of(_sampled(triangle))
    replayed = cache(partial(_replay, sample, is_usual))
    origins, best = _origins(triangle), volatilities[0]
    if len(volatilities) > 1:
        losses = [
            _loss(replayed(its, origin) for origin in _thinned(origins)) for its in volatilities
        ]
        best = volatilities[_clearly_best(losses)]
    replays = [replayed(best, origin) for origin in origins]
    errors = np.array([_errors(replays, band) for band in range(len(_BANDS))])
    return Nowcast(fit_model(triangle, best, is_usual), errors[:, 0], errors[:, 1:])


def best_exposure(triangles: Sequence[Triangle]) -> int:
    """Return which of these triangles, that differ in their exposure, foretold its past best."""
    is_usual, segments = usual_cells(triangles[0]), _sampled(triangles[0])
    origins, samples = _thinned(_origins(triangles[0])), [its.of(segments) for its in triangles]
    return _clearly_best(
        [_loss(_replay(its, is_usual, VOLATILITIES[0], at) for at in origins) for its in samples]
    )


def _origins(triangle: Triangle) -> list[int]:
    """List the recent reports that had some past of their own, the newest first."""
    first = int(triangle.exposure.any(axis=0).argmax())
    least = first + min(_LEAST_PAST, (triangle.now - first) // 2)
    least = max(least, triangle.now - triangle.lags - _CLOSED_SLOTS)
    origins = [int(origin) for origin in triangle.reports[-2:0:-1] if origin >= least]
    return _thinned(origins, _MOST_REPLAYS)


def _thinned(origins: list[int], most: int = _MOST_CHOOSING) -> list[int]:
    step = 1 + len(origins) // most
    return origins[:: step + (step % 7 == 0)]  # all weekdays must come up


def _clearly_best(losses: list[float]) -> int:
    return int(np.argmin([losses[0] * (1 - _CLEAR_GAIN), *losses[1:]]))


def _sampled(triangle: Triangle) -> Integers:
    """Choose the largest segments, and an even sample of the others."""
    by_size = np.argsort(-triangle.exposure.sum(axis=1), kind="stable")
    large, small = np.split(by_size, [_MOST_SEGMENTS // 2])
    return np.append(large, small[:: 1 + 2 * len(small) // _MOST_SEGMENTS])


def _replay(
    now: Triangle, is_usual: Booleans, volatility: Volatility | None, origin: int
) -> _Replay:
    then = now.as_of(origin)
    fit = fit_model(then, volatility, is_usual)
    ahead = max(1, now.exposure.shape[1] - 1 - now.now)
    # A lag that had hardly been seen then would miss by more than it does now.
    is_known = then.reached >= _LEAST_KNOWN * now.reached
    is_new = now.lags_between(then.last_lag, now.last_lag) & is_usual & is_known
    is_judged = now.watched == now.last_lag
    (slots,) = (is_new.any(axis=1) & (np.arange(len(is_new)) <= origin + ahead)).nonzero()
    size = (now.exposure * fit.theta * is_judged)[:, slots, None]
    by_stage = size * fit.ag[:, None] * ((fit.fw * is_new)[slots] @ now.in_stage)
    by_stage[..., 0] *= np.broadcast_to(now.early, is_judged.shape)[:, slots]
    return _Replay(
        band_of(then.last_lag[slots]),
        by_stage.sum(axis=2),
        (now.by_cell(now.counts, is_new) * is_judged)[:, slots],
        fit.theta_variance[:, slots],
        by_stage,
        fit.covariance,
    )


def _loss(replays: Iterable[_Replay]) -> float:
    """Return the absolute misses of the slots that had been watched."""
    return sum(float(np.abs(r.came - r.mean)[:, r.band > 0].sum()) for r in replays)


def _errors(replays: list[_Replay], band: int) -> Floats:
    """Return φ and the σ at which the absolute misses are as large as a normal variable's."""
    by_kind = [_sums(its, its.band == band) for its in replays if (its.band == band).any()]
    kinds = [np.concatenate(rows) for rows in zip(*by_kind, strict=True)]
    kinds = [rows[rows[:, 1] >= 1] for rows in kinds]  # a mean below 1 tells little
    rows = np.concatenate([*kinds, np.zeros((0, 8))])
    # The rows of one kind overlap, so together they count as no more than a few dozen.
    weight = np.concatenate(
        [[], *(np.full(len(k), min(1, _MOST_WEIGHT / max(1, len(k)))) for k in kinds)]
    )
    (came, mean, known), loads = rows.T[:3], rows[:, 3:]
    root = np.sqrt(mean + 0.25)  # on this scale a small count is nearly normal
    miss = 2 * root * np.abs(np.sqrt(came + 0.25) - root) * np.sqrt(np.pi / 2)

    usual = np.append(1, _USUAL_SDS)
    sds = usual.copy()
    for _ in range(30):
        variance = known + loads @ sds**2
        shares = weight[:, None] * loads * sds**2 / variance[:, None]
        found = (miss / np.sqrt(variance)).clip(max=6) @ shares
        sds = (sds * found + _USUAL_WEIGHT * usual) / (shares.sum(axis=0) + _USUAL_WEIGHT)
        sds[0] = max(1, sds[0])
    return np.append(sds[0] ** 2, sds[1:].clip(max=1))


def _sums(replay: _Replay, is_in_band: Booleans) -> list[Floats]:
    """Return rows for the cells, and for their sums by segment, by slot and in all.

    Each has what came, the mean, the model's own variance, and the loads on φ and on each σ².
    """
    mean, by_stage = replay.mean[:, is_in_band], replay.by_stage[:, is_in_band]
    kinds = []
    for axes in ((), (1,), (0,), (0, 1)):

        def summed(values: Floats, axes: tuple[int, ...] = axes) -> Floats:
            return np.asarray(values.sum(axis=axes, keepdims=True))

        stages = by_stage.sum(axis=1, keepdims=True) if 1 in axes else by_stage
        of_a = ((stages @ replay.covariance) * stages).sum(axis=2)
        shared = [
            summed(summed(mean, tuple({*axes} & {*sharing})) ** 2)
            for sharing in ((), (1,), (0,), (0, 1))
        ]
        known = summed(of_a) + summed(mean**2 * replay.own_variance[:, is_in_band]) + TINY
        columns = [summed(replay.came[:, is_in_band]), summed(mean), known, summed(mean), *shared]
        kinds.append(np.stack(columns, axis=2).reshape(-1, len(columns)))
    return kinds
