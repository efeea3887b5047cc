"""The strongest peer: LightGBM with point-in-time rates by exact id, refitted as the log goes on.

Its rates move at the start of each stream window, which is when our model has learned too.

It has each id's rate and exposure over all earlier clicks and over two days, the four best pairs of
ids, and the user's history. Its trees add to the recent rate of all clicks.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import lightgbm
import numpy as np
from id_rates import History, best_pairs, paired, shrunk
from peers import Log

_DAY_S = 86_400
_PAIRS = 4
_LONGEST_WAIT_S, _MOST_REFITS, _ROWS_IN_ALL_REFITS = 6 * _DAY_S, 64, 16_000_000
_MOST_NEGATIVES, _NEGATIVES_PER_POSITIVE = 800_000, 30
_MOST_TREES, _MOST_TRIAL_REFITS, _ROWS_IN_ALL_TRIALS = 200, 8, 2_000_000
_MOST_CLICKS_TO_SEARCH, _TREES_OF_A_LARGE_LOG = 1_000_000, 110
"""A search that is quick enough there has one refit to go by, and picks a weaker shape."""
_MOST_CATEGORIES = 1_000
_ALTERNATIVES = {"leaves": (4, 63), "splits_categories": (True,), "half_life_days": (14,)}

Period = tuple[int, np.ndarray]
"""This is the time of a refit, with the clicks that its model scores."""


@dataclass(frozen=True)
class Settings:
    leaves: int = 15
    splits_categories: bool = False
    """Whether ids with few values are split as categories, and not only by their rates."""
    half_life_days: int = 60
    """A click's weight halves in this time."""

    def parameters(self, threads: int) -> dict[str, object]:
        return {
            **{"objective": "binary", "num_leaves": self.leaves, "learning_rate": 0.08},
            **{"lambda_l2": 20, "min_sum_hessian_in_leaf": 2, "feature_fraction": 0.4},
            **{"cat_smooth": 50, "cat_l2": 50, "force_col_wise": True},
            **{"num_threads": threads, "verbose": -1},
        }


@dataclass(frozen=True)
class Table:
    """These are the inputs of every click, as they were known when it was scored."""

    inputs: np.ndarray
    categories: list[int]
    """These columns are codes of ids."""
    offset: np.ndarray
    """The trees add to this logit of all clicks' recent rate, so the level moves between refits."""


def build_table(log: Log, history: History) -> Table:
    now_s = log.window_start_s(history.time_s)
    # The delay curve, the pairs and the categories are settled before the first click is scored.
    first_s = now_s[log.scored[0]]
    curve = history.delay_curve(first_s, log.spec.label_window_s)
    _, is_seen = history.known_at(first_s)
    ids = log.exact_ids()
    early = {name: values[: len(is_seen)] for name, values in ids.items()}
    few = [ids[name] for name in ids if len(np.unique(early[name])) <= _MOST_CATEGORIES]
    pairs = best_pairs(early, is_seen, _PAIRS)
    print(f"Pairs: {', '.join(map(' with '.join, pairs))}", flush=True)
    keys = [*ids.values(), *(paired(ids[first], ids[second]) for first, second in pairs)]

    ever, lately = history.counts(np.zeros_like(now_s), now_s, curve)
    whole = shrunk(*ever, is_seen.mean())
    recent_whole = shrunk(*lately, whole)
    plain = [*few, *_other_inputs(log)]
    inputs = np.empty((len(now_s), len(plain) + 4 * len(keys)), np.float32)
    inputs[:, : len(plain)] = np.column_stack(plain)
    for place, key in zip(range(len(plain), inputs.shape[1], 4), keys, strict=True):
        ever, lately = history.counts(key, now_s, curve)
        rate = shrunk(*ever, whole)
        recent_rate = shrunk(*lately, rate * recent_whole / whole)
        columns = rate / whole, recent_rate / recent_whole, ever[1], lately[1]
        inputs[:, place : place + 4] = np.column_stack(columns)
    return Table(inputs, list(range(len(few))), np.log(recent_whole / (1 - recent_whole)))


def _other_inputs(log: Log) -> list[np.ndarray]:
    """List the numbers, the clock and the user's history, with whether a past id is this one."""
    features = log.spec.features
    bins = dict(zip((feature.name for feature in features), log.clicks.features.T, strict=True))
    return [
        *(bins[feature.name] for feature in features if not feature.is_hashed),
        *(
            bins[feature.name] == bins[feature.table]
            for feature in features
            if feature.table in bins
        ),
    ]


