"""Reading a table of predictions into columns of class names, before those are matched to a model's classes."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dist_train.config.commands import PredictionsSettings
from dist_train.evaluation.prediction_amounts import read_amounts
from dist_train.evaluation.prediction_cells import CellReader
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
from shards.labels.bands import MOST_BANDS, Bands, are_whole
from shards.labels.choices import ColumnChoices
from shards.tables import identity_columns, is_quantity, name_key
from shards.tables.column import Column
from shards.tables.grouping import numbered
from shards.tables.reading import read_table
from shards.tables.table import Table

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

    reader = CellReader(lambda _: _is_ours(table), notes)
    return PredictionTable(
        path=path,
        truth_column=names.truth,
        amounts=amounts,
        truth=true_classes,
        predicted=predicted_classes,
        groups={name: _as_groups(name, reader.read(name, column)) for name, column in groups.items()},
        identities=reader.read(people[0] if people else "identity", identities, are_classes=False).codes,
        keys={name: table[name].take(rows) for name in KEYS if name in table.columns},
        probabilities=probabilities,
        notes=notes,
    )


def _as_groups(name: str, column: Categories) -> Categories:
    """Amounts, such as ages in years, are grouped by bands."""
    numbers = Column.of(list(column.names)).numbers()
    if not len(numbers) or not np.isfinite(numbers).all():
        return column
    if not is_quantity(name, are_whole=are_whole(numbers), largest=numbers.max()):
        return column
    return Categories(list(map(str, numbers)), column.codes).in_bands() if len(numbers) > MOST_BANDS else column


def _is_ours(table: Table) -> bool:
    """We write every cell as it is meant."""
    return bool(_OUR_HEADER.match(" ".join(list(table.columns)[:5])))


def _read_classes(
    table: Table, rows: Ints, truth: Column, names: ClassColumns, classes: Sequence[str], notes: list[str]
) -> tuple[Categories, Categories, Probabilities]:
    """Return the truth, the predictions and their probabilities. A class that is known to exist is taken literally."""
    predicted = table[names.predicted].take(rows).compacted()
    stated_classes = set(map(name_key, [*probability_columns(table, names.predicted), *classes]))
    reader = CellReader(lambda cell: name_key(cell) in stated_classes, notes, beside=[truth, predicted])
    true_classes, predicted_classes = reader.read(names.truth, truth), reader.read(names.predicted, predicted)
    in_use = [*true_classes.names, *predicted_classes.names, *classes]
    probabilities = read_probabilities(table, names.predicted, in_use)
    no_row = np.full((1, len(probabilities.classes)), np.nan, np.float32)
    of_rows = np.concatenate([probabilities.values, no_row])[rows]
    return true_classes, predicted_classes, probabilities._replace(values=of_rows)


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
