"""VGGFace2 (Cao et al.), labelled with the gender in `identity_meta.csv`. People's names are never kept."""

import re
import struct
from pathlib import Path

from shards.datasets._base import GENDER, GENDERS, Dataset, Entry, LabelFiles, box_in, choice, split_in
from shards.settings import BuildSettings
from shards.sources import Member, clean_name
from shards.tables import Table

_IMAGE = re.compile(r"(?:^|/)((n\d{6})/[^/]+?)(?:\.[a-z]+)?$", re.IGNORECASE)
_BOX = struct.Struct("4i")  # A third of a tuple's memory, and there are 3.3 million.
_MIVIA_COLUMNS = ["", "", "name_id", "", "x", "y", "w", "h"]


class Reader(Dataset):
    labels = {"gender": GENDER}
    layout = "[train/]n000002/0001_01.jpg"
    face_ratios = {"any": 0.53}
    has_boxes = True
    needs_meta = True

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        super().__init__(files, settings)
        self.people: dict[str, Entry] = {}
        self._boxes: dict[str, bytes] = {}
        if settings.detector == "boxes":
            mivia = files.find("*.detected.csv", "*detected*", required=False)
            for path in mivia or files.find("loose_bb_*.csv", "*bb*"):
                self._read_boxes(Table(path, _MIVIA_COLUMNS, header=False) if mivia else Table(path, _MIVIA_COLUMNS))
        for path in files.find("identity_meta.csv", "*.[ct]sv", required=self.needs_meta):
            self._read_people(path)

    def _read_people(self, path: Path) -> None:
        table = Table(path, ["class_id", "flag", "gender"])
        for row in table:
            identity = row["class_id"].lower()
            if not re.fullmatch(r"n\d{6}", identity):
                raise table.error(f"class_id is {row['class_id']!r}, and must be like n000002")
            split = choice(table, row, "flag", {"1": "train", "0": "test"})
            person = Entry(split, {"gender": choice(table, row, "gender", GENDERS)}, identity)
            if self.people.setdefault(identity, person) != person:
                raise table.error(f"{identity} is listed again, with another flag or gender")

    def _read_boxes(self, table: Table) -> None:
        for row in table:
            if not (image := _IMAGE.search(clean_name(row["name_id"]))):
                raise table.error(f"{row['name_id']!r} is not an image like n000002/0001_01")
            if box := box_in(table, [row[column] for column in "xywh"]):
                self._boxes[image[1]] = _BOX.pack(*box)

    def describe(self, member: Member) -> list[Entry]:
        if not (image := _IMAGE.search(member.name)):
            return [Entry(split_in(member.name))]
        identity = image[2].lower()
        person, box = self.people.get(identity, Entry()), self._boxes.get(image[1])
        split = split_in(member.name) or person.split or "all"
        return [Entry(split, person.labels, identity, _BOX.unpack(box) if box else None)]
