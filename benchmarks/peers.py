"""What people would use instead: LightGBM and Vowpal Wabbit, on a dataset's own bins and clock.

Each is tuned on the first half of the scored clicks, as `adaptive` was.
"""

from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from sklearn.metrics import log_loss
from vowpalwabbit import Workspace

from gdfm.data_contracts.coverage import scoring_start_s
from gdfm.data_contracts.spec.model import Spec
from gdfm.training.data.dataset import Clicks, Dataset

_MOST_REFITS, _MOST_ROWS, _MOST_TREES = 16, 1_000_000, 300
_TREE_GRID = {"num_leaves": (7, 63), "most_categories": (2_000, 10**6)}
_ONLINE_RATES = (0.03, 0.1, 0.3, 1)


@dataclass(frozen=True)
class Log:
    spec: Spec
    clicks: Clicks
    scored: np.ndarray
    """The ids of the clicks that count."""
    click_files: list[Path]

    @classmethod
    def of(cls, data: Path) -> "Log":
        dataset = Dataset(data)
        clicks = Clicks.concatenate([dataset.read(g) for g in dataset.row_groups(0, 2**62)])
        is_late_enough = clicks.time_s >= scoring_start_s(dataset.manifest)
        counts = is_late_enough & (clicks.time_s <= dataset.last_mature_s)
        files = [dataset.version.checked_path(p.files["clicks"]) for p in dataset.manifest.parts]
        return cls(dataset.spec, clicks, np.flatnonzero(counts), files)

    def exact_ids(self) -> dict[str, np.ndarray]:
        """Number the raw values of each id in the order of their first clicks. A blank is one."""
        raw = pl.scan_parquet(self.click_files, hive_partitioning=False).with_row_index("_row")
        codes = (pl.min("_row").over(name).rank("dense").alias(name) for name in self.spec.ids)
        return {column.name: column.to_numpy() - 1 for column in raw.select(codes).collect()}

    @property
    def first_half(self) -> np.ndarray:
        return self.scored[: len(self.scored) // 2]

    def window_start_s(self, time_s: np.ndarray) -> np.ndarray:
        return time_s - (time_s - self.spec.stream_start_s) % self.spec.stream_window_s

    def loss(self, ids: np.ndarray, p: np.ndarray) -> float:
        return log_loss(self.clicks.label[ids] > 0, p, labels=[False, True])


def lightgbm_scores(log: Log, *, takes_young_clicks: bool, threads: int) -> np.ndarray:
    """Refitted on the latest million clicks. A young one that has not converted counts as a
    negative with the weight F(its age), or else is left out.
    """
    clicks, window_s = log.clicks, log.spec.label_window_s
    starts_s = np.unique(log.window_start_s(clicks.time_s[log.scored]))
    refits_s = [*starts_s[:: -(-len(starts_s) // _MOST_REFITS)], 2**62]

    def known_at(now_s: int, most_categories: int) -> lightgbm.Dataset:
        age_s, delay_s = now_s - 1 - clicks.time_s, clicks.delay_s[:, 0]
        ids = np.flatnonzero(age_s >= (0 if takes_young_clicks else window_s))[-_MOST_ROWS:]
        is_seen = (delay_s >= 0) & (delay_s <= age_s)
        delays_s = np.sort(delay_s[is_seen & (age_s >= window_s)])
        exposure = (delays_s.searchsorted(age_s[ids], "right") + 1) / (len(delays_s) + 1)
        categories = [
            place
            for place, feature in enumerate(log.spec.features)
            if feature.is_hashed and feature.bins <= most_categories
        ]
        weight = np.where(is_seen[ids], 1, exposure)
        return lightgbm.Dataset(
            clicks.features[ids], is_seen[ids], weight=weight, categorical_feature=categories
        )

    def settings(leaves: int) -> dict[str, object]:
        return {
            **{"objective": "binary", "num_leaves": leaves, "learning_rate": 0.1, "verbose": -1},
            **{"lambda_l2": 10, "cat_smooth": 50, "feature_fraction": 0.7, "num_threads": threads},
        }

    # The shape and the number of trees are chosen by one refit in the middle of the first half.
    judged = log.first_half[len(log.first_half) // 2 :][:200_000]
    trials = {}
    for leaves, most_categories in product(*_TREE_GRID.values()):
        known = known_at(log.window_start_s(clicks.time_s[judged[0]]), most_categories)
        ahead = known.create_valid(clicks.features[judged], clicks.label[judged] > 0)
        stop = [lightgbm.early_stopping(15, verbose=False)]
        model = lightgbm.train(settings(leaves), known, _MOST_TREES, [ahead], callbacks=stop)
        loss = model.best_score["valid_0"]["binary_logloss"]
        trials[loss] = leaves, most_categories, model.best_iteration
    leaves, most_categories, trees = trials[min(trials)]

    pieces = []
    for now_s, next_s in pairwise(refits_s):
        times_s = clicks.time_s[log.scored]
        model = lightgbm.train(settings(leaves), known_at(now_s, most_categories), trees)
        ids = log.scored[(times_s >= now_s) & (times_s < next_s)]
        pieces.append(model.predict(clicks.features[ids], num_threads=threads))
    return np.concatenate(pieces)


def online_logistic_scores(log: Log, scratch: Path, rates=_ONLINE_RATES) -> np.ndarray:
    """Each click at once as a negative, and each conversion again as a positive when it comes.

    The odds of a positive in that stream are the rate (Ktena et al., 2019).
    """
    clicks, examples, scores = log.clicks, scratch / "examples.vw", scratch / "scores.vw"
    converted = np.flatnonzero(clicks.delay_s[:, 0] >= 0)
    steps = [
        (log.scored, clicks.time_s[log.scored], ""),
        (clicks.click_id, clicks.time_s, "-1"),
        (converted, (clicks.time_s + clicks.delay_s[:, 0])[converted], "1"),
    ]
    stream = pl.concat(
        pl.DataFrame({"id": ids, "time_s": times_s, "window": log.window_start_s(times_s)})
        .with_columns(label=pl.lit(label), learns=bool(label))
        for ids, times_s, label in steps
    ).sort("window", "learns", "time_s", "id")  # fmt: skip
    with examples.open("wb") as file:
        for piece in stream.iter_slices(500_000):
            bins = pl.DataFrame(clicks.features[piece["id"].to_numpy()])
            fields = (f"f{n}_" + pl.col(name).cast(str) for n, name in enumerate(bins.columns))
            lines = bins.select(pl.concat_str(piece["label"] + " |", *fields, separator=" "))
            lines.write_csv(file, include_header=False, quote_style="never")

    trials = {}
    for rate in rates:
        options = {"loss_function": "logistic", "bit_precision": 24, "quiet": True}
        options |= {"data": str(examples), "predictions": str(scores)}
        Workspace(learning_rate=rate, **options).finish()
        logits = pl.read_csv(scores, has_header=False, infer_schema=False).to_series().cast(float)
        p = logits.filter(~stream["learns"]).exp().clip(upper_bound=0.95).to_numpy()
        trials[log.loss(log.first_half, p[: len(log.first_half)])] = p
    examples.unlink()
    return trials[min(trials)]
