"""Pooled metrics under a bootstrap over blocks of consecutive clicks.

Every entry gets the same draws, so the differences between two entries are paired.
"""

import numpy as np

BLOCKS, _RESAMPLES = 20, 4_000


def losses(y: np.ndarray, p: np.ndarray) -> np.ndarray:
    return -np.log(np.where(y, p, 1 - p).astype(np.float64).clip(1e-7))


def block_draws() -> np.ndarray:
    """Return how often each resample holds each block."""
    return np.random.default_rng(0).multinomial(BLOCKS, np.full(BLOCKS, 1 / BLOCKS), _RESAMPLES)


def resampled_metrics(y: np.ndarray, seeds: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Return each resample's AUC, log loss and mean p over mean y, as means over the seeds."""
    draws = block_draws()

    def total(values: np.ndarray) -> np.ndarray:
        return draws @ [block.sum(dtype=np.float64) for block in np.array_split(values, BLOCKS)]

    wins = np.mean([_wins(y, p) for p in seeds], axis=0)
    positives, negatives = total(y), total(~y)
    return {
        "auc": ((draws @ wins) * draws).sum(axis=1) / (positives * negatives),
        "log_loss": total(np.mean([losses(y, p) for p in seeds], axis=0)) / (positives + negatives),
        "calibration": total(np.mean(seeds, axis=0)) / positives,
    }


def _wins(y: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Count the pairs in which a positive of one block outscores a negative of another."""
    blocks = list(zip(np.array_split(y, BLOCKS), np.array_split(p, BLOCKS), strict=True))
    positives = [np.sort(scores[labels]) for labels, scores in blocks]
    negatives = [np.sort(scores[~labels]) for labels, scores in blocks]

    def count(ones: np.ndarray, zeros: np.ndarray) -> float:
        return (zeros.searchsorted(ones, "left") + zeros.searchsorted(ones, "right")).sum() / 2

    return np.array([[count(ones, zeros) for zeros in negatives] for ones in positives])
