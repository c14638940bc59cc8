"""The labels by which scores are broken down."""

from collections.abc import Sequence

from dist_train.config.sections import QUALITIES
from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows
from dist_train.data.qualities import Qualities
from dist_train.scores.audit import group_codes
from dist_train.scores.outcomes import Column
from shards.tables import name_key


def is_measured(faces: FaceSet, name: str) -> bool:
    """A label of the data's own comes before a quality of the same name."""
    return name_key(name) in QUALITIES and name_key(name) not in faces.manifest.labels


def groups_of(faces: FaceSet, names: Sequence[str], rows: Rows) -> dict[str, Column]:
    """Each of these labels' or qualities' values in `rows`. Too many groups are refused here, before any model runs."""
    qualities = Qualities(faces, rows)
    groups = {}
    for name in names:
        if is_measured(faces, name):
            groups[name_key(name)] = Column(*qualities.groups(name_key(name)))
            continue
        label = faces.label(name)
        column = Column(label.classes, label.codes[rows])
        groups[label.name] = column.in_bands() if label.numeric and not label.has_only_bands else column
    if groups:
        group_codes(groups)
    return groups
