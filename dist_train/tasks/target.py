"""What is predicted of a face, and how a model's outputs for it are read. It needs no torch.

A model gives a table with a row for each image, in which each target has some columns: its probabilities, and for a
number also its median and the ends of its range.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dist_train.models.metadata import Head, ModelMetadata, Scale
from dist_train.scores.outcomes import Amounts, Column, Outcomes
from shards.groups import Ints
from shards.labels import ages
from shards.labels.bands import EXACT_DIGITS, Bands, as_decimals

Outputs = NDArray[np.float32]
Cells = list[Any]  # What a table of predictions has in one row, for one or more targets.
PROBABILITY_DIGITS = 7  # Of a probability in such a table.
SUMMARIES = ("predicted", "low", "high")  # The columns that follow a number's probabilities.
NOT_FINITE = "The model's outputs are not finite, so it cannot be used. Train with a lower --lr."


class LabelPrediction(NamedTuple):
    """What a model says of one label of a face."""

    predicted: str | float
    probabilities: dict[str, float] = {}  # By class; empty for a number.
    range: tuple[float, float] | None = None  # For a number: it holds the truth nine times in ten.


@dataclass(frozen=True)
class Target(ABC):
    """A label, as a model predicts it."""

    name: str

    @property
    @abstractmethod
    def output_width(self) -> int:
        """How many columns it has in the model's outputs."""

    @abstractmethod
    def decode(self, outputs: Outputs) -> NDArray[Any]:
        """The prediction that each row of its outputs stands for."""

    @abstractmethod
    def outcomes(self, truth: NDArray[Any], outputs: Outputs, identities: Ints, groups: dict[str, Column]) -> Outcomes:
        """The predictions beside the truth, from which an evaluation's scores are computed."""

    @abstractmethod
    def header(self, *, named: bool) -> list[str]:
        """Its columns in a table of predictions. Beside other labels', they are `named` after it."""

    @abstractmethod
    def cells(self, outputs: Outputs) -> list[Cells]:
        """The rows of those columns."""

    @abstractmethod
    def shown(self, truth: NDArray[Any]) -> Cells:
        """Some true values as such a table has them, with None for NaN."""

    @abstractmethod
    def prediction(self, cells: Cells) -> LabelPrediction:
        """One row of `cells`, as Python's users get it."""


@dataclass(frozen=True)
class Classes(Target):
    """One of several classes. Predictions are positions in `classes`."""

    classes: Sequence[str]
    order: Sequence[int] | None = None  # Where each class stands from lowest to highest, if there is such an order.

    @property
    def output_width(self) -> int:
        return len(self.classes)

    def probabilities(self, outputs: Outputs) -> Outputs:
        return outputs

    def decode(self, outputs: Outputs) -> NDArray[np.intp]:
        predicted: NDArray[np.intp] = outputs.argmax(axis=1)
        return predicted

    def outcomes(self, truth: NDArray[Any], outputs: Outputs, identities: Ints, groups: dict[str, Column]) -> Outcomes:
        codes = truth.astype(np.int16)
        probabilities = self.probabilities(outputs)
        return Outcomes(self.classes, self.order, codes, self.decode(outputs), identities, probabilities, groups)

    def header(self, *, named: bool) -> list[str]:
        suffix = f"_{self.name}" if named else ""
        return [f"predicted{suffix}", *(f"p{suffix}_{name}" for name in self.classes)]

    def cells(self, outputs: Outputs) -> list[Cells]:
        probabilities = self.probabilities(outputs).astype(np.float64).round(PROBABILITY_DIGITS).tolist()
        codes = self.decode(outputs).tolist()
        return [[self.classes[code], *row] for code, row in zip(codes, probabilities, strict=True)]

    def shown(self, truth: NDArray[Any]) -> Cells:
        return [None if math.isnan(code) else self.classes[int(code)] for code in truth.tolist()]

    def prediction(self, cells: Cells) -> LabelPrediction:
        return LabelPrediction(cells[0], dict(zip(self.classes, cells[1:], strict=True)))