def training_rows(
    log: Log, history: History, table: Table, now_s: int, settings: Settings
) -> lightgbm.Dataset:
    """Take every conversion so far, and a sample of the other clicks with the weight F(age)."""
    age_s, is_seen = history.known_at(now_s)
    recency = 0.5 ** (age_s / _DAY_S / settings.half_life_days)
    weight = recency * history.delay_curve(now_s, log.spec.label_window_s).at(age_s)
    negatives = min(_MOST_NEGATIVES, _NEGATIVES_PER_POSITIVE * is_seen.sum())
    chance = np.where(is_seen, 1, (weight * negatives / weight.sum()).clip(max=1))
    rows = np.flatnonzero(np.random.default_rng(now_s).random(len(age_s)) < chance)
    return lightgbm.Dataset(
        table.inputs[rows],
        is_seen[rows],
        weight=np.where(is_seen, recency, weight)[rows] / chance[rows],
        init_score=table.offset[rows],
        categorical_feature=table.categories if settings.splits_categories else [],
        params={"verbose": -1},
    )


def choose_settings(log: Log, history: History, table: Table, threads: int) -> tuple[Settings, int]:
    """Return the settings and the number of trees that do best after refits in the first half."""
    if len(log.clicks) > _MOST_CLICKS_TO_SEARCH:
        return Settings(leaves=63, splits_categories=True), _TREES_OF_A_LARGE_LOG
    early = [(now_s, ids) for now_s, ids in _periods(log) if ids[-1] <= log.first_half[-1]]
    tried = np.clip(_ROWS_IN_ALL_TRIALS // len(log.clicks), 1, _MOST_TRIAL_REFITS)
    judged = [early[(place + 1) * len(early) // tried - 1] for place in range(tried)]

    def losses_by_trees(settings: Settings) -> np.ndarray:
        losses = np.zeros(_MOST_TREES)
        for now_s, ids in judged:
            known, y = (
                training_rows(log, history, table, now_s, settings),
                log.clicks.label[ids] > 0,
            )
            ahead = known.create_valid(table.inputs[ids], y, init_score=table.offset[ids])
            record = lightgbm.record_evaluation(found := {})
            parameters = settings.parameters(threads)
            lightgbm.train(parameters, known, _MOST_TREES, [ahead], callbacks=[record])
            losses += len(ids) * np.array(found["valid_0"]["binary_logloss"])
        return losses

    best = Settings()
    trials = {best: losses_by_trees(best)}
    for name, values in _ALTERNATIVES.items():
        for settings in [replace(best, **{name: value}) for value in values]:
            trials[settings] = losses_by_trees(settings)
        best = min(trials, key=lambda settings: trials[settings].min())
    return best, int(trials[best].argmin()) + 1


def lightgbm_rates_scores(log: Log, threads: int) -> np.ndarray:
    history = History(log.clicks.time_s, log.clicks.delay_s[:, 0])
    table, periods = build_table(log, history), _periods(log)
    settings, trees = choose_settings(log, history, table, threads)
    print(f"{settings}, {trees} trees, {len(periods)} refits", flush=True)
    logits = []
    for now_s, ids in periods:
        known = training_rows(log, history, table, now_s, settings)
        model = lightgbm.train(settings.parameters(threads), known, trees)
        added = model.predict(table.inputs[ids], raw_score=True, num_threads=threads)
        logits.append(table.offset[ids] + added)
    return 1 / (1 + np.exp(-np.concatenate(logits)))


def _periods(log: Log) -> list[Period]:
    """Refit at least every six days, and more often on a small log."""
    starts_s, window_s = log.window_start_s(log.clicks.time_s[log.scored]), log.spec.stream_window_s
    refits = np.clip(_ROWS_IN_ALL_REFITS // len(log.clicks), 1, _MOST_REFITS)
    wait_s = min(_LONGEST_WAIT_S, (starts_s[-1] - starts_s[0]) // refits)
    period = (starts_s - starts_s[0]) // (max(1, wait_s // window_s) * window_s)
    edges = [*np.unique(period, return_index=True)[1], len(period)]
    return [(int(starts_s[first]), log.scored[first:end]) for first, end in pairwise(edges)]
