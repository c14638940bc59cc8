"""Cutting the values of a numeric label into a few round bands, such as the decades of ages."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_BANDS = 12
OUTER_SHARE = 0.15  # Only this share of the values at each end can be unusual.
WIDE_GAP = 3  # times the span of all the values on the near side of it
FEW_KINDS, FEW_SHARE = 3, 0.01  # More than both of these beyond a gap are another cluster of real values.
EXACT_DIGITS = 9  # Further ones come from storing decimals in binary.
Values = NDArray[Any]


def usual_range(values: Values) -> tuple[float, float]:
    """Return the lowest and the highest value, passing over any that are as far out as an age of 999."""
    distinct, counts = np.unique(values, return_counts=True)
    shares_below = np.cumsum(counts) / len(values)
    first, last = np.searchsorted(shares_below, [OUTER_SHARE, 1 - OUTER_SHARE]).tolist()
    last += _usual_beyond(distinct[last:] - distinct[first], counts[last:] / len(values))
    first -= _usual_beyond(distinct[last] - distinct[first::-1], counts[first::-1] / len(values))
    lowest, highest = as_decimals(distinct[[first, last]]).tolist()
    return lowest, highest


def _usual_beyond(distances: Values, shares: Values) -> int:
    """Return how many values follow the first, before a wide gap beyond which lie only a few, or a few kinds.

    The `distances` ascend, and are from the other end of the usual values.
    """
    for gap in np.flatnonzero((distances[1:] > (1 + WIDE_GAP) * distances[:-1]) & (distances[:-1] > 0)).tolist():
        beyond = shares[gap + 1 :]
        if len(beyond) <= FEW_KINDS or beyond.sum() <= FEW_SHARE:
            return int(gap)
    return len(distances) - 1


def far_out(values: Values) -> Values:
    """Return those of the values that lie outside their `usual_range`."""
    lowest, highest = np.array(usual_range(values), values.dtype)
    return values[(values < lowest) | (values > highest)]


def as_decimals(values: Values) -> NDArray[np.float64]:
    """Return the numbers that were typed: as a float32, 24.3 is 24.2999992."""
    if values.dtype == np.float32 and not are_whole(values[~np.isnan(values)]):
        return values.astype(str).astype(np.float64)
    return values.astype(np.float64)


def round_step(least: float) -> float:
    """Return the smallest of 1, 2, 5, 10, 20 and so on, or of their tenths, that is at least `least`."""
    exponent = math.floor(math.log10(least))
    steps = (float(f"{digit}e{exponent}") for digit in (1, 2, 5, 10))
    return next(step for step in steps if step >= least)


def are_whole(values: Values) -> bool:
    return bool((values == np.round(values)).all())


@dataclass(frozen=True)
class Bands:
    """Ranges of equal width. The first and the last also take whatever lies beyond them."""

    starts: list[float]
    names: list[str]

    @classmethod
    def of(cls, values: Values) -> "Bands":
        """Return the bands for some values, of which none is NaN."""
        lowest, highest = usual_range(values)
        is_whole = are_whole(values)
        step = round_step(((highest - lowest) or 1) / MOST_BANDS)
        if is_whole:
            step = max(step, 1)
        first, last = (math.floor(round(end / step, EXACT_DIGITS)) for end in (lowest, highest))
        starts = [round(number * step, EXACT_DIGITS) for number in range(first, last + 1)]
        names = [_name(start, step, is_whole=is_whole) for start in starts]
        if len(starts) > 1 and values.min() < min(starts[0], lowest):
            names[0] = f"under {starts[1]:.10g}"
        if len(starts) > 1 and values.max() >= starts[-1] + step:
            names[-1] = f"{starts[-1]:.10g}+"
        return cls(starts, names)

    def codes(self, values: Values) -> NDArray[np.int16]:
        """Return the position of each value's band, or -1 for NaN."""
        edges = np.array(self.starts[1:], values.dtype)
        return np.where(np.isnan(values), -1, np.searchsorted(edges, values, "right")).astype(np.int16)


def _name(start: float, step: float, *, is_whole: bool) -> str:
    if is_whole and step == 1:
        return f"{start:.10g}"
    end = start + step - 1 if is_whole else start + step
    joint = "-" if is_whole and start >= 0 else " to "
    return f"{start:.10g}{joint}{end:.10g}"
