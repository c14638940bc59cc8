"""Applying the user's tables of corrected labels, and of faces to drop."""

import difflib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from shards import reasons
from shards.combine.finding import FaceFinder
from shards.combine.rows import SetRows
from shards.combine.uniting import ORIGIN, class_among
from shards.common.progress import log
from shards.errors import InputError, unknown_name
from shards.format import LabelInfo
from shards.groups import Ints
from shards.labels.choices import ColumnChoices
from shards.labels.roles import HEADER_KEYS, assign_roles
from shards.labels.splits import read_splits
from shards.labels.values import WrongCell, as_numbers, read_labels
from shards.sources import SPLIT
from shards.tables import cell_value, name_key
from shards.tables.column import Column
from shards.tables.grouping import merged
from shards.tables.reading import read_tables
from shards.tables.table import Table
from shards.tables.values import with_ranges_restored

MIN_LIKENESS = 0.75  # A new name that is this like a known one is taken for a slip.
MIN_ROWS_FOR_A_RULE = 100  # In fewer, one label may follow from another by chance.

_VALUE_COLUMNS = ("likely", "value", "corrected")  # In a table that names the label in each row.
_UNKNOWN = "\0"  # Stands for a correction to no value, as an empty cell means no change.


class Corrector:
    """Changes some sets' rows, and their labels, as tables say."""

    def __init__(self, rows: SetRows, labels: dict[str, LabelInfo], origins: Column) -> None:
        self._rows = rows
        self._labels = labels
        self._finder = FaceFinder(rows, origins)

    def drop(self, paths: Sequence[Path]) -> None:
        """Reject the faces that the tables list. A file's name stands for all its faces."""
        for table in _read(paths):
            listed, face_of_row = self._finder.find(table, one_face=False)
            is_listed = np.isin(face_of_row, listed)
            count = int((is_listed & ~self._rows.reasons.known).sum())
            self._rows.reasons = self._rows.reasons.or_else(Column.wherever(is_listed, reasons.DROPPED))
            log.info(f"{table.name}: {count:,} faces are dropped.")

    def correct(self, paths: Sequence[Path]) -> None:
        """Set the labels, splits and identities that the tables give. An empty cell changes nothing."""
        for table in _read(paths):
            self._apply(self._with_label_named(_with_a_column_for_each_label(table)))

    def _with_label_named(self, table: Table) -> Table:
        """A column called `label` will do where the sets have only one."""
        if "label" not in table.columns or "label" in self._labels:
            return table
        own = [name for name in self._labels if name != ORIGIN]
        if len(own) > 1:
            raise InputError(
                f"{table.name} has a column `label`. Call it by the label that it corrects: {', '.join(own)}."
            )
        return table.renamed({"label": own[0]})

    def _apply(self, table: Table) -> None:
        rows = self._rows
        naming = {*self._finder.naming_columns(table), ORIGIN}
        rest = replace(table, columns={name: column for name, column in table.columns.items() if name not in naming})
        roles = assign_roles(rest, ColumnChoices(wanted_labels=self._labels), names_files=False, has_boxes=False)
        known_labels = [name for name in roles.labels if name in self._labels]
        cells = {name: self._read_cells(table, name) for name in known_labels}
        cells |= self._add_labels(table, {name: table[name] for name in roles.labels if name not in known_labels})
        if not (cells or roles.split or roles.identity):
            raise InputError(f"{table.name} corrects nothing. Its columns are: {table.listed_columns()}.")

        corrected = partial(self._corrected, table, *self._finder.find(table, one_face=True))
        before = dict(rows.labels)
        for name, column in cells.items():
            rows.labels[name] = corrected(name, rows.labels[name], column)
        if roles.split:
            rows.splits = corrected("split", rows.splits, self._read_splits(table, roles.split))
        if roles.identity:
            rows.identities = corrected("identity", rows.identities, table[roles.identity].mapped(_person))
        _warn_of_labels_left_behind(before, rows.labels, set(known_labels))

    def _corrected(self, table: Table, faces: Ints, face_of_row: Ints, name: str, old: Column, said: Column) -> Column:
        """Return the rows' column `old`, with what the table's lines have `said` of their `faces`."""
        of_faces, disagrees = merged(said, faces, int(face_of_row.max()) + 1)
        if disagrees.any():
            raise table.error(np.flatnonzero(disagrees[faces])[-1], f"an earlier row gives this face another {name}")
        new = of_faces.take(face_of_row).or_else(old).mapped(lambda text: None if text == _UNKNOWN else text)
        is_changed = _differs(old, new) & ~self._rows.reasons.known
        log.info(f"{table.name}: {name} changes for {is_changed.sum():,} faces.")
        return new

    def _read_splits(self, table: Table, columns: Sequence[str]) -> Column:
        splits = read_splits({name: table[name] for name in columns})
        usual = list(dict.fromkeys([*self._rows.splits.names, "train", "val", "test"]))
        is_other = splits.spread([not (name in usual or SPLIT.fullmatch(name)) for name in splits.names], False)
        if is_other.any():
            raise table.error(is_other.argmax(), f"the split must be one of {', '.join(usual)}")
        return splits

    def _read_cells(self, table: Table, label: str) -> Column:
        """Return a known label's corrections, under the names that its values have in the sets."""
        info = self._labels[label]
        column = with_ranges_restored(table[label])
        meanings: list[str | None] = []
        numbers = as_numbers(Column(column.texts, np.arange(len(column.texts)))).to_list()
        has_negatives = (self._rows.labels[label].text_numbers < 0).any()
        for code, cell in enumerate(column.names):
            value = cell_value(cell)
            known = numbers[code] if info.numeric else class_among(value or cell, info.classes, info.classes)
            if value == "-1" and not has_negatives and (info.numeric or "0" in info.classes):
                known = None
            if not known and not _means_unknown(cell):
                known = str(value)
                _add_class(table, label, info, known, is_in_row=column.codes == code)
            meanings.append(known or _UNKNOWN)
        return column.renamed(meanings)

    def _add_labels(self, table: Table, cells: dict[str, Column]) -> dict[str, Column]:
        """Add the labels that no set has, and return the table's values of them."""
        for name in cells:
            if difflib.get_close_matches(name, self._labels, 1, MIN_LIKENESS):
                raise unknown_name(f"label, as {table.name} has it, called", name, self._labels)
        try:
            known = {name: column.where(~column.matches("^unknown$")).compacted() for name, column in cells.items()}
            new = read_labels(known, ColumnChoices(), table.headings, table.class_lists or {})
        except WrongCell as wrong:
            raise table.error(wrong.row, wrong.cause) from None
        for name, info in new.infos.items():
            if name in self._labels:  # One-hot columns have become a label that is there already.
                raise InputError(f"{table.name} has several columns for {name}. Give one, with the class in its cells.")
            log.info(f"{table.name} adds the label {name}.")
            self._labels[name] = info
            self._rows.labels[name] = Column.filled(None, len(self._rows))
        return new.columns


