"""Reading a table whose truth and predictions are both numbers, such as ages in years."""

import re

import numpy as np
from numpy.typing import NDArray

from dist_train.evaluation.prediction_columns import ClassColumns, range_columns
from dist_train.scores.outcomes import Amounts
from shards.errors import InputError
from shards.groups import Ints
from shards.labels.bands import are_whole
from shards.labels.values import is_minus_one_a_gap
from shards.tables import is_quantity
from shards.tables.column import Column
from shards.tables.names import HIGHEST_CODE
from shards.tables.table import Table
from shards.tables.values import missing_cells

Numbers = NDArray[np.float64]
_TOTAL = re.compile(r"(grand )?(total|sum|mean|average|avg)s?:?", re.IGNORECASE)


def read_amounts(
    table: Table, rows: Ints, truth: Column, names: ClassColumns, label: str | None, notes: list[str]
) -> Amounts | None:
    """Return None unless the two columns measure something, rather than number classes. A gap is NaN.

    `truth` has a value for each of the table's `rows`. What is taken for a gap is added to the `notes`.
    """
    predicted = table[names.predicted].take(rows).compacted()
    if not _is_mostly_numbers(truth) or not _is_mostly_numbers(predicted):
        return None
    ends = range_columns(table, names.predicted)
    is_named_so = any(is_quantity(name, are_whole=True, largest=np.inf) for name in (label or "", *names))
    if not ends and not _measure_something(_known(truth), _known(predicted), is_named_so=is_named_so):
        return None
    _refuse_totals(table, names.predicted)
    true_values = _numbers(table, names.truth, truth, notes, beside=truth)
    predicted_values = _numbers(table, names.predicted, predicted, notes, beside=truth)
    if not ends:
        return Amounts(true_values, predicted_values)
    table.refuse_any(table[ends[0]].numbers() > table[ends[1]].numbers(), ends[0], f"must not be above {ends[1]}")
    low, high = (table[name].take(rows).numbers() for name in ends)
    if np.isnan(low + high)[~np.isnan(predicted_values)].any():
        notes.append(f"The ranges were not scored, since {' or '.join(ends)} is missing beside some predictions.")
        return Amounts(true_values, predicted_values)
    return Amounts(true_values, predicted_values, low, high)


def _refuse_totals(table: Table, predicted: str) -> None:
    """A spreadsheet's last row may sum the others up, and would count as one more face."""
    *others, last = table[predicted].numbers().tolist()
    first_cell = next(iter(table.columns.values()))[len(others)] or ""
    is_sum = len(others) > 2 and np.nanmin([np.inf, *others]) > 0 and np.isclose(last, np.nansum(others))
    if is_sum or (_TOTAL.fullmatch(first_cell) and not np.isnan(last)):
        raise table.error(len(others), "this row sums the others up, and is no prediction. Remove it")


def _known(column: Column) -> Numbers:
    return column.text_numbers[~np.isnan(column.text_numbers)]


def _is_mostly_numbers(column: Column) -> bool:
    is_number = ~np.isnan(column.numbers())
    return bool(2 * is_number.sum() > (~missing_cells(column)).sum())


def _measure_something(truth: Numbers, predicted: Numbers, *, is_named_so: bool) -> bool:
    """Fractions predicted of a truth of 0 and 1 are probabilities."""
    if not are_whole(truth):
        return True
    if not are_whole(predicted):
        return bool(np.abs(truth).max() > 1)
    return is_named_so and bool(max(truth.max(), predicted.max()) > HIGHEST_CODE)


def _numbers(table: Table, name: str, column: Column, notes: list[str], beside: Column) -> Numbers:
    """-1 is a gap unless this column, or the one `beside` it, has other negative numbers."""
    numbers = column.numbers()
    is_wrong = ~np.isfinite(numbers) & ~missing_cells(column)
    if is_wrong.any():
        raise InputError(
            f"{name} is scored as a number, but is {column[is_wrong.argmax()]!r} for {is_wrong.sum():,} row(s) of "
            f"{table.name}. Correct that, or leave those cells empty."
        )
    is_gap = numbers == -1
    if is_gap.any() and all(is_minus_one_a_gap(name, other, has_signs=False) for other in (column, beside)):
        notes.append(f"In {name}, -1 was taken to mean that there is no value.")
        return np.where(is_gap, np.nan, numbers)
    return numbers
