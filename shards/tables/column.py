"""A column of text, held as its distinct texts and a small number for each row."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shards.groups import Ints

NONE = -1  # The code of a row with no value.
_NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?$"


@dataclass(frozen=True, eq=False)
class Column:
    """Work on a column is done once for each distinct text, so its cost hardly depends on the number of rows."""

    texts: pa.Array  # No two are equal. Some may be in no row.
    codes: Ints  # Each row's position in `texts`, or NONE.

    @classmethod
    def of(cls, cells: Sequence[str | None] | pa.Array | pa.ChunkedArray) -> "Column":
        """Make a column of these cells. Arrow's may be of a dictionary type, if each dictionary has no repeats."""
        array = cells if isinstance(cells, pa.Array | pa.ChunkedArray) else pa.array(cells, pa.string())
        encoded = array.dictionary_encode()
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.combine_chunks()
        texts = encoded.dictionary.cast(pa.string())
        return cls(texts, _narrow(encoded.indices.fill_null(NONE).to_numpy(), len(texts)))

    @classmethod
    def filled(cls, text: str | None, length: int) -> "Column":
        """Make a column that has `text` in every row."""
        return cls.of([text]).take(np.zeros(length, np.int8))

    @classmethod
    def wherever(cls, applies: NDArray[np.bool_], text: str) -> "Column":
        """Make a column that has `text` in the rows where it `applies`."""
        return cls.filled(text, len(applies)).where(applies)

    @classmethod
    def concatenated(cls, columns: Sequence["Column"]) -> "Column":
        """Make a column of the rows of all `columns`."""
        if len(columns) == 1:
            return columns[0]
        united = cls.of(pa.concat_arrays([column.texts for column in columns]))
        new_codes = np.split(united.codes, np.cumsum([len(column.texts) for column in columns])[:-1])
        codes = [column.spread(of_texts, NONE) for column, of_texts in zip(columns, new_codes, strict=True)]
        return cls(united.texts, np.concatenate(codes))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int | np.integer[Any]) -> str | None:
        code = int(self.codes[row])
        return None if code == NONE else str(self.texts[code].as_py())

    @cached_property
    def names(self) -> list[str]:
        """`texts`, as Python's strings."""
        return list(self.texts.to_pylist())

    @property
    def known(self) -> NDArray[np.bool_]:
        """Whether each row has a value."""
        return self.codes != NONE

    def counts(self) -> Ints:
        """Return how many rows have each text."""
        return np.bincount(self.codes[self.known], minlength=len(self.texts))

    def to_arrow(self) -> pa.Array:
        return self.texts.take(pa.array(self.codes, mask=~self.known))

    def to_list(self) -> list[str | None]:
        return list(self.to_arrow().to_pylist())

    def spread(self, of_texts: Any, otherwise: object) -> NDArray[Any]:
        """Given a value for each text, return that of each row, or `otherwise` for a row with no text."""
        values = np.asarray(of_texts, None if len(of_texts) else type(otherwise))
        spread: NDArray[Any] = np.append(values, np.array(otherwise, values.dtype))[self.codes]
        return spread

    def take(self, rows: Ints) -> "Column":
        """Return the column of these rows. The row NONE has no value."""
        return Column(self.texts, np.append(self.codes, np.array(NONE, self.codes.dtype))[rows])

    def only(self, wanted: NDArray[np.bool_] | Ints) -> "Column":
        """Return the column of the `wanted` rows, which are given by a mask or by their numbers."""
        return Column(self.texts, self.codes[wanted])

    def where(self, is_kept: NDArray[np.bool_]) -> "Column":
        """Return this column with no value in the other rows."""
        return Column(self.texts, np.where(is_kept, self.codes, NONE).astype(self.codes.dtype))

    def or_else(self, other: "Column") -> "Column":
        """Return this column, with the values of `other` in its gaps."""
        rows = np.arange(len(self))
        return Column.concatenated([self, other]).take(np.where(self.known, rows, rows + len(self)))

    def compacted(self) -> "Column":
        """Return this column without the texts that no row has."""
        is_used = self.counts() > 0
        if is_used.all():
            return self
        return Column(self.texts.filter(is_used), self.spread(np.cumsum(is_used) - 1, NONE).astype(self.codes.dtype))

    def renamed(self, new_texts: Sequence[str | None] | pa.Array) -> "Column":
        """Replace each text by its counterpart in `new_texts`, which may repeat or be None."""
        if isinstance(new_texts, pa.Array) and new_texts.equals(self.texts):
            return self
        new = Column.of(new_texts)
        return Column(new.texts, self.spread(new.codes, NONE))

    def mapped(self, change: Callable[[str], str | None] | Mapping[str, str | None]) -> "Column":
        """Replace each text by what `change` gives for it. One that a mapping lacks becomes no value."""
        function = change.get if isinstance(change, Mapping) else change
        return self.renamed([function(name) for name in self.names])

    def matches(self, pattern: str) -> NDArray[np.bool_]:
        """Tell for each row whether its text holds the regular expression, in any letter case."""
        found = pc.match_substring_regex(self.texts, pattern, ignore_case=True)
        return self.spread(found.to_numpy(zero_copy_only=False), False)

    @cached_property
    def text_numbers(self) -> NDArray[np.float64]:
        """The number that each text is, with a decimal point or comma, or NaN."""
        numbers = pc.if_else(pc.match_substring_regex(self.texts, _NUMBER), self.texts, "nan")
        plain = pc.utf8_ltrim(pc.replace_substring(numbers, ",", "."), "+")
        parsed: NDArray[np.float64] = plain.cast(pa.float64()).to_numpy()
        return parsed

    def numbers(self) -> NDArray[np.float64]:
        """Return each row's number, or NaN."""
        return self.spread(self.text_numbers, np.nan)


def any_known(columns: Iterable[Column], length: int) -> NDArray[np.bool_]:
    """Tell, for each of `length` rows, whether any of the columns has a value."""
    has_value = np.zeros(length, bool)
    for column in columns:
        has_value |= column.known
    return has_value


def first_known(*columns: Column) -> Column:
    """Return, for each row, the first value that any of the columns has."""
    return reduce(Column.or_else, columns)


def _narrow(codes: Ints, count: int) -> Ints:
    return codes.astype(np.min_scalar_type(-max(count, 1)))
