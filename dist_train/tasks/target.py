"""What is predicted of a face, and how a model's outputs for it are read and scored.

This is the one place that knows that outputs are a softmax over classes. Another kind of target is another subclass.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dist_train.scores.held_out import Codes, HeldOutAccuracy
from dist_train.scores.outcomes import Column, Outcomes
from shards.labels import ages

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Target(ABC):
    """A label, as a model predicts it."""

    name: str

    @property
    @abstractmethod
    def width(self) -> int:
        """How many outputs the model's last layer has for it."""

    @abstractmethod
    def probabilities(self, logits: "Tensor") -> "Tensor":
        """N × width, from the last layer's outputs."""

    @abstractmethod
    def decode(self, probabilities: NDArray[np.float32]) -> NDArray[Any]:
        """The prediction that each row of probabilities stands for."""

    @abstractmethod
    def validation_metric(self, truth: Codes, held_out_counts: Codes, *, ignore_tiny: bool) -> HeldOutAccuracy:
        """What scores the predictions during training."""

    @abstractmethod
    def outcomes(
        self, truth: Codes, probabilities: NDArray[np.float32], identities: Codes, groups: dict[str, Column]
    ) -> Outcomes:
        """The predictions beside the truth, from which an evaluation's scores are computed."""


@dataclass(frozen=True)
class Classes(Target):
    """One of several classes that have no order. Predictions are positions in `classes`."""

    classes: Sequence[str]

    @property
    def width(self) -> int:
        return len(self.classes)

    @property
    def order(self) -> Sequence[int] | None:
        """Where each class stands from lowest to highest, if there is such an order."""
        return None

    def probabilities(self, logits: "Tensor") -> "Tensor":
        return logits.float().softmax(dim=1)

    def decode(self, probabilities: NDArray[np.float32]) -> NDArray[np.intp]:
        predicted: NDArray[np.intp] = probabilities.argmax(axis=1)
        return predicted

    def validation_metric(self, truth: Codes, held_out_counts: Codes, *, ignore_tiny: bool) -> HeldOutAccuracy:
        return HeldOutAccuracy(truth, held_out_counts, ignore_tiny=ignore_tiny)

    def outcomes(
        self, truth: Codes, probabilities: NDArray[np.float32], identities: Codes, groups: dict[str, Column]
    ) -> Outcomes:
        return Outcomes(self.classes, self.order, truth, self.decode(probabilities), identities, probabilities, groups)


@dataclass(frozen=True)
class OrderedClasses(Classes):
    """Classes such as age groups. They are learned as any others are, and near misses are scored too."""

    positions: Sequence[int]  # Of each class, from lowest to highest.

    @property
    def order(self) -> Sequence[int]:
        return self.positions


def target_for(name: str, classes: Sequence[str], *, ordinal: bool) -> Classes:
    """The target of a label. Its classes have an order if the dataset says so, or if they are named as ages."""
    order = ages.class_order(classes, ordinal)
    return OrderedClasses(name, classes, order) if order else Classes(name, classes)
