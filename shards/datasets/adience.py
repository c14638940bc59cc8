"""Adience (Eidinger, Enbar and Hassner), in its five folds."""

import re
from collections.abc import Iterator

from shards.datasets._base import GENDER, GENDERS, Entry, LabelFiles, ListedDataset, choice
from shards.errors import InputError
from shards.format import LabelInfo
from shards.settings import BuildSettings
from shards.sources import Member
from shards.tables import Table

AGES = ["0-2", "4-6", "8-12", "15-20", "25-32", "38-43", "48-53", "60-100"]
_PREFIX = re.compile(r"^(coarse_tilt|landmark)_aligned_face\.")


class Reader(ListedDataset):
    labels = {"age_group": LabelInfo(classes=AGES, ordinal=True), "gender": GENDER}
    detector = "none"
    layout = "faces/<user_id>/coarse_tilt_aligned_face.<face_id>.<original_image>"

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        super().__init__(files, settings)
        for path in files.find("fold_[0-9]_data.*"):
            if not (number := re.search(r"fold\D*(\d+)", path.name, re.IGNORECASE)):
                raise InputError(f"The name of {path} does not say which fold it is. Call it like fold_0_data.txt.")
            table = Table(path, ["user_id", "original_image", "face_id", "age", "gender"])
            for row in table:
                if not (face := re.fullmatch(r"(\d+)([.,]0+)?", row["face_id"])):
                    raise table.error(f"face_id is {row['face_id']!r}, and must be a whole number")
                age = "-".join(re.findall(r"\d+", row["age"]))
                labels = {"age_group": age if age in AGES else None, "gender": choice(table, row, "gender", GENDERS)}
                user = row["user_id"]
                self.add(f"{user}/{face[1]}.{row['original_image']}", Entry(f"fold{number[1]}", labels, user))

    def names(self, member: Member) -> Iterator[str]:
        *_, user, image = f"/{member.name}".split("/")
        yield f"{user}/{_PREFIX.sub('', image)}"
