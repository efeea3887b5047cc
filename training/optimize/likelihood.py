"""The likelihood of a click that has been watched for only some of the label window."""

import torch
from torch import Tensor

from gdfm.data_contracts.spec.model import Spec
from gdfm.training.data.reveals import Reveals

_RULED_OUT = -50.0


def label_so_far(rows: Reveals, spec: Spec) -> Tensor:
    """Return the class of each conversion that has been seen, and else 0."""
    return (rows.seen[:, :, 0].amax(dim=1) if spec.classes else rows.converted).long()


def news_loss(log_q: Tensor, reached: Tensor, label: Tensor, weights: Tensor | float) -> Tensor:
    """−log P(what is seen now) + log P(no conversion before), but for terms without q.

    log_q    [rows, y]
    reached  [rows, 2]: F at the click's reveal before, and at this one
    label    [rows]: as from `label_so_far`
    """
    log_waiting = (-reached).log1p().clamp(min=_RULED_OUT)
    log_converts = log_seen = log_q[:, 1:]
    if log_q.shape[1] > 2:
        is_its_class = label[:, None] == torch.arange(1, log_q.shape[1], device=label.device)
        log_converts = log_converts.logsumexp(dim=1, keepdim=True)
        log_seen = (log_seen * is_its_class).sum(dim=1, keepdim=True)
    before, now = torch.logaddexp(log_q[:, :1], log_converts + log_waiting).unbind(dim=1)
    return ((before - torch.where(label > 0, log_seen[:, 0], now)) * weights).mean()


def derivatives_so_far(logits: Tensor, reached: Tensor, is_seen: Tensor) -> tuple[Tensor, Tensor]:
    """Return the slope of one reveal's loss by the logit of converting, and its mean curvature."""
    p, waiting = logits.sigmoid(), (-logits).sigmoid()
    never = waiting / (waiting + p * (1 - reached)).clamp(min=1e-30)
    return torch.where(is_seen, -waiting, p * reached * never), p * reached * waiting * never
