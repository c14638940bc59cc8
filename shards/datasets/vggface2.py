"""VGGFace2 (Cao et al.), labelled with the gender in `identity_meta.csv`. People's names are never kept."""

import re
import struct
from pathlib import Path

from shards.datasets._label_files import LabelFiles
from shards.datasets._labels import GENDER, GENDER_OF_CELL
from shards.datasets._parsing import BOX_COLUMNS, box_in, choice, split_in
from shards.datasets._reader import Annotation, DatasetReader
from shards.settings import BuildSettings
from shards.sources import Member, clean_name
from shards.tables import Table

_IMAGE = re.compile(r"(?:^|/)(?P<stem>(?P<identity>n\d{6})/[^/]+?)(?:\.[a-z]+)?$", re.IGNORECASE)
_BOX = struct.Struct("4i")  # A third of a tuple's memory, and there are 3.3 million.
# The MIVIA lab's box files have these columns and no header. VGGFace2's own name the same five in a header.
_BOX_FILE_COLUMNS = ["", "", "name_id", "", "x", "y", "w", "h"]


class VggFace2Reader(DatasetReader):
    """Gives each image the labels of the identity whose folder holds it, and its box if boxes are asked for."""

    labels = {"gender": GENDER}
    layout = "[train/]n000002/0001_01.jpg"
    face_ratios = {"any": 0.53}
    has_boxes = True
    needs_meta = True  # Whether identity_meta.csv must be there.

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        super().__init__(files, settings)
        self.people: dict[str, Annotation] = {}
        self._boxes: dict[str, bytes] = {}
        if settings.detector == "boxes":
            self._read_box_files(files)
        for path in files.find("identity_meta.csv", "*.[ct]sv", required=self.needs_meta):
            self._read_people(path)

    def _read_people(self, path: Path) -> None:
        table = Table(path, ["class_id", "flag", "gender"])
        for row in table:
            identity = row["class_id"].lower()
            if not re.fullmatch(r"n\d{6}", identity):
                raise table.error(f"class_id is {row['class_id']!r}, and must be like n000002")
            split = choice(table, row, "flag", {"1": "train", "0": "test"})
            person = Annotation(split, {"gender": choice(table, row, "gender", GENDER_OF_CELL)}, identity)
            if self.people.setdefault(identity, person) != person:
                raise table.error(f"{identity} is listed again, with another flag or gender")

    def _read_box_files(self, files: LabelFiles) -> None:
        mivia_files = files.find("*.detected.csv", "*detected*", required=False)
        for path in mivia_files or files.find("loose_bb_*.csv", "*bb*"):
            self._read_boxes(Table(path, _BOX_FILE_COLUMNS, header=not mivia_files))

    def _read_boxes(self, table: Table) -> None:
        for row in table:
            image = _IMAGE.search(clean_name(row["name_id"]))
            if not image:
                raise table.error(f"{row['name_id']!r} is not an image like n000002/0001_01")
            if box := box_in(table, [row[column] for column in BOX_COLUMNS]):
                self._boxes[image["stem"]] = _BOX.pack(*box)

    def describe(self, member: Member) -> list[Annotation]:
        image = _IMAGE.search(member.name)
        if not image:
            return [Annotation(split_in(member.name))]
        identity = image["identity"].lower()
        person = self.people.get(identity, Annotation())
        split = split_in(member.name) or person.split or "all"
        packed_box = self._boxes.get(image["stem"])
        box = _BOX.unpack(packed_box) if packed_box else None
        return [Annotation(split, person.labels, identity, box)]


READER = VggFace2Reader
