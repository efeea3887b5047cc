"""Sequential under `adaptive`: the same likelihood, with delays that keep learning by segment.

It can pretrain before the labels are final. It picks its rows on the host, and sends only those on.

Each click has its own delay curve, which learns as soon as clicks are old enough. So a new
campaign's early delays are known long before its labels.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gdfm.data_contracts.coverage import longest_watched_s
from gdfm.data_contracts.support.times import DAY_S
from gdfm.training.data.dataset import UNKNOWN
from gdfm.training.data.reveals import Reveals, Schedule
from gdfm.training.data.sampling import NewsSample
from gdfm.training.devices import send
from gdfm.training.methods.base import Method
from gdfm.training.networks.delays import DelayCurves
from gdfm.training.networks.losses import LossCurves
from gdfm.training.networks.models import ConversionModel
from gdfm.training.networks.tape import taping
from gdfm.training.optimize.likelihood import label_so_far, news_loss
from gdfm.training.optimize.pretraining import Setup, fit_once
from gdfm.training.optimize.starting import pretrain_delays

_FIRST_SHARE_OF_WINDOW = 8
_WIDEST_SPAN = 4**7
"""Where W is more than this times the first age, the ages grow faster, and not in number."""
_PAST_A_PAUSE_S = 5 * DAY_S
_LEAST_DUE = 1e-3


def reveal_ages_s(stream_window_s: int, label_window_s: int, growth: float) -> list[int]:
    """From a fraction of a stream window, each about `growth` times the one before, up to W."""
    first_s = max(1, min(stream_window_s, label_window_s) // _FIRST_SHARE_OF_WINDOW)
    steps = max(1, round(np.log(min(_WIDEST_SPAN, label_window_s / first_s)) / np.log(growth)))
    return sorted({round(age_s) for age_s in np.geomspace(first_s, label_window_s, steps + 1)})


class SequentialByDelays(Method):
    name = "sequential"
    _is_unbiased_at_each_age = True
    _selects_on_host = True

    def __init__(self, model: ConversionModel, setup: Setup) -> None:
        super().__init__(model, setup)
        self._ranks, self._device = setup.ranks, setup.device
        self._ages = self._reveal_ages_s(setup)
        self._curves = pretrain_delays(setup, self._ages)
        self._losses: LossCurves | None = None
        # Only closed labels show how many leads are never marked. Until then a loss is silence.
        if setup.spec.has_lost and not setup.open_ages_s:
            self._losses = LossCurves(setup.spec, self._ages, setup.settings).to(setup.device)
            fit_once(setup, "loss curves", self._losses, self._losses.fit)
        per_click = _reveals_per_click(setup)
        self._sample = NewsSample(self._ages, self._curves.usual, per_click, setup.seed)

    @classmethod
    def _reveal_ages_s(cls, setup: Setup) -> list[int]:
        spec = setup.spec
        # In a short log, one age is that which the oldest clicks have just reached.
        watched_s, growth = longest_watched_s(setup.dataset.manifest), setup.settings.age_growth
        ages_s = reveal_ages_s(spec.stream_window_s, watched_s, growth)
        while ages_s[-1] < spec.label_window_s:
            ages_s.append(min(round(ages_s[-1] * growth), spec.label_window_s))
        if spec.classes:  # a conversion shows its class only at a revealing time
            ages_s = spec.revealing_times_s
        if setup.dataset.manifest.loads[0].has_pauses:  # earlier reveals show only the weekday
            first_s = min(_PAST_A_PAUSE_S, spec.label_window_s)
            later = [age_s for age_s in ages_s if age_s > first_s]
            ages_s = [first_s] * (not spec.classes or first_s in ages_s) + later
        return ages_s

    def schedule(self) -> Schedule:
        return Schedule(offsets_s=tuple(self._ages))

    def select(self, rows: Reveals) -> Reveals:
        """Give a sampled click one row: its latest reveal, with the `entry` of its first."""
        columns = (rows.click_id, rows.entry, self._closed_after_s(rows))
        kept, first = map(torch.from_numpy, self._sample.pick(*(c.numpy() for c in columns)))
        return replace(rows._take(kept), entry=first)._sent_to(self._device)

    def loss(self, rows: Reveals) -> Tensor:
        label = label_so_far(rows, self.spec)
        chance = self._sample.chances[rows.entry, self._curves.step_of(rows.elapsed_s)]
        fading = (rows.elapsed_s * (-self.settings.beta / self.spec.label_window_s)).exp()
        reached, is_news = self._curves.reached(rows, rows.entry), label > 0
        if self._losses:
            reached = self._losses.applied_to(reached, rows)
            is_news = self._closed_after_s(rows) != UNKNOWN
        # Silence where nothing was due has a tiny slope, of which Adam would make a whole step.
        was_due = (reached[:, 1] - reached[:, 0]).abs() > _LEAST_DUE
        weights = torch.where(is_news, fading, fading * was_due / chance)
        return news_loss(self.model(rows.features), reached, label, weights)

    def learn_auxiliaries(self, rows: Reveals, rng: np.random.Generator, where: str) -> None:
        if not self.settings.delays_learn:
            return
        self._learn_delays(self._curves, rows)
        if self._losses:
            self._learn_losses(self._losses, rows)

    def _learn_losses(self, losses: LossCurves, rows: Reveals) -> None:
        sent, p = rows._sent_to(self._device), torch.zeros(0, device=self._device)
        if rows:  # another rank may hold them all
            with taping(sent.age_s):  # so that each lead has the rate of its own day
                p = 1 - self.model(sent.features).detach()[:, 0].exp()
        losses.habit.note(*self._ranks.rows_of_all(losses.surprises(sent, p)))
        self._learn_delays(losses.curves, losses.as_conversions(rows))
        has_ended = ~rows.converted & (rows.entry == len(self._ages) - 1)
        if pooled := self._of_all_ranks(has_ended, rows.features, losses.delay_s(rows)):
            losses.learn_share(*pooled)

    def _closed_after_s(self, rows: Reveals) -> Tensor:
        """Return the delay of each conversion that has been seen, or else of the loss."""
        if not self._losses:
            return rows.delay_s[:, 0]
        return torch.where(rows.converted, rows.delay_s[:, 0], self._losses.delay_s(rows))

    def _learn_delays(self, curves: DelayCurves, rows: Reveals) -> None:
        columns = (rows.features, rows.delay_s[:, 0], rows.entry, rows.age_s)
        if pooled := self._of_all_ranks(rows.converted & (rows.entry > 0), *columns):
            curves.learn(*pooled)

    def _of_all_ranks(self, is_taken: Tensor, *columns: Tensor) -> list[Tensor]:
        """Return every rank's taken rows of these columns, on the device, or [] if none has any."""
        taken = is_taken.nonzero()[:, 0]
        pooled = self._ranks.rows_of_all([send(c[taken], self._device) for c in columns])
        return pooled if len(pooled[0]) else []

    def details(self) -> dict[str, object]:
        return {"reveal_ages_s": self._ages}

    def _end_window(self) -> None:
        self._curves.end_window()
        if self._losses:
            self._losses.end_window()


def _reveals_per_click(setup: Setup) -> float:
    """A small log keeps more of them, since a step costs about the same until its batch is full."""
    spec, settings = setup.spec, setup.settings
    if not settings.reveals_per_click:
        return np.inf
    clicks_in_a_window = setup.pretraining_clicks() * spec.stream_window_s / spec.pretraining_s
    return max(settings.reveals_per_click, settings.batch_size / clicks_in_a_window)
