"""VGGFace2 (Cao et al.), labelled with the gender in `identity_meta.csv`. People's names are never kept."""

import re
import struct

from shards.datasets._labels import GENDER, GENDER_OF_CELL, choice
from shards.datasets._name_reader import Annotation, NameReader
from shards.labels.boxes import NO_BOX, BoxColumns, read_boxes
from shards.sources import Member, clean_name
from shards.tables.table import Table

_IMAGE = re.compile(r"(?:^|/)(?P<stem>(?P<identity>n\d{6})/[^/]+?)(?:\.[a-z]+)?$", re.IGNORECASE)
_BOX = struct.Struct("4i")  # A third of a tuple's memory, and there are 3.3 million.
# The columns of an image and its box: in VGGFace2's own files, and in the MIVIA lab's, which have no header.
_OWN_BOX_COLUMNS = ["name_id", "x", "y", "w", "h"]
_MIVIA_BOX_COLUMNS = ["3", "5", "6", "7", "8"]


class VggFace2Reader(NameReader):
    """Gives each image the labels of the identity whose folder holds it, and its box if boxes are asked for."""

    labels = {"gender": GENDER}
    layout = "[train/]n000002/0001_01.jpg"
    face_ratios = {"any": 0.53}
    has_boxes = True
    has_label_files = True
    split_origin = "the images' folders, or else from each identity's row"
    needs_meta = True  # Whether identity_meta.csv must be there.

    def read_label_files(self) -> None:
        self.people: dict[str, Annotation] = {}
        self._boxes: dict[str, bytes] = {}
        if self.settings.detector == "boxes":
            self._read_box_files()
        for table in self.files.tables("identity_meta*", ["class_id", "flag", "gender"], required=self.needs_meta):
            self._read_people(table)

    def _read_people(self, table: Table) -> None:
        table.refuse_any(~table["class_id"].matches(r"^n\d{6}$"), "class_id", "must be like n000002")
        splits = choice(table, "flag", {"1": "train", "0": "test"})
        genders = choice(table, "gender", GENDER_OF_CELL)
        for row, name in enumerate(table["class_id"].to_list()):
            identity = str(name).lower()
            person = Annotation(splits[row], {"gender": genders[row]}, identity)
            if self.people.setdefault(identity, person) != person:
                raise table.error(row, f"{identity} is listed again, with another flag or gender")

    def _read_box_files(self) -> None:
        mivia_files = self.files.find("*.detected.csv", "*detected*", required=False)
        columns = _MIVIA_BOX_COLUMNS if mivia_files else _OWN_BOX_COLUMNS
        for path in mivia_files or self.files.find("loose_bb_*.csv", "*bb*"):
            for table in self.files.read(path):
                self._read_boxes(table.require(columns), *columns)

    def _read_boxes(self, table: Table, name_column: str, *box_columns: str) -> None:
        boxes = read_boxes(table, BoxColumns(list(box_columns), "size"))
        for row, (name, box) in enumerate(zip(table[name_column].to_list(), boxes, strict=True)):
            image = _IMAGE.search(clean_name(name or ""))
            if not image:
                raise table.error(row, f"{name!r} is not an image like n000002/0001_01")
            if box[0] != NO_BOX:
                self._boxes[image["stem"]] = box.tobytes()

    def describe(self, member: Member) -> Annotation:
        image = _IMAGE.search(member.name)
        if not image:
            return Annotation(self.split_of(member))
        identity = image["identity"].lower()
        person = self.people.get(identity, Annotation())
        split = self.split_of(member) or person.split or "all"
        packed_box = self._boxes.get(image["stem"])
        box = _BOX.unpack(packed_box) if packed_box else None
        return Annotation(split, person.labels, identity, box)


READER = VggFace2Reader
