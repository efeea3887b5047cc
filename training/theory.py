"""The GDFM paper's theory, as functions. docs/theory.md explains the results."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn import functional

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.training.data.dataset import Clicks
from gdfm.training.methods.auxiliary import action_loss, pretrain_action_model
from gdfm.training.methods.weights import conditional_entropy, describe_terms
from gdfm.training.networks.inference import evaluate
from gdfm.training.networks.models import ActionModel
from gdfm.training.optimize.pretraining import Setup, pretrain
from gdfm.training.optimize.starting import pretrain_model
from gdfm.training.run import make_setup

__all__ = ["Recovery", "action_weights", "entropy_simulation", "recover", "recoverability"]

_Floats = NDArray[np.float64]

_SAMPLED_ROW_GROUPS = 32
_MOST_SAMPLED_CLICKS = 1_000_000
_MOST_SIMULATED_CELLS = 50_000_000
_DISTANCE_RANGE = (0.045, 0.05)


@dataclass(frozen=True)
class Recovery:
    rank: NDArray[np.int64]
    condition: _Floats
    """Roughly how much an error in p(a) grows in p(y). Infinite where the rank is not full."""
    p_y: _Floats
    """[..., y], and NaN where the rank is not full."""


def recover(p_a_given_y: ArrayLike, p_a: ArrayLike, *, tolerance: float = 1e-3) -> Recovery:
    """Lemma 3.1: solve p(a) = Σ_y p(a|y) p(y), which has one solution only at full column rank.

    `p_a_given_y` is [..., a, y] and `p_a` is [..., a]. Singular values under `tolerance` times
    the largest count as 0, since an estimated matrix is never exactly singular.
    """
    matrix, observed = np.asarray(p_a_given_y, dtype=float), np.asarray(p_a, dtype=float)
    if matrix.ndim < 2 or observed.shape[-1:] != matrix.shape[-2:-1]:
        raise GdfmError(
            f"p(a|y) must be [a, y] and p(a) [a], not {matrix.shape}, {observed.shape}."
        )
    if not np.allclose(matrix.sum(axis=-2), 1, atol=1e-3):
        raise GdfmError("Each column of p(a|y) must add up to 1: rows are a, and columns are y.")
    singular = np.linalg.svd(matrix, compute_uv=False)
    rank = (singular > tolerance * singular[..., :1]).sum(axis=-1)
    is_full = rank == matrix.shape[-1]
    condition = np.where(
        is_full, singular[..., 0] / np.where(is_full, singular[..., -1], 1), np.inf
    )
    solution = (np.linalg.pinv(matrix) @ observed[..., None])[..., 0]
    return Recovery(rank, condition, np.where(is_full[..., None], solution, np.nan))


def action_weights(
    data: str | os.PathLike[str], *, settings: Mapping[str, object] | None = None
) -> list[dict[str, Any]]:
    """H(y|a) in nats and GDFM's weight, for each action and revealing time."""
    return describe_terms(_setup(data, 0, None, "cpu", settings))


def recoverability(
    data: str | os.PathLike[str],
    *,
    clicks: int = 20_000,
    seed: int = 0,
    preset: str | None = None,
    device: str = "auto",
    settings: Mapping[str, object] | None = None,
) -> list[dict[str, Any]]:
    """Lemma 3.1 for each action and revealing time, on a sample of clicks with final labels.

    Both p(a|y) and the networks come from the pretraining clicks. None stands for a value that
    cannot be recovered.
    """
    if not 1 <= clicks <= _MOST_SAMPLED_CLICKS:
        raise GdfmError(f"--clicks must be from 1 to {_MOST_SAMPLED_CLICKS:,}, not {clicks}.")
    setup = _setup(data, seed, preset, device, settings)
    if setup.spec.classes:
        raise GdfmError(f"{data} has a multi-class outcome. For that, call `theory.recover`.")
    counts = setup.dataset.counts()
    if not counts[0, 0].sum(axis=0).all():
        raise GdfmError(
            f"The pretraining clicks of {data} have only one label, so p(a|y) is unknown."
        )
    sample = _sample(setup, clicks)

    shares = sample.snapshots.mean(axis=0)
    overall = recover(
        counts / counts.sum(axis=2, keepdims=True), np.stack([1 - shares, shares], -1)
    )
    given_y = _probabilities(pretrain_action_model(setup), sample, setup)
    regardless_of_y = _probabilities(_pretrain_marginal_model(setup), sample, setup)
    by_click = recover(given_y, regardless_of_y[..., 0])
    direct_p = np.exp(evaluate(pretrain_model(setup), sample.features, setup.device)[:, 1])

    results = []
    for column, action in enumerate(setup.spec.actions):
        for time, delta_s in enumerate(setup.spec.revealing_times_s):
            p = by_click.p_y[:, time, column, 1].clip(0, 1)
            is_full = ~np.isnan(p)
            results.append(
                {
                    "action": action,
                    "delta_s": delta_s,
                    "rank": int(overall.rank[time, column]),
                    "condition": _finite(overall.condition[time, column]),
                    "recovered_rate": _finite(overall.p_y[time, column, 1]),
                    "true_rate": float(sample.label.mean()),
                    "full_rank_share": float(is_full.mean()),
                    "median_condition": _finite(np.median(by_click.condition[:, time, column])),
                    "mean_recovered_p": float(p[is_full].mean()) if is_full.any() else None,
                    "mean_gap_to_direct": (
                        float(np.abs(p - direct_p)[is_full].mean()) if is_full.any() else None
                    ),
                }
            )
    return results


