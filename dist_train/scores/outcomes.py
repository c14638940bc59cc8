"""What a model predicted for some images, beside the truth: all that scores are computed from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shards.groups import Ints

# With more classes than this, and at least this many images, the largest error seen stands for the largest possible.
MANY_CLASSES = 16
MANY_IMAGES = 100


class Column(NamedTuple):
    """A categorical column: its distinct names, and a code for each row."""

    names: Sequence[str]
    codes: Ints  # Indices into the names, or -1 where the value is unknown.

    def only(self, wanted: NDArray[np.bool_]) -> "Column":
        """Return the column of the `wanted` rows, with all the names."""
        return Column(self.names, self.codes[wanted])


@dataclass
class Outcomes:
    """The true and the predicted class of each image, as indices into `classes`, and what else is known of it."""

    classes: Sequence[str]
    order: Sequence[int] | None  # Each class's position from lowest to highest, if they have an order.
    truth: Ints
    predicted: Ints
    identities: Ints  # An image of nobody known has a number of its own.
    probabilities: NDArray[np.float32] | None = None  # image, class
    groups: dict[str, Column] = field(default_factory=dict)  # The attributes that scores are broken down by.

    def only(self, wanted: NDArray[np.bool_]) -> "Outcomes":
        """Return the outcomes of the `wanted` images."""
        return Outcomes(
            self.classes,
            self.order,
            self.truth[wanted],
            self.predicted[wanted],
            self.identities[wanted],
            None if self.probabilities is None else self.probabilities[wanted],
            {name: column.only(wanted) for name, column in self.groups.items()},
        )

    @cached_property
    def right(self) -> NDArray[np.bool_]:
        """Whether each prediction is correct."""
        return np.equal(self.truth, self.predicted)

    @cached_property
    def error(self) -> NDArray[np.int64] | None:
        """How many classes too high each prediction is, or None if the classes have no order."""
        if not self.order:
            return None
        return np.take(self.order, self.predicted) - np.take(self.order, self.truth)

    @cached_property
    def largest_error(self) -> int:
        """The largest error, in classes, that an interval must allow for.

        That is the largest possible. Among many classes it is the largest seen, provided that there were enough images.
        """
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
