"""A table with a `file` column, perhaps `split`, an identity and `x,y,w,h`; each other column is a label."""

import sys

from shards.common.progress import log
from shards.datasets._base import FILE_COLUMN, Entry, LabelFiles, ListedDataset, box_in, split_in, split_of_file
from shards.errors import InputError
from shards.format import LabelInfo
from shards.settings import BuildSettings
from shards.sources import clean_name
from shards.tables import Table, cell_value, identity_columns, name_key

NOT_LABELS = {"", "file", "split", *"xywh"}


class Reader(ListedDataset):
    layout = "the paths in the table's `file` column"

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        super().__init__(files, settings)
        self.labels = {}
        for path in files.find("*.[ct]sv"):
            self._read(Table(path, [FILE_COLUMN]), settings.keep_labels)

    def _read(self, table: Table, keep: list[str]) -> None:
        box_columns = [column for column in "xywh" if column in table.columns]
        if 0 < len(box_columns) < 4:
            raise table.error(f"a box needs the columns x, y, w and h, but there are only {', '.join(box_columns)}")
        if box_columns:  # A detector might find another face than the one that the row describes.
            self.has_boxes, self.detector = True, "boxes"
        people = identity_columns(table.columns)
        if people and people != ["identity"]:
            log.info(f"In {table.path.name}, the column {people[0]} is the identity. Who is shown is never a label.")
        names = [
            name for name in table.columns if name not in {*NOT_LABELS, *people} and not name.startswith("unnamed:")
        ]
        if not names:
            hint = f" If {people[0]} does not say who is shown, rename it." if people else ""
            raise InputError(f"{table.path} has no label column, only {', '.join(table.columns)}.{hint}")
        self.labels.update({name: LabelInfo() for name in names})
        names = [name for name in names if not keep or name in map(name_key, keep)]
        named_split = split_of_file(table.path)
        for row in table:
            if not row["file"]:
                raise table.error("the file's name is empty")
            name = clean_name(row["file"])
            split = sys.intern(row["split"].lower() if "split" in row else split_in(name) or named_split or "all")
            labels = {label: cell_value(row[label]) for label in names}
            person = cell_value(row[people[0]]) if people else None
            identity = sys.intern(person.lower()) if person else None
            box = box_in(table, [row[column] for column in box_columns])
            self.add(name, Entry(split, labels, identity, box, None if split else "no split"))
