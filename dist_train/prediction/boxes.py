"""Giving photos the boxes that a table has for them."""

import os
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from dist_train.prediction.inputs import PhotoInput
from shards.errors import InputError
from shards.faces.crop import Box
from shards.labels.boxes import NO_BOX, box_columns, read_boxes
from shards.labels.choices import ColumnChoices
from shards.labels.roles import HEADER_KEYS, file_columns
from shards.sources import clean_name
from shards.tables.reading import read_table


def with_boxes(photos: Iterable[PhotoInput], path: Path) -> Iterator[PhotoInput]:
    """An input for each box of each photo. A photo with no box, and a box with no photo, get one too."""
    boxes = _read_boxes(path)
    photo_of_name: dict[str, str] = {}
    for photo in photos:
        name = _longest_ending_in(boxes, photo.name)
        if not name:
            yield photo
            continue
        earlier = photo_of_name.setdefault(name, photo.name)
        if earlier != photo.name:
            raise InputError(f"In {path}, {name} could be {earlier} or {photo.name}. Add its folder to that row.")
        if len(boxes[name]) > 1:  # A stream gives each member only once.
            photo = photo.loaded()
        for box in boxes[name]:
            yield photo._replace(box=box)
    for name in boxes:
        if name not in photo_of_name:
            yield PhotoInput(name, b"", f"missing file: it has a box in {path.name}")


def _read_boxes(path: Path) -> dict[str, list[Box]]:
    table = read_table(path, HEADER_KEYS)
    file_column, *_ = file_columns(table, ColumnChoices())
    columns = box_columns(table, table.columns)
    if not columns:
        raise InputError(f"{path} has no box as x, y, w and h, or as two corners. It has: {table.listed_columns()}.")
    boxes: dict[str, list[Box]] = {}
    for name, box in zip(table[file_column].to_list(), read_boxes(table, columns).tolist(), strict=True):
        if name and box[0] != NO_BOX:
            boxes.setdefault(clean_name(name).casefold(), []).append(Box(*box))
    return boxes


def _longest_ending_in(names: Container[str], photo: str) -> str | None:
    """A row's `file` is the end of its photo's path."""
    parts = clean_name(os.path.abspath(photo)).casefold().split("/")
    endings = ("/".join(parts[start:]) for start in range(len(parts)))
    return next((ending for ending in endings if ending in names), None)
