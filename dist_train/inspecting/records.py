"""Naming some rows of a shard set."""

from typing import NamedTuple

import numpy as np

from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows


class Named(NamedTuple):
    """A row of the index, with the names by which a user or `shards combine` finds it."""

    row: int
    key: str
    source: str
    split: str


def names_of(faces: FaceSet, rows: Rows) -> list[Named]:
    """In the order of `rows`, which may be any."""
    ascending = np.unique(rows)
    tables = faces.index.records(["key", "source", "split"], ascending)
    records = (record for table in tables for record in table.to_pylist())
    by_row = {row: Named(row, **record) for row, record in zip(ascending.tolist(), records, strict=True)}
    return [by_row[row] for row in rows.tolist()]
