"""A table in memory as a temporary CSV file, so that it is read by the very rules that a file is."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from shards.errors import InputError
from shards.tables import fill_csv

NAME = "the table"  # What scores and messages call it.
Columns = list[tuple[str, list[Any]]]  # Two may have the same name, which the reader then refuses.


@contextmanager
def as_file(table: Any) -> Iterator[Path]:
    """`table` is a pandas or Arrow table, a dict of columns, or a list of dicts."""
    columns = _columns_of(table)
    if len({len(values) for _, values in columns}) > 1:
        lengths = ", ".join(f"{name} has {len(values):,}" for name, values in columns)
        raise InputError(f"`predictions` must have equally long columns, but {lengths}.")
    with tempfile.TemporaryDirectory(prefix="facetrain-table-") as folder:
        path = Path(folder, NAME)
        fill_csv(path, [name for name, _ in columns], zip(*(values for _, values in columns), strict=True))
        try:
            yield path
        except InputError as error:
            raise InputError(str(error).replace(str(path), NAME)) from None


def _columns_of(table: Any) -> Columns:
    if hasattr(table, "reset_index") and hasattr(table, "columns"):  # pandas
        has_named_index = any(table.index.names) and not set(table.index.names) & set(table.columns)
        pairs = list((table.reset_index() if has_named_index else table).items())
    elif hasattr(table, "to_pydict"):  # Arrow
        pairs = list(zip(table.schema.names, table.columns, strict=True))
    elif isinstance(table, Mapping):
        pairs = list(table.items())
        _require_same_index([values for _, values in pairs])
    elif isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        names = dict.fromkeys(name for row in table for name in row)
        pairs = [(name, [row.get(name) for row in table]) for name in names]
    else:
        raise InputError(
            "`predictions` must be a file, a pandas or Arrow table, a dict of columns or a list of dicts, and not a "
            f"{type(table).__name__}."
        )
    return [(str(name), _values_of(str(name), column)) for name, column in pairs]


def _require_same_index(columns: list[Any]) -> None:
    """pandas would pair two series by their index, and we pair them by position. They must not disagree."""
    indexes = [column.index for column in columns if hasattr(column, "iloc")]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise InputError("The series in `predictions` have different indexes. Join them in a data frame first.")


def _values_of(name: str, column: Any) -> list[Any]:
    """As plain Python values, with None where one is missing."""
    if hasattr(column, "isna") and hasattr(column, "tolist"):  # pandas, which has several ways to say "missing".
        return [None if is_missing else value for value, is_missing in zip(column.tolist(), column.isna(), strict=True)]
    values = column.to_pylist() if hasattr(column, "to_pylist") else _plain(column)
    if not isinstance(values, list | tuple | range):
        raise InputError(
            f"The column {name!r} of `predictions` must be a list, an array or a series, and not a "
            f"{type(column).__name__}. Give a data frame as it is, rather than its `to_dict()`."
        )
    values = [_plain(value) for value in values]
    if any(isinstance(value, list) for value in values):
        raise InputError(f"The column {name!r} of `predictions` has several values in a row. It must have one.")
    return [None if isinstance(value, float) and np.isnan(value) else value for value in values]


def _plain(value: Any) -> Any:
    """A NumPy array or number, or a tensor, as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value
