"""The rows of several tables, taken as one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shards.errors import InputError
from shards.labels.annotations import Annotations
from shards.labels.choices import ColumnChoices
from shards.labels.matching import FileIndex
from shards.labels.values import Labels, WrongCell, read_labels
from shards.tables.column import Column


class Rows:
    """The rows of some tables that have been matched, one table after another."""

    def __init__(self, tables: Sequence[Annotations], index: FileIndex) -> None:
        self.tables = tables
        self.table_numbers = np.repeat(np.arange(len(tables), dtype=np.int32), [len(table) for table in tables])
        matched = np.concatenate([table.match(index) for table in tables])
        self.paths = self.column([table.path for table in tables])
        self.files = np.where(matched >= 0, matched, len(index) + 1 + self.paths.codes.astype(np.int32))

    def column(self, of_tables: Sequence[Column | None]) -> Column:
        """Make one column of a column, or none, from each table."""
        pairs = zip(of_tables, self.tables, strict=True)
        return Column.concatenated([column or Column.filled(None, len(table)) for column, table in pairs])

    def read_labels(self, choices: ColumnChoices) -> Labels:
        """Work out what the labels' cells mean. Tables that have no label at all are refused."""
        tables = [annotations.table for annotations in self.tables]
        headings = {name: heading for table in tables for name, heading in table.headings.items()}
        class_lists: dict[str, list[str]] = {}
        for table in tables:
            for name, classes in (table.class_lists or {}).items():
                class_lists[name] = list(dict.fromkeys([*class_lists.get(name, ()), *classes]))
        try:
            labels = read_labels(self.cells_of_labels(), choices, headings, class_lists)
        except WrongCell as wrong:
            annotations, row = self.locate(wrong.row)
            raise annotations.table.error(row, wrong.cause) from None
        if not labels.infos:
            described = {name: text for table in self.tables for name, text in table.descriptions.items()}
            found = "; ".join(f"{name} ({text})" for name, text in (described | labels.descriptions).items())
            raise InputError(
                f"{tables[0].name} has no label column, only {found or 'images'}. "
                "If one of those is a label, add --columns label=COLUMN."
            )
        return labels

    def cells_of_labels(self) -> dict[str, Column]:
        """Return the cells of each label that any table has."""
        names = dict.fromkeys(name for table in self.tables for name in table.labels)
        return {name: self.column([table.labels.get(name) for table in self.tables]) for name in names}

    def of_tables(self, flags: Sequence[bool]) -> NDArray[np.bool_]:
        """Given a flag for each table, return that of each row."""
        return np.array(flags, bool)[self.table_numbers]

    def locate(self, row: int) -> tuple[Annotations, int]:
        """Return a row's table, and its position there."""
        number = int(self.table_numbers[row])
        return self.tables[number], row - int(np.searchsorted(self.table_numbers, number))
