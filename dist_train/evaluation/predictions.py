"""Reading a table of predictions, ours or anyone's, into outcomes that can be scored. See docs/evaluation.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dist_train.config.yaml_files import read_class_map
from dist_train.evaluation.matching import BETWEEN, UNMAPPED
from dist_train.evaluation.prediction_classes import class_numbers, class_probabilities, is_in_years, model_classes
from dist_train.evaluation.prediction_columns import KEYS
from dist_train.evaluation.prediction_names import with_shared_names
from dist_train.evaluation.prediction_notes import class_name_notes, unpredicted_notes, years_note
from dist_train.evaluation.prediction_table import OUR_COLUMNS, PredictionTable, parse_table
from dist_train.scores.outcomes import Outcomes
from shards.errors import InputError
from shards.groups import Ints
from shards.labels import ages

__all__ = ["KEYS", "OUR_COLUMNS", "ScorableTable", "read_predictions"]


@dataclass
class ScorableTable:
    """The rows of a table that can be scored, with an account of those that cannot."""

    label: str  # The column of the truth.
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
    truth_paths: Sequence[Path] = (),
    column_roles: Sequence[str] = (),
) -> ScorableTable:
    """Read a table of predictions, and match its true and predicted classes to the model's.

    `label` names the column of true classes, and `by` the columns to group the scores by. `classes` are the model's,
    for a file that does not tell, and `ordered` says that they run from lowest to highest. `truth_paths` are
    other tables that hold the truth, and `column_roles` the words of --columns.
    """
    if ordered and not classes:
        raise InputError("--ordered needs --classes, from lowest to highest.")
    renames = read_class_map(class_map)
    table = with_shared_names(parse_table(path, label, by, classes, truth_paths, column_roles), classes, renames)
    class_names = model_classes(table, classes, renames)
    truth = class_numbers(table.truth, class_names, class_map)
    predicted = class_numbers(table.predicted, class_names, None)

    has_truth = truth >= 0
    is_scored = has_truth & (predicted >= 0)
    is_unpredicted = has_truth & (predicted < 0)
    if not is_scored.any():
        raise InputError(f"No row of {path} has both a true and a predicted class that can be scored.")

    are_years = is_in_years(table) and all(map(ages.is_years, class_names))
    outcomes = Outcomes(
        classes=class_names,
        order=ages.class_order(
            class_names, ordinal=ordered or (are_years and class_names == sorted(class_names, key=float))
        ),
        truth=truth[is_scored],
        predicted=predicted[is_scored],
        identities=_identities(table)[is_scored],
        probabilities=class_probabilities(table, class_names, is_scored),
        groups={name: column.only(is_scored) for name, column in table.groups.items()},
    )
    notes = [
        *table.notes,
        *unpredicted_notes(table, has_truth, is_unpredicted),
        *([years_note(outcomes)] if are_years else class_name_notes(outcomes)),
    ]
    if (truth == BETWEEN).any() and not classes:
        notes.append(
            "If the model has ranges that it never predicted, list them all with --classes, to score those too."
        )
    keys = {name: [text or "" for text in column.only(is_scored).to_list()] for name, column in table.keys.items()}
    return ScorableTable(table.truth_column, outcomes, keys, _count_not_scored(table, truth, is_unpredicted), notes)


def _identities(table: PredictionTable) -> Ints:
    """Return each row's identity. A row with none gets a negative number of its own."""
    anonymous = -1 - np.arange(len(table.identities))
    return np.where(table.identities >= 0, table.identities, anonymous)


def _count_not_scored(table: PredictionTable, truth: Ints, is_unpredicted: NDArray[np.bool_]) -> dict[str, int]:
    is_labelled = table.truth.codes >= 0
    return {
        "unlabelled": int((~is_labelled).sum()),
        "unmapped": int((is_labelled & (truth == UNMAPPED)).sum()),
        "between_ranges": int((truth == BETWEEN).sum()),
        "unpredicted": int(is_unpredicted.sum()),
    }
