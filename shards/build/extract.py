"""From one input to one crop, or to a reason why not. This runs in the worker processes."""

import hashlib
from typing import Any, NamedTuple

import pyarrow as pa
import xxhash

from shards.build.spool import SCHEMA
from shards.face import face_of, read_photo
from shards.format import identity_hash
from shards.photo import Rejected
from shards.settings import BuildSettings


class Job(NamedTuple):
    ordinal: int
    source: str
    split: str | None
    identity: str | None
    labels: str
    box: tuple[int, int, int, int] | None
    reason: str | None
    content: str | bytes  # A path, or the file's bytes.


class Task(NamedTuple):
    settings: BuildSettings
    jobs: list[Job]
    reached: tuple[int, str]  # The count and digest of the listing up to its last job.
    position: float


def run(task: Task) -> tuple[pa.RecordBatch, tuple[int, str], float]:
    rows = [_row(job, task.settings) for job in task.jobs]
    return pa.RecordBatch.from_pylist(rows, SCHEMA), task.reached, task.position


def _row(job: Job, settings: BuildSettings) -> dict[str, Any]:
    name = f"{job.source}\0{job.box}" if job.box else job.source
    row = {
        "ordinal": job.ordinal,
        "key": xxhash.xxh3_64_intdigest(name.encode()),
        "source": job.source,
        "split": job.split,
        "identity": job.identity,
        "identity_hash": identity_hash(job.identity) if job.identity else 0,
        "labels": job.labels,
        "reason": job.reason,
    }
    if job.reason:
        return row
    try:
        photo = read_photo(job.content)
        box, size, jpeg = face_of(photo, settings, job.box)
    except Rejected as reason:
        return {**row, "reason": str(reason)}
    digest = hashlib.sha256(photo.data).hexdigest()
    return {
        **row,
        "source_hash": digest,
        "content_hash": int(digest[:16], 16),
        "face_hash": xxhash.xxh3_64_intdigest(f"{digest}{job.box}".encode()),
        "box": box,
        "face_size": max(box[2:] if box else (photo.width, photo.height)),
        "crop_size": size,
        "checksum": xxhash.xxh3_64_intdigest(jpeg),
        "jpeg": jpeg,
    }
