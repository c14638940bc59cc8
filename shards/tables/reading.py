"""Reading a table in whatever encoding, separator and layout a spreadsheet saved it."""

import csv
import io
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from shards.errors import InputError
from shards.tables.names import name_key

MAX_BYTES = 2 << 30
HEADER_WITHIN = 50  # lines
MAX_HEADER_LENGTH = 100_000  # characters
SEPARATORS = ",;\t|"


def read_text(path: Path) -> str:
    """Return a text file's content in Unicode's composed form, whichever usual encoding it has."""
    from bs4 import UnicodeDammit

    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 30} GiB, the limit for a label file.")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return unicodedata.normalize("NFC", text or "")


class Table:
    """A table file, which can be iterated once. Each row is a dict from the `name_key` of a column to its cell.

    The header must hold the `required` columns. `a|b` asks for either name, and calls the column `a`. Without a
    `header`, `required` names the leading columns, and any others are ignored.
    """

    def __init__(self, path: Path, required: Sequence[str], *, header: bool = True) -> None:
        self.path = path
        self.line = 0  # The line that was read last, for error messages.
        self._has_header = header
        self._text = io.TextIOWrapper(io.BytesIO(read_text(path).encode()), "utf-8", newline="")
        self._aliases = _aliases_in(required)
        if header:
            self._separator, self.columns = self._find_header()
        else:
            self._separator = ","
            self.columns = list(required)
        repeated = {name for name in self.columns if name and self.columns.count(name) > 1}
        if repeated:
            raise self.error(f"more than one column is {min(repeated)!r}; rename or remove one")

    def __iter__(self) -> Iterator[dict[str, str]]:
        header_line = self.line
        width = len(self.columns)
        padding = [""] * width  # For rows that end early.
        reader = csv.reader(self._text, delimiter=self._separator, skipinitialspace=True)
        has_rows = False
        for raw_cells in self._with_errors_explained(reader):
            first_line = self.line + 1
            self.line = header_line + reader.line_num
            cells = [cell.strip() for cell in raw_cells]
            if not any(cells) or self._repeats_header(cells):
                continue
            spans_lines = self.line > first_line
            if spans_lines and any(self._separator in cell and "\n" in cell for cell in cells):
                self.line = first_line
                raise self.error("a quote opens here and swallows the rows below; close or remove it")
            if self._has_header and any(cells[width:]):
                raise self.error(f"{len(cells)} cells under {width} columns; quote values that hold the separator")
            has_rows = True
            yield dict(zip(self.columns, cells + padding, strict=False))
        if not has_rows:
            raise self.error("there are no rows under the header")

    def error(self, cause: str) -> InputError:
        """Return an error that names the file and the line that was read last."""
        return InputError(f"{self.path}, line {self.line}: {cause}.")

    def _find_header(self) -> tuple[str, list[str]]:
        """Read up to the header, which may stand under a title, and return its separator and columns."""
        required = set(self._aliases.values())
        for line in islice(self._text, HEADER_WITHIN):
            self.line += 1
            for separator in sorted(SEPARATORS, key=line.count, reverse=True):
                reader = csv.reader([line[:MAX_HEADER_LENGTH]], delimiter=separator, skipinitialspace=True)
                columns = [self._column_name(cell) for cell in next(reader, [])]
                named = [position for position, name in enumerate(columns) if name]
                if required <= set(columns) and len(named) > 1:
                    return separator, columns[: named[-1] + 1]
        raise InputError(
            f"{self.path}: none of the first {HEADER_WITHIN} lines is a header with {', '.join(sorted(required))} "
            "among two or more columns. It must be text (CSV), with commas, semicolons, tabs or bars between cells."
        )

    def _column_name(self, cell: str) -> str:
        name = name_key(cell)
        return self._aliases.get(name, name)

    def _repeats_header(self, cells: list[str]) -> bool:
        if len(cells) < len(self.columns):
            return False
        return all(self._column_name(cell) == column for cell, column in zip(cells, self.columns, strict=False))

    def _with_errors_explained(self, reader: Iterator[list[str]]) -> Iterator[list[str]]:
        try:
            yield from reader
        except csv.Error as error:
            self.line += 1
            raise self.error(f"{error}; look for a quote that is never closed") from None


def _aliases_in(required: Sequence[str]) -> dict[str, str]:
    """Map each name in a requirement such as `file|path` to the first of them."""
    aliases = {}
    for requirement in required:
        if requirement:
            names = requirement.split("|")
            aliases.update(dict.fromkeys(names, names[0]))
    return aliases
