"""The labels by which scores are broken down."""

from collections.abc import Sequence

from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows
from dist_train.scores.audit import group_codes
from dist_train.scores.outcomes import Column


def groups_of(faces: FaceSet, names: Sequence[str], rows: Rows) -> dict[str, Column]:
    """Each of these labels' values in `rows`. Too many groups are refused here, before any model runs."""
    groups = {}
    for label in map(faces.label, names):
        column = Column(label.classes, label.codes[rows])
        groups[label.name] = column.in_bands() if label.numeric and not label.has_only_bands else column
    if groups:
        group_codes(groups)
    return groups
