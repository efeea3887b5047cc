"""Each lead's loss curve: the chance H that, if it never converts, it is marked lost by each age.

A lead that is still open has the likelihood p(1 − F) + (1 − p)(1 − H), and a lost one 1 − p. So
where deals come to close sooner, the earlier losses offset the earlier wins, and p stays.

How many leads get marked is a team's habit, which can change overnight and says nothing of p. So a
quick level explains any excess or lack of losses, as far as marking all those leads can.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from gdfm.data_contracts.spec.model import LOST, Spec
from gdfm.data_contracts.support.times import DAY_S
from gdfm.training.data.dataset import UNKNOWN
from gdfm.training.data.reveals import Reveals
from gdfm.training.networks.beliefs import Beliefs
from gdfm.training.networks.delays import MOST_BINS, DelayCurves
from gdfm.training.networks.level import Level
from gdfm.training.settings import Settings

_LEAST_STILL_OPEN = 1e-3
_HABIT_DRIFT = 0.1
"""The variance that the habit's logarithm gains in a day."""


class LossCurves(nn.Module):
    """H is the `share` that is marked within W, times the `habit`, times the `curves` of when."""

    def __init__(self, spec: Spec, ages_s: list[int], settings: Settings) -> None:
        super().__init__()
        self._place, self._window_days = spec.actions.index(LOST), spec.stream_window_s / DAY_S
        self.curves = DelayCurves(spec, ages_s, settings)
        self.share = Beliefs(spec.features, torch.zeros(1), settings.drift, MOST_BINS)
        self.habit = Level(spec, 1, _HABIT_DRIFT)

    def delay_s(self, rows: Reveals) -> Tensor:
        return rows.delay_s[:, self._place]

    def as_conversions(self, rows: Reveals) -> Reveals:
        """Put the losses of the leads that have not converted in the place of the conversions."""
        delay_s = self.delay_s(rows).masked_fill(rows.converted, UNKNOWN)
        return replace(rows, delay_s=delay_s[:, None])

    def applied_to(self, reached: Tensor, rows: Reveals) -> Tensor:
        """Return the F that gives the likelihood above where losses are ignored: [rows, 2].

        That is 1 − (1 − F)/(1 − H), and 1 from a lead's loss on.
        """
        marked = self._share(rows).clamp(max=1) * self.curves.reached(rows, rows.entry)
        waiting = (1 - reached) / (1 - marked).clamp(min=_LEAST_STILL_OPEN)
        return 1 - waiting.masked_fill(self._was_lost(rows), 0)

    def surprises(self, rows: Reveals, p: Tensor) -> list[Tensor]:
        """Return each row's age, and the slope and curvature of its Poisson loss by the habit."""
        by_age = self._share(rows) * self.curves.reached(rows, rows.entry)
        expected, was_lost = (1 - p) * (by_age[:, 1] - by_age[:, 0]), self._was_lost(rows)
        is_new = was_lost[:, 1] & ~was_lost[:, 0] & ~rows.converted
        return [rows.age_s, (expected - is_new.float())[:, None], expected[:, None]]

    def _share(self, rows: Reveals) -> Tensor:
        usual: Tensor = self.share(rows.features).sigmoid()
        return usual * self.habit.at(rows.age_s).exp()

    def _was_lost(self, rows: Reveals) -> Tensor:
        """Say whether each lead was lost before the age at `entry`, and by its reveal."""
        age_before_s = functional.pad(self.curves.ages_s, (1, 0), value=UNKNOWN)[rows.entry]
        ages_s = torch.stack([age_before_s, rows.elapsed_s], dim=1)
        delay_s = self.delay_s(rows)[:, None]
        return (delay_s != UNKNOWN) & (delay_s <= ages_s)

    def fit(self, rows: Reveals, is_first: bool) -> None:
        """Fit to pretraining clicks whose labels are final."""
        if rows := self.as_conversions(rows[~rows.converted]):
            self.curves.fit(rows, is_first)
            output = torch.zeros_like(rows.entry)
            self.share.fit(rows.features, output, rows.converted, sets_priors=is_first)

    def learn_share(self, bins: Tensor, delay_s: Tensor) -> None:
        """Learn from the leads whose label window has just ended with no conversion."""
        p = self.share(bins)[:, 0].sigmoid()
        slope = p - (delay_s != UNKNOWN).float()
        self.share.learn(bins, torch.zeros_like(delay_s).long(), slope, p * (1 - p))

    def end_window(self) -> None:
        self.share.today += self._window_days
        self.curves.end_window()
        self.habit.end_window()
