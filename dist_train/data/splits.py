"""Which rows a run trains on, validates on and is tested on."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_train.data.carving import carve
from dist_train.data.index import BLOCK, FaceIndex, Rows
from shards.errors import InputError, unknown

HOLDOUT = "holdout"  # The name of the carved validation rows. A dataset's own `val` is a test set to us.
TRAIN_NAMES = ("train", "training", "all")
TEST_NAMES = ("test", "testing", "val", "valid", "validation", "dev")
TRAIN, VALIDATION, TEST = range(3)


def _census(index: FaceIndex, shards: Sequence[int]) -> tuple[Rows, Rows, Rows]:
    """Each group's count of labelled rows in each class: the groups, the classes and the counts."""

    def summed(table: pa.Table) -> pa.Table:
        cells = table.group_by(["group", "code"], use_threads=False).aggregate([("n", "sum")])
        return cells.select(["group", "code", "n_sum"]).rename_columns(["group", "code", "n"])

    parts: list[pa.Table] = []
    for rows, groups in index.blocks("leak_group", shards):
        parts.append(summed(pa.table({"group": groups, "code": index.codes[rows], "n": np.ones(len(rows), np.int64)})))
        if sum(map(len, parts[1:])) > max(BLOCK, len(parts[0])):
            parts = [summed(pa.concat_tables(parts))]
    groups, codes, counts = (column.to_numpy() for column in summed(pa.concat_tables(parts)).columns)
    return groups[codes >= 0], codes[codes >= 0], counts[codes >= 0]


class Splits:
    def __init__(
        self,
        index: FaceIndex,
        train_splits: Sequence[str] = (),
        test_split: str | None = None,
        val_fraction: float = 0.1,
        test_fraction: float = 0.1,
    ) -> None:
        self.index = index
        self._fractions = val_fraction, test_fraction
        present = list(index.data.splits)
        others = [name for name in present if name != test_split]
        usual = [name for name in TRAIN_NAMES if name in others][:1]
        rest = [name for name in others if name not in TEST_NAMES] if test_split or len(others) == 1 else []
        self.train_splits = sorted(set(train_splits or usual or rest))
        free = [name for name in TEST_NAMES if name in present and name not in self.train_splits]
        self.test_split = test_split or next(iter(free), None)
        self.test_is_carved = (
            self.train_splits == ["all"] and "test" not in present and self.test_split in (None, "test")
        )
        if self.test_is_carved:
            self.test_split = "test"
        elif test_split and test_split not in present:
            raise unknown(f"split in {index.data.name} called", test_split, present)
        if self.test_split in self.train_splits:
            raise InputError(f"{self.test_split!r} cannot be both a training split and the test split.")

    @cached_property
    def _carved(self) -> tuple[Rows, Rows, Rows]:
        index, (val_fraction, test_fraction) = self.index, self._fractions
        if not self.train_splits:
            raise InputError(f"Say which splits to train on with --train-splits: {', '.join(index.data.splits)}.")
        shards = index.shards_in(self.train_splits)
        groups, codes, counts = _census(index, shards)
        if not len(groups):
            raise InputError(f"No face in {', '.join(self.train_splits)} has the label {index.label!r}.")
        part = TEST * carve(groups, codes, test_fraction if self.test_is_carved else 0, "test", counts)
        rest = part == TRAIN
        part[rest] = VALIDATION * carve(groups[rest], codes[rest], val_fraction, "validation", counts[rest])

        pa.default_memory_pool().release_unused()  # Arrow would keep a hundred megabytes, for nothing.
        # A second pass deals the rows out. It keeps no other array as long as the index, so memory stays small.
        train, holdout, test = dealt = [np.empty(counts[part == each].sum(), np.int32) for each in range(3)]
        held, held_parts, filled = pa.array(groups[part != TRAIN]), np.append(part[part != TRAIN], TRAIN), [0, 0, 0]
        for rows, values in index.blocks("leak_group", shards, at_least=len(held)):
            parts = held_parts.astype(np.int8)[pc.index_in(values, held).fill_null(-1).to_numpy()]
            parts[index.codes[rows] < 0] = -1
            for each, target in enumerate(dealt):
                own = rows[parts == each]
                target[filled[each] : filled[each] + len(own)] = own
                filled[each] += len(own)
        pa.default_memory_pool().release_unused()
        return train, holdout, test

    @property
    def train(self) -> Rows:
        return self._carved[0]

    @property
    def holdout(self) -> Rows:
        return self._carved[1]

    def rows(self, name: str) -> Rows:
        """All rows, labelled or not, of one of the dataset's splits; or the rows of one that is carved."""
        if name == HOLDOUT and name not in self.index.data.splits:
            return self.holdout
        if name == "test" and self.test_is_carved:
            return self._carved[2]
        return self.index.rows_in([name])
