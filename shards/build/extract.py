"""From one input to one crop, or to a reason why not. This runs in the worker processes."""

import hashlib
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import simplejpeg
import xxhash

from shards import crop
from shards.build.spool import SCHEMA
from shards.crop import Box
from shards.detectors import choose, load_detector
from shards.format import identity_hash
from shards.photo import Photo, Rejected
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
        photo = Photo(_read(job.content))
        box, size, jpeg = extract(photo, settings, job.box)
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


def _read(content: str | bytes) -> bytes:
    if isinstance(content, bytes):
        return content
    try:
        with open(content, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, PermissionError) as error:  # Other errors may pass, so they stop the build instead.
        raise Rejected(f"unreadable file: {error.strerror}") from None


def extract(
    photo: Photo, settings: BuildSettings, box: tuple[int, int, int, int] | None = None
) -> tuple[Box | None, int, bytes]:
    """The face's box, and the side and JPEG of its crop."""
    if settings.detector == "none":
        if photo.width == photo.height <= settings.max_size and photo.is_plain_jpeg():
            return None, photo.width, photo.data
        face, region, tilt = None, crop.square(Box(0, 0, photo.width, photo.height), 0), 0.0
    else:
        face = _find_face(photo, settings, box)
        crop.check_box(face, photo)
        region = crop.square(face, settings.margin)
        tilt = _detector(settings.detector, settings.threshold).tilt(photo, face) if settings.align else 0.0
    pixels = crop.cut(photo, region, settings.max_size, tilt)
    return face, len(pixels), simplejpeg.encode_jpeg(pixels, settings.quality, "RGB", "420")


def _find_face(photo: Photo, settings: BuildSettings, box: tuple[int, int, int, int] | None) -> Box:
    if settings.detector == "boxes":
        if not box:
            raise Rejected("no box")
        return Box(*box)
    # Decode once, at a size that will usually do for the crop too.
    photo.pixels(settings.max_size / max(photo.width, photo.height))
    if not (faces := _detector(settings.detector, settings.threshold)(photo)):
        raise Rejected("no face")
    return choose(faces, settings.face, photo).box


@lru_cache(1)
def _detector(name: str, threshold: float) -> Any:
    return load_detector(name, threshold)
