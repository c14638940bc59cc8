"""How many samples of each class a batch holds."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray


class Quotas:
    """Largest-remainder quotas, the same at every step unless that would put a class over 10% off its share."""

    def __init__(self, weights: Sequence[int], batch_size: int) -> None:
        total = sum(weights)
        floors, remainders = zip(*(divmod(weight * batch_size, total) for weight in weights), strict=True)
        spare = batch_size - sum(floors)
        fixed = list(floors)
        for number in sorted(range(len(weights)), key=lambda number: -remainders[number])[:spare]:
            fixed[number] += 1
        self.carries = any(
            10 * abs(quota * total - weight * batch_size) > weight * batch_size
            for quota, weight in zip(fixed, weights, strict=True)
        )
        self._each_step = np.array(floors if self.carries else fixed, np.int64)
        self._spare = spare if self.carries else 0
        self._sums = [0, *accumulate(remainders)]

    def before(self, step: int) -> NDArray[np.int64]:
        """How many samples of each class the steps before `step` have used."""
        used = self._each_step * step
        # The spare places are shared out by halving the classes again and again. Both halves of a rounded split
        # only ever grow with the number shared, so that no step has a negative quota, and any step is as quick.
        pending = [(0, len(used), self._spare * step)]
        while pending:
            low, high, places = pending.pop()
            if high - low == 1:
                used[low] += places
            elif places:
                middle, whole = (low + high) // 2, self._sums[high] - self._sums[low]
                left = (2 * places * (self._sums[middle] - self._sums[low]) + whole) // (2 * whole)
                pending += [(low, middle, left), (middle, high, places - left)]
        return used
