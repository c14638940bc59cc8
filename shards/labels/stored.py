"""A shard set's index, as the table of labels that it is."""

import numpy as np

from shards.format import ShardSet, label_texts
from shards.labels.annotations import Annotations
from shards.tables.column import Column
from shards.tables.table import Table


def annotations_of(data: ShardSet) -> Annotations:
    """Return a row for each face of the set, in the index's order."""
    infos = data.manifest.labels
    index = data.index(["source", "split", "identity", *infos])
    labels = {name: label_texts(index[name]) for name in infos}
    class_lists = {name: info.classes for name, info in infos.items() if not info.numeric}
    lines = np.arange(1, len(index) + 1)
    table = Table(data.name, labels, {name: name for name in labels}, lines, "row", class_lists=class_lists)
    boxes = None
    if data.manifest.settings["detector"] == "boxes":  # Only then may a photo have several faces.
        boxes = data.index(["box"])["box"].combine_chunks().flatten().to_numpy().reshape(-1, 4).copy()
    return Annotations(
        table,
        paths={"source": Column.of(index["source"])},
        labels=labels,
        splits=Column.of(index["split"]),
        identities=Column.of(index["identity"]),
        boxes=boxes,
    )
