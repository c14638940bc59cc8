"""Pairing the rows of a table of predictions with the truth in other tables, or in a shard set."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dist_train.evaluation.measured_truth import add_qualities
from dist_train.evaluation.prediction_columns import FAIRFACE_CROP, KEYS
from dist_train.scores.outcomes import partition
from shards import reasons
from shards.errors import InputError
from shards.format import ShardSet
from shards.groups import Ints, repeated
from shards.labels.annotations import Annotations, name_splits
from shards.labels.boxes import NO_BOX, Boxes, box_columns, read_boxes
from shards.labels.choices import ColumnChoices
from shards.labels.joining import Faces, join
from shards.labels.matching import FileIndex
from shards.labels.roles import HEADER_KEYS, file_columns
from shards.labels.rows import Rows
from shards.labels.stored import annotations_of
from shards.tables.column import NONE, Column
from shards.tables.names import IMAGE_EXTENSION
from shards.tables.reading import read_tables
from shards.tables.table import Table

MIN_OVERLAP = 0.3  # The intersection over union of two boxes of one face.

_CROP_NAME = re.compile(r"(?:.*[/\\])?(.*)_face\d+\.\w+", re.DOTALL)


@dataclass
class PairedRows:
    """A row for each face that has a prediction or a truth."""

    prediction_rows: Ints  # NONE for a face with no prediction.
    labels: dict[str, Column]
    identities: Column
    splits: Column
    notes: list[str]


def pair_with_truth(predictions: Table, paths: Sequence[Path], choices: ColumnChoices) -> PairedRows:
    """Match the images that `predictions` names with those of the tables, or the shard sets, at `paths`."""
    images, ending = _image_names(predictions, choices)
    tables = [table for path in paths for table in _read_truth(path, choices)]
    choices.require_among([*predictions.columns, *(name for table in tables for name in table.table.columns)])
    for table in tables if ending else ():
        table.paths = {
            name: column.mapped(lambda path: re.sub(ending, "", path)) for name, column in table.paths.items()
        }
    name_splits(tables)
    index = FileIndex.of_paths(images)
    for table in tables:
        add_qualities(table, index, choices.wanted_labels)
    rows = Rows(tables, index)
    faces = join(rows, rows.read_labels(choices).columns, index)
    _refuse_unclear_truth(predictions, rows, faces, index)

    is_true_face = ~faces.faults.matches(f"^({reasons.REPEATED_ROW}|{reasons.NOT_IN_TABLES})")
    matched = np.flatnonzero(is_true_face & (faces.files < len(index)))
    face_of_row, notes = _faces_of_rows(predictions, images.codes, faces, matched, index)
    # The truth may also cover splits that nobody meant to predict.
    is_in_scope = np.isin(faces.splits.codes, faces.splits.codes[matched])
    unpredicted = np.setdiff1d(np.flatnonzero(is_true_face & is_in_scope), face_of_row)
    kept_rows = np.flatnonzero((face_of_row != NONE) | ~np.isin(images.codes, faces.files[matched]))
    picked = np.concatenate([face_of_row[kept_rows], unpredicted])
    return PairedRows(
        prediction_rows=np.concatenate([kept_rows, np.full(len(unpredicted), NONE)]),
        labels={name: column.take(picked) for name, column in faces.labels.items()},
        identities=faces.identities.take(picked),
        splits=faces.splits.take(picked),
        notes=notes,
    )


def _read_truth(path: Path, choices: ColumnChoices) -> Iterator[Annotations]:
    if path.is_dir():
        yield annotations_of(ShardSet(path))
    else:
        yield from (Annotations.read(table, choices) for table in read_tables(path, HEADER_KEYS))


def _image_names(predictions: Table, choices: ColumnChoices) -> tuple[Column, str]:
    """Return each row's photo, and a pattern for the end of a photo's path that those names leave out."""
    chosen = choices.column("file", predictions.columns)
    if FAIRFACE_CROP in predictions.columns and chosen in (None, FAIRFACE_CROP):
        # The script calls the faces of `a/1.b.jpg` `detected_faces/1_face0.jpg`, `1_face1.jpg` and so on.
        return predictions[FAIRFACE_CROP].mapped(lambda name: _CROP_NAME.sub(r"\1", name)), r"\.[^/\\]*$"
    images = predictions[file_columns(predictions, choices)[0]]
    return images, "" if images.matches(IMAGE_EXTENSION).any() else f"(?i){IMAGE_EXTENSION}$"


def _refuse_unclear_truth(predictions: Table, rows: Rows, faces: Faces, index: FileIndex) -> None:
    is_matched = rows.files < len(index)
    if not is_matched.any():
        table, row = rows.locate(0)
        path = table.path[row] or ""
        nearest = "".join(f"; the nearest is {name}" for name in index.nearest(path))
        raise table.table.error(row, f"{predictions.name} has no prediction for {path}, nor for any other row{nearest}")

    is_conflicting = faces.faults.matches(f"^{reasons.CONFLICTING_ROWS}") & (faces.files < len(index))
    if is_conflicting.any():
        file = faces.files[is_conflicting.argmax()]
        places = [rows.locate(row) for row in np.flatnonzero(rows.files == file)[:2].tolist()]
        first, second = (f"{table.path[row]} ({table.table.place(row)})" for table, row in places)
        raise InputError(
            f"The prediction for {index.path_of(file)} fits both {first} and {second}, which disagree. "
            "Give only the truth of the images that were predicted."
        )


def _faces_of_rows(
    predictions: Table, files: Ints, faces: Faces, matched: Ints, index: FileIndex
) -> tuple[Ints, list[str]]:
    """Return each prediction's true face or NONE, and a note if some lose their photo's truth to another."""
    boxes = _predicted_boxes(predictions)
    face_of_file = np.full(len(index) + 1, NONE)  # The last is for a row that names no image.
    face_of_file[faces.files[matched]] = matched
    has_truth = face_of_file[files] != NONE
    face_of_row = np.full(len(files), NONE)

    if boxes is not None and faces.boxes is not None:
        scored = "the one in the truth's box"
        faces_of_file = partition(faces.files[matched])
        for file, rows in partition(files).items():
            for face in matched[faces_of_file.get(file, [])]:
                overlaps = _overlaps(boxes[rows], faces.boxes[face]) * (face_of_row[rows] == NONE)
                if overlaps.max() >= MIN_OVERLAP or (len(rows) == 1 and faces.boxes[face, 0] == NO_BOX):
                    face_of_row[rows[overlaps.argmax()]] = face
    elif (is_shared := repeated(faces.files[matched])).any():
        raise InputError(
            f"The truth has several faces in {index.path_of(faces.files[matched][is_shared.argmax()])}, and "
            f"{predictions.name} has no boxes that say which it predicts."
        )
    else:
        scored = "the first" if boxes is None else "the largest"
        areas = np.zeros(len(files)) if boxes is None else np.maximum(boxes[:, 2:], 0).prod(axis=1, dtype=np.int64)
        order = np.lexsort((_face_numbers(predictions), -areas, files))
        firsts = order[np.diff(files[order], prepend=NONE - 1) != 0]
        face_of_row[firsts] = face_of_file[files[firsts]]
    has_face = True if boxes is None else boxes[:, 0] != NO_BOX
    extra_count = (has_truth & has_face & (face_of_row == NONE)).sum()
    note = f"{extra_count:,} predictions are of further faces in a photo. Only {scored} is scored."
    return face_of_row, [note] if extra_count else []


def _face_numbers(predictions: Table) -> Ints:
    """FairFace's script lists its crops in the file system's order, and numbers them in the detector's."""
    if FAIRFACE_CROP not in predictions.columns:
        return np.arange(len(predictions))
    return (~predictions[FAIRFACE_CROP].matches(r"_face0\.")).astype(np.int8)


def _predicted_boxes(predictions: Table) -> Boxes | None:
    """A box that cannot be read only goes unused, since the scores need none."""
    try:
        columns = box_columns(predictions, [name for name in predictions.columns if name not in KEYS])
        boxes = read_boxes(predictions, columns) if columns else None
    except InputError:
        return None
    return None if boxes is None or np.all(boxes == NO_BOX) else boxes


def _overlaps(boxes: Boxes, box: Boxes) -> np.ndarray:
    """Return the intersection over union of each of `boxes` with `box`."""
    starts = np.maximum(boxes[:, :2], box[:2])
    ends = np.minimum(boxes[:, :2] + boxes[:, 2:], box[:2] + box[2:])
    shared = np.maximum(ends - starts, 0).prod(axis=1, dtype=np.float64)
    united = boxes[:, 2:].prod(axis=1, dtype=np.float64) + box[2:].prod(dtype=np.float64) - shared
    overlaps: np.ndarray = shared / np.maximum(united, 1)
    return overlaps
