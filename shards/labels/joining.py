"""Joining the rows of all tables into one record for each face."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shards import reasons
from shards.errors import InputError
from shards.groups import Ints, repeated
from shards.labels.annotations import Annotations
from shards.labels.boxes import NO_BOX, Boxes
from shards.labels.choices import ColumnChoices
from shards.labels.matching import FileIndex, folders_and_names
from shards.labels.splits import NO_SPLIT, split_above, splits_of_folders, usual_name, with_one_name_each
from shards.labels.values import Labels, WrongCell, read_labels
from shards.tables.column import NONE, Column

_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class Faces:
    """A row for each input of a build: the faces of the files in their order, and then those whose file is missing."""

    files: Ints  # A missing file's number is past the last file's.
    paths: Column  # What the tables call the file.
    splits: Column
    identities: Column
    boxes: Boxes | None
    labels: dict[str, Column]
    faults: Column
    split_origins: list[str]  # Where the splits came from, in words.


class Rows:
    """The rows of some tables that have been matched, one table after another."""

    def __init__(self, tables: Sequence[Annotations], index: FileIndex) -> None:
        self.tables = tables
        self.table_numbers = np.repeat(np.arange(len(tables), dtype=np.int32), [len(table) for table in tables])
        matched = np.concatenate([table.match(index) for table in tables])
        self.paths = self.column([table.path for table in tables])
        self.files = np.where(matched >= 0, matched, len(index) + 1 + self.paths.codes.astype(np.int32))

    def column(self, of_tables: Sequence[Column | None]) -> Column:
        """Make one column of a column, or none, from each table."""
        pairs = zip(of_tables, self.tables, strict=True)
        return Column.concatenated([column or Column.filled(None, len(table)) for column, table in pairs])

    def read_labels(self, choices: ColumnChoices) -> Labels:
        """Work out what the labels' cells mean. Tables that have no label at all are refused."""
        tables = [annotations.table for annotations in self.tables]
        headings = {name: heading for table in tables for name, heading in table.headings.items()}
        class_lists: dict[str, list[str]] = {}
        for table in tables:
            for name, classes in (table.class_lists or {}).items():
                class_lists[name] = list(dict.fromkeys([*class_lists.get(name, ()), *classes]))
        try:
            labels = read_labels(self.cells_of_labels(), choices, headings, class_lists)
        except WrongCell as wrong:
            annotations, row = self.locate(wrong.row)
            raise annotations.table.error(row, wrong.cause) from None
        if not labels.infos:
            described = {name: text for table in self.tables for name, text in table.descriptions.items()}
            found = "; ".join(f"{name} ({text})" for name, text in (described | labels.descriptions).items())
            raise InputError(
                f"{tables[0].name} has no label column, only {found or 'images'}. "
                "If one of those is a label, add --columns label=COLUMN."
            )
        return labels

    def cells_of_labels(self) -> dict[str, Column]:
        """Return the cells of each label that any table has."""
        names = dict.fromkeys(name for table in self.tables for name in table.labels)
        return {name: self.column([table.labels.get(name) for table in self.tables]) for name in names}

    def of_tables(self, flags: Sequence[bool]) -> NDArray[np.bool_]:
        """Given a flag for each table, return that of each row."""
        return np.array(flags, bool)[self.table_numbers]

    def locate(self, row: int) -> tuple[Annotations, int]:
        """Return a row's table, and its position there."""
        number = int(self.table_numbers[row])
        return self.tables[number], row - int(np.searchsorted(self.table_numbers, number))


def merged(column: Column, groups: Ints, group_count: int) -> tuple[Column, NDArray[np.bool_]]:
    """Return the first value that the rows of each group give, and whether another of them gives a different one."""
    rows = np.flatnonzero(column.known)[::-1]
    codes = np.full(group_count, NONE, column.codes.dtype)
    codes[groups[rows]] = column.codes[rows]
    disagrees = np.zeros(group_count, bool)
    disagrees[groups[column.known & (column.codes != codes[groups])]] = True
    return Column(column.texts, codes), disagrees


