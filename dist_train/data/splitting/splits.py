"""Which rows a run trains on, validates on and is tested on."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_train.config import AUTO_SPLIT, NO_SPLIT
from dist_train.data.copies import Copies
from dist_train.data.index import BLOCK, FaceIndex, Rows
from dist_train.data.splitting.stratified import stratified_group_split
from shards.errors import InputError, unknown_name
from shards.groups import Ints, renamed
from shards.tables import identity_columns

HOLDOUT = "holdout"  # The name of the validation rows, whether they are carved or a split of the dataset's.
TRAIN_NAMES = ("train", "training", "all")
VAL_NAMES = ("val", "valid", "validation", "dev")
TEST_NAMES = ("test", "testing", *VAL_NAMES)
TRAIN, VALIDATION, TEST = range(3)
# Version 1 carved anew for each label, and knew only the leak groups that the index has. Its runs still resume.
VERSION = 2


class Splits:
    """The rows of each part depend on the shard set and these settings, and on neither the seed nor the label."""

    def __init__(
        self,
        index: FaceIndex,
        train_splits: Sequence[str] = (),
        test_split: str | None = None,
        val_fraction: float = 0.1,
        test_fraction: float = 0.1,
        val_split: str | None = None,
        *,
        copies: Copies | None = None,
        version: int = VERSION,
    ) -> None:
        """Without `copies`, the leak groups are taken as the index has them."""
        self.index, self.version = index, version
        self._fractions = val_fraction, test_fraction
        self._copies = copies if version >= 2 else None
        present = list(index.data.splits)
        val_split = None if val_split == AUTO_SPLIT else val_split
        named_val = None if val_split == NO_SPLIT else val_split
        others = [name for name in present if name not in (test_split, named_val)]
        usual = [name for name in TRAIN_NAMES if name in present and name != test_split][:1]
        rest = [name for name in others if name not in TEST_NAMES] if test_split or len(others) == 1 else []
        self.train_splits = sorted(set(train_splits or usual or rest))
        free = [name for name in TEST_NAMES if name in others and name not in self.train_splits]
        self.test_split = test_split or next(iter(free), None)
        self.test_is_carved = (
            self.train_splits == ["all"] and "test" not in present and self.test_split in (None, "test")
        )
        if self.test_is_carved:
            self.test_split = "test"
        for name in (None if self.test_is_carved else test_split, named_val):
            if name and name not in present:
                raise unknown_name(f"split in {index.data.name} called", name, present)
        spare = (name for name in VAL_NAMES if name in free and name != self.test_split and self._has_label(name))
        self.val_split = val_split or next(spare, NO_SPLIT)
        if self.test_split in self.train_splits:
            raise InputError(f"{self.test_split!r} cannot be both a training split and the test split.")
        if named_val and named_val in (*self.train_splits, self.test_split):
            raise InputError(f"{named_val!r} cannot be the validation split, since it is trained or tested on.")

    def _has_label(self, split: str) -> bool:
        return any(self.index.data.manifest.summary.counts[self.index.label][split].values())

    def _blocks(self, shards: Sequence[int], at_least: int = 0) -> Iterator[tuple[Rows, Ints, Ints]]:
        """Rows, their leak groups, and the strata that carving keeps in proportion; -1 for a row that it leaves out."""
        index, strata = self.index, self._stratifying_index
        for rows, column in index.blocks("leak_group", shards, at_least):
            groups = renamed(column.to_numpy(), *self._copies.missing_joins) if self._copies else column.to_numpy()
            codes = strata.codes[rows]
            yield (
                rows,
                groups,
                np.where(codes < 0, np.int16(len(strata.classes)), codes) if self.version >= 2 else codes,
            )

    @cached_property
    def _stratifying_index(self) -> FaceIndex:
        """That of the main label, unless a set of format 1 has taken people for its classes."""
        manifest = self.index.data.manifest
        names = (name for name in (manifest.main_label, *manifest.labels) if not identity_columns([name]))
        label = next(names, self.index.label) if self.version >= 2 else self.index.label
        return self.index if label == self.index.label else FaceIndex(self.index.data, label)

    def _census(self, shards: Sequence[int]) -> tuple[Ints, Ints, Ints]:
        """Each group's count of rows in each stratum: the groups, the strata and the counts."""

        def summed(table: pa.Table) -> pa.Table:
            cells = table.group_by(["group", "code"], use_threads=False).aggregate([("n", "sum")])
            return cells.select(["group", "code", "n_sum"]).rename_columns(["group", "code", "n"])

        parts: list[pa.Table] = []
        for rows, groups, strata in self._blocks(shards):
            parts.append(summed(pa.table({"group": groups, "code": strata, "n": np.ones(len(rows), np.int64)})))
            if sum(map(len, parts[1:])) > max(BLOCK, len(parts[0])):
                parts = [summed(pa.concat_tables(parts))]
        groups, strata, counts = (column.to_numpy() for column in summed(pa.concat_tables(parts)).columns)
        return groups[strata >= 0], strata[strata >= 0], counts[strata >= 0]

    @cached_property
    def _carved(self) -> tuple[Rows, Rows, Rows]:
        """The labelled training and validation rows, and all the test rows."""
        index, (val_fraction, test_fraction) = self.index, self._fractions
        if not self.train_splits:
            raise InputError(f"Say which splits to train on with --train-splits: {', '.join(index.data.splits)}.")
        shards = index.shards_in(self.train_splits)
        groups, strata, counts = self._census(shards)
        part = TEST * stratified_group_split(
            groups, strata, test_fraction if self.test_is_carved else 0, "test", counts
        )
        rest = part == TRAIN
        if self.val_split == NO_SPLIT:
            part[rest] = VALIDATION * stratified_group_split(
                groups[rest], strata[rest], val_fraction, "validation", counts[rest]
            )

        pa.default_memory_pool().release_unused()  # Arrow would keep a hundred megabytes, for nothing.
        # A second pass deals the rows out. It keeps no other array as long as the index, so memory stays small.
        dealt = [np.empty(counts[part == each].sum(), np.int32) for each in range(3)]
        held, held_parts, filled = pa.array(groups[part != TRAIN]), np.append(part[part != TRAIN], TRAIN), [0, 0, 0]
        for rows, groups, strata in self._blocks(shards, at_least=len(held)):
            parts = held_parts.astype(np.int8)[pc.index_in(groups, held).fill_null(-1).to_numpy()]
            parts[(strata < 0) | ((index.codes[rows] < 0) & (parts != TEST))] = -1
            for each, target in enumerate(dealt):
                own = rows[parts == each]
                target[filled[each] : filled[each] + len(own)] = own
                filled[each] += len(own)
        pa.default_memory_pool().release_unused()
        if not filled[TRAIN]:
            raise InputError(f"No training face in {', '.join(self.train_splits)} has the label {index.label!r}.")
        train, holdout, test = (rows[:count] for rows, count in zip(dealt, filled, strict=True))
        return train, holdout, test

    @property
    def train(self) -> Rows:
        return self._carved[0]

    @cached_property
    def holdout(self) -> Rows:
        """From a split of the dataset's own, those that are no copies of training images."""
        if self.val_split == NO_SPLIT:
            return self._carved[1]
        rows = self.index.labelled(self.index.rows_in([self.val_split]))
        return rows[~self._copies.have_one_in(rows, self.train)] if self._copies else rows

    @property
    def used(self) -> Rows:
        """All that a run trains or validates on."""
        return np.sort(np.concatenate([self.train, self.holdout]))

    def rows(self, name: str) -> Rows:
        """All rows, labelled or not, of one of the dataset's splits or of a carved test; or the validation rows."""
        if name == HOLDOUT and name not in self.index.data.splits:
            return self.holdout
        if name == "test" and self.test_is_carved:
            return self._carved[2]
        return self.index.rows_in([name])
