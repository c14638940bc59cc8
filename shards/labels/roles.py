"""Working out what each column of a table is: the file, the split, the identity, a box, a label or none of those."""

import re
from dataclasses import dataclass, field

import numpy as np

from shards.errors import InputError
from shards.labels.boxes import BoxColumns, Form, box_columns
from shards.labels.choices import CORNER_ROLES, SIZE_ROLES, ColumnChoices
from shards.labels.splits import fold_column, split_columns
from shards.tables import identity_columns
from shards.tables.column import Column
from shards.tables.names import is_image_name
from shards.tables.table import UNNAMED, NotAboutImages, Table

_SUBJECTS = ("file", "image", "img", "photo", "picture", "pic")
# The names that the column of files usually has, the surest first.
FILE_COLUMNS = (
    *(f"{subject}{gap}path" for subject in (*_SUBJECTS, "full", "rel", "relative") for gap in ("_", "")),
    "path",
    *(f"{subject}{gap}{kind}" for kind in ("name", "file") for subject in _SUBJECTS for gap in ("_", "")),
    *_SUBJECTS,
    "fname",
    *(f"{subject}{gap}{kind}" for kind in ("id", "url") for subject in _SUBJECTS for gap in ("_", "")),
)
_PERHAPS_FILE_COLUMNS = ("key", "id", "url", "name_id")  # Only where nothing else names the files.
HEADER_KEYS = frozenset((*FILE_COLUMNS, *_PERHAPS_FILE_COLUMNS))
CELLS_LOOKED_AT = 50

# The columns that are no labels unless the user says so, by the reason.
_NOT_LABELS = {
    "bookkeeping": re.compile(
        rf"{UNNAMED}.*|_.*|(row_?)?(id|uu?id|idx|index|no|nr)|level_0|\.\.\.\d+|key|.*(url|link|sha\d+|md5|hash|checksum)"
        r"|error(_message)?|exif|(original|orig|image|img)_?(width|height|size|shape)|file_?size|format|mime.*|channels"
        r"|licen[cs]e|caption|text|alt(_text)?|description|comments?|remarks?|notes?|similarity|punsafe|pwatermark"
        r"|(det(ection)?|(second_)?face)_?(score|conf(idence)?|id|index)|confidence|source_hash|copy_group"
    ),
    "a date": re.compile(r"(.*_)?(birthday|birth_?date|date_of_birth|dob|date|time|timestamp|datetime)|photo_taken"),
    "coordinates, and no box of a face": re.compile(
        r".+_[xy]|(.+[_.])?([xy]_?(\d+|min|max))|(person|body)_.*(w|h|width|height|box)|.*(landmarks?|keypoints?).*|box"
    ),
}
_DOWNLOAD_STATES = "^(success|failed.*|ok|200)$"


@dataclass
class Roles:
    """What the columns of one table are."""

    files: list[str]  # The columns that may name each row's file, the likeliest first.
    split: list[str] = field(default_factory=list)  # One column, or one for each split.
    fold: str | None = None
    identity: str | None = None
    box: BoxColumns | None = None
    labels: list[str] = field(default_factory=list)
    unused: dict[str, str] = field(default_factory=dict)  # The others, each with the reason.

    def descriptions(self) -> dict[str, str]:
        """Return what each column is, in words, but for the files and the labels."""
        described = {name: f"not used: {reason}" for name, reason in self.unused.items()}
        described |= dict.fromkeys(self.split, "the split")
        if self.fold:
            described[self.fold] = "the split, if nothing else gives one"
        if self.identity:
            described[self.identity] = "the identity, which is never a label"
        if self.box:
            described |= dict.fromkeys(self.box.names, self.box.description)
        return described