@dataclass(frozen=True)
class Number(Target):
    """An amount, such as an age in years. It is learned as a distribution over a scale, and read at its median."""

    scale: Scale

    @property
    def output_width(self) -> int:
        return self.scale.count + len(SUMMARIES)

    @cached_property
    def values(self) -> NDArray[np.float64]:
        """The one that each probability is of."""
        return (self.scale.start + self.scale.step * np.arange(self.scale.count, dtype=np.float64)).round(EXACT_DIGITS)

    @cached_property
    def bands(self) -> Bands:
        """Round ranges that cover all predictions."""
        return Bands.of(self.values[(self.values >= self.scale.lowest) & (self.values <= self.scale.highest)])

    def _summaries(self, outputs: Outputs) -> NDArray[np.float64]:
        """To a tenth of the scale's step or finer, and no finer than is of use."""
        digits = 1 - math.floor(math.log10(self.scale.step))
        return outputs[:, self.scale.count :].astype(np.float64).round(digits) + 0.0  # That turns -0.0 into 0.0.

    def decode(self, outputs: Outputs) -> NDArray[np.float64]:
        return self._summaries(outputs)[:, 0]

    def outcomes(self, truth: NDArray[Any], outputs: Outputs, identities: Ints, groups: dict[str, Column]) -> Outcomes:
        return Outcomes.of_amounts(Amounts(as_decimals(truth), *self._summaries(outputs).T), identities, groups)

    def header(self, *, named: bool) -> list[str]:
        return [f"{column}_{self.name}" if named else column for column in SUMMARIES]

    def cells(self, outputs: Outputs) -> list[Cells]:
        summaries = self._summaries(outputs)
        rows: list[Cells] = (summaries.astype(np.int64) if self.scale.whole else summaries).tolist()
        return rows

    def shown(self, truth: NDArray[Any]) -> Cells:
        def shown(value: float) -> float | None:
            if math.isnan(value):
                return None
            return int(value) if value.is_integer() else value

        return list(map(shown, as_decimals(truth).tolist()))

    def prediction(self, cells: Cells) -> LabelPrediction:
        median, low, high = cells
        return LabelPrediction(median, {}, (low, high))


@dataclass(frozen=True, kw_only=True)
class RangesOfYears(Classes):
    """Age groups, as a model of years predicts them. A year between two groups counts for the nearer."""

    years: Number

    @property
    def output_width(self) -> int:
        return self.years.output_width

    def classes_of(self, years: NDArray[np.float64]) -> NDArray[np.intp]:
        distinct, positions = np.unique(years.clip(min=0), return_inverse=True)
        return np.array([ages.nearest_range(str(age), self.classes) for age in distinct], np.intp)[positions]

    def probabilities(self, outputs: Outputs) -> Outputs:
        membership = np.eye(len(self.classes), dtype=np.float32)[self.classes_of(self.years.values)]
        return outputs[:, : len(membership)] @ membership

    def decode(self, outputs: Outputs) -> NDArray[np.intp]:
        """The group of the predicted age, which need not be the likeliest one, since groups differ in width."""
        return self.classes_of(self.years.decode(outputs))


def target_for(head: Head) -> Target:
    """Classes have an order if the dataset says so, or if they are named as ages."""
    if head.scale:
        return Number(head.name, head.scale)
    return Classes(head.name, head.classes, ages.class_order(head.classes, head.ordinal))


def targets_of(metadata: ModelMetadata) -> list[Target]:
    """What a stored model predicts."""
    return list(map(target_for, metadata.labels))


def split_outputs(targets: Sequence[Target], outputs: Outputs) -> list[Outputs]:
    """Each target's columns of a model's outputs."""
    return np.split(outputs, np.cumsum([target.output_width for target in targets])[:-1], axis=1)
