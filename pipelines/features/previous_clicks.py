"""History features: each user's previous clicks, for training and for scoring alike."""

import numpy as np
import polars as pl

from gdfm.data_contracts.spec.model import HISTORY_SLOTS, Spec
from gdfm.data_contracts.spec.naming import time_name
from gdfm.pipelines.engine.ordering import sort_order

_NEVER_S = 2**62 + 1
_BOUGHT, _CARTED, _ONLY_VIEWED = 1, 2, 3


def with_history(
    spec: Spec,
    protocol: str,
    clicks: pl.DataFrame,
    past: pl.DataFrame | None = None,
    until_s: int = _NEVER_S - 1,
) -> pl.DataFrame:
    """The clicks, reordered, each with its user's previous ones: oldest first, zeros for none.

    Those are looked up in `past`, or else among `clicks`, which must then hold all of each user's.
    Under `paper`, a history shows what its clicks led to by `until_s`; under `strict`, only what
    was known before the click.
    """
    user, *others = spec.ids
    order = [user, "click_time_s", *others]
    clicks = clicks[sort_order(clicks.select(order))]
    if past is None:
        past, place = clicks, np.arange(len(clicks))
    else:
        past = past[sort_order(past.select(order))]
        # A click that is stored too sorts before its copy, so it is not in its own history.
        merged = sort_order(pl.concat([clicks.select(order), past.select(order)])).to_numpy()
        place = np.flatnonzero(merged < len(clicks)) - np.arange(len(clicks))
    earlier_clicks = place - past[user].to_numpy().searchsorted(clicks[user].to_numpy())

    def padded(values: pl.Series) -> np.ndarray:
        return np.pad(values.to_numpy(), (HISTORY_SLOTS, 0))

    # As bins, ids take a quarter of the room on their way to the parts.
    bins = {feature.source: feature.bins for feature in spec.features}
    ids = {
        name.removesuffix("_id"): padded(past[name] % bins[name]).astype(
            np.min_scalar_type(bins[name])
        )
        for name in others
    }
    bought_s, carted_s = (
        padded(past[time_name(action)].cast(pl.Int64).fill_null(_NEVER_S))
        for action in spec.actions[:2]
    )
    known_s = clicks["click_time_s"].to_numpy() - 1 if protocol == "strict" else until_s
    history = {}
    for slot in range(1, HISTORY_SLOTS + 1):
        row, exists = place + (slot - 1), earlier_clicks > HISTORY_SLOTS - slot
        action = np.full(len(clicks), _ONLY_VIEWED, np.uint8)
        action[carted_s[row] <= known_s] = _CARTED
        action[bought_s[row] <= known_s] = _BOUGHT
        for kind, values in ids.items():
            history[f"past_{kind}_{slot}"] = values[row] * exists
        history[f"past_action_{slot}"] = action * exists
    return clicks.hstack(pl.DataFrame(history))
