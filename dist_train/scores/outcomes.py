"""What a model predicted for some images, beside the truth: all that scores are computed from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shards.groups import Ints
from shards.labels.bands import EXACT_DIGITS, MOST_BANDS, Bands

# With more classes than this, and at least this many images, the largest error seen stands for the largest possible.
MANY_CLASSES = 16
MANY_IMAGES = 100
Wanted = NDArray[np.bool_] | Ints  # A mask of rows, or their numbers.
NEAR = 5  # A predicted number that is no further from the truth counts for `within_5`.


class Column(NamedTuple):
    """A categorical column: its distinct names, and a code for each row."""

    names: Sequence[str]
    codes: Ints  # Indices into the names, or -1 where the value is unknown.

    def only(self, wanted: Wanted) -> "Column":
        """Return the column of the `wanted` rows, with all the names."""
        return Column(self.names, self.codes[wanted])

    def in_bands(self) -> "Column":
        """Return a column whose names are numbers with bands for names, unless it has only a few values."""
        if len(self.names) <= MOST_BANDS or not (self.codes >= 0).any():
            return self
        numbers = np.array([*self.names, np.nan], np.float64)[self.codes]
        bands = Bands.of(numbers[self.codes >= 0])
        return Column(bands.names, bands.codes(numbers))


class Amounts(NamedTuple):
    """The true and the predicted number of each image, and the ends of its range if those are known."""

    truth: NDArray[np.float64]
    predicted: NDArray[np.float64]
    low: NDArray[np.float64] | None = None
    high: NDArray[np.float64] | None = None

    def only(self, wanted: Wanted) -> "Amounts":
        """Return the amounts of the `wanted` images."""
        low, high = (None if end is None else end[wanted] for end in (self.low, self.high))
        return Amounts(self.truth[wanted], self.predicted[wanted], low, high)


class Threshold(NamedTuple):
    """A truth of `limit` or more is over it. A prediction of `cut` or more is taken for that."""

    limit: float
    cut: float

    def __str__(self) -> str:
        return f"{self.limit:g}" if self.cut == self.limit else f"{self.limit:g}:{self.cut:g}"


@dataclass
class Outcomes:
    """The true and the predicted class of each image, as indices into `classes`, and what else is known of it.

    For a numeric label, the classes are bands of its values, and the scores come from the `amounts`.
    """

    classes: Sequence[str]
    order: Sequence[int] | None  # Each class's position from lowest to highest, if they have an order.
    truth: Ints
    predicted: Ints
    identities: Ints  # An image of nobody known has a number of its own.
    probabilities: NDArray[np.float32] | None = None  # image, class
    groups: dict[str, Column] = field(default_factory=dict)  # The attributes that scores are broken down by.
    amounts: Amounts | None = None
    thresholds: Sequence[Threshold] = ()  # At which the errors of the amounts are counted.

    @classmethod
    def of_amounts(cls, amounts: Amounts, identities: Ints, groups: dict[str, Column]) -> "Outcomes":
        bands = Bands.of(amounts.truth)
        truth, predicted = bands.codes(amounts.truth), bands.codes(amounts.predicted)
        return cls(bands.names, None, truth, predicted, identities, None, groups, amounts)

    @property
    def main_metric(self) -> str:
        """The one by which groups are compared."""
        return "mae" if self.amounts else "accuracy"

    def only(self, wanted: Wanted) -> "Outcomes":
        """Return the outcomes of the `wanted` images."""
        groups = {name: column.only(wanted) for name, column in self.groups.items()}
        if self.amounts:
            return Outcomes.of_amounts(self.amounts.only(wanted), self.identities[wanted], groups)
        return Outcomes(
            self.classes,
            self.order,
            self.truth[wanted],
            self.predicted[wanted],
            self.identities[wanted],
            None if self.probabilities is None else self.probabilities[wanted],
            groups,
        )

    @cached_property
    def right(self) -> NDArray[np.bool_]:
        """Whether each prediction is correct."""
        return np.equal(self.truth, self.predicted)

    @cached_property
    def error(self) -> NDArray[Any] | None:
        """How much too high each prediction is, as a number or in classes. None if the classes have no order."""
        if self.amounts:
            return (self.amounts.predicted - self.amounts.truth).round(EXACT_DIGITS)
        if not self.order:
            return None
        return np.take(self.order, self.predicted) - np.take(self.order, self.truth)

    @cached_property
    def constant_guess(self) -> float | None:
        """For a number: the median, which has the least error of all guesses that ignore the image."""
        return float(np.median(self.amounts.truth)) if self.amounts else None

    @cached_property
    def largest_error(self) -> float:
        """The largest error that an interval must allow for.

        That is the largest possible. For a number, or among many classes, it is the largest seen, provided that there
        were enough images.
        """
        if self.amounts and self.error is not None:
            seen = float(np.abs(self.error).max())
            possible = float(np.ptp([self.amounts.truth, self.amounts.predicted]))
            return (seen if len(self.truth) >= MANY_IMAGES else max(seen, possible)) or 1.0
        if not self.order or self.error is None:
            return 1
        if len(self.order) > MANY_CLASSES and len(self.truth) >= MANY_IMAGES:
            return max(1, int(np.abs(self.error).max()))
        return max(1, max(self.order))


def partition(codes: Ints) -> dict[int, NDArray[np.intp]]:
    """Return the ascending rows that have each code."""
    order = np.argsort(codes, kind="stable")
    present, starts = np.unique(codes[order], return_index=True)
    return dict(zip(present.tolist(), np.split(order, starts[1:]), strict=True))
