"""Taobao's history features. `sql/taobao_history.sql` looks the same up for a new click."""

import numpy as np
import polars as pl

from gdfm.pipelines.engine.ordering import sort_order
from gdfm.pipelines.prepare.job import FOREVER_S, Job

_SLOTS = 5
_BOUGHT, _CARTED, _ONLY_VIEWED = 1, 2, 3


def with_history(job: Job, clicks: pl.DataFrame) -> pl.DataFrame:
    """Adds each user's previous five clicks, oldest first, with zeros where there is none.

    `clicks` must hold all the clicks of the users that it holds.
    """
    clicks = clicks[sort_order(clicks.select("user_id", "click_time_s", "item_id", "category_id"))]
    user, rows = clicks["user_id"].to_numpy(), len(clicks)
    bins = {feature.source: feature.bins for feature in job.spec.features}
    # As bins, they take a quarter of the room on their way to the parts.
    ids = {
        kind: (clicks[f"{kind}_id"] % (n := bins[f"past_{kind}_1"]))
        .to_numpy()
        .astype(np.min_scalar_type(n))
        for kind in ("item", "category")
    }
    bought_s, carted_s = (
        clicks[name].cast(pl.Int64).fill_null(FOREVER_S + 1).to_numpy()
        for name in ("conversion_time_s", "cart_time_s")
    )
    # The paper's history knows what a past click ever led to; a strict one, only the past.
    is_strict = job.protocol == "strict"
    known_s = clicks["click_time_s"].to_numpy() - 1 if is_strict else np.full(rows, job.until_s)

    history = {}
    for slot in range(1, _SLOTS + 1):
        back = min(rows, _SLOTS + 1 - slot)
        now, then = slice(back, None), slice(rows - back)
        action = np.full(rows - back, _ONLY_VIEWED, np.uint8)
        action[carted_s[then] <= known_s[now]] = _CARTED
        action[bought_s[then] <= known_s[now]] = _BOUGHT
        is_same_user = user[now] == user[then]
        for kind, values in {**{k: v[then] for k, v in ids.items()}, "action": action}.items():
            history[f"past_{kind}_{slot}"] = np.pad(values * is_same_user, (back, 0))
    return clicks.hstack(pl.DataFrame(history))
