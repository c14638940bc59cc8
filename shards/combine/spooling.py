"""Putting the new set's rows into a build's spool.

A crop that stays as it is is not copied: its row says where it lies, and the packer reads it from there.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shards.build import spool
from shards.build.records import ListingMark
from shards.combine.framing import Cut, FramingPlan
from shards.combine.rows import SetRows
from shards.copies import sketch
from shards.datasets import packed_rows
from shards.faces import crop, face
from shards.faces.photo import Photo, decode_grey
from shards.format import ShardSet, identity_hash
from shards.groups import equal_pairs, joined
from shards.settings import BuildSettings

CUT_AT_ONCE = 1_024  # crops
REJECTED_AT_ONCE = 65_536
_COPIED_COLUMNS = ["source_hash", "offset", "size", "checksum", "box", "crop_size"]  # From the index, as they are.


class SpoolTask(NamedTuple):
    """The rows of one spool file, and what is still to be done to their crops."""

    path: Path
    rows: pa.Table  # With the columns of `spool.SCHEMA`.
    cut: Cut | None
    needs_sketches: bool
    settings: BuildSettings


class Spooler:
    """Deals the rows out as tasks: one for each shard, or several if its crops are to be cut."""

    def __init__(self, rows: SetRows, sets: Sequence[ShardSet], plan: FramingPlan, folder: Path, job: str) -> None:
        """The spool files go into `folder`, under names that hold the digest `job`."""
        self._rows = rows
        self._sets = sets
        self._plan = plan
        self._folder = folder
        self._job = job
        self._identity_hashes = rows.identities.spread(
            np.array([*map(identity_hash, rows.identities.names)], np.uint64), 0
        )
        # A photo's faces differ in their keys. Faces that their own set knew for copies stay in one group.
        has_boxes = np.array([data.manifest.settings["detector"] == "boxes" for data in sets])[rows.set_numbers]
        face_hashes = rows.content_hashes ^ np.where(has_boxes, rows.keys, np.uint64(0))
        self._face_hashes = joined(face_hashes, *equal_pairs(rows.copy_groups, but=0))

    def tasks(self) -> Iterator[SpoolTask]:
        start = 0
        for data, cut in zip(self._sets, self._plan.cuts, strict=True):
            for number, shard in enumerate(data.manifest.shards):
                stored = self._stored_columns(data, number)
                step = CUT_AT_ONCE if cut else shard.count
                for first in range(0, shard.count, step):
                    piece = stored.slice(first, step)
                    yield self._task(start, piece, cut, needs_sketches=not data.knows_copies)
                    start += len(piece)
        for first in range(start, len(self._rows), REJECTED_AT_ONCE):
            count = min(REJECTED_AT_ONCE, len(self._rows) - first)
            yield self._task(first, pa.table({"jpeg": pa.nulls(count)}), None, needs_sketches=False)

    def _stored_columns(self, data: ShardSet, shard: int) -> pa.Table:
        table = data.index([*_COPIED_COLUMNS, *(["photo_sketch"] if data.knows_copies else [])], [shard])
        path = os.path.abspath(data.folder / data.manifest.shards[shard].path)
        boxes = table["box"].to_pylist()
        sizes = [max(box[2:]) if box else side for box, side in zip(boxes, table["crop_size"].to_pylist(), strict=True)]
        return table.append_column("shard", pa.repeat(path, len(table))).append_column("face_size", pa.array(sizes))

    def _task(self, start: int, stored: pa.Table, cut: Cut | None, *, needs_sketches: bool) -> SpoolTask:
        rows = self._rows
        numbers = np.arange(start, start + len(stored))
        columns: dict[str, Any] = {name: pa.nulls(len(stored)) for name in spool.SCHEMA.names}
        columns |= {
            "ordinal": numbers,
            "key": rows.keys[numbers],
            "source": rows.sources.only(numbers).to_arrow(),
            "split": rows.splits.only(numbers).to_arrow(),
            "identity": rows.identities.only(numbers).to_arrow(),
            "identity_hash": self._identity_hashes[numbers],
            "labels": packed_rows(list(rows.labels.values()), numbers),
            "content_hash": rows.content_hashes[numbers],
            "reason": rows.reasons.only(numbers).to_arrow(),
            "face_hash": self._face_hashes[numbers],
            "photo_sketch": pa.repeat(bytes(sketch.BYTES), len(stored)),
            **dict(zip(stored.column_names, stored.columns, strict=True)),
        }
        path = self._folder / spool.file_name(ListingMark(start + len(stored), self._job))
        return SpoolTask(path, pa.table(columns).cast(spool.SCHEMA), cut, needs_sketches, self._plan.settings)


def run(task: SpoolTask) -> int:
    """Write the spool file, and return its number of rows. This runs in the worker processes."""
    rows = task.rows
    if task.cut and task.path.exists():  # Only a file with crops in it is worth keeping from an earlier try.
        return len(rows)
    if task.cut or task.needs_sketches:
        rows = _with_new_crops(rows, task.cut, task.settings)
    spool.write(task.path, rows)
    return len(rows)


def _with_new_crops(rows: pa.Table, cut: Cut | None, settings: BuildSettings) -> pa.Table:
    batch = rows.combine_chunks().to_batches()[0]
    crops = []
    thumbnails = []
    for jpeg in spool.jpegs_in(batch, np.arange(len(batch))):
        photo = Photo(jpeg)
        if cut:
            face_crop = face.encoded(None, crop.cut(photo, cut.box(photo.width), photo.width), settings)
            crops.append((face_crop.jpeg, face_crop.side))
            thumbnails.append(face_crop.thumbnail())
        else:
            thumbnails.append(sketch.thumbnail_of_jpeg(jpeg, decode_grey(jpeg, sketch.LEAST_SIDE)))

    columns: dict[str, Any] = {
        "photo_sketch": [photo_sketch.tobytes() for photo_sketch in sketch.sketches_of(thumbnails)]
    }
    if cut:
        columns |= {
            "jpeg": [jpeg for jpeg, _ in crops],
            "size": [len(jpeg) for jpeg, _ in crops],
            "checksum": [xxhash.xxh3_64_intdigest(jpeg) for jpeg, _ in crops],
            "crop_size": [side for _, side in crops],
            "shard": [None] * len(crops),
        }
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns, spool.SCHEMA)