def _means_unknown(cell: str) -> bool:
    return cell_value(cell) in (None, "-1") or name_key(cell) == "unknown"


def _person(cell: str) -> str:
    return _UNKNOWN if _means_unknown(cell) else str(cell_value(cell)).lower()


def _add_class(table: Table, label: str, info: LabelInfo, name: str, is_in_row: np.ndarray) -> None:
    """Refuse one that is likelier a slip, or that would have no place in the label's order."""
    if info.numeric:
        table.refuse_any(is_in_row, label, "must be a number")
    is_slip = difflib.get_close_matches(name_key(name), [name_key(other) for other in info.classes], 1, MIN_LIKENESS)
    if is_slip or info.ordinal or name.isdecimal() != any(map(str.isdecimal, info.classes)):
        table.refuse_any(is_in_row, label, f"must be one of {', '.join(info.classes)}")
    log.warning(f"{table.name} gives {label} the new class {name!r}.")
    info.classes.append(name)


def _read(paths: Sequence[Path]) -> list[Table]:
    """A table with only a header changes nothing. `inspect` writes one where it has found nothing."""
    tables = []
    for path in paths:
        found = read_tables(path, {*HEADER_KEYS, "source"}, may_be_empty=True)
        if not found:
            log.warning(f"{path} has no rows, and so changes nothing.")
        tables += found
    return tables


def _with_a_column_for_each_label(table: Table) -> Table:
    """Turn rows of `source, label, likely` into the usual form."""
    value_column = next((name for name in _VALUE_COLUMNS if name in table.columns), None)
    if "label" not in table.columns or not value_column:
        return table
    labels = table["label"].mapped(name_key)
    naming = {name: table[name] for name in (*HEADER_KEYS, "source", ORIGIN) if name in table.columns}
    values = {
        name: table[value_column].where(labels.codes == code).compacted() for code, name in enumerate(labels.names)
    }
    columns = naming | values
    return replace(table, columns=columns, headings={name: name for name in columns})


def _differs(one: Column, other: Column) -> np.ndarray:
    first, second = np.split(Column.concatenated([one, other]).codes, 2)
    differs: np.ndarray = first != second
    return differs


def _warn_of_labels_left_behind(before: dict[str, Column], after: dict[str, Column], corrected: set[str]) -> None:
    """FairFace's `ethnicity` follows from its `race`, and is not corrected along with it."""
    for cause in sorted(corrected):
        for effect in sorted(before.keys() - corrected - {ORIGIN}):
            if _follows(before[effect], before[cause]) and not _follows(after[effect], after[cause]):
                log.warning(f"{effect} followed from {cause}, and no longer does. Correct {effect} too.")


def _follows(effect: Column, cause: Column) -> bool:
    has_both = effect.known & cause.known
    _, disagrees = merged(effect.only(has_both), cause.codes[has_both], len(cause.texts))
    return bool(has_both.sum() >= MIN_ROWS_FOR_A_RULE and not disagrees.any())
