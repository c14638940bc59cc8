"""Holding out a share of some rows: whole groups, each class as near to that share as its groups allow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.data.randomness import hashes, seed_for

Ints = NDArray[np.integer[Any]]
MAX_PASSES = 8
TOP_UP_AMONG = 256  # groups


def stratified_group_split(
    groups: Ints, codes: Ints, fraction: float, purpose: str, counts: Ints | None = None
) -> NDArray[np.bool_]:
    """Which entries to hold out; each is a row, or `counts` of them.

    No class loses its last group, and a class with several gives up at least one.
    """
    if not fraction or not len(codes):
        return np.zeros(len(codes), bool)
    # A cell is the rows of one class in one group. Groups stand in hash order, and no seed has a say in it.
    keys = hashes(seed_for(purpose), groups)
    order = np.argsort(keys)
    group_of_row = np.empty(len(codes), np.int64)
    group_of_row[order] = np.cumsum(np.append(False, np.diff(keys[order]) != 0))
    classes = int(codes.max()) + 1
    cells, cell_of = np.unique(group_of_row[order] * classes + codes[order], return_inverse=True)
    sizes = np.bincount(cell_of, None if counts is None else counts[order]).astype(np.int64)
    picker = _Picker(cells // classes, cells % classes, sizes)
    picker.fit_mixed_groups(fraction)
    picker.fill_with_pure_groups(fraction)
    picker.cover_every_class()
    return picker.chosen[group_of_row]


class _Picker:
    def __init__(self, group: Ints, code: Ints, size: Ints) -> None:
        self.group, self.code, self.size = group, code, size
        widths = np.bincount(group)
        self.starts = np.append(0, np.cumsum(widths))
        self.mixed = widths > 1
        self.chosen = np.zeros(len(widths), bool)
        self.total = np.bincount(code, size)
        self.held = np.zeros(len(self.total))
        order = np.argsort(code.astype(np.int16), kind="stable")
        self.cells_by_class = np.split(order, np.cumsum(np.bincount(code))[:-1])

    def cells(self, group: int) -> tuple[Ints, Ints]:
        span = slice(self.starts[group], self.starts[group + 1])
        return self.code[span], self.size[span]

    def toggle(self, group: int) -> bool:
        """Take or give back a group, unless that would leave a class with nothing to train on."""
        codes, sizes = self.cells(group)
        held = self.held[codes] + (-sizes if self.chosen[group] else sizes)
        if (held >= self.total[codes]).any():
            return False
        self.held[codes], self.chosen[group] = held, not self.chosen[group]
        return True

    def fit_mixed_groups(self, fraction: float) -> None:
        """Start from a random share of the groups that span classes, then toggle any that brings the counts nearer."""
        mixed = np.flatnonzero(self.mixed).tolist()
        target = fraction * np.bincount(self.code, self.size * self.mixed[self.group])
        for group in mixed[: int(fraction * len(mixed))]:
            self.toggle(group)
        for _ in range(MAX_PASSES):
            before = self.chosen.copy()
            for group in mixed[:: 1 + len(mixed) // 20_000]:  # Among very many, a sample is enough to adjust with.
                codes, sizes = self.cells(group)
                gap, change = self.held[codes] - target[codes], -sizes if self.chosen[group] else sizes
                if (((gap + change) ** 2 - gap**2) / self.total[codes] ** 2).sum() < 0:
                    self.toggle(group)
            if (before == self.chosen).all():
                break

    def fill_with_pure_groups(self, fraction: float) -> None:
        for code, cells in enumerate(self.cells_by_class):
            cells = cells[~self.mixed[self.group[cells]]]
            target = fraction * self.total[code]
            count = int(np.searchsorted(np.cumsum(self.size[cells]), target - self.held[code], "right"))
            self.chosen[self.group[cells[:count]]] = True
            self.held[code] += self.size[cells[:count]].sum()
            for cell in cells[count : count + TOP_UP_AMONG]:
                if self.size[cell] < 2 * (target - self.held[code]):
                    self.toggle(self.group[cell])

    def cover_every_class(self) -> None:
        group_sizes = np.bincount(self.group, self.size)
        for code, cells in enumerate(self.cells_by_class):
            if not self.held[code]:
                groups = self.group[cells]
                any(map(self.toggle, groups[np.argsort(group_sizes[groups], kind="stable")]))
