"""Labels that a model doubts, ranked. Its outputs must be for rows that it did not train on."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows
from dist_train.inspecting.records import names_of
from dist_train.scores.outcomes import Outcomes, partition
from dist_train.tasks.target import Cells
from shards.groups import Ints

HEADER = ["source", "label", "given", "likely", "doubt", "photos", "in_split", "key"]
BY_PERSON_FROM = 0.99  # The share of the people with several photos whose photos must all have the same value.
LEAST_PEOPLE = 10


class Suspect(NamedTuple):
    """A photo's label, or that of all of a person's photos, which the model disagrees with."""

    rows: Rows
    label: str
    given: str
    likely: str
    doubt: float  # Up to 1. For classes, the probability of the likely one less that of the given one.


def is_by_person(truth: NDArray[np.generic], identities: Ints) -> bool:
    """Whether a label was evidently given to people, as VMER's was, and not to each photo."""
    _, firsts, people, photos = np.unique(identities, return_index=True, return_inverse=True, return_counts=True)
    varies = np.bincount(people, truth != truth[firsts][people]) > 0
    has_several = photos > 1
    return bool(has_several.sum() >= LEAST_PEOPLE and (~varies[has_several]).mean() >= BY_PERSON_FROM)


def mistakes_of(label: str, rows: Rows, outcomes: Outcomes) -> Iterator[Suspect]:
    """Each photo that the model gets wrong, or whose number lies outside its range. `outcomes` are those of `rows`."""
    if outcomes.amounts:
        return _of_numbers(label, rows, outcomes, least_reaches=1)
    return _of_classes(label, rows, outcomes, np.arange(len(rows)), least_distance=1)


def suspects_of(label: str, rows: Rows, outcomes: Outcomes, *, by_person: bool) -> Iterator[Suspect]:
    """The disagreements that are too large for a near miss. Nobody can tell an age group from the next for sure."""
    if outcomes.amounts:
        return _of_numbers(label, rows, outcomes, least_reaches=2)
    units = outcomes.identities if by_person else np.arange(len(rows))
    return _of_classes(label, rows, outcomes, units, least_distance=2)


def _of_classes(label: str, rows: Rows, outcomes: Outcomes, units: Ints, least_distance: int) -> Iterator[Suspect]:
    """The rows of one unit are judged by their mean probabilities. `least_distance` is for ordered classes."""
    assert outcomes.probabilities is not None
    unit_of_row = np.unique(units, return_inverse=True)[1] * len(outcomes.classes) + outcomes.truth
    _, firsts, unit_of_row, sizes = np.unique(unit_of_row, return_index=True, return_inverse=True, return_counts=True)
    chances = np.column_stack([np.bincount(unit_of_row, of_class) / sizes for of_class in outcomes.probabilities.T])
    given, likely = outcomes.truth[firsts], chances.argmax(axis=1)
    doubts = chances.max(axis=1) - chances[np.arange(len(given)), given]
    if sizes.max() > 1:  # Of two people whom the model doubts alike, the one with more photos is the surer case.
        doubts *= sizes / (sizes + 1)
    is_doubted = likely != given
    if outcomes.order and len(outcomes.order) > 2:
        is_doubted = np.abs(np.take(outcomes.order, likely) - np.take(outcomes.order, given)) >= least_distance
    doubted = np.flatnonzero(is_doubted[unit_of_row])
    for unit, members in partition(unit_of_row[doubted]).items() if len(doubted) else ():
        names = outcomes.classes[given[unit]], outcomes.classes[likely[unit]]
        yield Suspect(rows[doubted[members]], label, *names, float(doubts[unit]))


def _of_numbers(label: str, rows: Rows, outcomes: Outcomes, least_reaches: int) -> Iterator[Suspect]:
    """A prediction's reach is half the width of its range. A tenth of all truths lie beyond one reach."""
    amounts = outcomes.amounts
    assert amounts and amounts.low is not None and amounts.high is not None
    errors = np.abs(amounts.truth - amounts.predicted)
    reaches = np.maximum((amounts.high - amounts.low) / 2, np.median(errors))
    for at in np.flatnonzero(errors > least_reaches * reaches).tolist():
        values = f"{amounts.truth[at]:g}", f"{amounts.predicted[at]:g}"
        yield Suspect(rows[at : at + 1], label, *values, float(1 - reaches[at] / errors[at]))


def lines(faces: FaceSet, suspects: Sequence[Suspect]) -> Iterator[Cells]:
    """A line for each photo, in the form that `shards combine --labels` takes."""
    names = iter(names_of(faces, np.concatenate([np.empty(0, np.int32), *(one.rows for one in suspects)])))
    for rows, label, given, likely, doubt in suspects:
        for _, face in zip(rows, names, strict=False):
            yield [face.source, label, given, likely, round(doubt, 4), len(rows), face.split, face.key]