def numbered(keys: Ints) -> tuple[Ints, Ints]:
    """Number the distinct keys as they turn up. Return each row's number, and each number's first row."""
    encoded = pa.array(keys).dictionary_encode()
    numbers = encoded.indices.to_numpy()
    first_rows = np.empty(len(encoded.dictionary), np.int32)
    first_rows[numbers[::-1]] = np.arange(len(keys), dtype=np.int32)[::-1]
    return numbers, first_rows


def join(rows: Rows, labels: Mapping[str, Column], index: FileIndex) -> Faces:
    """Merge the rows about each face, and give a row with a fault to each file that has none."""
    is_list_row = rows.of_tables([table.is_split_list for table in rows.tables])
    boxes = _boxes_of_rows(rows)
    face_of_row, first_rows = numbered(_face_keys(rows.files, boxes))
    face_count = len(first_rows)
    conflicts = np.zeros(face_count, bool)

    def of_faces(column: Column) -> Column:
        values, disagrees = merged(column, face_of_row, face_count)
        conflicts[:] |= disagrees
        return values

    face_labels = {name: of_faces(column) for name, column in labels.items()}
    identities = of_faces(rows.column([table.identities for table in rows.tables]))
    splitter = _Splitter(rows, index, face_of_row, first_rows)
    conflicts |= splitter.conflicts
    stated_faults, _ = merged(rows.column([table.faults for table in rows.tables]), face_of_row, face_count)
    files = rows.files[first_rows]
    faults = (
        stated_faults.or_else(_fault(reasons.MISSING_FILE, files >= len(index)))
        .or_else(_fault(reasons.CONFLICTING_ROWS, conflicts))
        .or_else(splitter.faults)
        .or_else(_fault(reasons.ROW_WITHOUT_LABEL, ~_has_any(face_labels, face_count)))
    )

    # A split list's row is a face of its own only if no other table knows its file.
    is_described = np.bincount(face_of_row[~is_list_row], minlength=face_count) > 0
    faces = np.flatnonzero(is_described | ~np.isin(files, files[is_described], kind="table"))
    repeats = face_of_row[_repeated_rows(rows, face_of_row) & ~is_list_row]
    unlisted_files = np.flatnonzero(~np.isin(np.arange(len(index)), files, kind="table"))

    all_files = np.concatenate([files[faces], files[repeats], unlisted_files])
    order = np.argsort(all_files, kind="stable")
    picked = np.concatenate([faces, repeats, np.full(len(unlisted_files), NONE)])[order]
    is_repeat = (order >= len(faces)) & (picked != NONE)
    file_splits = index.splits.take(np.where(all_files[order] < len(index), all_files[order], NONE))
    return Faces(
        files=all_files[order],
        paths=rows.paths.take(first_rows).take(picked),
        splits=splitter.splits.take(picked).or_else(file_splits.where(picked == NONE)),
        identities=identities.take(picked),
        boxes=None if boxes is None else np.where(picked[:, None] == NONE, NO_BOX, boxes[first_rows][picked]),
        labels={name: column.take(picked) for name, column in face_labels.items()},
        faults=_fault(reasons.REPEATED_ROW, is_repeat & ~conflicts[picked])
        .or_else(faults.take(picked))
        .or_else(_fault(reasons.NOT_IN_TABLES, picked == NONE)),
        split_origins=splitter.origins,
    )


def _fault(reason: str, applies: NDArray[np.bool_]) -> Column:
    return Column.filled(reason, len(applies)).where(applies)


def _has_any(columns: Mapping[str, Column], length: int) -> NDArray[np.bool_]:
    has_value = np.zeros(length, bool)
    for column in columns.values():
        has_value |= column.known
    return has_value