def entropy_simulation(
    n: int, m: int, *, samples: int = 5_000, seed: int = 0
) -> tuple[_Floats, _Floats]:
    """Section 2 of the appendix, with n classes of y and m of a.

    Each sample draws p(a|y), and two p(y) at a total variation distance of 0.045 to 0.05. Returns
    H(y|a) in nats and the distance between the two p(a).

    The paper does not say how it draws the distributions. Ours are uniform on the simplex.
    """
    if min(n, m) < 2 or samples < 1 or seed < 0 or n * m * samples > _MOST_SIMULATED_CELLS:
        raise GdfmError(
            "n and m start at 2, samples at 1 and the seed at 0; n · m · samples can be at most "
            f"{_MOST_SIMULATED_CELLS:,}."
        )
    rng = np.random.default_rng([seed, n, m])
    first, shift = np.empty((0, n)), np.empty((0, n))
    while len(first) < samples:
        p = rng.dirichlet(np.ones(n), samples)
        other = np.maximum(p + rng.normal(0, 0.05, p.shape), 0)
        step = other / other.sum(axis=1, keepdims=True) - p
        # The paper drops pairs that are too far apart, which for a large n is all of them.
        scale = rng.uniform(*_DISTANCE_RANGE, samples) / _total_variation(step).clip(1e-12)
        first = np.concatenate([first, p[scale <= 1]])
        shift = np.concatenate([shift, (step * scale[:, None])[scale <= 1]])
    given_y = rng.dirichlet(np.ones(m), (samples, n)).transpose(0, 2, 1)
    entropy = conditional_entropy(torch.from_numpy(given_y * first[:samples, None]))
    return entropy.numpy(), _total_variation((given_y @ shift[:samples, :, None])[..., 0])


def _setup(
    data: str | os.PathLike[str],
    seed: int,
    preset: str | None,
    device: str,
    settings: Mapping[str, object] | None,
) -> Setup:
    setup = make_setup(Path(data), seed, preset, device, settings)
    dataset, first_s = setup.dataset, setup.dataset.manifest.parts[0].first_time_s
    if (
        first_s >= setup.spec.stream_start_s
        or dataset.last_mature_s < setup.spec.stream_start_s - 1
    ):
        raise GdfmError(
            f"{data} has no pretraining clicks, or their labels are not all final yet.\n"
            "Prepare more of the log, or give a later --until."
        )
    return setup


def _sample(setup: Setup, size: int) -> Clicks:
    dataset, rng = setup.dataset, setup.rng("theory")
    groups = list(dataset.row_groups(setup.spec.valid_from_s, dataset.last_mature_s + 1))
    chosen = rng.permutation(len(groups))[:_SAMPLED_ROW_GROUPS]
    clicks = Clicks.concatenate([dataset.read(groups[index]) for index in chosen])
    return clicks[rng.permutation(np.flatnonzero(clicks.time_s <= dataset.last_mature_s))[:size]]


def _pretrain_marginal_model(setup: Setup) -> ActionModel:
    """p(a|x), which never sees y: an action model with a single class."""
    return pretrain(
        setup,
        "marginal action model",
        lambda: ActionModel(
            setup.spec.features, setup.settings, setup.counts().sum(3, keepdim=True)
        ),
        lambda model, rows: action_loss(model, replace(rows, final_label=rows.final_label * 0)),
    )


def _probabilities(model: ActionModel, clicks: Clicks, setup: Setup) -> _Floats:
    """As [clicks, revealing times, actions, a, y]."""
    logits = torch.from_numpy(evaluate(model, clicks.features, setup.device)).double()
    return functional.pad(logits, (1, 0)).softmax(dim=-1).movedim(1, -1).numpy()


def _total_variation(difference: _Floats) -> _Floats:
    distance: _Floats = np.abs(difference).sum(axis=-1) / 2
    return distance


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
