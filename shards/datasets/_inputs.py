"""The records that a reader gives to the builder."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shards import reasons
from shards.groups import Ints
from shards.labels.boxes import NO_BOX
from shards.labels.joining import Faces
from shards.sources import Member, clean_name
from shards.tables.column import Column

LABEL_SEPARATOR = "\x1f"
ROWS_AT_ONCE = 16_384  # So many are turned into Python's objects at a time.
# Inputs with these faults were never meant to be in the set, so no class has lost them.
_OUTSIDE = (reasons.NOT_IN_THIS_COPY, reasons.NOT_IN_SPLIT_LISTS)

Box = tuple[int, int, int, int]


class DatasetInput(NamedTuple):
    """One input of a build. It ends up in the index or in rejected.csv."""

    source: str
    split: str | None
    identity: str | None
    labels: str  # The value of each of the reader's labels, or nothing, with LABEL_SEPARATOR between them.
    box: Box | None
    fault: str | None  # Why it is rejected, if that is known without reading it.
    member: Member | None  # None if its file is missing.


def packed(labels: Mapping[str, str | None], names: Iterable[str]) -> str:
    """Return `DatasetInput.labels` for one face."""
    return LABEL_SEPARATOR.join((labels.get(name) or "").replace(LABEL_SEPARATOR, " ") for name in names)


def packed_rows(labels: Sequence[Column], rows: Ints) -> pa.Array:
    """Return `DatasetInput.labels` for some rows of the labels' columns."""
    cells = [column.only(rows).to_arrow() for column in labels]
    return pc.binary_join_element_wise(*cells, LABEL_SEPARATOR, null_handling="replace")


def inputs_of(faces: Faces, members: Iterator[Member], file_count: int) -> Iterator[DatasetInput]:
    """Pair each face with its file. `members` are all `file_count` files, in the order of their numbers."""
    is_shared = np.append(faces.files[1:] == faces.files[:-1], False)  # Whether the next face is in the same file.
    member = None
    keeps_member = False
    for start in range(0, len(faces.files), ROWS_AT_ONCE):
        rows = np.arange(start, min(start + ROWS_AT_ONCE, len(faces.files)))
        has_file = faces.files[rows] < file_count
        paths = faces.paths.only(rows).where(~has_file).to_list()
        records = _records(faces, rows)
        for is_there, shared, path, record in zip(
            has_file.tolist(), is_shared[rows].tolist(), paths, records, strict=True
        ):
            if not is_there:
                yield DatasetInput(clean_name(path or ""), *record, None)
                continue
            if not keeps_member or member is None:
                member = next(members)
                if shared and not member.fault:  # A stream gives each file only once.
                    member = replace(member, content=member.portable())
            keeps_member = shared
            yield DatasetInput(member.name, *record, member)


def _records(faces: Faces, rows: Ints) -> Iterator[tuple[str | None, str | None, str, Box | None, str | None]]:
    faults = faces.faults.only(rows).to_list()
    labels = packed_rows(list(faces.labels.values()), rows).to_pylist()
    boxes: Iterable[Box | None] = repeat(None)
    if faces.boxes is not None:
        boxes = [None if box[0] == NO_BOX else tuple(box) for box in faces.boxes[rows].tolist()]
    labels = ["" if fault in _OUTSIDE else text for text, fault in zip(labels, faults, strict=True)]
    splits, identities = (column.only(rows).to_list() for column in (faces.splits, faces.identities))
    return zip(splits, identities, labels, boxes, faults, strict=False)
