"""Joining the rows of all tables into one record for each face."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shards import reasons
from shards.groups import Ints, repeated
from shards.labels.boxes import NO_BOX, Boxes
from shards.labels.face_splits import FaceSplits
from shards.labels.matching import FileIndex
from shards.labels.rows import Rows
from shards.tables.column import NONE, Column, any_known, first_known
from shards.tables.grouping import merged, numbered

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
    face_splits = FaceSplits(rows, index, face_of_row, first_rows)
    conflicts |= face_splits.conflicts
    stated_faults, _ = merged(rows.column([table.faults for table in rows.tables]), face_of_row, face_count)
    files = rows.files[first_rows]
    faults = first_known(
        stated_faults,
        Column.wherever(files >= len(index), reasons.MISSING_FILE),
        Column.wherever(conflicts, reasons.CONFLICTING_ROWS),
        face_splits.faults,
        Column.wherever(~any_known(face_labels.values(), face_count), reasons.ROW_WITHOUT_LABEL),
    )

    # A split list's row is a face of its own only if no other table knows its file.
    is_described = np.bincount(face_of_row[~is_list_row], minlength=face_count) > 0
    faces = np.flatnonzero(is_described | ~np.isin(files, files[is_described], kind="table"))
    repeats = face_of_row[_repeated_rows(rows, face_of_row) & ~is_list_row]
    unlisted_files = np.flatnonzero(~np.isin(np.arange(len(index)), files, kind="table"))

    # Each input is picked from those faces, or is NONE for a file that no row lists.
    all_files = np.concatenate([files[faces], files[repeats], unlisted_files])
    order = np.argsort(all_files, kind="stable")
    picked = np.concatenate([faces, repeats, np.full(len(unlisted_files), NONE)])[order]
    is_repeat = (order >= len(faces)) & (picked != NONE)
    file_splits = index.splits.take(np.where(all_files[order] < len(index), all_files[order], NONE))
    return Faces(
        files=all_files[order],
        paths=rows.paths.take(first_rows).take(picked),
        splits=face_splits.splits.take(picked).or_else(file_splits.where(picked == NONE)),
        identities=identities.take(picked),
        boxes=None if boxes is None else np.where(picked[:, None] == NONE, NO_BOX, boxes[first_rows][picked]),
        labels={name: column.take(picked) for name, column in face_labels.items()},
        faults=first_known(
            Column.wherever(is_repeat & ~conflicts[picked], reasons.REPEATED_ROW),
            faults.take(picked),
            Column.wherever(picked == NONE, reasons.NOT_IN_TABLES),
        ),
        split_origins=face_splits.origins,
    )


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
