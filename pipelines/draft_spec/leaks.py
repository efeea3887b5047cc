"""Finds the columns that restate what happened after a click, and so cannot be features."""

import numpy as np
import polars as pl

from gdfm.pipelines.draft_spec.censoring import unit_until_end
from gdfm.pipelines.draft_spec.trial import Trial
from gdfm.pipelines.validation.leaks import certain_share

_PROBE, _ENOUGH_ROWS = 5_000, 20
_MOST = 0.5
_SAME_ORDER = 0.95


def told_share(values: pl.Series, label: pl.Series) -> float:
    """Return the share of the rows with the label whose value tells that they have it."""
    rows = pl.DataFrame({"value": values, "label": label})
    counts = rows.group_by("value", maintain_order=True).agg(ones=pl.sum("label"), clicks=pl.len())
    ones, both = (counts[name].cast(pl.Int64).to_numpy() for name in ("ones", "clicks"))
    return certain_share(ones, both - ones)


def restatements(columns: dict[str, pl.Series], trial: Trial) -> dict[str, str]:
    """Return the columns that tell of a later action or of the wait, each with the reason."""
    step = 1 + len(trial.clicks) // _PROBE
    clicks, reasons = trial.clicks.gather_every(step), {}
    for name, cells in columns.items():
        if _is_the_wait(cells.gather_every(step), clicks):
            reasons[name] = "it is the time until the conversion or the log's end"
            continue
        for action, is_done in trial.actions.items():
            # A rare action needs every row.
            every = step if is_done.sum() > 10 * _ENOUGH_ROWS * step else 1
            if told_share(cells.gather_every(every), is_done.gather_every(every)) >= _MOST:
                reasons[name] = f"it tells whether `{action}` followed the click"
                break
    return reasons


def _is_the_wait(cells: pl.Series, clicks: pl.DataFrame) -> bool:
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.count() < _ENOUGH_ROWS:
        return False
    is_waiting = clicks["delay_s"].is_null()
    if unit_until_end(numbers.filter(is_waiting), clicks["click_time_s"].filter(is_waiting)):
        return True
    pairs = pl.DataFrame({"number": numbers, "delay_s": clicks["delay_s"]}).drop_nulls()
    if len(pairs) < _ENOUGH_ROWS or min(column.n_unique() for column in pairs) < 3:
        return False
    return bool(np.corrcoef(pairs.select(pl.all().rank()).to_numpy().T)[0, 1] >= _SAME_ORDER)
