"""Pairing two tables of predictions by their labels and their images."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dist_train.config.commands import PredictionsSettings
from dist_train.evaluation.prediction_columns import KEYS
from dist_train.evaluation.predictions import PredictionsFile, ScorableTable
from dist_train.runs.evaluations import PREDICTIONS, read_scores
from dist_train.scores.audit import unlike_groups
from dist_train.scores.outcomes import Outcomes
from dist_train.scores.overview import lone_titles
from dist_train.scores.paired import Pair, PairedScores, paired_scores, together
from dist_train.scores.paired_audit import paired_audit
from dist_train.scores.rates import MOST_CELLS
from dist_train.scores.types import Scores
from shards.errors import InputError, unknown_name
from shards.tables import name_key

RowByName = dict[str, int]


def _predictions_in(path: Path) -> Path:
    candidates = [path / PREDICTIONS, path / "test" / PREDICTIONS] if path.is_dir() else [path]
    found = next((candidate for candidate in candidates if candidate.is_file()), None)
    if not found:
        raise InputError(f"{path} is not a predictions file, an evaluation, or a run that has been tested.")
    return found


def _scores_beside(predictions: Path) -> Scores | None:
    return read_scores(predictions.parent) if predictions.name == PREDICTIONS else None


def _audited_in_both(first_path: Path, second_path: Path) -> list[str]:
    """The labels by which two evaluations of one label were both broken down."""
    first, second = (_scores_beside(_predictions_in(path)) for path in (first_path, second_path))
    if not first or not second or first.labels or second.labels:
        return []
    return [title for title in lone_titles(first) if title in second.by]


class _Side:
    """One of the two models' predictions."""

    def __init__(self, path: Path, by: Sequence[str]) -> None:
        """`path` is a tested run, an evaluation's folder or a predictions file. It may lack any of the groups."""
        self.path = path
        self.file_path = found = _predictions_in(path)
        self._file = PredictionsFile(PredictionsSettings(predictions=str(found), by=list(by)))
        self._file.drop_groups_that_it_lacks()
        self.groups = self._file.groups
        self.labels = self._file.labels  # Empty if there is only one.

    def lone_label(self) -> list[str]:
        """A file of one label does not name it, but the scores beside it do."""
        scores = _scores_beside(self.file_path)
        return [scores.label] if scores else []

    def read(self, label: str | None) -> ScorableTable:
        if not self.labels:
            return self._file.read(None)
        if label not in self.labels:
            raise unknown_name(f"label in {self.path} called", str(label), self.labels)
        return self._file.read(label)


def compare_files(
    first_path: Path, second_path: Path, label: str | None = None, by: Sequence[str] = ()
) -> PairedScores:
    """Compare two models on one `label`, or on all that both have. Only the user's own `by` are also intersected."""
    intersect = bool(by)
    by = by or _audited_in_both(first_path, second_path)
    first, second = _Side(first_path, by), _Side(second_path, by)
    for group in by:
        if group not in (*first.groups, *second.groups):
            raise InputError(
                f"Neither {first.file_path} nor {second.file_path} has a column {group}. Evaluate one of the models "
                f"with --by {group}, and give that evaluation's folder."
            )
    lone_labels = [*first.lone_label(), *second.lone_label()]
    if label and lone_labels and not first.labels and not second.labels and name_key(label) not in lone_labels:
        raise unknown_name("label in those scores called", label, dict.fromkeys(lone_labels))
    labels = [name_key(label)] if label else _shared_labels(first, second)
    paired = {name: _paired(first, second, name) for name in labels}
    names = str(first_path), str(second_path)
    each = {}
    for name, (pair, unpaired) in paired.items():
        scores = each[name or ""] = paired_scores(pair, names, unpaired)
        if pair[0].groups:
            scores.by = paired_audit(*pair, intersect=intersect)
    if intersect and not any(scores.by for scores in each.values()):
        raise InputError(
            f"--by {' '.join(by)} gives nothing to compare: under two groups, or over {MOST_CELLS:,} cells."
        )
    return together(each, [pair for pair, _ in paired.values()])


def _shared_labels(first: _Side, second: _Side) -> list[str] | list[None]:
    if not first.labels and not second.labels:
        return [None]
    of_first, of_second = (side.labels or side.lone_label() for side in (first, second))
    shared = [name for name in of_first if name in of_second]
    if not shared:
        raise InputError(
            f"{first.path} and {second.path} name no label in common. If one of them has a single label, say with "
            f"--label which of these it is: {', '.join(first.labels or second.labels)}."
        )
    return shared


def _paired(first: _Side, second: _Side, label: str | None) -> tuple[Pair, list[int]]:
    """The outcomes of the images that both have, and how many more each has."""
    one, other = first.read(label), second.read(label)
    namings = product(_namings(one, first.file_path), _namings(other, second.file_path))
    # Each file may name its rows in several columns. They are paired by the two columns that share most names.
    first_row, second_row = max(namings, key=lambda pair: len(pair[0].keys() & pair[1]))
    names = [name for name in first_row if name in second_row]
    if not names:
        raise InputError(f"{first.path} and {second.path} have no image in common. Evaluate both on the same split.")
    before = one.outcomes.only(np.array([first_row[name] for name in names]))
    after = other.outcomes.only(np.array([second_row[name] for name in names]))

    if bool(before.amounts) != bool(after.amounts):
        raise InputError(
            f"Only one of {first.path} and {second.path} predicts a number. Evaluate both on the same ranges, as with "
            "--label age_group, and compare those evaluations."
        )
    differs = _truth(before) != _truth(after)
    if differs.any():
        raise InputError(
            f"{first.path} and {second.path} disagree on the true class of {differs.sum():,} images, such as "
            f"{names[differs.argmax()]}. Are they scores of the same label?"
        )
    # One of the files may not name the people.
    identities = min(before.identities, after.identities, key=lambda numbers: len(np.unique(numbers)))
    groups = after.groups | before.groups
    if label:
        groups = unlike_groups(replace(before, groups=groups), label)
    before, after = (replace(outcomes, identities=identities, groups=groups) for outcomes in (before, after))
    pair = (before, after) if before.amounts else _in_the_same_classes(before, after)
    return pair, [len(first_row) - len(names), len(second_row) - len(names)]


def _in_the_same_classes(one: Outcomes, other: Outcomes) -> Pair:
    """Two files may list their classes in other orders, and one may know a class that the other does not."""
    names = {name_key(name): name for name in one.classes}
    names |= {name_key(name): name for name in other.classes if name_key(name) not in names}
    codes = np.array([list(names).index(name_key(name)) for name in other.classes])
    one = replace(one, classes=list(names.values()), order=None, probabilities=None)
    return one, replace(one, predicted=codes[other.predicted])


def _namings(table: ScorableTable, file: Path) -> list[RowByName]:
    """A way to find a row by its name, for each column whose names all differ."""
    namings = [{name: row for row, name in enumerate(names)} for names in table.keys.values()]
    unique = [naming for naming in namings if len(naming) == len(table.outcomes.truth)]
    if not unique:
        raise InputError(f"To be paired, the rows of {file} need different names in a column: {', '.join(KEYS)}.")
    return unique


def _truth(outcomes: Outcomes) -> NDArray[np.generic]:
    if outcomes.amounts:
        return outcomes.amounts.truth
    return np.array([name_key(name) for name in outcomes.classes])[outcomes.truth]