def _boxes_of_rows(rows: Rows) -> Boxes | None:
    """A row from a table without boxes is about its photo's face, if other tables give that photo only one."""
    if all(table.boxes is None for table in rows.tables):
        return None
    boxes = np.concatenate(
        [np.full((len(table), 4), NO_BOX, np.int32) if table.boxes is None else table.boxes for table in rows.tables]
    )
    has_boxes = rows.of_tables([table.boxes is not None for table in rows.tables])
    if not has_boxes.all():
        _, first_rows = numbered(_face_keys(rows.files[has_boxes], boxes[has_boxes]))
        boxed_rows = np.flatnonzero(has_boxes)[first_rows]
        lone_rows = boxed_rows[~repeated(rows.files[boxed_rows])]
        box_of_file = np.full((rows.files.max() + 1, 4), NO_BOX, np.int32)
        box_of_file[rows.files[lone_rows]] = boxes[lone_rows]
        boxes[~has_boxes] = box_of_file[rows.files[~has_boxes]]
    return boxes


def _face_keys(files: Ints, boxes: Boxes | None) -> Ints:
    if boxes is None:
        return files
    keys = files.astype(np.uint64)
    for coordinates in boxes.T:
        keys = keys * _HASH_FACTOR + coordinates.astype(np.uint64)
    return keys


def _repeated_rows(rows: Rows, face_of_row: Ints) -> NDArray[np.bool_]:
    """Tell which rows are about a face that an earlier row of the same table is about."""
    is_repeat = np.ones(len(face_of_row), bool)
    _, first_rows = numbered(face_of_row.astype(np.int64) * len(rows.tables) + rows.table_numbers)
    is_repeat[first_rows] = False
    return is_repeat


class _Splitter:
    """Gives each face the split of the surest thing that names one. docs/tables.md lists those in order."""

    def __init__(self, rows: Rows, index: FileIndex, face_of_row: Ints, first_rows: Ints) -> None:
        self._face_of_row = face_of_row
        self._count = len(first_rows)
        self.splits = Column.filled(None, self._count)
        self.conflicts = np.zeros(self._count, bool)
        self.origins: list[str] = []
        self._is_left_out = np.zeros(self._count, bool)
        tables = rows.tables
        files = rows.files[first_rows]

        is_list_row = rows.of_tables([table.is_split_list for table in tables])
        stated = rows.column([table.splits for table in tables])
        named = Column.of([table.named_split for table in tables]).take(rows.table_numbers)
        has_column = rows.of_tables([table.splits is not None for table in tables])
        listed = stated.or_else(named.where(~has_column)).where(is_list_row)
        of_files, disagrees = _merged_splits(listed, rows.files, int(rows.files.max()) + 1)
        self._fill(of_files.take(files), "the split lists", disagrees[files])
        lists_training = "train" in listed.compacted().mapped(usual_name).names
        self._is_left_out = ~self.splits.known & lists_training

        self._fill_from_rows(
            stated, next((table.split_origin for table in tables if table.splits and not table.is_split_list), "")
        )
        if len(named.mapped(usual_name).names) > 1:
            self._fill_from_rows(named, "the names of the tables or of their folders")
        lacks_split = ~self.splits.known & (np.bincount(face_of_row[has_column], minlength=self._count) > 0)
        self._fill(index.splits.take(np.where(files < len(index), files, NONE)), "the images' folders")
        if not self.splits.known.all():
            self._fill_from_rows(_splits_in_paths(rows.paths), "the paths in the tables")
            self._fill_from_rows(named.where(~is_list_row), "the table's name")
            shared_split = split_above([folder.name for folder in index.folders])
            self._fill(Column.filled(shared_split, self._count), "the folder that holds the images")
        if not self.origins:
            self._fill_from_rows(rows.column([table.folds for table in tables]), "the column of folds")

        self.faults = _fault(reasons.NOT_IN_SPLIT_LISTS, self._is_left_out).or_else(
            _fault(reasons.NO_SPLIT, lacks_split)
        )
        if listed.known.any():  # What a lone test list leaves is for training.
            self.splits = self.splits.mapped(lambda split: None if split == NO_SPLIT else split)
        rest = Column.filled("train" if listed.known.any() else NO_SPLIT, self._count)
        self.splits = with_one_name_each(self.splits.or_else(rest).where(~self.faults.known))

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
