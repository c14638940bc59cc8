"""Bringing the true and the predicted classes of a table under the same names, where their meaning is plain."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from dist_train.evaluation.prediction_cells import as_categories
from dist_train.evaluation.prediction_table import PredictionTable
from dist_train.scores.outcomes import Column
from shards.labels import ages
from shards.labels.synonyms import counterpart
from shards.tables import name_key
from shards.tables.names import HIGHEST_CODE

_PARTS_OF_ASIAN = ("east_asian", "southeast_asian")  # DeepFace and FairFace's four-race model have one class for both.


def with_shared_names(table: PredictionTable, classes: Sequence[str], mapped: Collection[str]) -> PredictionTable:
    """`classes` are those of --classes, if any. True classes whose keys are in `mapped` are left to the class map."""
    are_numbers = all(ages.is_years(name.removeprefix("-")) for name in table.predicted.names)
    if table.predicted.names and are_numbers and not table.probabilities.classes:
        table = _with_years_like_the_truth(table, classes)

    known = list(classes) or [*table.predicted.names, *table.probabilities.classes]
    renames = {}
    for name in table.truth.names:
        new_name = None if name_key(name) in mapped else _name_among(name, known, table.truth.names)
        if new_name and name_key(new_name) != name_key(name):
            renames[name] = new_name
    if not renames:
        return table
    listed = ", ".join(f"{old} as {new}" for old, new in renames.items())
    return replace(
        table,
        truth=as_categories([renames.get(name, name) for name in table.truth.names], table.truth.codes),
        notes=[*table.notes, f"The truth was read in the model's words: {listed}."],
    )


def _name_among(name: str, classes: Sequence[str], true_names: Sequence[str]) -> str | None:
    keys = {name_key(other): other for other in classes}
    if name_key(name) in keys:
        return None
    if name_key(name) in _PARTS_OF_ASIAN and not keys.keys() & _PARTS_OF_ASIAN:
        return keys.get("asian")
    true_keys = set(map(name_key, true_names))
    return ages.same_range(name, classes) or counterpart(name, [keys[key] for key in keys.keys() - true_keys])


def _with_years_like_the_truth(table: PredictionTable, classes: Sequence[str]) -> PredictionTable:
    """Put predicted years into the truth's ranges."""
    predicted = ["0" if name.startswith("-") else name for name in table.predicted.names]  # No age is below 0.
    ranges = list(classes) or ages.completed(table.truth.names, predicted)
    has_fractions = any("." in years for years in predicted)
    may_be_codes = not has_fractions and max(map(int, predicted)) <= HIGHEST_CODE  # Such as the ranges' numbers.
    if ranges and ages.spans(ranges) and not may_be_codes:
        names = [ranges[ages.nearest_range(years, ranges)] for years in predicted]
        note = "The predicted years were put into the truth's ranges, and one between two ranges into the nearer."
        return replace(table, predicted=_renamed(table.predicted, names), notes=[*table.notes, note])
    return table


def _renamed(column: Column, names: Sequence[str]) -> Column:
    return as_categories(names, column.codes)
