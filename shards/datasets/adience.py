"""Adience (Eidinger, Enbar and Hassner), in its five folds."""

import re
from collections.abc import Iterator
from pathlib import Path

from shards.datasets._label_files import LabelFiles
from shards.datasets._labels import GENDER, GENDER_OF_CELL
from shards.datasets._listed import ListedDatasetReader
from shards.datasets._parsing import choice
from shards.datasets._reader import Annotation
from shards.errors import InputError
from shards.format import LabelInfo
from shards.settings import BuildSettings
from shards.sources import Member
from shards.tables import Table

AGES = ["0-2", "4-6", "8-12", "15-20", "25-32", "38-43", "48-53", "60-100"]
_IMAGE_PREFIX = re.compile(r"^(coarse_tilt|landmark)_aligned_face\.")


class AdienceReader(ListedDatasetReader):
    """Each fold's file becomes a split, and the Flickr user stands for the identity."""

    labels = {"age_group": LabelInfo(classes=AGES, ordinal=True), "gender": GENDER}
    detector = "none"
    layout = "faces/<user_id>/coarse_tilt_aligned_face.<face_id>.<original_image>"

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        super().__init__(files, settings)
        for path in files.find("fold_[0-9]_data.*"):
            self._read_fold(path)

    def _read_fold(self, path: Path) -> None:
        fold = re.search(r"fold\D*(\d+)", path.name, re.IGNORECASE)
        if not fold:
            raise InputError(f"The name of {path} does not say which fold it is. Call it like fold_0_data.txt.")
        split = f"fold{fold[1]}"
        table = Table(path, ["user_id", "original_image", "face_id", "age", "gender"])
        for row in table:
            face_id = re.fullmatch(r"(\d+)([.,]0+)?", row["face_id"])
            if not face_id:
                raise table.error(f"face_id is {row['face_id']!r}, and must be a whole number")
            age = "-".join(re.findall(r"\d+", row["age"]))
            labels = {"age_group": age if age in AGES else None, "gender": choice(table, row, "gender", GENDER_OF_CELL)}
            user = row["user_id"]
            self.add(f"{user}/{face_id[1]}.{row['original_image']}", Annotation(split, labels, identity=user))

    def possible_names(self, member: Member) -> Iterator[str]:
        folder, _, image = member.name.rpartition("/")
        user = folder.rpartition("/")[2]
        yield f"{user}/{_IMAGE_PREFIX.sub('', image)}"


READER = AdienceReader
