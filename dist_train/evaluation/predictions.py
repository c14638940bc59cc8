"""Reading a table of predictions, ours or anyone's, into outcomes that can be scored. See docs/evaluation.md."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dist_train.config.commands import PredictionsSettings
from dist_train.config.yaml_files import read_class_map
from dist_train.evaluation.matching import BETWEEN, UNMAPPED
from dist_train.evaluation.prediction_classes import class_numbers, class_probabilities, model_classes
from dist_train.evaluation.prediction_columns import NoTruth, labels_predicted
from dist_train.evaluation.prediction_names import with_shared_names
from dist_train.evaluation.prediction_notes import class_name_notes, unpredicted_notes
from dist_train.evaluation.prediction_table import PredictionTable, open_table, parse_table
from dist_train.scores.outcomes import Outcomes
from shards.errors import InputError
from shards.groups import Ints
from shards.labels import ages
from shards.tables import name_key


@dataclass
class ScorableTable:
    """The rows of a table that can be scored, with an account of those that cannot."""

    label: str  # The column of the truth.
    outcomes: Outcomes
    keys: dict[str, list[str]]  # For each column that names images, the name of each scored row.
    not_scored: dict[str, int]  # The number of rows left out, by reason.
    notes: list[str]  # Warnings for the user.


class PredictionsFile:
    """A table of predictions, of one label or of several."""

    def __init__(self, settings: PredictionsSettings) -> None:
        if settings.ordered and not settings.classes:
            raise InputError("--ordered needs --classes, from lowest to highest.")
        self._settings = settings
        self._table = open_table(Path(settings.predictions), settings.label, settings.by, settings.columns)
        self.labels = labels_predicted(self._table)  # Empty unless it has several.

    @property
    def groups(self) -> list[str]:
        return self._settings.by

    def drop_groups_that_it_lacks(self) -> None:
        columns = self._table.columns
        present = [name for name in self.groups if name_key(name) in columns or f"label_{name_key(name)}" in columns]
        self._settings = self._settings.model_copy(update={"by": present})

    def read(self, label: str | None) -> ScorableTable:
        """Read one label, and match its true and predicted classes to the model's. `label` is as for --label."""
        own_truth = f"label_{name_key(label or '')}"
        if self.labels and own_truth in self._table.columns and not self._settings.labels:
            label = own_truth  # A column under the label's bare name is one of --by, which is in the data's words.
        return _scorable(parse_table(self._table, label, self._settings), self._settings)

    def read_each(self, labels: Iterable[str]) -> tuple[dict[str, ScorableTable], dict[str, str]]:
        """Read those of the labels that have a truth, and give the reason for each of the others."""
        tables, lacking = {}, {}
        for label in labels:
            try:
                tables[label] = self.read(label)
            except NoTruth as reason:
                lacking[label] = reason
            except InputError as error:
                raise InputError(f"For {label}: {error} --label scores one label at a time.") from None
        if not tables:
            raise next(iter(lacking.values()))
        return tables, {label: str(reason) for label, reason in lacking.items()}


def _scorable(table: PredictionTable, settings: PredictionsSettings) -> ScorableTable:
    path, classes = table.path, settings.classes
    class_map = Path(settings.class_map) if settings.class_map else None
    if table.amounts:
        class_names, truth, predicted = list(table.truth.names), table.truth.codes, table.predicted.codes
    else:
        renames = read_class_map(class_map)
        table = with_shared_names(table, classes, renames)
        class_names = model_classes(table, classes, renames)
        truth = class_numbers(table.truth, class_names, class_map)
        predicted = class_numbers(table.predicted, class_names, None)

    has_truth = truth >= 0
    is_scored = has_truth & (predicted >= 0)
    is_unpredicted = has_truth & (predicted < 0)
    if not is_scored.any():
        raise NoTruth(f"No row of {path} has both a true and a predicted class that can be scored.")

    identities = _identities(table)[is_scored]
    groups = {name: column.only(is_scored) for name, column in table.groups.items()}
    notes = [*table.notes, *unpredicted_notes(table, has_truth, is_unpredicted)]
    if table.amounts:
        outcomes = Outcomes.of_amounts(table.amounts.only(is_scored), identities, groups)
    else:
        order = ages.class_order(class_names, ordinal=settings.ordered)
        probabilities = class_probabilities(table, class_names, is_scored)
        outcomes = Outcomes(
            class_names, order, truth[is_scored], predicted[is_scored], identities, probabilities, groups
        )
        notes += class_name_notes(outcomes)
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
