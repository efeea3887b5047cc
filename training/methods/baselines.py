"""The references: no learning, learning once the label is final, and learning from the future."""

from torch import Tensor, nn
from torch.nn import functional

from gdfm.training.data.reveals import Reveals, Schedule
from gdfm.training.methods.base import Method


def final_label_loss(model: nn.Module, rows: Reveals) -> Tensor:
    return functional.nll_loss(model(rows.features), rows.final_label)


class Vanilla(Method):
    """It waits out the label window, and only then learns whether a click converted."""

    name = "vanilla"
    _is_unbiased_at_each_age = True

    def schedule(self) -> Schedule:
        return Schedule(offsets_s=(self.spec.label_window_s,))

    def loss(self, rows: Reveals) -> Tensor:
        label = rows.seen[:, -1, 0]
        return functional.nll_loss(self.model(rows.features), label.long())


class Pretrain(Vanilla):
    """It learns nothing after pretraining, and so shows what never updating costs."""

    name = "pretrain"

    def schedule(self) -> Schedule:
        return Schedule()


class Oracle(Method):
    """It is told at once whether each click will convert, so it cannot be used live."""

    name = "oracle"
    _is_unbiased_at_each_age = True

    def schedule(self) -> Schedule:
        return Schedule(offsets_s=(0,), final_label=True)

    def loss(self, rows: Reveals) -> Tensor:
        return final_label_loss(self.model, rows)


class OracleReplay(Oracle):
    """It is told the future as oracle is, but learns as often as GDFM. It cannot be used live.

    GDFM sees each click once for each revealing time, so on a small log it can beat the oracle just
    by taking more steps. This reference removes that advantage.
    """

    name = "oracle-replay"

    def schedule(self) -> Schedule:
        return Schedule(offsets_s=tuple(self.spec.revealing_times_s), final_label=True)
