"""Reading a table of predictions, ours or anyone's, into outcomes that can be scored. See docs/evaluation.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dist_train.evaluation.matching import BETWEEN, UNMAPPED
from dist_train.evaluation.prediction_classes import class_numbers, class_probabilities, model_classes
from dist_train.evaluation.prediction_notes import class_name_notes, missing_value_notes, unpredicted_notes
from dist_train.evaluation.prediction_table import KEYS, OUR_COLUMNS, PredictionTable, parse_table
from dist_train.scores import ages
from dist_train.scores.outcomes import Outcomes
from shards.errors import InputError
from shards.groups import Ints
from shards.tables import name_key

__all__ = ["KEYS", "OUR_COLUMNS", "ScorableTable", "read_predictions"]


@dataclass
class ScorableTable:
    """The rows of a table that can be scored, with an account of those that cannot."""

    outcomes: Outcomes
    keys: dict[str, list[str]]  # For each column that names images, the name of each scored row.
    not_scored: dict[str, int]  # The number of rows left out, by reason.
    notes: list[str]  # Warnings for the user.


def read_predictions(
    path: Path,
    label: str | None = None,
    by: Sequence[str] = (),
    classes: Sequence[str] = (),
    class_map: Path | None = None,
    ordered: bool = False,
) -> ScorableTable:
    """Read a table of predictions, and match its true and predicted classes to the model's.

    `label` names the column of true classes, and `by` the columns to group the scores by. `classes` are the model's,
    for a file that does not tell, and `ordered` says that they run from lowest to highest.
    """
    if ordered and not classes:
        raise InputError("--ordered needs --classes, from lowest to highest.")
    table = parse_table(path, label, by, classes)
    class_names = model_classes(table, classes, has_class_map=bool(class_map))
    truth = class_numbers(table.truth, class_names, class_map)
    predicted = class_numbers(table.predicted, class_names, None)

    has_truth = truth >= 0
    is_scored = has_truth & (predicted >= 0)
    is_unpredicted = has_truth & (predicted < 0)
    if not is_scored.any():
        raise InputError(f"No row of {path} has both a true and a predicted class that can be scored.")

    group_columns = [name_key(name) for name in by]
    outcomes = Outcomes(
        classes=class_names,
        order=ages.class_order(class_names, ordinal=ordered),
        truth=truth[is_scored],
        predicted=predicted[is_scored],
        identities=_identities(table)[is_scored],
        probabilities=class_probabilities(table, class_names, is_scored),
        groups={name: table.columns[name].only(is_scored) for name in group_columns},
    )
    notes = [
        *missing_value_notes(table),
        *unpredicted_notes(table, group_columns, has_truth, is_unpredicted),
        *class_name_notes(outcomes),
    ]
    scored_rows = np.flatnonzero(is_scored).tolist()
    keys = {column: [names[row] for row in scored_rows] for column, names in table.keys.items()}
    return ScorableTable(outcomes, keys, _count_not_scored(table, truth, is_unpredicted), notes)


def _identities(table: PredictionTable) -> Ints:
    """Return each row's identity. A row with none gets a negative number of its own."""
    anonymous = -1 - np.arange(table.row_count)
    if not table.identity_column:
        return anonymous
    codes = table.columns[table.identity_column].codes
    return np.where(codes >= 0, codes, anonymous)


def _count_not_scored(table: PredictionTable, truth: Ints, is_unpredicted: NDArray[np.bool_]) -> dict[str, int]:
    is_labelled = table.truth.codes >= 0
    return {
        "unlabelled": int((~is_labelled).sum()),
        "unmapped": int((is_labelled & (truth == UNMAPPED)).sum()),
        "between_ranges": int((truth == BETWEEN).sum()),
        "unpredicted": int(is_unpredicted.sum()),
    }
