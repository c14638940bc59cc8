"""From one input to one crop, or to a reason why not. This runs in the worker processes."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shards.build.earlier import NOT_READ, Changed
from shards.build.spool import SCHEMA
from shards.copies import sketch
from shards.faces.face import face_of, read_bytes
from shards.faces.photo import Photo, Pixels, Rejected
from shards.format import identity_hash
from shards.settings import BuildSettings

_BLANK: Pixels = np.zeros((sketch.SIDE, sketch.SIDE), np.uint8)


class Job(NamedTuple):
    """One input."""

    ordinal: int
    source: str
    split: str | None
    identity: str | None
    labels: str
    box: tuple[int, int, int, int] | None
    reason: str | None
    content: str | bytes = b""  # A path, or the file's bytes.
    stamp: int = 0
    expected: int | None = None  # The content hash that it had before. If that is given, it is only checked.

    @property
    def key(self) -> int:
        return xxhash.xxh3_64_intdigest((f"{self.source}\0{self.box}" if self.box else self.source).encode())


class Task(NamedTuple):
    """Some inputs, for one worker."""

    settings: BuildSettings
    jobs: list[Job]
    reached: tuple[int, str]  # The count and digest of the listing up to its last job.
    position: float


def run(task: Task) -> tuple[pa.RecordBatch, tuple[int, str], float]:
    rows, thumbnails = [], []
    for job in task.jobs:
        if job.expected is None:
            row, thumbnail = _row(job, task.settings)
            rows.append(row)
            thumbnails.append(thumbnail)
        else:
            _check(job)
    for row, packed in zip(rows, sketch.sketches_of(thumbnails), strict=True):
        row["photo_sketch"] = packed.tobytes()
    return pa.RecordBatch.from_pylist(rows, SCHEMA), task.reached, task.position


def _check(job: Job) -> None:
    try:
        found = int(hashlib.sha256(read_bytes(job.content)).hexdigest()[:16], 16)
    except Rejected:
        found = NOT_READ
    if found != job.expected:
        raise Changed(job.ordinal, job.source)


def _row(job: Job, settings: BuildSettings) -> tuple[dict[str, Any], Pixels]:
    """Its row of the spool, and its thumbnail."""
    row = {
        "ordinal": job.ordinal,
        "key": job.key,
        "source": job.source,
        "split": job.split,
        "identity": job.identity,
        "identity_hash": identity_hash(job.identity) if job.identity else 0,
        "labels": job.labels,
        "stamp": job.stamp,
        "reason": job.reason,
    }
    if job.reason:
        return row, _BLANK
    try:
        content = read_bytes(job.content)
        digest = hashlib.sha256(content).hexdigest()
        row["content_hash"] = int(digest[:16], 16)
        photo = Photo(content)
        crop = face_of(photo, settings, job.box)
    except Rejected as reason:
        return {**row, "reason": str(reason)}, _BLANK
    row |= {
        "source_hash": digest,
        "face_hash": xxhash.xxh3_64_intdigest(f"{digest}{job.box}".encode()),
        "box": crop.box,
        "face_size": max(crop.box[2:] if crop.box else (photo.width, photo.height)),
        "crop_size": crop.side,
        "checksum": xxhash.xxh3_64_intdigest(crop.jpeg),
        "jpeg": crop.jpeg,
    }
    return row, crop.thumbnail()
