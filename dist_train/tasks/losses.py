"""The losses. To add one, write a class, choose it in `loss_for`, and give it any settings in `LossSettings`."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch.nn import functional

from dist_train.config.sections import LossSettings
from dist_train.tasks.target import Classes, Target


class Loss(Protocol):
    """The sum of some samples' losses. It must not read a tensor's value, since it may be captured in a CUDA graph."""

    def __call__(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor: ...


@dataclass(frozen=True)
class CrossEntropy:
    """The usual loss for classes."""

    label_smoothing: float

    def __call__(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=self.label_smoothing)


def loss_for(target: Target, settings: LossSettings) -> Loss:
    assert isinstance(target, Classes)
    return CrossEntropy(settings.label_smoothing)
