"""Parsing a table of predictions: which column is which, and what its cells mean."""

import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dist_train.scores import ages
from dist_train.scores.outcomes import Column
from shards.errors import unknown_name
from shards.tables import Table, cell_value, identity_columns, name_key, undate

TRUTH, PREDICTED = "label", "predicted"
# `Table` accepts any of the names between the bars, and calls the column by the first.
TRUTH_NAMES = f"{TRUTH}|truth|true|y_true|true_label|target|actual"
PREDICTED_NAMES = f"{PREDICTED}|prediction|pred|y_pred|predicted_label"
PROBABILITY_PREFIX = "p_"
OUR_COLUMNS = ["key", "source", TRUTH, PREDICTED]  # The first columns of the tables that `evaluate` writes.
KEYS = (  # The columns that may name an image.
    "key",
    "file",
    "path",
    "filename",
    "source",
    "file_name",
    "file_path",
    "filepath",
    "image",
    "image_id",
    "image_name",
    "image_path",
    "img",
    "img_name",
    "img_path",
)
# FairFace's and Adience's ages that a spreadsheet takes for dates.
DATE_LIKE_RANGES = ("3-9", "10-19", "4-6", "8-12", "8-13")
_FACE_COLUMN = re.compile(r"[xywh]_?(\d|min|max)?|left|top|right|bottom|.*(face|box).*")  # Tells a photo's faces apart.
_FORMULA_GUARD = re.compile(r"^'(?=[-=+@])")  # The apostrophe that we write before text that looks like a formula.


@dataclass
class PredictionTable:
    """The contents of a table of predictions, before its classes are matched to a model's."""

    path: Path
    truth_column: str
    identity_column: str | None
    columns: dict[str, Column]  # The true and predicted classes, the identities, and the columns to group by.
    missing_marks: dict[str, list[str]]  # For each of those, the cells such as `NA` that were read as no value.
    keys: dict[str, list[str]]  # The cells of each column that names images.
    probability_columns: list[str]
    probabilities: NDArray[np.float32]  # row, probability column

    @property
    def truth(self) -> Column:
        return self.columns[self.truth_column]

    @property
    def predicted(self) -> Column:
        return self.columns[PREDICTED]

    @property
    def row_count(self) -> int:
        return len(self.truth.codes)


def parse_table(path: Path, label: str | None, by: Sequence[str], classes: Sequence[str]) -> PredictionTable:
    """Read the table at `path`, refusing one that lists a face twice. The arguments are those of `read_predictions`."""
    truth_column = name_key(label or TRUTH)
    table = Table(path, [truth_column if label else TRUTH_NAMES, PREDICTED_NAMES])
    for name in by:
        if name_key(name) not in table.columns:
            raise unknown_name(f"column in {path} called", name, filter(None, table.columns))
    group_columns = [name_key(name) for name in by]
    identity_candidates = identity_columns(name for name in table.columns if name != truth_column)
    identity_column = identity_candidates[0] if identity_candidates else None
    probability_columns = [name for name in table.columns if name.startswith(PROBABILITY_PREFIX)]

    # We write every cell as it is meant. In anyone's table, so is the name of a class that is known to exist.
    is_our_table = table.columns[: len(OUR_COLUMNS)] == OUR_COLUMNS and bool(probability_columns)
    class_columns = {*probability_columns, *map(probability_column, classes)}
    builders = {name: _ColumnBuilder(lambda _: is_our_table) for name in (*group_columns, identity_column) if name}
    for name in (truth_column, PREDICTED):
        builders[name] = _ColumnBuilder(lambda cell: bool(cell) and probability_column(cell) in class_columns)

    keys: dict[str, list[str]] = {name: [] for name in KEYS if name in table.columns}
    naming_columns = [name for name in keys if name not in group_columns]
    duplicates = _DuplicateCheck(table, naming_columns, truth_column, identity_column)
    probabilities = array("f")
    for row in table:
        for name, builder in builders.items():
            builder.add(row[name])
        for name, cells in keys.items():
            cells.append(row[name])
        probabilities.extend(_parse_probabilities(table, row, probability_columns))
        duplicates.check(row)

    columns = {name: builder.build(repair_dates=name != identity_column) for name, builder in builders.items()}
    row_count = len(columns[truth_column].codes)
    return PredictionTable(
        path=path,
        truth_column=truth_column,
        identity_column=identity_column,
        columns=columns,
        missing_marks={name: builder.missing_marks() for name, builder in builders.items()},
        keys=keys,
        probability_columns=probability_columns,
        probabilities=np.frombuffer(probabilities, np.float32).reshape(row_count, len(probability_columns)),
    )


