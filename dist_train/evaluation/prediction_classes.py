"""Working out a model's classes from a table of its predictions, and matching the table's columns to them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dist_train.evaluation.matching import UNMAPPED, match_classes
from dist_train.evaluation.prediction_table import (
    PROBABILITY_PREFIX,
    PredictionTable,
    natural_order,
    probability_column,
)
from dist_train.scores import ages
from dist_train.scores.outcomes import Column
from shards.errors import InputError, unknown_name
from shards.format import MAX_CLASSES
from shards.tables import name_key

SUM_TOLERANCE = 0.05  # Probabilities that were rounded for show need not add up to exactly 1.
MAX_EXAMPLES = 8  # in a message


def model_classes(table: PredictionTable, given: Sequence[str], *, has_class_map: bool) -> list[str]:
    """Return the model's classes: those `given` by --classes, else the probability columns', else the names in use."""
    if len({name_key(name) for name in given}) < len(given):
        raise InputError("--classes names a class twice.")
    listed = list(given) or _classes_of_probability_columns(table)
    listed_keys = {name_key(name) for name in listed}
    unlisted = [name for name in table.predicted.names if name_key(name) not in listed_keys]
    if listed and not unlisted:
        return listed
    if given:
        raise unknown_name(f"class in --classes, as {table.path} predicts it, called", unlisted[0], given)
    return _classes_in_use(table, has_class_map=has_class_map)


def _classes_of_probability_columns(table: PredictionTable) -> list[str]:
    """Return a class for each probability column, spelled as in the rows if it occurs there."""
    spellings = {probability_column(name): name for name in (*table.predicted.names, *table.truth.names)}
    return [spellings.get(column, column.removeprefix(PROBABILITY_PREFIX)) for column in table.probability_columns]


def _classes_in_use(table: PredictionTable, *, has_class_map: bool) -> list[str]:
    """Return the classes that the rows name, refusing two columns that seem to use different names for them."""
    true_names = table.truth.names
    predicted_names = table.predicted.names
    spellings = {name_key(name): name for name in (*predicted_names, *true_names)}
    if len(spellings) > MAX_CLASSES:
        raise InputError(f"{table.path} has over {MAX_CLASSES:,} different classes, which is the limit.")

    is_ranges_against_years = ages.spans(predicted_names) and all(ages.is_years(name) for name in true_names)
    if has_class_map or is_ranges_against_years:  # The true names will be translated into the predicted ones.
        return list(predicted_names)

    true_keys = {name_key(name) for name in true_names}
    predicted_keys = {name_key(name) for name in predicted_names}
    never_predicted = [spellings[key] for key in sorted(true_keys - predicted_keys)]
    never_true = [spellings[key] for key in sorted(predicted_keys - true_keys)]
    if never_predicted and never_true:
        raise InputError(
            f"In {table.path}, {', '.join(never_predicted[:MAX_EXAMPLES])} is never predicted, and "
            f"{', '.join(never_true[:MAX_EXAMPLES])} is never true. If those are other names for the same classes, "
            "give --class-map a file of `true: predicted` lines. If not, list all the classes with --classes."
        )
    return natural_order(spellings.values())


def class_numbers(column: Column, classes: Sequence[str], class_map: Path | None) -> NDArray[np.int16]:
    """Return each row's index among `classes`, or the negative reason why it has none. An empty cell is UNMAPPED."""
    number_of_code = match_classes(dict.fromkeys(column.names, 1), classes, class_map)
    numbers = np.full(len(column.codes), UNMAPPED, np.int16)
    has_value = column.codes >= 0
    numbers[has_value] = number_of_code[column.codes[has_value]]
    return numbers


def class_probabilities(
    table: PredictionTable, classes: Sequence[str], is_scored: NDArray[np.bool_]
) -> NDArray[np.float32] | None:
    """Return the scored rows' probabilities in the order of `classes`, or None if a column or a value is missing."""
    columns = [probability_column(name) for name in classes]
    if not set(columns) <= set(table.probability_columns):
        return None
    column_indices = [table.probability_columns.index(column) for column in columns]
    probabilities = table.probabilities[is_scored][:, column_indices]
    if np.isnan(probabilities).any():
        return None

    has_negative = (probabilities < 0).any(axis=1)
    has_wrong_sum = np.abs(probabilities.sum(axis=1) - 1) > SUM_TOLERANCE
    is_invalid = has_negative | has_wrong_sum
    if is_invalid.any():
        example = ", ".join(f"{value:g}" for value in probabilities[is_invalid.argmax()][:MAX_EXAMPLES])
        raise InputError(
            f"In {table.path}, the p_ columns of {is_invalid.sum():,} rows are not probabilities that add up to 1, "
            f"such as {example}. Convert them, or remove the columns."
        )
    return probabilities
