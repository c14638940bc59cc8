"""Groups of rows, each named by a number, and joining them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]


def repeated(values: Ints) -> NDArray[np.bool_]:
    """Which values occur more than once."""
    ordered = np.sort(values)
    return among(values, ordered[1:][ordered[1:] == ordered[:-1]])


def among(values: Ints, ordered: Ints) -> NDArray[np.bool_]:
    """`np.isin` for a sorted second array, in a fraction of its memory."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    found: NDArray[np.bool_] = ordered[np.searchsorted(ordered, values).clip(max=len(ordered) - 1)] == values
    return found


def equal_pairs(values: Ints, but: int | None = None) -> tuple[Ints, Ints]:
    """Pairs of rows, enough to link all that have the same value, unless that is `but`."""
    twins = np.flatnonzero(repeated(values) if but is None else repeated(values) & (values != but))
    twins = twins[np.argsort(values[twins], kind="stable")]
    is_same = values[twins[1:]] == values[twins[:-1]]
    return twins[:-1][is_same], twins[1:][is_same]


def joins(one: Ints, other: Ints) -> tuple[Ints, Ints]:
    """For pairs of groups that are to be one: the sorted groups, and the lowest that each is joined to."""
    differ = one != other
    names, ends = np.unique(np.concatenate([one[differ], other[differ]]), return_inverse=True)
    first, second = np.split(ends, 2)
    roots = np.arange(len(names))
    while (roots[first] != roots[second]).any():
        np.minimum.at(roots, np.maximum(roots[first], roots[second]), np.minimum(roots[first], roots[second]))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return names, names[roots]


def renamed(groups: Ints, old: Ints, new: Ints) -> Ints:
    """`old` is sorted."""
    if not len(old):
        return groups
    is_moved = among(groups, old)
    groups = groups.copy()
    groups[is_moved] = new[np.searchsorted(old, groups[is_moved])]
    return groups


def joined(groups: Ints, one: Ints, other: Ints) -> Ints:
    """Each row's group, once the rows of each pair share theirs."""
    return renamed(groups, *joins(groups[one], groups[other]))
