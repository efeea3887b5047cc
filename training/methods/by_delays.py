"""Sequential under `adaptive`: the same likelihood, with delays that keep learning by segment."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gdfm.data_contracts.support.times import DAY_S
from gdfm.training.data.reveals import Reveals, Schedule
from gdfm.training.methods.base import Method
from gdfm.training.networks.delays import DelayCurves
from gdfm.training.networks.models import ConversionModel
from gdfm.training.optimize.pretraining import Setup, fit_once

_FIRST_SHARE_OF_WINDOW, _GROWTH, _MOST_AGES = 8, 4, 8
_RULED_OUT = -50.0
_PAST_A_PAUSE_S = 5 * DAY_S


def reveal_ages_s(stream_window_s: int, label_window_s: int) -> list[int]:
    """From a fraction of a stream window, each a few times the one before, up to W."""
    first_s = max(1, min(stream_window_s, label_window_s) // _FIRST_SHARE_OF_WINDOW)
    steps = min(_MOST_AGES - 1, max(1, round(np.log(label_window_s / first_s) / np.log(_GROWTH))))
    return sorted({round(age_s) for age_s in np.geomspace(first_s, label_window_s, steps + 1)})


class SequentialByDelays(Method):
    name = "sequential"
    _is_unbiased_at_each_age = True

    def __init__(self, model: ConversionModel, setup: Setup) -> None:
        super().__init__(model, setup)
        self._ranks = setup.ranks
        self._ages = reveal_ages_s(self.spec.stream_window_s, self.spec.label_window_s)
        if self.spec.classes:  # a conversion shows its class only at a revealing time
            self._ages = self.spec.revealing_times_s
        if setup.dataset.manifest.loads[0].has_pauses:  # earlier reveals show only the weekday
            first_s = min(_PAST_A_PAUSE_S, self.spec.label_window_s)
            later = [age_s for age_s in self._ages if age_s > first_s]
            self._ages = [first_s] * (not self.spec.classes or first_s in self._ages) + later
        self._curves = DelayCurves(self.spec, self._ages, self.settings.drift).to(setup.device)
        fit_once(setup, "delay curves", self._curves, self._fit_delays)

    def schedule(self) -> Schedule:
        return Schedule(offsets_s=tuple(self._ages))

    def select(self, rows: Reveals) -> Reveals:
        """One row for each click with news: its latest reveal, with the `entry` of its first."""
        _, click = rows.click_id.unique(return_inverse=True)
        first, last = (
            torch.zeros_like(click).scatter_reduce(0, click, rows.entry, end, include_self=False)
            for end in ("amin", "amax")
        )
        has_news = ~rows.converted | (self._curves.step_of(rows.delay_s[:, 0]) >= first[click])
        return replace(rows, entry=first[click])[(rows.entry == last[click]) & has_news]

    def loss(self, rows: Reveals) -> Tensor:
        steps = torch.stack([rows.entry, self._curves.step_of(rows.elapsed_s) + 1], dim=1)
        log_waiting = (-self._curves(rows.features).gather(1, steps)).log1p().clamp(min=_RULED_OUT)
        label = rows.seen[:, :, 0].amax(dim=1) if self.spec.classes else rows.converted
        fading = (-self.settings.beta * rows.elapsed_s / self.spec.label_window_s).exp()
        return news_loss(self.model(rows.features), log_waiting, label.long(), fading)

    def learn_auxiliaries(self, rows: Reveals, rng: np.random.Generator, where: str) -> None:
        if not self.settings.delays_learn:
            return
        rows = rows[rows.converted & (rows.entry > 0)]
        shares = self._ranks.each(
            [t.cpu() for t in (rows.features, rows.delay_s[:, 0], rows.entry)]
        )
        pooled = [torch.cat(same).to(rows.entry.device) for same in zip(*shares, strict=True)]
        if len(pooled[0]):
            self._curves.learn(*pooled)

    def details(self) -> dict[str, object]:
        return {"reveal_ages_s": self._ages}

    def _end_window(self) -> None:
        self._curves.end_window()

    def _fit_delays(self, rows: Reveals, is_first: bool) -> None:
        rows = rows[rows.converted]
        self._curves.fit(rows.features, rows.delay_s[:, 0], sets_priors=is_first)


def news_loss(log_q: Tensor, log_waiting: Tensor, label: Tensor, weights: Tensor) -> Tensor:
    """−log P(what is seen now) + log P(no conversion before), but for terms without q.

    log_q        [rows, y]
    log_waiting  [rows, 2]: log(1 − F) at the click's reveal before, and at this one
    label        [rows]: the class of a conversion that has been seen, and else 0
    """
    log_converts = (
        log_q[:, 1:].logsumexp(dim=1, keepdim=True) if log_q.shape[1] > 2 else log_q[:, 1:]
    )
    before, now = torch.logaddexp(log_q[:, :1], log_converts + log_waiting).unbind(dim=1)
    now = torch.where(label > 0, log_q.gather(1, label[:, None])[:, 0], now)
    return ((before - now) * weights).mean()
