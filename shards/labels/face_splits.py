"""Giving each face the split of the surest thing that names one. docs/tables.md lists those in order."""

import re

import numpy as np
from numpy.typing import NDArray

from shards import reasons
from shards.groups import Ints
from shards.labels.matching import FileIndex, folders_and_names
from shards.labels.rows import Rows
from shards.labels.splits import NO_SPLIT, split_above, splits_of_folders, usual_name, with_one_name_each
from shards.tables.column import NONE, Column
from shards.tables.grouping import merged


class FaceSplits:
    """Each face's split, with where the splits came from and which faces are to be rejected over theirs."""

    def __init__(self, rows: Rows, index: FileIndex, face_of_row: Ints, first_rows: Ints) -> None:
        """`first_rows` has the first row of each face."""
        self._rows = rows
        self._face_of_row = face_of_row
        self._files = rows.files[first_rows]
        self._count = len(first_rows)
        tables = rows.tables
        self._stated = rows.column([table.splits for table in tables])
        self._named = Column.of([table.named_split for table in tables]).take(rows.table_numbers)
        self._has_column = rows.of_tables([table.splits is not None for table in tables])
        self._is_list_row = rows.of_tables([table.is_split_list for table in tables])
        self._is_left_out = np.zeros(self._count, bool)

        self.splits = Column.filled(None, self._count)
        self.conflicts = np.zeros(self._count, bool)  # Whether equally sure things disagree.
        self.origins: list[str] = []  # In words.

        has_lists = self._fill_from_lists()
        self._fill_from_tables()
        lacks_split = ~self.splits.known & (np.bincount(face_of_row[self._has_column], minlength=self._count) > 0)
        self._fill_from_paths(index)
        if not self.origins:
            self._fill_from_rows(rows.column([table.folds for table in tables]), "the column of folds")

        left_out = Column.wherever(self._is_left_out, reasons.NOT_IN_SPLIT_LISTS)
        self.faults = left_out.or_else(Column.wherever(lacks_split, reasons.NO_SPLIT))
        rest = "train" if has_lists else NO_SPLIT  # What a lone test list leaves is for training.
        named = self.splits.mapped(lambda split: None if split == NO_SPLIT else split)
        self.splits = with_one_name_each(named.or_else(Column.filled(rest, self._count)).where(~self.faults.known))

    def _fill_from_lists(self) -> bool:
        """A list is about a file, and so about all its faces. Return whether any list gives a split."""
        rows = self._rows
        listed = self._stated.or_else(self._named.where(~self._has_column)).where(self._is_list_row)
        of_files, disagrees = _merged_splits(listed, rows.files, int(rows.files.max()) + 1)
        self._fill(of_files.take(self._files), "the split lists", disagrees[self._files])
        if "train" in listed.compacted().mapped(usual_name).names:
            self._is_left_out = ~self.splits.known
        return bool(listed.known.any())

    def _fill_from_tables(self) -> None:
        origins = (table.split_origin for table in self._rows.tables if table.splits and not table.is_split_list)
        self._fill_from_rows(self._stated, next(origins, ""))
        if len(self._named.mapped(usual_name).names) > 1:
            self._fill_from_rows(self._named, "the names of the tables or of their folders")

    def _fill_from_paths(self, index: FileIndex) -> None:
        self._fill(index.splits.take(np.where(self._files < len(index), self._files, NONE)), "the images' folders")
        if not self.splits.known.all():
            self._fill_from_rows(_splits_in_paths(self._rows.paths), "the paths in the tables")
            self._fill_from_rows(self._named.where(~self._is_list_row), "the table's name")
            shared_split = split_above([folder.name for folder in index.folders])
            self._fill(Column.filled(shared_split, self._count), "the folder that holds the images")

    def _fill_from_rows(self, splits: Column, origin: str) -> None:
        if splits.known.any():
            of_faces, disagrees = _merged_splits(splits, self._face_of_row, self._count)
            self._fill(of_faces, origin, disagrees)

    def _fill(self, splits: Column, origin: str, disagrees: NDArray[np.bool_] | None = None) -> None:
        is_filled = splits.known & ~self.splits.known & ~self._is_left_out
        if is_filled.any():
            if splits.where(is_filled).compacted().names != [NO_SPLIT]:
                self.origins.append(origin)
            self.splits = self.splits.or_else(splits)
            if disagrees is not None:
                self.conflicts |= disagrees & is_filled


def _merged_splits(splits: Column, groups: Ints, group_count: int) -> tuple[Column, NDArray[np.bool_]]:
    """`val` and `validation` do not disagree."""
    _, disagrees = merged(splits.mapped(usual_name), groups, group_count)
    return merged(splits, groups, group_count)[0], disagrees


def _splits_in_paths(paths: Column) -> Column:
    """Only the part by which the paths differ counts, so a folder called `training` above them all names no split."""
    folders, _ = folders_and_names(paths)
    are_relative = not any(re.match(r"[/~]|\w:", folder) for folder in folders.names)
    shared_split = split_above(folders.names) if are_relative else None
    return folders.renamed([split or shared_split for split in splits_of_folders(folders.names)]).take(paths.codes)
