"""What the rows of one table say, by the roles of its columns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from shards.groups import Ints
from shards.labels.boxes import NO_BOX, Boxes, read_boxes
from shards.labels.choices import ColumnChoices
from shards.labels.matching import AMBIGUOUS, MISSING, FileIndex
from shards.labels.roles import Roles, assign_roles, chosen_split, file_columns, names_images
from shards.labels.splits import fold_column, read_splits, split_columns, split_of_file, splits_of_folders
from shards.tables import cell_value
from shards.tables.column import Column
from shards.tables.table import Table
from shards.tables.workbooks import SHEET_MARK


@dataclass
class Annotations:
    """A table's rows, each about one face. A part that the table does not give is None."""

    table: Table
    paths: dict[str, Column]  # The columns that may name each row's file. Once it is matched, only the one that does.
    labels: dict[str, Column] = field(default_factory=dict)
    splits: Column | None = None
    folds: Column | None = None  # They are the splits only if nothing else gives any.
    identities: Column | None = None
    boxes: Boxes | None = None
    faults: Column | None = None  # Why a row's face is to be rejected.
    descriptions: dict[str, str] = field(default_factory=dict)  # What the other columns are, in words.
    is_split_list: bool = False  # Whether it only says which split its files are in, and so overrules other tables.
    named_split: str | None = None  # The split that its file or its folder is named for.
    split_origin: str = "the split column"  # Where `splits` came from, in words.
    files: Ints | None = None  # Each row's file, or MISSING, once it is matched.

    @classmethod
    def read(
        cls, table: Table, choices: ColumnChoices, *, names_files: bool = True, has_boxes: bool = True
    ) -> "Annotations":
        """Read a table of any columns. The keywords are those of `assign_roles`."""
        roles = assign_roles(table, choices, names_files=names_files, has_boxes=has_boxes)
        annotations = cls(
            table,
            paths={name: table[name] for name in roles.files},
            labels={name: table[name] for name in roles.labels},
            splits=_splits(table, roles.split),
            folds=_splits(table, [roles.fold] if roles.fold else []),
            identities=read_identities(table[roles.identity]) if roles.identity else None,
            boxes=_boxes(table, roles),
            descriptions=roles.descriptions(),
        )
        annotations.is_split_list = names_files and not (roles.labels or roles.identity or roles.box)
        return annotations

    @classmethod
    def of_files(cls, table: Table, choices: ColumnChoices) -> "Annotations":
        """Read only a table's files, and its splits if it has a column of those."""
        files = file_columns(table, choices)
        others = {name: column for name, column in table.columns.items() if name not in files}
        columns = chosen_split(choices, table) or split_columns(others)
        fold = fold_column(others)
        if fold and not columns and not split_of_file(table.name):
            columns = [fold]
        paths = {name: table[name] for name in files}
        return cls(table, paths, splits=_splits(table, columns), descriptions=dict.fromkeys(columns, "the split"))

    def __len__(self) -> int:
        return len(self.table)

    @property
    def path(self) -> Column:
        """What the rows call their files."""
        return next(iter(self.paths.values()))

    def match(self, index: FileIndex) -> Ints:
        """Find each row's file, by the likeliest column that fits most of them, and refuse a row that fits several."""
        if self.files is not None:
            return self.files
        beside = os.path.dirname(os.path.abspath(self.table.name))
        splits = self.splits or Column.filled(self.named_split, len(self))
        tried: dict[str, Ints] = {}
        for name, paths in self.paths.items():
            fits_already = any((files != MISSING).any() for files in tried.values())
            if fits_already and not names_images(paths):  # A row's number may well be some other file's name.
                continue
            tried[name] = files = index.match(paths, beside, splits, self.named_split)
            if 2 * (files >= 0).sum() > len(files) and not (files == AMBIGUOUS).any():
                break
        best = max(tried, key=lambda name: (tried[name] >= 0).sum())
        self.descriptions |= dict.fromkeys(self.paths, "not used: it names files") | {best: "the file"}
        self.paths = {best: self.paths[best]}
        self.files = tried[best]
        refuse_ambiguous(
            self.table, self.path, self.files, index, "Give only one of their folders, or write fuller paths"
        )
        return self.files


def name_splits(tables: Sequence[Annotations]) -> None:
    """Note the split that each table's sheet, file or folder is named for."""
    paths = [table.table.name.partition(SHEET_MARK) for table in tables]
    folders = [os.path.dirname(os.path.abspath(path)) for path, _, _ in paths]
    of_folders = splits_of_folders(folders)
    for table, (path, _, sheet), of_folder in zip(tables, paths, of_folders, strict=True):
        table.named_split = table.named_split or split_of_file(sheet) or split_of_file(path) or of_folder


def read_identities(column: Column) -> Column:
    """Return who each row shows, in lower case. -1 is nobody known."""
    return column.mapped(cell_value).mapped(lambda person: None if person == "-1" else person.lower())


def refuse_ambiguous(table: Table, paths: Column, files: Ints, index: FileIndex, remedy: str) -> None:
    """Raise an error about the first row that fits several files, if there is one."""
    if (files == AMBIGUOUS).any():
        row = (files == AMBIGUOUS).argmax()
        candidates = " and ".join(sorted(index.nearest(paths[row] or "", 2)))
        raise table.error(row, f"{paths[row]} fits both {candidates}. {remedy}")


def _splits(table: Table, columns: Sequence[str]) -> Column | None:
    return read_splits({name: table[name] for name in columns}) if columns else None


def _boxes(table: Table, roles: Roles) -> Boxes | None:
    if not roles.box:
        return None
    boxes = read_boxes(table, roles.box)
    return None if np.all(boxes == NO_BOX) else boxes
