"""Groups that are measured from the images, for a table of predictions whose truth is a shard set."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from dist_train.config.sections import QUALITIES
from dist_train.runtime.process import importing_torch
from shards.labels.annotations import Annotations
from shards.labels.matching import FileIndex
from shards.tables.column import NONE, Column


def add_qualities(truth: Annotations, predicted: FileIndex, wanted: Collection[str]) -> None:
    """Give a shard set's table a label for each `wanted` quality. Only the faces that were predicted are measured."""
    names = [name for name in QUALITIES if name in wanted and name not in truth.labels]
    folder = Path(truth.table.name)
    if not names or not folder.is_dir():
        return
    with importing_torch():
        from dist_train.data.faces import FaceSet
        from dist_train.data.qualities import Qualities

    rows = np.flatnonzero(truth.match(predicted) >= 0).astype(np.int32)
    qualities = Qualities(FaceSet.at(folder), rows)
    for name in names if len(rows) else ():
        groups, codes = qualities.groups(name)
        of_all = np.full(len(truth.table), NONE)
        of_all[rows] = codes
        truth.labels[name] = Column.of(groups).take(of_all)
        truth.table.headings[name] = name
