"""How many samples of each class a batch holds."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray


class Quotas:
    """Shares each batch out among the classes in proportion to their `weights`.

    Every step has the same largest-remainder quotas, unless those would put a class over 10% off its share. Then
    `carries` is true: each class gets its share rounded down, and the spare slots go to different classes from step to
    step, so that the fractions are made up over time.
    """

    def __init__(self, weights: Sequence[int], batch_size: int) -> None:
        total = sum(weights)
        floors = [weight * batch_size // total for weight in weights]
        remainders = [weight * batch_size % total for weight in weights]
        spare_slots = batch_size - sum(floors)

        rounded = list(floors)
        largest_remainder_first = sorted(range(len(weights)), key=lambda code: -remainders[code])
        for code in largest_remainder_first[:spare_slots]:
            rounded[code] += 1

        # A class's share is `weight * batch_size / total`. Both sides are multiplied out, to stay in whole numbers.
        self.carries = any(
            10 * abs(quota * total - weight * batch_size) > weight * batch_size
            for quota, weight in zip(rounded, weights, strict=True)
        )
        self._fixed_quotas = np.array(floors if self.carries else rounded, np.int64)
        self._spare_slots = spare_slots if self.carries else 0
        self._cumulative_remainders = [0, *accumulate(remainders)]

    def before(self, step: int) -> NDArray[np.int64]:
        """Return how many samples of each class the steps before `step` have used."""
        used = self._fixed_quotas * step
        # The spare slots are shared out by halving the classes again and again. Both halves of a rounded split
        # only ever grow with the number shared, so that no step has a negative quota, and any step is as quick.
        cumulative = self._cumulative_remainders
        pending = [(0, len(used), self._spare_slots * step)]  # A range of classes, and the slots that it gets.
        while pending:
            start, stop, slots = pending.pop()
            if stop - start == 1:
                used[start] += slots
            elif slots:
                middle = (start + stop) // 2
                left_weight = cumulative[middle] - cumulative[start]
                range_weight = cumulative[stop] - cumulative[start]
                left_slots = (2 * slots * left_weight + range_weight) // (2 * range_weight)  # Rounded to the nearest.
                pending.append((start, middle, left_slots))
                pending.append((middle, stop, slots - left_slots))
        return used