def assign_roles(table: Table, choices: ColumnChoices, *, names_files: bool = True, has_boxes: bool = True) -> Roles:
    """Give each column the role that the user chose for it, or else the one that its name and cells suggest.

    Without `names_files`, its rows' images are already known. Without `has_boxes`, any box is of another image.
    """
    free = {name: column for name, column in table.columns.items() if name not in choices.role_of}
    files = file_columns(table, choices) if names_files else []
    roles = Roles(files, unused=dict.fromkeys(choices.columns("ignore", table.columns), "as you said"))
    free = {name: column for name, column in free.items() if name not in files}
    people = identity_columns(free) or _repeated_ids(free)
    unclaimed = {name: column for name, column in free.items() if not choices.is_label(name)}

    roles.identity = choices.column("identity", table.columns) or next(iter(people), None)
    roles.split = chosen_split(choices, table) or split_columns(unclaimed)
    roles.fold = fold_column(unclaimed.keys() - roles.split)
    roles.box = _chosen_box(table, choices) or (box_columns(table, unclaimed) if has_boxes else None)
    taken = {*files, roles.identity, *roles.split, roles.fold, *(roles.box.names if roles.box else ()), *roles.unused}
    for name, column in table.columns.items():
        if name in taken:
            continue
        if name in people:
            roles.unused[name] = "it says who is shown"
        elif not choices.is_label(name) and (reason := _why_no_label(name, column, table)):
            roles.unused[name] = reason
        else:
            roles.labels.append(name)
    return roles


def file_columns(table: Table, choices: ColumnChoices) -> list[str]:
    """Return the columns that may name each row's file, the likeliest first. A table with none is refused."""
    if chosen := choices.column("file", table.columns):
        return [chosen]
    free = [name for name in table.columns if name not in choices.role_of]
    by_name = [name for name in FILE_COLUMNS if name in free]
    by_cells = [name for name in free if names_images(table[name])]
    surest = [name for name in by_name if name in by_cells]
    # A column that has no usual name, but that of a mask for example, comes after any that has one.
    candidates = list(dict.fromkeys([*surest, *by_name])) or by_cells
    if not candidates or set(candidates) <= set(_PERHAPS_FILE_COLUMNS):
        candidates = [name for name in _PERHAPS_FILE_COLUMNS if name in free]
    if not candidates and not table.has_header:
        candidates = free[:1]
    if not candidates:
        raise NotAboutImages(
            f"{table.name} has no column that names the images. Its columns are: {table.listed_columns()}. "
            "Rename one to `file`, or name it with --columns file=COLUMN."
        )
    return list(dict.fromkeys([*candidates, *by_cells]))


def chosen_split(choices: ColumnChoices, table: Table) -> list[str]:
    """Return the column that the user has named for the split, if this table has it."""
    column = choices.column("split", table.columns)
    return [column] if column else []


def names_images(column: Column) -> bool:
    """Tell whether most of a column's first cells end as images' names do."""
    cells = column.texts[:CELLS_LOOKED_AT].to_pylist()
    return 2 * sum(map(is_image_name, cells)) > len(cells)


def _repeated_ids(columns: dict[str, Column]) -> list[str]:
    """An `id` that several rows share is no row's number, and most likely a person's."""
    ids = columns.get("id")
    return ["id"] if ids is not None and 1 < len(ids.texts) < 0.9 * ids.known.sum() else []


def _chosen_box(table: Table, choices: ColumnChoices) -> BoxColumns | None:
    forms: tuple[tuple[Form, str, tuple[str, ...]], ...] = (
        ("size", "box", SIZE_ROLES),
        ("corners", "corners", CORNER_ROLES),
    )
    for form, whole_role, part_roles in forms:
        names = choices.columns(whole_role, table.columns)
        if not names and any(choices.columns(role, table.columns) for role in part_roles):
            names = [choices.column(role, table.columns) or role for role in part_roles]
        if names:
            if len(names) not in (1, 4):
                raise InputError(f"--columns {whole_role}= takes four columns, or one that holds four numbers.")
            table.require(names)
            return BoxColumns(names, form)
    return None


def _why_no_label(name: str, column: Column, table: Table) -> str | None:
    for reason, pattern in _NOT_LABELS.items():
        if pattern.fullmatch(name):
            return reason
    is_image_size = name in ("width", "height") and {"width", "height"} <= table.columns.keys()
    is_download_state = name == "status" and bool(np.all(column.matches(_DOWNLOAD_STATES) | ~column.known))
    is_row_number = name == "x" and np.array_equal(column.numbers(), np.arange(1, len(column) + 1))  # As R calls it.
    if is_image_size or is_download_state or is_row_number:
        return "bookkeeping"
    return "it names files" if name in FILE_COLUMNS or names_images(column) else None
