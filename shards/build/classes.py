"""Working out each label's classes from the values that the inputs have, and numbering them."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from shards.build.input_table import InputTable
from shards.format import MAX_CLASSES, LabelInfo
from shards.groups import Ints
from shards.tables.column import NONE, Column
from shards.tables.values import classes_of, with_one_spelling

UNKNOWN = NONE  # The class code of an input that lacks the label.


class ClassCodes:
    """Each label's classes, and each input's class. Spellings that differ only in case or spacing are one class."""

    def __init__(self, inputs: InputTable, declared: Mapping[str, LabelInfo]) -> None:
        """`declared` are the labels that the dataset reader names."""
        self.labels: dict[str, LabelInfo] = {}
        self._columns: dict[str, Column] = {}  # The texts of each are its classes, or its numbers, in order.
        for (name, info), column in zip(declared.items(), inputs.read_labels(len(declared)), strict=True):
            if not info.classes and not info.numeric:
                column = with_one_spelling(column)
            values = info.classes or classes_of(column)
            code_of = {value: code for code, value in enumerate(values)}
            codes = np.array([code_of[text] for text in column.names], np.min_scalar_type(-len(values) - 1))
            self._columns[name] = Column(pa.array(values, pa.string()), column.spread(codes, UNKNOWN))
            self.labels[name] = info.model_copy(update={"classes": values if len(values) <= MAX_CLASSES else []})

    def codes(self, label: str, rows: Ints) -> Ints:
        """Return each row's position among the label's distinct values, or `UNKNOWN`."""
        return self._columns[label].codes[rows]

    def class_codes(self, label: str, rows: Ints) -> Ints:
        """Return each row's position among the label's classes. It is `UNKNOWN` throughout if there are none."""
        return self.codes(label, rows) if self.labels[label].classes else np.full(len(rows), UNKNOWN, np.int8)

    def counts(self, label: str, rows: Ints) -> Ints:
        """Return how many of the rows each class has."""
        codes = self.class_codes(label, rows)
        return np.bincount(codes[codes != UNKNOWN], minlength=len(self.labels[label].classes))

    def values(self, rows: Ints) -> pa.Table:
        """Return the rows' labels as the index has them: names of classes, or numbers."""
        return pa.table({name: self.values_of(name, rows) for name in self.labels})

    def values_of(self, label: str, rows: Ints) -> pa.Array:
        column = self._columns[label]
        codes = column.codes[rows]
        return self._stored_values(label).take(pa.array(codes, mask=codes == UNKNOWN))

    def _stored_values(self, label: str) -> pa.Array:
        column = self._columns[label]
        if not self.labels[label].numeric:
            return column.texts
        numbers = column.text_numbers
        are_whole = (numbers == numbers.round()).all() and (np.abs(numbers) < 2**53).all()
        return pa.array(numbers.astype(np.int64) if are_whole else numbers)
