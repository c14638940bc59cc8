"""Notes to the user on whatever in a table of predictions could make its scores mislead."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from dist_train.evaluation.prediction_classes import MAX_EXAMPLES
from dist_train.evaluation.prediction_table import PredictionTable
from dist_train.scores.audit import uneven_loss
from dist_train.scores.outcomes import Column, Outcomes
from shards.labels import ages


def unpredicted_notes(
    table: PredictionTable,
    has_truth: NDArray[np.bool_],
    is_unpredicted: NDArray[np.bool_],
) -> Iterator[str]:
    """Say where the rows without a prediction fall unevenly on the classes or on the groups."""
    for name, column in {table.truth_column: table.truth, **table.groups}.items():
        lost = _count_names(column, is_unpredicted)
        totals = _count_names(column, has_truth)
        if note := uneven_loss(f"Without a prediction, by {name}", lost, totals):
            yield note


def _count_names(column: Column, is_counted: NDArray[np.bool_]) -> Counter[str]:
    codes = column.codes[is_counted & (column.codes >= 0)]
    return Counter(column.names[code] for code in codes)


def class_name_notes(outcomes: Outcomes) -> Iterator[str]:
    """Point out class names that look like mistakes.

    A typo makes a class of its own, which weighs as much as any other in the balanced accuracy.
    """
    true_codes = set(np.unique(outcomes.truth).tolist())
    predicted_codes = set(np.unique(outcomes.predicted).tolist())
    one_sided = {
        "true but never predicted": true_codes - predicted_codes,
        "predicted but never true": predicted_codes - true_codes,
    }
    for description, codes in one_sided.items():
        if codes:
            examples = ", ".join(outcomes.classes[code] for code in sorted(codes)[:MAX_EXAMPLES])
            yield f"Check the spelling of what is {description}: {examples}."

    not_ranges = [name for name in outcomes.classes if not ages.span(name)]
    has_some_range = len(not_ranges) < len(outcomes.classes)
    if has_some_range and not outcomes.order:
        yield (
            f"There is no one-off accuracy, since {not_ranges[0]} is not a range of ages. Give --classes and --ordered."
        )
