"""The labels by which scores are broken down."""

from collections.abc import Sequence

from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows
from dist_train.scores.audit import group_codes
from dist_train.scores.outcomes import Column


def groups_of(faces: FaceSet, names: Sequence[str], rows: Rows) -> dict[str, Column]:
    """Each of these labels' values in `rows`. Too many groups are refused here, before any model runs."""
    labels = map(faces.label, names)
    groups = {label.name: Column(label.classes, label.codes[rows]) for label in labels}
    if groups:
        group_codes(groups)
    return groups
