"""What the cells of a whole column mean: gaps, the spellings of one class, and ranges that became dates."""

import re
import unicodedata
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shards.tables.cells import DATE_LIKE_RANGES, cell_value, undate
from shards.tables.column import Column
from shards.tables.names import name_key, natural_key

MANY_TEXTS = 10_000  # Of more distinct numbers than this, none is looked at in Python.


def missing_cells(column: Column) -> NDArray[np.bool_]:
    """Tell which rows are empty, or have a mark such as `NA`."""
    is_missing = np.zeros(len(column.texts), bool)
    not_numbers = np.flatnonzero(np.isnan(column.text_numbers))
    is_missing[not_numbers] = [cell_value(text) is None for text in column.texts.take(not_numbers).to_pylist()]
    return column.spread(is_missing, True)


def tidied(column: Column) -> Column:
    """Return the column with no value for marks such as `NA`, and with `30` for `30.0`."""
    if len(column.texts) > MANY_TEXTS and np.isnan(column.text_numbers).mean() < 0.5:
        others = np.flatnonzero(np.isnan(column.text_numbers))
        meant = pa.array([cell_value(text) for text in column.texts.take(others).to_pylist()], pa.string())
        return column.renamed(pc.replace_with_mask(column.texts, pa.array(np.isnan(column.text_numbers)), meant))
    return column.mapped(cell_value)


def with_ranges_restored(column: Column) -> Column:
    """In a column that has ranges such as `20-29`, read back those that a spreadsheet took for dates."""
    ranges = {name for name in column.names if re.fullmatch(r"\d{1,3}-\d{1,3}", name)}
    if not ranges:
        return column
    return column.mapped(lambda name: name if name in ranges else undate(name, DATE_LIKE_RANGES))


def with_one_spelling(column: Column) -> Column:
    """Give texts that differ only in letter case, spacing, width or a full stop the spelling that most rows have."""

    def key(name: str) -> str:
        return name_key(unicodedata.normalize("NFKC", name)).rstrip(".")

    uses = Counter(dict(zip(column.names, column.counts().tolist(), strict=True)))
    rarest_first = sorted(uses, key=lambda spelling: (uses[spelling], spelling))
    most_common = {key(spelling): spelling for spelling in rarest_first}  # The last of a class stays.
    return column.mapped(lambda name: most_common[key(name)])


def classes_of(column: Column) -> list[str]:
    """Return the texts in use: by size if they are all numbers, and otherwise in natural order."""
    column = column.compacted()
    if np.isnan(column.text_numbers).any():
        return sorted(column.names, key=lambda name: (natural_key(name), name))
    return [name for _, name in sorted(zip(column.text_numbers.tolist(), column.names, strict=True))]
