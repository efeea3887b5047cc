import numpy as np
import pytest
from bootstrap import BLOCKS, block_draws, resampled_metrics
from sklearn.metrics import log_loss, roc_auc_score


def test_a_resample_s_metrics_are_those_of_its_clicks():
    rng = np.random.default_rng(0)
    p = rng.integers(1, 10, 1_003) / 10
    y = rng.random(len(p)) < p
    found, blocks = resampled_metrics(y, [p]), np.array_split(np.arange(len(p)), BLOCKS)
    for place, times in enumerate(block_draws()[:5]):
        rows = np.concatenate([np.tile(block, n) for block, n in zip(blocks, times, strict=True)])
        assert {name: values[place] for name, values in found.items()} == pytest.approx(
            {
                "auc": roc_auc_score(y[rows], p[rows]),
                "log_loss": log_loss(y[rows], p[rows]),
                "calibration": p[rows].mean() / y[rows].mean(),
            }
        )
