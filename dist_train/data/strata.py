"""The kinds of row that get a quota in each batch, and a share of a sample of the validation rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dist_train.data.index import Rows
from shards.errors import InputError

NONE = -1
MAX_CELLS = 1_000  # of class × group
Codes = NDArray[np.int16]


class Stratum(NamedTuple):
    """One class or band of the first label; or, with --balance-by, one of those within one group."""

    name: str
    class_code: int  # NONE for the rows that have only other labels.
    lacks_group: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether its rows have the class and the group by which batches are balanced."""
        return self.class_code != NONE and not self.lacks_group


@dataclass(frozen=True)
class Strata:
    """All the strata, in the order of their classes, and the position of each row's among them, or NONE."""

    kinds: Sequence[Stratum]
    codes: Codes
    are_bands: bool = False
    by: Sequence[str] = ()  # The labels of the groups.

    @classmethod
    def of_classes(cls, names: Sequence[str], codes: Codes, *, are_bands: bool) -> "Strata":
        return cls([Stratum(name, code) for code, name in enumerate(names)], codes, are_bands)

    def counts(self, rows: Rows) -> NDArray[np.intp]:
        """How many of some labelled rows each stratum has."""
        return np.bincount(self.codes[rows], minlength=len(self.kinds))

    def cut_by(self, groups: Mapping[str, tuple[Sequence[str], Codes]]) -> "Strata":
        """Cut each class by the intersections of some labels, which are given as their names and each row's code."""
        group_count = math.prod(len(names) for names, _ in groups.values())
        if len(self.kinds) * group_count > MAX_CELLS:
            raise InputError(
                f"--balance-by {' '.join(groups)} makes {len(self.kinds) * group_count:,} cells of class × group, and "
                f"the limit is {MAX_CELLS:,}."
            )
        group_of_row = np.zeros(len(self.codes), np.int16)
        lacks_group = np.zeros(len(self.codes), bool)
        for names, codes in groups.values():
            group_of_row = group_of_row * np.int16(len(names)) + codes.clip(min=0)
            lacks_group |= codes == NONE
        group_of_row[lacks_group] = group_count

        parts = ([f"{label} = {name}" for name in names] for label, (names, _) in groups.items())
        group_names = [*map(", ".join, product(*parts)), f"(no {' or '.join(groups)})"]
        kinds = [
            Stratum(f"{kind.name}, {name}", kind.class_code, lacks_group=number == group_count)
            for kind in self.kinds
            for number, name in enumerate(group_names)
        ]
        codes = np.where(self.codes == NONE, np.int16(NONE), self.codes * np.int16(len(group_names)) + group_of_row)
        return Strata(kinds, codes, self.are_bands, list(groups))

    def with_the_rest_as(self, name: str) -> "Strata":
        """With a last stratum, for the rows that are in none."""
        codes = np.where(self.codes == NONE, np.int16(len(self.kinds)), self.codes)
        return replace(self, kinds=[*self.kinds, Stratum(name, NONE)], codes=codes)
