"""Reading a table of predictions into columns of class names, before those are matched to a model's classes."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dist_train.config.commands import PredictionsSettings
from dist_train.evaluation.prediction_amounts import read_amounts
from dist_train.evaluation.prediction_columns import (
    HEADER_KEYS,
    KEYS,
    ROLES,
    ClassColumns,
    columns_in_one_table,
    columns_in_two_tables,
)
from dist_train.evaluation.probabilities import PREFIX, Probabilities, probability_columns, read_probabilities
from dist_train.evaluation.truth import pair_with_truth
from dist_train.scores.outcomes import Amounts
from dist_train.scores.outcomes import Column as Categories
from shards.errors import unknown_name
from shards.groups import Ints
from shards.labels import ages
from shards.labels.bands import Bands
from shards.labels.choices import ColumnChoices
from shards.labels.synonyms import are_answers
from shards.labels.values import is_minus_one_a_gap
from shards.tables import cell_value, identity_columns, name_key
from shards.tables.column import NONE, Column
from shards.tables.grouping import numbered
from shards.tables.reading import read_table
from shards.tables.table import Table
from shards.tables.values import with_ranges_restored

_OUR_HEADER = re.compile(r"key source label\S* predicted\S* (p_|low)")  # How the tables of `evaluate` begin.

# The columns that tell a photo's faces apart.
_FACE_COLUMN = re.compile(r"[xywh]_?(\d|min|max)?|left|top|right|bottom|.*(face|box|region).*")


@dataclass
class PredictionTable:
    """A row for each face, with its true and its predicted class by name."""

    path: Path
    truth_column: str
    amounts: Amounts | None  # If both are numbers, with NaN for a gap. The classes are then their bands.
    truth: Categories
    predicted: Categories
    groups: dict[str, Categories]  # The columns to group by.
    identities: Ints  # NONE where nobody is named.
    keys: dict[str, Column]  # Each column that names images.
    probabilities: Probabilities
    notes: list[str]  # On how the cells were read.


def open_table(path: Path, label: str | None, by: Sequence[str], column_roles: Sequence[str]) -> Table:
    """Read the table at `path`, whose header is known by the usual names of columns and by the user's."""
    choices = _choices(label, by, column_roles)
    return read_table(path, {*HEADER_KEYS, *choices.role_of, *choices.wanted_labels})


def _choices(label: str | None, by: Sequence[str], column_roles: Sequence[str]) -> ColumnChoices:
    choices = ColumnChoices(column_roles, filter(None, [label, *by]), ROLES)
    choices.wanted_labels.update(choices.columns("truth", choices.role_of))
    return choices


def parse_table(table: Table, label: str | None, settings: PredictionsSettings) -> PredictionTable:
    """Read one label of a table, refusing one that lists a face twice. `label` takes the place of --label."""
    path, classes = Path(settings.predictions), settings.classes
    truth_paths = [Path(name) for name in settings.labels]
    label = label and name_key(label)
    group_names = [name_key(name) for name in settings.by]
    choices = _choices(label, group_names, settings.columns)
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

    def column_called(*alternatives: str) -> Column:
        for name in alternatives:
            if name in of_truth or name in table.columns:
                return (of_truth[name] if name in of_truth else table[name].take(rows)).compacted()
        raise unknown_name(f"column in {path} called", alternatives[0], [*table.columns, *of_truth])

    groups = {name: column_called(name, f"label_{name}") for name in group_names}
    truth = column_called(names.truth)
    may_be_amounts = not classes and not settings.class_map
    amounts = read_amounts(table, rows, truth, names, label, notes) if may_be_amounts else None
    if amounts:
        bands = Bands.of(amounts.truth[~np.isnan(amounts.truth)])
        true_classes = Categories(bands.names, bands.codes(amounts.truth))
        predicted_classes = Categories(bands.names, bands.codes(amounts.predicted))
        probabilities = Probabilities([], np.empty((len(rows), 0), np.float32))
    else:
        true_classes, predicted_classes, probabilities = _read_classes(table, rows, truth, names, classes, notes)

    reader = _CellReader(lambda _: _is_ours(table), notes)
    return PredictionTable(
        path=path,
        truth_column=names.truth,
        amounts=amounts,
        truth=true_classes,
        predicted=predicted_classes,
        groups={name: reader.read(name, column) for name, column in groups.items()},
        identities=reader.read(people[0] if people else "identity", identities, are_classes=False).codes,
        keys={name: table[name].take(rows) for name in KEYS if name in table.columns},
        probabilities=probabilities,
        notes=notes,
    )


def _is_ours(table: Table) -> bool:
    """We write every cell as it is meant."""
    return bool(_OUR_HEADER.match(" ".join(list(table.columns)[:5])))


def _read_classes(
    table: Table, rows: Ints, truth: Column, names: ClassColumns, classes: Sequence[str], notes: list[str]
) -> tuple[Categories, Categories, Probabilities]:
    """Return the truth, the predictions and their probabilities. A class that is known to exist is taken literally."""
    predicted = table[names.predicted].take(rows).compacted()
    stated_classes = set(map(name_key, [*probability_columns(table, names.predicted), *classes]))
    reader = _CellReader(lambda cell: name_key(cell) in stated_classes, notes, beside=[truth, predicted])
    true_classes, predicted_classes = reader.read(names.truth, truth), reader.read(names.predicted, predicted)
    in_use = [*true_classes.names, *predicted_classes.names, *classes]
    probabilities = read_probabilities(table, names.predicted, in_use)
    no_row = np.full((1, len(probabilities.classes)), np.nan, np.float32)
    of_rows = np.concatenate([probabilities.values, no_row])[rows]
    return true_classes, predicted_classes, probabilities._replace(values=of_rows)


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
