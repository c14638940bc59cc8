"""A table with a `file` column, perhaps `split`, an identity and `x,y,w,h`; each other column is a label."""

import sys

from shards.common.progress import log
from shards.datasets._label_files import LabelFiles
from shards.datasets._listed import ListedDatasetReader
from shards.datasets._parsing import BOX_COLUMNS, FILE_COLUMN, box_in, split_in, split_of_file
from shards.datasets._reader import Annotation
from shards.errors import InputError
from shards.format import LabelInfo
from shards.settings import BuildSettings
from shards.sources import clean_name
from shards.tables import Table, cell_value, identity_columns, name_key

NOT_LABELS = {"", "file", "split", *BOX_COLUMNS}


class CsvReader(ListedDatasetReader):
    """Reads the user's own tables. Rows of several tables about one image are joined."""

    layout = "the paths in the table's `file` column"

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        super().__init__(files, settings)
        self.labels = {}
        keep = {name_key(name) for name in settings.keep_labels}
        for path in files.find("*.[ct]sv"):
            self._read_table(Table(path, [FILE_COLUMN]), keep)

    def _read_table(self, table: Table, keep: set[str]) -> None:
        box_columns = _box_columns(table)
        if box_columns:  # A detector might find another face than the one that the row describes.
            self.has_boxes = True
            self.detector = "boxes"
        people_columns = identity_columns(table.columns)
        identity_column = people_columns[0] if people_columns else None
        if people_columns and people_columns != ["identity"]:
            log.info(
                f"In {table.path.name}, the column {identity_column} is the identity. Who is shown is never a label."
            )
        label_columns = _label_columns(table, people_columns)
        self.labels.update({column: LabelInfo() for column in label_columns})
        kept_columns = [column for column in label_columns if not keep or column in keep]
        default_split = split_of_file(table.path) or "all"

        for row in table:
            if not row["file"]:
                raise table.error("the file's name is empty")
            name = clean_name(row["file"])
            split = row["split"].lower() if "split" in row else (split_in(name) or default_split)
            person = cell_value(row[identity_column]) if identity_column else None
            annotation = Annotation(
                split=sys.intern(split),
                labels={column: cell_value(row[column]) for column in kept_columns},
                identity=sys.intern(person.lower()) if person else None,
                box=box_in(table, [row[column] for column in box_columns]),
                fault=None if split else "no split",
            )
            self.add(name, annotation)


def _box_columns(table: Table) -> list[str]:
    """Return all four columns of a box, or none."""
    columns = [column for column in BOX_COLUMNS if column in table.columns]
    if 0 < len(columns) < len(BOX_COLUMNS):
        raise table.error(f"a box needs the columns x, y, w and h, but there are only {', '.join(columns)}")
    return columns


def _label_columns(table: Table, people_columns: list[str]) -> list[str]:
    """The `Unnamed: 0` in which pandas saves its index is no label either."""
    not_labels = {*NOT_LABELS, *people_columns}
    columns = [column for column in table.columns if column not in not_labels and not column.startswith("unnamed:")]
    if not columns:
        hint = f" If {people_columns[0]} does not say who is shown, rename it." if people_columns else ""
        raise InputError(f"{table.path} has no label column, only {', '.join(table.columns)}.{hint}")
    return columns


READER = CsvReader
