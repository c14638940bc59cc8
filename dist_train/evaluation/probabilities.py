"""Reading each class's probability from a table of predictions, as we, FairFace's script and DeepFace write it."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from dist_train.evaluation.prediction_columns import FAIRFACE_CROP, OUR_PREFIX, holds_scores, labels_predicted
from shards.labels import ages
from shards.tables import name_key
from shards.tables.column import Column
from shards.tables.table import Table
from shards.tables.values import missing_cells

PREFIX = "p_"

# For each column of predictions that FairFace's script writes: that of its scores, and their classes in order.
_FAIRFACE_SCORES = {
    "race": (
        "race_scores_fair",
        ["White", "Black", "Latino_Hispanic", "East Asian", "Southeast Asian", "Indian", "Middle Eastern"],
    ),
    "race4": ("race_scores_fair_4", ["White", "Black", "Asian", "Indian"]),
    "gender": ("gender_scores_fair", ["Male", "Female"]),
    "age": ("age_scores_fair", ages.FAIRFACE_RANGES),
}
_PERCENT = np.float32(100)
_NUMBER = r"\d+\.?\d*(?:e[-+]?\d+)?"
_NAMED_SCORE = re.compile(rf"""['"]([^'"]+)['"]: *(?:np\.float\d+\()?({_NUMBER})""")


class Probabilities(NamedTuple):
    """A probability for each row and class, which is NaN where a cell is empty."""

    classes: list[str]
    values: NDArray[np.float32]


def read_probabilities(table: Table, predicted: str, classes_in_use: Collection[str]) -> Probabilities:
    """Return the probabilities that go with the column `predicted`. They have no classes if there are none."""
    label = predicted.removeprefix("dominant_")
    scores_column, classes = _FAIRFACE_SCORES.get(predicted, ("", []))
    if scores_column in table.columns:
        return _from_vectors(table[scores_column], classes)
    if classes and FAIRFACE_CROP in table.columns:  # Its classes are known all the same.
        return _from_vectors(Column.filled(None, len(table)), classes)
    if label != predicted and label in table.columns and holds_scores(table[label]):
        return _from_objects(table[label])
    if label != predicted and (flattened := _columns_by_class(table, f"{label}.")):  # As pandas flattens those.
        return Probabilities(list(flattened), _matrix(table, flattened.values()) / _PERCENT)
    return _from_columns(table, probability_columns(table, predicted), set(map(name_key, classes_in_use)))


def probability_columns(table: Table, predicted: str) -> dict[str, str]:
    """Return the columns `p_<label>_<class>` of the label in the column `predicted`, or else `p_<class>`, by class."""
    label = predicted.removeprefix(OUR_PREFIX)
    others = [other for other in labels_predicted(table) if other != label]
    own = _columns_by_class(table, f"{PREFIX}{label}_") if label != predicted else {}
    if own:
        others = [other for other in others if other.startswith(f"{label}_")]  # Such as `age_group`, beside `age`.
    of_others = tuple(f"{PREFIX}{other}_" for other in others)
    columns = own or _columns_by_class(table, PREFIX)
    return {name: column for name, column in columns.items() if not column.startswith(of_others)}


def _columns_by_class(table: Table, prefix: str) -> dict[str, str]:
    return {table.headings[name][len(prefix) :]: name for name in table.columns if name.startswith(prefix)}


def _from_columns(table: Table, columns: Mapping[str, str], keys_in_use: Collection[str]) -> Probabilities:
    """A column such as `p_value` is no class. One that no row names is a class only if the others' sum needs it."""
    numbers = {}
    for class_name, column in columns.items():
        if name_key(class_name) in keys_in_use:
            numbers[class_name] = _probabilities_in(table, column)
    total = np.sum(list(numbers.values()), axis=0)
    spare = [name for name in columns if name not in numbers] if numbers else []
    candidates = {name: _numbers_in(table[columns[name]]) for name in spare}

    def misfit(sums: NDArray[np.float64]) -> float:
        return float(np.nan_to_num(np.abs(sums - 1), nan=1)[~np.isnan(total)].sum())

    if misfit(total + sum(candidates.values())) <= misfit(total):
        numbers |= candidates
    for name, values in candidates.items():
        if name not in numbers and misfit(total + values) <= misfit(total):
            numbers[name] = values
            total = total + values
    classes = [name for name in columns if name in numbers]
    return Probabilities(classes, np.array([numbers[name] for name in classes], np.float32).reshape(-1, len(table)).T)


def _matrix(table: Table, columns: Collection[str]) -> NDArray[np.float32]:
    return np.column_stack([_probabilities_in(table, name) for name in columns]).astype(np.float32)


def _numbers_in(column: Column) -> NDArray[np.float64]:
    """Accept a decimal comma and a percentage."""
    is_percentage = column.matches("%$")
    if not is_percentage.any():
        return column.numbers()
    numbers = column.renamed(pc.utf8_rtrim(column.texts, "% ")).numbers()
    return np.where(is_percentage, numbers / 100, numbers)


def _probabilities_in(table: Table, name: str) -> NDArray[np.float64]:
    numbers = _numbers_in(table[name])
    table.refuse_any(np.isnan(numbers) & ~missing_cells(table[name]), name, "must be a probability")
    return numbers


def _from_vectors(column: Column, classes: list[str]) -> Probabilities:
    """The cells are like `[0.9 0.1]`."""
    vectors = [re.findall(rf"(?<![\w.]){_NUMBER}", cell) for cell in column.names]
    gap = [np.nan] * len(classes)
    values = np.array([*(vector if len(vector) == len(classes) else gap for vector in vectors), gap], np.float32)
    return Probabilities(classes, values[column.codes])


def _from_objects(column: Column) -> Probabilities:
    """The cells are like `{'Woman': 1.5, 'Man': 98.5}`, in percent."""
    scores = [dict(_NAMED_SCORE.findall(cell)) for cell in column.names]
    classes = list(dict.fromkeys(name for of_cell in scores for name in of_cell))
    values = np.array([[of_cell.get(name, np.nan) for name in classes] for of_cell in (*scores, {})], np.float32)
    return Probabilities(classes, values[column.codes] / _PERCENT)
