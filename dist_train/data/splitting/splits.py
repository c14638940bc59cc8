"""Which rows a run trains on, validates on and is tested on."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dist_train.config.sections import NO_SPLIT, SplitSettings
from dist_train.data.faces import FaceSet
from dist_train.data.index import BLOCK, Rows
from dist_train.data.labels import UNKNOWN, LabelColumn, Labels
from dist_train.data.splitting.names import HOLDOUT, choose_splits
from dist_train.data.splitting.stratified import stratified_group_split
from shards.errors import InputError
from shards.groups import Ints, renamed
from shards.tables import identity_columns

# Version 1 split anew for each label, and knew only the leak groups that the index has. Its runs still resume.
VERSION = 2
TRAIN, VALIDATION, TEST = PARTS = range(3)
UNUSED = -1


class _Block(NamedTuple):
    """Some rows, with the leak group of each and the stratum that is kept in proportion."""

    rows: Rows
    groups: Ints
    strata: Ints  # UNKNOWN for a row that belongs to no part.


class _Cells(NamedTuple):
    """How many rows each leak group has in each stratum."""

    groups: Ints
    strata: Ints
    counts: Ints


class Splits:
    """The rows of each part. They depend on the shard set and the settings, and on neither the seed nor the label.

    A part that is held out takes whole leak groups: the faces that share an identity, or are copies of one photo.
    """

    def __init__(self, faces: FaceSet, labels: Labels, settings: SplitSettings, version: int = VERSION) -> None:
        self.names = choose_splits(faces.data, labels.names, settings)
        self.version = version
        self._faces = faces
        self._labels = labels
        self._val_fraction = settings.val_fraction if self.names.validation == NO_SPLIT else 0
        self._test_fraction = settings.test_fraction if self.names.test_is_held_out else 0

    @property
    def train(self) -> Rows:
        """The labelled rows that are trained on."""
        return self._parts[TRAIN]

    @cached_property
    def holdout(self) -> Rows:
        """The labelled validation rows. From a split of the dataset's own, copies of training images are left out."""
        if self.names.validation == NO_SPLIT:
            return self._parts[VALIDATION]
        rows = self._labels.known(self._faces.index.rows_in([self.names.validation]))
        if self.version == 1:
            return rows
        return rows[~self._faces.copies.have_one_in(rows, self.train)]

    @property
    def used(self) -> Rows:
        """All rows that a run trains or validates on."""
        return np.sort(np.concatenate([self.train, self.holdout]))

    def rows(self, name: str) -> Rows:
        """All rows, labelled or not, of one of the dataset's splits or of a held-out test; or the validation rows."""
        if name == HOLDOUT and name not in self._faces.data.splits:
            return self.holdout
        if name == "test" and self.names.test_is_held_out:
            return self._parts[TEST]
        return self._faces.index.rows_in([name])

    @cached_property
    def _parts(self) -> list[Rows]:
        """The rows of the training splits, by part. It takes two passes, which keeps memory small."""
        if not self.names.train:
            raise InputError(f"Say which splits to train on with --train-splits: {', '.join(self._faces.data.splits)}.")
        shards = self._faces.index.shards_in(self.names.train)
        cells = self._count_cells(shards)
        part_of_cell = self._assign(cells)
        pa.default_memory_pool().release_unused()  # Arrow would keep a hundred megabytes, for nothing.
        parts = self._rows_by_part(shards, cells, part_of_cell)
        pa.default_memory_pool().release_unused()
        if not len(parts[TRAIN]):
            raise InputError(
                f"No training face in {', '.join(self.names.train)} has the label {self._labels.listed()}."
            )
        return parts

    def _count_cells(self, shards: Sequence[int]) -> _Cells:
        tables: list[pa.Table] = []
        for rows, groups, strata in self._blocks(shards):
            tables.append(_summed(pa.table({"group": groups, "stratum": strata, "n": np.ones(len(rows), np.int64)})))
            unmerged = sum(map(len, tables[1:]))
            if unmerged > max(BLOCK, len(tables[0])):
                tables = [_summed(pa.concat_tables(tables))]
        groups, strata, counts = (column.to_numpy() for column in _summed(pa.concat_tables(tables)).columns)
        is_used = strata != UNKNOWN
        return _Cells(groups[is_used], strata[is_used], counts[is_used])

    def _assign(self, cells: _Cells) -> NDArray[np.int8]:
        """The part of each cell. The test is taken first, so that it does not depend on validation."""
        groups, strata, counts = cells
        is_test = stratified_group_split(groups, strata, self._test_fraction, "test", counts)
        rest = ~is_test
        is_validation = stratified_group_split(
            groups[rest], strata[rest], self._val_fraction, "validation", counts[rest]
        )
        parts = np.full(len(groups), TEST, np.int8)
        parts[rest] = np.where(is_validation, VALIDATION, TRAIN)
        return parts

    def _rows_by_part(self, shards: Sequence[int], cells: _Cells, part_of_cell: NDArray[np.int8]) -> list[Rows]:
        is_held_out = part_of_cell != TRAIN
        held_out_groups = pa.array(cells.groups[is_held_out])
        held_out_parts = part_of_cell[is_held_out]
        buffers = [np.empty(cells.counts[part_of_cell == part].sum(), np.int32) for part in PARTS]
        filled = [0 for _ in PARTS]

        for rows, groups, strata in self._blocks(shards, at_least=len(held_out_groups)):
            matches = pc.index_in(groups, held_out_groups).fill_null(-1).to_numpy()
            part_of_row = np.full(len(rows), TRAIN, np.int8)
            part_of_row[matches >= 0] = held_out_parts[matches[matches >= 0]]
            # The test keeps its unlabelled rows, so that its scores can account for them.
            lacks_label = ~self._labels.has_any(rows) & (part_of_row != TEST)
            part_of_row[(strata == UNKNOWN) | lacks_label] = UNUSED
            for part in PARTS:
                members = rows[part_of_row == part]
                buffers[part][filled[part] : filled[part] + len(members)] = members
                filled[part] += len(members)
        return [buffers[part][: filled[part]] for part in PARTS]

    def _blocks(self, shards: Sequence[int], at_least: int = 0) -> Iterator[_Block]:
        for rows, column in self._faces.index.blocks("leak_group", shards, at_least):
            if self.version == 1:
                yield _Block(rows, column.to_numpy(), self._labels.first.codes[rows])
                continue
            groups = renamed(column.to_numpy(), *self._faces.copies.missing_joins)
            codes = self._stratifying_label.codes[rows]
            stratum_of_unlabelled = np.int16(len(self._stratifying_label.classes))
            yield _Block(rows, groups, np.where(codes == UNKNOWN, stratum_of_unlabelled, codes))

    @cached_property
    def _stratifying_label(self) -> LabelColumn:
        """The main label, unless it has no classes, or a set of format 1 has taken people for those."""
        manifest = self._faces.manifest
        with_classes = (name for name in (manifest.main_label, *manifest.labels) if manifest.labels[name].classes)
        names = (name for name in with_classes if not identity_columns([name]))
        numbers = (name for name, info in manifest.labels.items() if info.numeric)
        return self._faces.label(next(names, None) or next(numbers, self._labels.first.name))


def _summed(table: pa.Table) -> pa.Table:
    """One row for each group and stratum, with the sum of their `n`."""
    sums = table.group_by(["group", "stratum"], use_threads=False).aggregate([("n", "sum")])
    return sums.select(["group", "stratum", "n_sum"]).rename_columns(["group", "stratum", "n"])
