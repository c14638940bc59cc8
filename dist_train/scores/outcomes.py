"""What a model said about some images, beside the truth: all that scores are computed from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MANY_CLASSES, MANY_IMAGES = 16, 100


class Column(NamedTuple):
    names: Sequence[str]
    codes: NDArray[np.integer[Any]]  # Positions among the names, or -1 where unknown.

    def only(self, wanted: NDArray[np.bool_]) -> "Column":
        return Column(self.names, self.codes[wanted])


@dataclass
class Outcomes:
    classes: Sequence[str]
    places: Sequence[int] | None  # Where each class stands, if they have an order.
    truth: NDArray[np.integer[Any]]
    predicted: NDArray[np.integer[Any]]
    identities: NDArray[np.integer[Any]]  # An image of nobody known has a number of its own.
    probabilities: NDArray[np.float32] | None = None
    groups: dict[str, Column] = field(default_factory=dict)

    def only(self, wanted: NDArray[np.bool_]) -> "Outcomes":
        return Outcomes(
            self.classes,
            self.places,
            self.truth[wanted],
            self.predicted[wanted],
            self.identities[wanted],
            None if self.probabilities is None else self.probabilities[wanted],
            {name: column.only(wanted) for name, column in self.groups.items()},
        )

    @cached_property
    def right(self) -> NDArray[np.bool_]:
        return np.equal(self.truth, self.predicted)

    @cached_property
    def error(self) -> NDArray[np.int64] | None:
        """How many classes too high each prediction is."""
        return np.take(self.places, self.predicted) - np.take(self.places, self.truth) if self.places else None

    @cached_property
    def largest_error(self) -> int:
        """That an interval must allow for. Among many classes it is the largest seen, if enough images were."""
        if not self.places or self.error is None:
            return 1
        is_well_known = len(self.places) > MANY_CLASSES and len(self.truth) >= MANY_IMAGES
        return max(1, int(np.abs(self.error).max()) if is_well_known else max(self.places))


def partition(codes: NDArray[np.integer[Any]]) -> dict[int, NDArray[np.intp]]:
    """The rows that have each code."""
    order = np.argsort(codes, kind="stable")
    present, starts = np.unique(codes[order], return_index=True)
    return dict(zip(present.tolist(), np.split(order, starts[1:]), strict=True))
