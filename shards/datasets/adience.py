"""Adience (Eidinger, Enbar and Hassner), in its five folds."""

import os
import re

import pyarrow.compute as pc

from shards.datasets._labels import GENDER, GENDER_OF_CELL, choice
from shards.datasets._reader import DatasetReader
from shards.errors import InputError
from shards.format import LabelInfo
from shards.labels.ages import ADIENCE_RANGES
from shards.labels.annotations import Annotations
from shards.labels.matching import FileIndex
from shards.tables.column import Column
from shards.tables.table import Table
from shards.tables.values import tidied

AGES = ADIENCE_RANGES

_COLUMNS = {
    "user_id": "the identity, and the file's folder",
    "original_image": "the file",
    "face_id": "the file",
    "age": "read as age_group",
    "gender": "",
}
_IMAGE_PREFIX = r"^(coarse_tilt|landmark)_aligned_face\."


class AdienceReader(DatasetReader):
    """Each fold's file becomes a split, and the Flickr user stands for the identity."""

    labels = {"age_group": LabelInfo(classes=AGES, ordinal=True), "gender": GENDER}
    detector = "none"
    layout = "faces/<user_id>/coarse_tilt_aligned_face.<face_id>.<original_image>"

    def read_tables(self) -> list[Annotations]:
        catalog = self.catalog
        short_names = pc.replace_substring_regex(catalog.names, _IMAGE_PREFIX, "")
        index = FileIndex(catalog.folders, catalog.folder_numbers, short_names)
        folds = [_read_fold(table) for table in self.files.tables("fold_[0-9]_data.*", _COLUMNS, catalog)]
        for fold in folds:
            fold.match(index)
            fold.descriptions = dict(_COLUMNS)
        return folds


def _read_fold(table: Table) -> Annotations:
    fold = re.search(r"fold\D*(\d+)", os.path.basename(table.name), re.IGNORECASE)
    if not fold:
        raise InputError(f"The name of {table.name} does not say which fold it is. Call it like fold_0_data.txt.")
    face_ids = tidied(table["face_id"])
    table.refuse_any(~face_ids.matches(r"^\d+$"), "face_id", "must be a whole number")
    parts = zip(table["user_id"].to_list(), face_ids.to_list(), table["original_image"].to_list(), strict=True)
    return Annotations(
        table,
        paths={"original_image": Column.of([f"{user}/{face}.{image}" for user, face, image in parts])},
        labels={"age_group": table["age"].mapped(_age_group), "gender": choice(table, "gender", GENDER_OF_CELL)},
        splits=Column.filled(f"fold{fold[1]}", len(table)),
        identities=table["user_id"],
        split_origin="the names of the fold files",
    )


def _age_group(cell: str) -> str | None:
    age = "-".join(re.findall(r"\d+", cell))
    return age if age in AGES else None


READER = AdienceReader
