"""What a model said about some images, beside the truth: all that scores are computed from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Column(NamedTuple):
    names: Sequence[str]
    codes: NDArray[np.integer[Any]]  # Positions among the names, or -1 where unknown.


@dataclass
class Outcomes:
    classes: Sequence[str]
    places: Sequence[int] | None  # Where each class stands, if they have an order.
    truth: NDArray[np.integer[Any]]
    predicted: NDArray[np.integer[Any]]
    identities: NDArray[np.integer[Any]]  # An image of nobody known has a number of its own.
    probabilities: NDArray[np.float32] | None = None
    groups: dict[str, Column] = field(default_factory=dict)

    @cached_property
    def right(self) -> NDArray[np.bool_]:
        return np.equal(self.truth, self.predicted)

    @cached_property
    def error(self) -> NDArray[np.int64] | None:
        """How many classes too high each prediction is."""
        return np.take(self.places, self.predicted) - np.take(self.places, self.truth) if self.places else None


def partition(codes: NDArray[np.integer[Any]]) -> dict[int, NDArray[np.intp]]:
    """The rows that have each code."""
    order = np.argsort(codes, kind="stable")
    present, starts = np.unique(codes[order], return_index=True)
    return dict(zip(present.tolist(), np.split(order, starts[1:]), strict=True))
