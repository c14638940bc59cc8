"""Reading a table of predictions into columns of class names, before those are matched to a model's classes."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dist_train.evaluation.prediction_columns import (
    HEADER_KEYS,
    KEYS,
    ROLES,
    columns_in_one_table,
    columns_in_two_tables,
)
from dist_train.evaluation.probabilities import PREFIX, Probabilities, read_probabilities
from dist_train.evaluation.truth import pair_with_truth
from dist_train.scores.outcomes import Column as Categories
from shards.errors import unknown_name
from shards.groups import Ints
from shards.labels import ages
from shards.labels.choices import ColumnChoices
from shards.labels.synonyms import are_answers
from shards.labels.values import is_minus_one_a_gap
from shards.tables import cell_value, identity_columns, is_quantity, name_key
from shards.tables.column import NONE, Column
from shards.tables.grouping import numbered
from shards.tables.reading import read_table
from shards.tables.table import Table
from shards.tables.values import with_ranges_restored

OUR_COLUMNS = ["key", "source", "label", "predicted"]  # The first columns of the tables that `evaluate` writes.

# The columns that tell a photo's faces apart.
_FACE_COLUMN = re.compile(r"[xywh]_?(\d|min|max)?|left|top|right|bottom|.*(face|box|region).*")


@dataclass
class PredictionTable:
    """A row for each face, with its true and its predicted class by name."""

    path: Path
    truth_column: str
    is_amount: bool  # Whether the label's name, or a column's, says that numbers in it are amounts such as ages.
    truth: Categories
    predicted: Categories
    groups: dict[str, Categories]  # The columns to group by.
    identities: Ints  # NONE where nobody is named.
    keys: dict[str, Column]  # Each column that names images.
    probabilities: Probabilities
    notes: list[str]  # On how the cells were read.


def parse_table(
    path: Path,
    label: str | None,
    by: Sequence[str],
    classes: Sequence[str],
    truth_paths: Sequence[Path] = (),
    column_roles: Sequence[str] = (),
) -> PredictionTable:
    """Read the table at `path`, refusing one that lists a face twice. The arguments are those of `read_predictions`."""
    label = label and name_key(label)
    group_names = [name_key(name) for name in by]
    choices = ColumnChoices(column_roles, filter(None, [label, *group_names]), ROLES)
    choices.wanted_labels.update(choices.columns("truth", choices.role_of))
    table = read_table(path, {*HEADER_KEYS, *choices.role_of, *choices.wanted_labels})
    people = choices.columns("identity", table.columns)
    people += identity_columns(name for name in table.columns if name != label)
    identities = table[people[0]] if people else Column.filled(None, len(table))
    if truth_paths:
        _refuse_repeats(table, group_names, people[:1])
        paired = pair_with_truth(table, truth_paths, choices)
        names = columns_in_two_tables(table, paired.labels, label, choices)
        rows, notes = paired.prediction_rows, paired.notes
        of_truth = {"split": paired.splits, **paired.labels}
        notes += [
            f"The groups of {name} are from {path.name}, and so may be predicted ones. The truth has no {name}."
            for name in group_names
            if name in table.columns and name not in of_truth
        ]
        identities = paired.identities if paired.identities.known.any() else identities.take(rows)
    else:
        choices.require_among(table.columns)
        names = columns_in_one_table(table, label, choices)
        _refuse_repeats(table, group_names, [names.truth, *people[:1]])
        rows, notes, of_truth = np.arange(len(table)), [], {}

    columns = {name: column.take(rows) for name, column in table.columns.items()} | of_truth
    for name in group_names:
        if name not in columns:
            raise unknown_name(f"column in {path} called", name, columns)
    truth, predicted = columns[names.truth].compacted(), table[names.predicted].take(rows).compacted()

    # We write every cell as it is meant. In anyone's table, so is the name of a class that is known to exist.
    stated_classes = {name.removeprefix(PREFIX) for name in table.columns if name.startswith(PREFIX)}
    is_our_table = list(table.columns)[: len(OUR_COLUMNS)] == OUR_COLUMNS and bool(stated_classes)
    stated_classes.update(map(name_key, classes))
    reader = _CellReader(lambda cell: name_key(cell) in stated_classes, notes, beside=[truth, predicted])
    true_classes, predicted_classes = reader.read(names.truth, truth), reader.read(names.predicted, predicted)
    reader = _CellReader(lambda _: is_our_table, notes)
    probabilities = read_probabilities(
        table, names.predicted, [*true_classes.names, *predicted_classes.names, *classes]
    )
    no_row = np.full((1, len(probabilities.classes)), np.nan, np.float32)
    return PredictionTable(
        path=path,
        truth_column=names.truth,
        is_amount=any(is_quantity(name, are_whole=True, largest=np.inf) for name in (label or "", *names)),
        truth=true_classes,
        predicted=predicted_classes,
        groups={name: reader.read(name, columns[name].compacted()) for name in group_names},
        identities=reader.read(people[0] if people else "identity", identities, are_classes=False).codes,
        keys={name: table[name].take(rows) for name in KEYS if name in table.columns},
        probabilities=probabilities._replace(values=np.concatenate([probabilities.values, no_row])[rows]),
        notes=notes,
    )


def natural_order(names: Iterable[str]) -> list[str]:
    """Sort ages and ranges of ages by their years, and any other names alphabetically after them."""

    def years(name: str) -> tuple[float, float]:
        if span := ages.span(name):
            return span
        return (float(name), 0) if ages.is_years(name) else (np.inf, 0)

    return sorted(names, key=lambda name: (years(name), name_key(name)))


def as_categories(names: Sequence[str | None], codes: Ints) -> Categories:
    """Given a name or None for each code, return the column with its names in their natural order.

    Of several spellings of a name, the one that sorts first is kept, so that the order of the rows does not matter.
    """
    spellings = {name_key(name): name for name in sorted(filter(None, names), reverse=True)}
    ordered = natural_order(spellings.values())
    code_of_key = {name_key(name): code for code, name in enumerate(ordered)}
    new_codes = np.array([*(code_of_key[name_key(name)] if name else NONE for name in names), NONE])
    return Categories(ordered, new_codes[codes])


class _CellReader:
    """Reads columns of names, and notes which of their cells it took for gaps."""

    def __init__(self, is_literal: Callable[[str], bool], notes: list[str], beside: Sequence[Column] = ()) -> None:
        """A cell that `is_literal` is taken as it stands. The columns `beside` each other have the same classes."""
        self._is_literal = is_literal
        self._notes = notes
        self._beside = beside

    def read(self, name: str, column: Column, *, are_classes: bool = True) -> Categories:
        tidy = column.mapped(_tidy)
        all_values = Column.concatenated([other.mapped(_tidy) for other in self._beside] or [tidy])
        if are_answers(all_values.names) and len(tidy.names) > 1:  # One column may have -1 where the other has 0.
            all_values = tidy
        gaps = {"-1"} if "-1" in tidy.names and is_minus_one_a_gap(name, all_values, has_signs=True) else set()
        known = {name_key(text) for text in tidy.names}
        meanings = Column(column.texts, np.arange(len(column.texts))).mapped(lambda cell: _meaning(cell, known, gaps))
        meant = (with_ranges_restored(meanings) if are_classes else meanings).to_list()

        names = [cell if self._is_literal(cell) else text for cell, text in zip(column.names, meant, strict=True)]
        marks = [cell for cell, text in zip(column.names, names, strict=True) if not text]
        if marks:
            self._notes.append(f"In {name}, {' and '.join(marks)} was taken to mean that there is no value.")
        return as_categories(names, column.codes)


def _tidy(cell: str) -> str | None:
    return unicodedata.normalize("NFKC", cell_value(cell) or "") or None


def _meaning(cell: str, known: Collection[str], gaps: Collection[str]) -> str | None:
    """A full stop after a name that also occurs without one is a slip."""
    text = _tidy(cell)
    if not text or text in gaps:
        return None
    return text.rstrip(".") if name_key(text.rstrip(".")) in known else text


def _refuse_repeats(table: Table, group_names: Collection[str], telling_columns: Sequence[str]) -> None:
    """Refuse a row that shows the same face as an earlier one.

    A file may recur, for another of its faces. A row index, or another prediction, does not make it another face.
    """
    images = Column.filled(None, len(table))
    for name in KEYS:
        if name in table.columns and name not in group_names:
            # A `source` with no dot or slash in it says where an image came from, not which it is.
            names_image = table[name].matches(r"[./\\]") if name == "source" else table[name].known
            images = images.or_else(table[name].where(names_image))

    telling = [name for name in table.columns if name in KEYS or _FACE_COLUMN.fullmatch(name)]
    faces = np.zeros(len(table), np.int64)
    for name in (*telling, *telling_columns):
        if not name.startswith(PREFIX):
            faces = numbered(faces * (len(table) + 1) + table[name].codes + 1)[0].astype(np.int64)
    if "key" in table.columns:
        faces = np.where(table["key"].known, -1 - table["key"].codes.astype(np.int64), faces)
    numbers, first_rows = numbered(faces)
    is_repeat = images.known & (first_rows[numbers] != np.arange(len(table)))
    if is_repeat.any():
        row = is_repeat.argmax()
        raise table.error(row, f"{images[row]!r} is there twice. Remove one, or tell two faces apart by a `key` column")
