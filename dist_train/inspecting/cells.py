"""What the labels' joint counts show: cells that are too thin, and labels that predict one another."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import entropy

from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows
from dist_train.data.labels import DEMOGRAPHIC, MANY_LABELS, UNKNOWN
from dist_train.scores.findings import FEW_IMAGES
from shards.tables import identity_columns

MOST_GROUPS = 13  # A label with more is left out.
MOST_LABELS = 100
MOST_ROWS = 200_000  # on which dependence is measured
LEAST_INFORMATION = 0.05
FOLLOWS = 0.999  # With this share of its information, one label follows from another.
Grouping = tuple[Sequence[str], NDArray[np.int16]]


class ThinCell(NamedTuple):
    """A class within a group that has too few images in some split."""

    name: str
    counts: dict[str, int]  # By split.


class Dependence(NamedTuple):
    """A label that says much of another."""

    predictor: str
    predicted: str
    information: float  # The share of the predicted label's entropy that the predictor removes (Theil's U).
    example: str


def groupings(faces: FaceSet) -> dict[str, Grouping]:
    """The labels of a few classes or bands, with the main one first."""
    manifest = faces.manifest
    names = [name for name in dict.fromkeys([manifest.main_label, *manifest.labels]) if not identity_columns([name])]
    known = [
        name for name in names[:MOST_LABELS] if any(faces.data.has_label(split, name) for split in faces.data.splits)
    ]
    found = {name: faces.label(name).as_groups() for name in known}
    return {name: grouping for name, grouping in found.items() if 2 <= len(grouping[0]) <= MOST_GROUPS}


def _joint_counts(one: Grouping, other: Grouping, rows: Rows) -> NDArray[np.intp]:
    (names, codes), (other_names, other_codes) = one, other
    first, second = codes[rows], other_codes[rows]
    cells = (first * len(other_names) + second)[(first != UNKNOWN) & (second != UNKNOWN)]
    return np.bincount(cells, minlength=len(names) * len(other_names)).reshape(len(names), -1)


def _shared_information(counts: NDArray[np.intp]) -> tuple[float, float]:
    """The share of the rows' label that the columns' tells, and the reverse, less what chance would give."""
    if not counts.any():
        return 0.0, 0.0
    of_rows, of_columns = entropy(counts.sum(axis=1)), entropy(counts.sum(axis=0))
    mutual = of_rows + of_columns - entropy(counts.ravel())
    if mutual < FOLLOWS * min(of_rows, of_columns):
        mutual -= (np.count_nonzero(counts.sum(axis=1)) - 1) * (np.count_nonzero(counts.sum(axis=0)) - 1) / counts.sum()
    return float(mutual / (of_rows or np.inf)), float(mutual / (of_columns or np.inf))


def thin_cells(faces: FaceSet, labels: dict[str, Grouping]) -> list[ThinCell]:
    """Classes, and classes within groups, the thinnest first. Among many labels, only those of people make groups."""
    rows_of_split = {split: faces.index.rows_in([split]) for split in faces.data.splits}
    of_people = {name for name in labels if DEMOGRAPHIC.search(name) or len(labels) <= MANY_LABELS}
    everyone = ["all"], np.zeros(len(faces.index), np.int16)
    pairs = [(name, "") for name in labels] + [pair for pair in combinations(labels, 2) if of_people & set(pair)]
    cells = []
    for one, other in pairs:
        grouping = labels.get(other, everyone)
        tables = {split: _joint_counts(labels[one], grouping, rows) for split, rows in rows_of_split.items()}
        tables = {split: table for split, table in tables.items() if table.any()}  # A split may lack the label.
        if not tables or max(_shared_information(np.sum(list(tables.values()), axis=0))) >= FOLLOWS:
            continue
        for row, column in np.argwhere(np.min(list(tables.values()), axis=0) < FEW_IMAGES).tolist():
            name = f"{one} = {labels[one][0][row]}" + (f", {other} = {grouping[0][column]}" if other else "")
            cells.append(ThinCell(name, {split: int(table[row, column]) for split, table in tables.items()}))
    return sorted(cells, key=lambda cell: (not any(cell.counts.values()), sum(cell.counts.values())))


def dependences(faces: FaceSet, labels: dict[str, Grouping]) -> list[Dependence]:
    """The strongest first. Each pair is given once, in the direction in which it tells more."""
    rows = np.arange(0, len(faces.index), -(-len(faces.index) // MOST_ROWS))
    found = []
    for one, other in combinations(labels, 2):
        counts = _joint_counts(labels[one], labels[other], rows)
        of_one, of_other = _shared_information(counts)
        predictor, predicted, table = (other, one, counts.T) if of_one > of_other else (one, other, counts)
        if max(of_one, of_other) >= LEAST_INFORMATION:
            example = _example(table, predictor, predicted, labels)
            found.append(Dependence(predictor, predicted, min(1.0, max(of_one, of_other)), example))
    return sorted(found, key=lambda dependence: -dependence.information)


def _example(counts: NDArray[np.intp], predictor: str, predicted: str, labels: dict[str, Grouping]) -> str:
    """The cell that is most surely fuller than if the two labels were independent."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    row, column = divmod(int(np.argmax((counts - expected) / np.sqrt(expected + 1))), counts.shape[1])
    within, elsewhere = counts[row], counts.sum(axis=0) - counts[row]
    return (
        f"{predicted} = {labels[predicted][0][column]} for {within[column] / within.sum():.0%} where {predictor} = "
        f"{labels[predictor][0][row]}, and for {elsewhere[column] / elsewhere.sum():.0%} of the others"
    )