def probability_column(class_name: str) -> str:
    """Return the name of the column that holds a class's probabilities."""
    return name_key(f"{PROBABILITY_PREFIX}{class_name}")


def natural_order(names: Iterable[str]) -> list[str]:
    """Sort ages and ranges of ages by their years, and any other names alphabetically after them."""

    def years(name: str) -> tuple[float, float]:
        if span := ages.span(name):
            return span
        return (float(name), 0) if ages.is_years(name) else (np.inf, 0)

    return sorted(names, key=lambda name: (years(name), name_key(name)))


class _ColumnBuilder:
    """Collects a column of names, in which letter case does not count."""

    def __init__(self, is_literal: Callable[[str], bool]) -> None:
        """A cell that `is_literal` is taken as it stands, however much it looks like a gap, a number or a date."""
        self._is_literal = is_literal
        self._code_of_cell: dict[str, int] = {}
        self._row_codes = array("i")

    def add(self, cell: str) -> None:
        code = self._code_of_cell.setdefault(cell, len(self._code_of_cell))
        self._row_codes.append(code)

    def missing_marks(self) -> list[str]:
        """Return the cells that are not empty, yet are read as no value."""
        return [cell for cell in self._code_of_cell if cell and cell_value(cell) is None and not self._is_literal(cell)]

    def build(self, *, repair_dates: bool) -> Column:
        """Return the column with its names in their natural order, so that the order of the rows does not matter."""
        cell_names = self._cell_names()
        if repair_dates and any(ages.span(name) for name in cell_names):
            cell_names = [name if ages.span(name) else undate(name, DATE_LIKE_RANGES) for name in cell_names]
        # Of several spellings of a name, the one that sorts first is kept.
        spellings = {name_key(name): name for name in sorted(cell_names, reverse=True) if name}
        names = natural_order(spellings.values())
        code_of_name = {name_key(name): code for code, name in enumerate(names)}
        cell_codes = np.array([code_of_name.get(name_key(name), -1) for name in cell_names])
        return Column(names, cell_codes[np.array(self._row_codes)])

    def _cell_names(self) -> list[str]:
        """Return the name that each distinct cell stands for, which is empty for a missing value."""
        cells = [_FORMULA_GUARD.sub("", cell) for cell in self._code_of_cell]
        normalised = [unicodedata.normalize("NFKC", cell_value(cell) or "") for cell in cells]
        known = {name_key(name) for name in normalised}
        names = []
        for cell, name in zip(cells, normalised, strict=True):
            without_full_stop = name.rstrip(".")
            if self._is_literal(cell):
                names.append(cell)
            elif name_key(without_full_stop) in known:
                names.append(without_full_stop)
            else:
                names.append(name)
        return names


class _DuplicateCheck:
    """Refuses a row that shows the same face as an earlier one.

    A file may recur, for another of its faces. A row index, or another prediction, does not make it another face.
    """

    def __init__(
        self, table: Table, naming_columns: Sequence[str], truth_column: str, identity_column: str | None
    ) -> None:
        self._table = table
        self._naming_columns = naming_columns
        self._distinguishing_columns = [
            name
            for name in table.columns
            if (name in KEYS or _FACE_COLUMN.fullmatch(name)) and not name.startswith(PROBABILITY_PREFIX)
        ]
        self._distinguishing_columns.append(truth_column)
        if identity_column:
            self._distinguishing_columns.append(identity_column)
        self._seen: set[str | int] = set()

    def check(self, row: dict[str, str]) -> None:
        image = self._image_name(row)
        if not image:
            return
        face = row.get("key") or hash(tuple(map(row.get, self._distinguishing_columns)))
        if face in self._seen:
            raise self._table.error(f"{image!r} is there twice. Remove one, or tell two faces apart by a `key` column")
        self._seen.add(face)

    def _image_name(self, row: dict[str, str]) -> str | None:
        for column in self._naming_columns:
            # A `source` with no dot or slash in it says where an image came from, not which it is.
            if column == "source" and not re.search(r"[./\\]", row[column]):
                continue
            if row[column]:
                return row[column]
        return None


def _parse_probabilities(table: Table, row: dict[str, str], columns: Sequence[str]) -> list[float]:
    try:
        return [float(row[name]) for name in columns]  # The usual case, and much the quicker.
    except ValueError:
        return [_parse_formatted_probability(table, name, row[name]) for name in columns]


def _parse_formatted_probability(table: Table, column: str, cell: str) -> float:
    """Accept a decimal comma and a percentage. A missing value becomes NaN."""
    text = (cell_value(cell) or "nan").replace(",", ".")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise table.error(f"{column} is {cell!r}, and must be a probability") from None
    return number / 100 if text.endswith("%") else number
