"""One label of a shard set, as a number for each row."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dist_train.data.index import FaceIndex, Rows
from shards.errors import InputError
from shards.format import MAX_CLASSES, label_texts

UNKNOWN = -1


class LabelColumn:
    """A label's name and classes, and each row's class. The rows are read when they are first needed."""

    def __init__(self, index: FaceIndex, name: str | None = None) -> None:
        """With no `name`, it is the shard set's main label."""
        self._index = index
        self.name, info = index.data.label(name)
        self.classes = info.classes
        self.ordinal = info.ordinal
        self.numeric = info.numeric

    @cached_property
    def codes(self) -> NDArray[np.int16]:
        """Each row's position in `classes`, or UNKNOWN."""
        if self.numeric and not self.classes:
            raise InputError(
                f"{self.name!r} is a number with over {MAX_CLASSES:,} values, too many to serve as classes."
            )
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

    def known(self, rows: Rows) -> Rows:
        """Those of `rows` that have this label."""
        return rows[self.codes[rows] != UNKNOWN]

    def counts(self, rows: Rows) -> NDArray[np.intp]:
        """How many of some labelled rows each class has."""
        return np.bincount(self.codes[rows], minlength=len(self.classes))
