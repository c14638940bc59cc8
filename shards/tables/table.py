"""A table that has been read, whatever its file's format."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shards.common.text import first_few
from shards.errors import InputError
from shards.groups import Ints
from shards.tables.column import Column, any_known
from shards.tables.names import name_key

MAX_COLUMNS = 20_000
MAX_LISTED = 50  # columns in a message
UNNAMED = "unnamed:"  # As pandas calls a column with no name.


class NotAboutImages(InputError):
    """A file is sound, but is no table that lists images."""


@dataclass(frozen=True)
class Table:
    """Columns of text, by the `name_key` of their headings. An empty cell has no value; `NA` is still text."""

    name: str  # What messages call it.
    columns: dict[str, Column]
    headings: dict[str, str]  # Each column's name as it was written.
    lines: Ints  # Where each row is in the file, counted from 1.
    line_word: str = "line"  # What that number counts.
    has_header: bool = True  # If not, the columns are called `file` and `label`, or by their numbers from 1.
    class_lists: dict[str, list[str]] | None = None  # The classes of the columns for which the file declares them.

    @classmethod
    def of(
        cls, name: str, headings: Sequence[str], columns: Sequence[Column], lines: Ints, line_word: str = "line"
    ) -> "Table":
        """Tidy the cells, and drop the empty columns that have no name."""
        keys: dict[str, str] = {}
        tidied = {}
        for position, (heading, raw) in enumerate(zip(headings, columns, strict=True)):
            column = _trimmed(raw)
            key = name_key(heading) or f"{UNNAMED}_{position}"
            if key in keys:
                raise InputError(f"{name}: more than one column is called {key!r}. Rename or remove one.")
            if heading.strip() or column.known.any():
                keys[key] = heading.strip() or key
                tidied[key] = column
        return cls(name, tidied, keys, lines, line_word)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, column: str) -> Column:
        return self.columns[column]

    def only(self, wanted: NDArray[np.bool_]) -> "Table":
        """Return the table of the `wanted` rows."""
        if wanted.all():
            return self
        columns = {name: column.only(wanted).compacted() for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[wanted])

    def without_empty_rows(self) -> "Table":
        return self.only(any_known(self.columns.values(), len(self)))

    def renamed(self, new_names: Mapping[str, str]) -> "Table":
        """Return the table with other names for some columns."""
        columns = {new_names.get(name, name): column for name, column in self.columns.items()}
        headings = {new_names.get(name, name): new_names.get(name, text) for name, text in self.headings.items()}
        return replace(self, columns=columns, headings=headings)

    def listed_columns(self) -> str:
        """Return the columns' names for a message."""
        return first_few(list(self.columns), MAX_LISTED)

    def require(self, columns: Collection[str]) -> "Table":
        """Return this table, or refuse it if it lacks one of `columns`."""
        lacking = [name for name in columns if name not in self.columns]
        if lacking:
            raise InputError(f"{self.name} has no column {', '.join(lacking)}. It has: {self.listed_columns()}.")
        return self

    def place(self, row: int | np.integer) -> str:
        """Return where a row is, in words."""
        return f"{self.name}, {self.line_word} {self.lines[row]}"

    def error(self, row: int | np.integer, cause: str) -> InputError:
        """Return an error that names the file and the row's line."""
        return InputError(f"{self.place(row)}: {cause}.")

    def refuse_any(self, is_wrong: NDArray[np.bool_], column: str, requirement: str) -> None:
        """Raise an error about the first row that `is_wrong`, if there is one."""
        if is_wrong.any():
            row = is_wrong.argmax()
            raise self.error(row, f"{column} is {self[column][row] or ''!r}, and {requirement}")


def _trimmed(column: Column) -> Column:
    """The apostrophe that keeps a spreadsheet from running text as a formula is dropped too."""
    texts = pc.utf8_trim(column.texts, " \t\r\n\xa0\u200b\ufeff")
    if pc.any(pc.starts_with(texts, "'")).as_py():
        texts = pc.replace_substring_regex(texts, r"^'([-=+@])", r"\1")
    return column.renamed(pc.if_else(pc.equal(texts, ""), pa.scalar(None, pa.string()), texts))
