"""Tells slow actions after a log's last click from those of a broken clock, by the log's delays.

If actions come at the rate r with the delays d, then r * mean(min(d, t)) of them are expected
within t of the last click. A late one is plausible if the gap before it lacks few of those, and
some are still expected after it. A wrong time that passes both tests looks just like a slow sale,
and the time that it adds to the log hides hardly any.
"""

import numpy as np
import polars as pl

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import TIED
from gdfm.data_contracts.spec.naming import BETWEEN_IDS
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.times import DAY_S, HOUR_S
from gdfm.pipelines.ingest.reports import NO_ID, click_join_key
from gdfm.pipelines.transform.reports import DUE_S, Reports, all_reports
from gdfm.pipelines.transform.silence import MEMORY_S, TOO_MANY_MISSING

_SAMPLE = 5_000
_FEWEST_EXPECTED = 1 / 400
_OWNER = pl.col("join_key").str.extract(f"^(.[^{BETWEEN_IDS}]*)")
_OF_ACTIONS = [
    *("action", "join_key", "is_kept", "time_s"),
    *("logged_time_s", "earliest_time_s", "reported_time_s"),
]


def last_plausible_s(
    version: NewVersion,
    before: Manifest,
    new: Reports,
    last_click_s: int,
    doubtful_s: tuple[int, int],
) -> int:
    """Return the time in the doubtful span up to which all actions are plausible."""
    (end_s, last_s), due_s = doubtful_s, pl.col("due_s")
    from_s = max(before.spec.valid_from_s, last_click_s - MEMORY_S)
    usual, doubtful, ties = [], [], []
    reach_s = from_s - before.spec.label_window_s
    for rows in all_reports(version, before, new, "actions", _OF_ACTIONS, reach_s):
        ties.append(rows.filter(action=TIED)["join_key"].unique())
        rows = rows.filter("is_kept", pl.col("action") != TIED).with_columns(due_s=DUE_S["actions"])
        usual.append(rows.filter(due_s.is_between(from_s, last_click_s)).top_k(_SAMPLE, by=due_s))
        doubtful.append(rows.filter(due_s.is_between(end_s + 1, last_s)))
    sample = pl.concat(usual).top_k(_SAMPLE, by=due_s)
    if len(sample) == _SAMPLE:
        from_s = sample.select(due_s.min()).item()
    # The lines and repeats of one purchase come together, and so count as one.
    purchase = pl.struct("action", _OWNER, due_s // HOUR_S)
    sample = sample.sort(due_s).filter(purchase.is_first_distinct())
    delays_s = _delays_s(version, before, new, sample, from_s, pl.concat(ties)).to_numpy()

    def expected(after_s: int, until_s: float) -> float:
        waits_s = np.minimum(delays_s, until_s - last_click_s) - (after_s - last_click_s)
        return float(waits_s.clip(min=0).sum() / max(1, last_click_s - from_s))

    earliest_s = pl.coalesce("earliest_time_s", due_s).min()
    moments = pl.concat(doubtful).group_by(due_s).agg(earliest_s, _OWNER.n_unique()).sort(due_s)
    for time_s, not_before_s, actions in moments.iter_rows():
        is_of_the_last_day = not_before_s <= last_click_s and time_s <= last_click_s + DAY_S
        lacks_few = expected(end_s, time_s) < TOO_MANY_MISSING * actions
        is_in_time = expected(not_before_s, np.inf) >= _FEWEST_EXPECTED
        if not (is_of_the_last_day or (lacks_few and is_in_time)):
            break
        end_s = time_s
    return end_s


def _delays_s(
    version: NewVersion,
    before: Manifest,
    new: Reports,
    actions: pl.DataFrame,
    from_s: int,
    ties: pl.Series,
) -> pl.Series:
    """Return the time from each action's last click, for those that have one within W."""
    spec = before.spec
    if spec.shape == "clicks":
        actions = actions.with_columns(click_time_s="time_s")
    else:
        names = ["click_time_s", "input_row", "_first_row", "_stand_in", *spec.click_key]
        actions = _by_account(actions.filter(pl.col("join_key") != NO_ID), ties)
        pieces = []
        for rows in all_reports(
            version, before, new, "clicks", names, from_s - spec.label_window_s
        ):
            keyed = _by_account(rows.select("click_time_s", join_key=click_join_key(spec)), ties)
            pieces.append(keyed.join(actions, "join_key", "semi"))
        clicks = pl.concat(pieces)
        actions = actions.sort("due_s").join_asof(
            clicks.sort("click_time_s"),
            left_on="due_s",
            right_on="click_time_s",
            by="join_key",
            check_sortedness=False,
        )
    least_s = pl.coalesce("earliest_time_s", "logged_time_s") - pl.col("click_time_s")
    timely = actions.filter(least_s <= spec.label_window_s)
    return timely["due_s"] - timely["click_time_s"]


def _by_account(rows: pl.DataFrame, ties: pl.Series) -> pl.DataFrame:
    """Put its account in place of each user in a key. `ties` are keys of a user and an account."""
    if ties.is_empty():
        return rows
    pairs = ties.sort().str.splitn(BETWEEN_IDS, 2).struct.unnest().unique("field_0", keep="first")
    account = _OWNER.replace(pairs["field_0"], pairs["field_1"])
    return rows.with_columns(join_key=account + pl.col("join_key").str.strip_prefix(_OWNER))
