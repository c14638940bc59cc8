"""Working out a model's classes from a table of its predictions, and matching the table's columns to them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dist_train.evaluation.matching import UNMAPPED, match_classes
from dist_train.evaluation.prediction_cells import natural_order
from dist_train.evaluation.prediction_table import PredictionTable
from dist_train.scores.outcomes import Column
from shards.errors import InputError, unknown_name
from shards.format import MAX_CLASSES
from shards.labels import ages
from shards.tables import name_key

SUM_TOLERANCE = 0.05  # Probabilities that were rounded for show need not add up to exactly 1.
MAX_EXAMPLES = 8  # in a message


def model_classes(table: PredictionTable, given: Sequence[str], class_map: Mapping[str, str | None]) -> list[str]:
    """Return the model's classes: those `given` by --classes, else the probabilities', else the names in use."""
    if len({name_key(name) for name in given}) < len(given):
        raise InputError("--classes names a class twice.")
    listed = list(given) or _classes_of_probabilities(table)
    listed_keys = {name_key(name) for name in listed}
    unlisted = [name for name in table.predicted.names if name_key(name) not in listed_keys]
    if listed and not unlisted:
        return listed
    if given:
        raise unknown_name(f"class in --classes, as {table.path} predicts it, called", unlisted[0], given)
    return _classes_in_use(table, class_map)


def _classes_of_probabilities(table: PredictionTable) -> list[str]:
    """Spell each as in the rows, if it occurs there."""
    spellings = {name_key(name): name for name in (*table.predicted.names, *table.truth.names)}
    return [spellings.get(name_key(name), name) for name in table.probabilities.classes]


def _classes_in_use(table: PredictionTable, class_map: Mapping[str, str | None]) -> list[str]:
    """Return the classes that the rows name, refusing two columns that seem to use different names for them."""
    predicted_names = table.predicted.names
    if ages.spans(predicted_names) and all(map(ages.is_years, table.truth.names)):
        targets = [name for name in class_map.values() if name and not ages.same_range(name, predicted_names)]
        return ages.completed(
            list(dict.fromkeys([*predicted_names, *targets])), table.truth.names
        )  # The years are put into these.

    true_names = list(filter(None, (class_map.get(name_key(name), name) for name in table.truth.names)))
    in_order_of_say = (*true_names, *predicted_names) if class_map else (*predicted_names, *true_names)
    spellings = {name_key(name): name for name in in_order_of_say}
    if len(spellings) > MAX_CLASSES:
        raise InputError(f"{table.path} has over {MAX_CLASSES:,} different classes, which is the limit.")
    names = natural_order(spellings.values())
    if ages.are_apart(names):  # They cannot be other names for each other.
        return ages.completed(names)

    true_keys = {name_key(name) for name in true_names}
    predicted_keys = {name_key(name) for name in predicted_names}
    never_predicted = [spellings[key] for key in sorted(true_keys - predicted_keys)]
    never_true = [spellings[key] for key in sorted(predicted_keys - true_keys)]
    if never_predicted and never_true:
        hint = " If they are ages in years, add --label age." if all(map(ages.is_years, names)) else ""
        raise InputError(
            f"In {table.path}, {', '.join(never_predicted[:MAX_EXAMPLES])} is never predicted, and "
            f"{', '.join(never_true[:MAX_EXAMPLES])} is never true. If those are other names for the same classes, "
            "give --class-map a file of `true: predicted` lines. If not, list all the classes with --classes." + hint
        )
    return names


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
    position_of = {name_key(name): position for position, name in enumerate(table.probabilities.classes)}
    keys = [name_key(name) for name in classes]
    if not set(keys) <= position_of.keys():
        return None
    probabilities = table.probabilities.values[is_scored][:, [position_of[key] for key in keys]]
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
