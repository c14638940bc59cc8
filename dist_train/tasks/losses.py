"""The losses. To add one, write a class, choose it in `loss_for`, and give it any settings in `LossSettings`.

A loss takes the logits of all heads, and two tables with a column for each label: the truth, and each sample's weight,
which is 0 where the truth is unknown. It returns the weighted sum, averaged over the labels. It must not read a
tensor's value, since it may be captured in a CUDA graph.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from dist_train.config.sections import LossSettings
from dist_train.models.metadata import Head
from dist_train.tasks.scales import spread_in_steps
from shards.labels import ages

NO_SPREAD = 0.01  # A bell this narrow is one-hot.
FAR = 1e4  # In logits, and in places: this far from the others, an entry has no probability at all.


class CrossEntropy(nn.Module):
    """The usual loss, for one label whose classes have no order."""

    def __init__(self, label_smoothing: float) -> None:
        super().__init__()
        self._label_smoothing = label_smoothing

    def forward(self, logits: torch.Tensor, truth: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        codes = truth[:, 0].long()
        losses = functional.cross_entropy(logits, codes, reduction="none", label_smoothing=self._label_smoothing)
        return (losses * weights[:, 0]).sum()


class _Bell(NamedTuple):
    """How one head's target is laid around the truth."""

    places: Sequence[int]  # Of each output, along a line.
    spread: float  # The bell's deviation, in places.
    smoothing: float  # The share that is spread evenly instead.
    # A truth is limited to these ends, and is then so many steps from the start. For classes, that is their code.
    lowest: float
    highest: float
    start: float = 0.0
    step: float = 1.0


def _bell_for(head: Head, settings: LossSettings) -> _Bell:
    in_turn = range(head.width)
    if scale := head.scale:  # Even smoothing would draw the median towards the middle of the scale.
        spread = max(spread_in_steps(scale), NO_SPREAD)
        return _Bell(in_turn, spread, 0.0, scale.lowest, scale.highest, scale.start, scale.step)
    order = ages.class_order(head.classes, head.ordinal)
    if order and settings.order_spread and head.width > 2:
        return _Bell(order, max(settings.order_spread, NO_SPREAD), settings.label_smoothing, 0, head.width - 1)
    return _Bell(in_turn, NO_SPREAD, settings.label_smoothing, 0, head.width - 1)


class BellCrossEntropy(nn.Module):
    """Cross-entropy against a bell around the truth, for any mix of classes, ordered classes and numbers.

    The heads are padded to one width and computed together, so that forty take as few kernels as one.
    """

    columns: torch.Tensor  # head, output: where it is among the logits
    padding: torch.Tensor  # head, output: what is added to its logit
    places: torch.Tensor  # head, output
    even_shares: torch.Tensor  # head, output
    constants: torch.Tensor  # The numbers of each head's `_Bell`, a row for each kind.

    def __init__(self, bells: Sequence[_Bell]) -> None:
        super().__init__()
        widths = [len(bell.places) for bell in bells]
        places = [torch.tensor(bell.places, dtype=torch.float32) for bell in bells]
        even_shares = [torch.full([len(bell.places)], bell.smoothing / len(bell.places)) for bell in bells]
        buffers = {
            "columns": pad_sequence(list(torch.arange(sum(widths)).split(widths)), batch_first=True),
            "padding": pad_sequence([torch.zeros(width) for width in widths], batch_first=True, padding_value=-FAR),
            "places": pad_sequence(places, batch_first=True, padding_value=FAR),
            "even_shares": pad_sequence(even_shares, batch_first=True),
            "constants": torch.tensor([bell[1:] for bell in bells], dtype=torch.float32).T,
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def targets(self, truth: torch.Tensor) -> torch.Tensor:
        """sample, head, output: the probabilities that are aimed at."""
        spread, smoothing, lowest, highest, start, step = self.constants
        steps = (truth.nan_to_num().clamp(lowest, highest) - start) / step
        nearest = steps.round()
        centres = self.places.gather(1, nearest.long().T).T + (steps - nearest)
        bells = (-0.5 * ((self.places - centres[..., None]) / spread[:, None]).square()).softmax(dim=2)
        return (1 - smoothing[:, None]) * bells + self.even_shares

    def forward(self, logits: torch.Tensor, truth: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        by_head = logits.gather(1, self.columns.flatten().expand(len(logits), -1)).view(-1, *self.columns.shape)
        losses = -(self.targets(truth) * (by_head + self.padding).log_softmax(dim=2)).sum(dim=2)
        return (losses * weights).sum() / len(self.columns)


def loss_for(heads: Sequence[Head], settings: LossSettings) -> nn.Module:
    bells = [_bell_for(head, settings) for head in heads]
    if len(heads) == 1 and not heads[0].scale and bells[0].spread == NO_SPREAD:
        return CrossEntropy(settings.label_smoothing)
    return BellCrossEntropy(bells)
