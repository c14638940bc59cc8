"""The random numbers of augmentation: a pure function of the seed, the step, a sample's position and a name."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dist_train.data.randomness import seed_for, uniform


class _Lane(NamedTuple):
    """Every `stride`-th number of a stream, from the one at `offset`."""

    stream: str
    stride: int = 1
    offset: int = 0


# Stored runs drew these from shared streams, and must get the same numbers when they resume. Never change a line, and
# add none: any other name has a stream of its own.
_SHARED_STREAMS = {
    "noise": _Lane("augment", 5, 0),
    "noise-offset": _Lane("augment", 5, 1),
    "brightness": _Lane("augment", 5, 2),
    "subsample": _Lane("augment", 5, 3),
    "flip": _Lane("augment", 5, 4),
    "crop-top": _Lane("crop", 2, 0),
    "crop-left": _Lane("crop", 2, 1),
}


class _Samples(NamedTuple):
    seed: int
    step: int
    positions: NDArray[np.intp]  # In the global batch.


class Draws:
    """The source of random numbers for some samples. No name's numbers depend on which other names are drawn."""

    def __init__(self, parts: Sequence[_Samples]) -> None:
        self._parts = parts

    @classmethod
    def at(cls, seed: int, step: int, positions: NDArray[np.intp]) -> "Draws":
        """For the samples at these `positions` in the global batch of `step`."""
        return cls([_Samples(seed, step, positions)])

    @classmethod
    def joined(cls, several: Sequence["Draws"]) -> "Draws":
        """For several batches that are decoded as one."""
        return cls([part for draws in several for part in draws._parts])

    def uniform(self, name: str) -> NDArray[np.float64]:
        """A number from 0 to 1 for each sample."""
        lane = _SHARED_STREAMS.get(name) or _Lane(f"augment-{name}")
        seeds = np.array([seed_for(part.seed, lane.stream, part.step) for part in self._parts], np.uint64)
        counts = [len(part.positions) for part in self._parts]
        positions = np.concatenate([part.positions for part in self._parts])
        return uniform(np.repeat(seeds, counts), lane.stride * positions + lane.offset)
