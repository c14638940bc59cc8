"""The copies of each photo: which one to keep, and on which labels they disagree."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dist_train.data.faces import FaceSet
from dist_train.data.labels import UNKNOWN
from dist_train.data.splitting.names import TRAIN_NAMES
from dist_train.inspecting.records import Named, names_of
from dist_train.scores.outcomes import partition
from dist_train.tasks.target import Cells
from shards.labels.splits import usual_name

HEADER = ["key", "source", "in_split", "copy_of", "copy_of_in_split", "conflicting_labels"]


class CopySet(NamedTuple):
    """The copies of one photo. The first is the one to keep."""

    members: list[Named]
    conflicts: dict[str, list[str]]  # Each member's value of each label on which they disagree.

    @property
    def crosses_splits(self) -> bool:
        return len({member.split for member in self.members}) > 1


def copy_sets(faces: FaceSet) -> list[CopySet]:
    """Those with conflicts first. One in the test split is kept before any other, so that the test stays whole."""
    rows, photos = faces.copies.groups
    if not len(rows):
        return []
    names = names_of(faces, rows)
    values = {name: _shown_values(faces, name, rows) for name in faces.manifest.labels}
    sets = []
    for positions in partition(photos).values():
        in_order = sorted(positions.tolist(), key=lambda at: (_dispensability(names[at].split), names[at].source))
        own_values = {name: [of_rows[at] for at in in_order] for name, of_rows in values.items()}
        conflicts = {name: own for name, own in own_values.items() if len(set(own) - {""}) > 1}
        sets.append(CopySet([names[at] for at in in_order], conflicts))
    return sorted(sets, key=lambda one: (-len(one.conflicts), not one.crosses_splits, one.members[0].source))


def _dispensability(split: str) -> int:
    return 0 if usual_name(split) == "test" else 2 if split in TRAIN_NAMES else 1


def _shown_values(faces: FaceSet, name: str, rows: np.ndarray) -> list[str]:
    label = faces.label(name)
    if label.numeric:
        return ["" if np.isnan(number) else f"{number:g}" for number in label.numbers[rows]]
    return ["" if code == UNKNOWN else label.classes[code] for code in label.codes[rows].tolist()]


def lines(sets: list[CopySet]) -> Iterator[Cells]:
    """A line for each copy but the one to keep, so that `shards combine --drop` leaves one of each photo."""
    for (kept, *others), conflicts in sets:
        for other in others:
            if other.key != kept.key:
                yield [other.key, other.source, other.split, kept.source, kept.split, " ".join(conflicts)]
