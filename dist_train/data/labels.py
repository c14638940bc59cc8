"""One label of a shard set, as a number for each row."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dist_train.data.index import FaceIndex, Rows

UNKNOWN = -1


class LabelColumn:
    """A label's name and classes, and each row's class. The rows are read when they are first needed."""

    def __init__(self, index: FaceIndex, name: str | None = None) -> None:
        """With no `name`, it is the shard set's main label."""
        self._index = index
        self.name, info = index.data.label(name)
        self.classes = info.classes
        self.ordinal = info.ordinal

    @cached_property
    def codes(self) -> NDArray[np.int16]:
        """Each row's position in `classes`, or UNKNOWN."""
        index = self._index
        code_of = {name: code for code, name in enumerate(self.classes)}
        # Most shards hold a single class of the main label, and need not be read.
        is_main = self.name == index.data.manifest.main_label
        shard_codes = [code_of[shard.main_class] if is_main and shard.main_class else UNKNOWN for shard in index.shards]
        codes = np.repeat(np.array(shard_codes, np.int16), np.diff(index.starts))

        unread = [shard for shard, code in enumerate(shard_codes) if code == UNKNOWN]
        for rows, column in index.blocks(self.name, unread):
            names = column.combine_chunks()
            dictionary = names.dictionary.to_pylist()
            lookup = np.array([*map(code_of.__getitem__, dictionary), UNKNOWN], np.int16)
            codes[rows] = lookup[names.indices.fill_null(len(dictionary)).to_numpy()]
        return codes

    def known(self, rows: Rows) -> Rows:
        """Those of `rows` that have this label."""
        return rows[self.codes[rows] != UNKNOWN]

    def counts(self, rows: Rows) -> NDArray[np.intp]:
        """How many of some labelled rows each class has."""
        return np.bincount(self.codes[rows], minlength=len(self.classes))
