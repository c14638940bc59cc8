"""The labels of a shard set, as a number for each row."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dist_train.data.index import FaceIndex, Rows
from dist_train.data.strata import Strata
from shards.errors import InputError
from shards.format import label_texts
from shards.labels.bands import MOST_BANDS, Bands

UNKNOWN = -1
MANY_LABELS = 8  # Among more, only those that describe who is shown are worth an audit by default.
DEMOGRAPHIC = re.compile(r"(^|_)(gender|sex|male|female|race|ethnicity|skin_?(tone|type)|age|young|old)($|_)")


class LabelColumn:
    """A label's name and classes, and each row's class. The rows are read when they are first needed."""

    def __init__(self, index: FaceIndex, name: str | None = None) -> None:
        """With no `name`, it is the shard set's main label."""
        self._index = index
        self.name, self._info = index.data.label(name)
        self.ordinal = self._info.ordinal
        self.numeric = self._info.numeric

    @cached_property
    def classes(self) -> list[str]:
        """Those of a number are its distinct values or, if it has too many, its bands."""
        return self.bands.names if self.has_only_bands else self._info.classes

    @property
    def has_only_bands(self) -> bool:
        return self.numeric and not self._info.classes

    @cached_property
    def codes(self) -> NDArray[np.int16]:
        """Each row's position in `classes`, or UNKNOWN."""
        if self.has_only_bands:
            return self.bands.codes(self.numbers)
        index = self._index
        code_of = {name: code for code, name in enumerate(self.classes)}
        # Most shards hold a single class of the main label, and need not be read.
        is_main = self.name == index.data.manifest.main_label
        shard_codes = [code_of[shard.main_class] if is_main and shard.main_class else UNKNOWN for shard in index.shards]
        codes = np.repeat(np.array(shard_codes, np.int16), np.diff(index.starts))
        unread = [shard for shard, code in enumerate(shard_codes) if code == UNKNOWN]
        for rows, values in index.blocks(self.name, unread):
            column = label_texts(values)
            codes[rows] = column.spread([code_of[name] for name in column.names], UNKNOWN)
        return codes

    @cached_property
    def numbers(self) -> NDArray[np.float32]:
        """Each row's value of a numeric label, or NaN."""
        if not self.numeric:
            raise InputError(f"{self.name!r} has classes, and is no number.")
        numbers = np.empty(len(self._index), np.float32)
        for rows, values in self._index.blocks(self.name, range(len(self._index.shards))):
            numbers[rows] = label_texts(values).numbers()
        return numbers

    @cached_property
    def bands(self) -> Bands:
        """The round ranges that a numeric label's values fall into."""
        known = self.numbers[~np.isnan(self.numbers)]
        if not len(known):
            raise InputError(f"No face has the label {self.name!r}.")
        return Bands.of(known)

    def as_groups(self) -> tuple[list[str], NDArray[np.int16]]:
        """The names of its groups, and each row's code. A number of many values is grouped by its bands."""
        if self.numeric and len(self.classes) > MOST_BANDS:
            return self.bands.names, self.bands.codes(self.numbers)
        return self.classes, self.codes

    def known(self, rows: Rows) -> Rows:
        """Those of `rows` that have this label."""
        return rows[self.codes[rows] != UNKNOWN]

    def counts(self, rows: Rows) -> NDArray[np.intp]:
        """How many of some labelled rows each class has."""
        return np.bincount(self.codes[rows], minlength=len(self.classes))


class Labels:
    """The labels that are learned together. A row is of use if it has any of them, and the first sets the quotas."""

    def __init__(
        self,
        columns: Sequence[LabelColumn],
        *,
        balance_by: Sequence[LabelColumn] = (),
        numbers_as_classes: bool = False,
    ) -> None:
        """`numbers_as_classes` is for runs that began when each year was a class."""
        self.balance_by = list(balance_by)
        self.columns = list(columns)
        self.first = self.columns[0]
        self.names = [column.name for column in self.columns]
        self.are_numbers = [column.numeric and not numbers_as_classes for column in self.columns]

    def listed(self) -> str:
        """The names, for a message about rows that have none of them."""
        return " or ".join(map(repr, self.names))

    def has_any(self, rows: Rows) -> NDArray[np.bool_]:
        has_label = np.zeros(len(rows), bool)
        for column in self.columns:
            has_label |= column.codes[rows] != UNKNOWN
        return has_label

    def known(self, rows: Rows) -> Rows:
        """Those of `rows` that have any of the labels."""
        return rows[self.has_any(rows)]

    def require_groups_in(self, rows: Rows, purpose: str) -> None:
        """Refuse a label of --balance-by that is the same for all these rows."""
        for column in self.balance_by:
            if np.count_nonzero(column.counts(column.known(rows))) < 2:
                raise InputError(f"The {purpose} rows have under two groups of {column.name}; nothing can be balanced.")

    def known_counts(self, rows: Rows) -> NDArray[np.intp]:
        """How many of `rows` have each label."""
        return np.array([np.count_nonzero(column.codes[rows] != UNKNOWN) for column in self.columns])

    def truth(self, rows: Rows) -> NDArray[np.float32]:
        """A column for each label, with its numbers or the positions of its classes, and NaN where it is unknown."""
        table = np.empty((len(rows), len(self.columns)), np.float32)
        for values, column, is_number in zip(table.T, self.columns, self.are_numbers, strict=True):
            if is_number:
                values[:] = column.numbers[rows]
            else:
                codes = column.codes[rows]
                values[:] = np.where(codes == UNKNOWN, np.nan, codes)
        return table

    @cached_property
    def strata(self) -> Strata:
        """The first label's classes or bands, within each group that is balanced."""
        first = self.first
        are_bands = self.are_numbers[0]
        names, codes = (
            (first.bands.names, first.bands.codes(first.numbers)) if are_bands else (first.classes, first.codes)
        )
        strata = Strata.of_classes(names, codes, are_bands=are_bands)
        if self.balance_by:
            strata = strata.cut_by({column.name: column.as_groups() for column in self.balance_by})
        if len(self.columns) > 1 and self.has_any(np.flatnonzero(codes == UNKNOWN)).any():
            return strata.with_the_rest_as(f"(no {first.name})")
        return strata
