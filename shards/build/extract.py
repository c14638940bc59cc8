"""From one input to one crop, or to a reason why not. This runs in the worker processes."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shards.build.changes import NOT_READ, SourcesChanged
from shards.build.records import ListingMark
from shards.build.spool import SCHEMA
from shards.copies import sketch
from shards.faces.face import face_of, read_bytes
from shards.faces.photo import Photo, Pixels, Rejected
from shards.format import identity_hash
from shards.settings import BuildSettings

_BLANK_THUMBNAIL: Pixels = np.zeros((sketch.SIDE, sketch.SIDE), np.uint8)


class ListedInput(NamedTuple):
    """One input of a build, in the form in which it is sent to a worker."""

    ordinal: int  # Its position in the listing.
    source: str
    split: str | None
    identity: str | None
    labels: str  # As `DatasetInput` has them.
    box: tuple[int, int, int, int] | None
    reason: str | None  # Why it is rejected, if that is known without reading it.
    content: str | bytes = b""  # A path, or the file's bytes.
    stamp: int = 0
    expected_hash: int | None = None  # The content hash that it had before. If that is given, it is only checked.

    @property
    def key(self) -> int:
        """The sample's key, which is a hash of its name and of its box, if it has one."""
        name = f"{self.source}\0{self.box}" if self.box else self.source
        return xxhash.xxh3_64_intdigest(name.encode())


class ExtractTask(NamedTuple):
    """The inputs that one worker gets at a time."""

    settings: BuildSettings
    inputs: list[ListedInput]
    mark: ListingMark  # How far the listing had got when the task was made.
    fraction_done: float  # Roughly how much of the sources lies before its last input.


class ExtractResult(NamedTuple):
    """The spool's rows for an `ExtractTask`, with the task's own `mark` and `fraction_done`."""

    rows: pa.RecordBatch
    mark: ListingMark
    fraction_done: float


def run(task: ExtractTask) -> ExtractResult:
    """Crop the task's inputs. One with an `expected_hash` gives no row, and raises `SourcesChanged` if it differs."""
    rows = []
    thumbnails = []
    for listed in task.inputs:
        if listed.expected_hash is None:
            row, thumbnail = _extract(listed, task.settings)
            rows.append(row)
            thumbnails.append(thumbnail)
        else:
            _require_unchanged(listed)
    for row, photo_sketch in zip(rows, sketch.sketches_of(thumbnails), strict=True):
        row["photo_sketch"] = photo_sketch.tobytes()
    return ExtractResult(pa.RecordBatch.from_pylist(rows, SCHEMA), task.mark, task.fraction_done)


def _hashes(content: bytes) -> tuple[str, int]:
    """Return a file's source hash, which is its sha256, and its content hash, which is the first 64 bits of that."""
    source_hash = hashlib.sha256(content).hexdigest()
    return source_hash, int(source_hash[:16], 16)


def _require_unchanged(listed: ListedInput) -> None:
    try:
        _, content_hash = _hashes(read_bytes(listed.content))
    except Rejected:
        content_hash = NOT_READ
    if content_hash != listed.expected_hash:
        raise SourcesChanged(ordinal=listed.ordinal, source=listed.source)


def _extract(listed: ListedInput, settings: BuildSettings) -> tuple[dict[str, Any], Pixels]:
    """Return an input's row of the spool, and the thumbnail from which its sketch is made."""
    row = {
        "ordinal": listed.ordinal,
        "key": listed.key,
        "source": listed.source,
        "split": listed.split,
        "identity": listed.identity,
        "identity_hash": identity_hash(listed.identity) if listed.identity else 0,
        "labels": listed.labels,
        "stamp": listed.stamp,
        "reason": listed.reason,
    }
    if listed.reason:
        return row, _BLANK_THUMBNAIL
    try:
        content = read_bytes(listed.content)
        source_hash, content_hash = _hashes(content)
        row["content_hash"] = content_hash
        photo = Photo(content)
        crop = face_of(photo, settings, listed.box)
    except Rejected as reason:
        row["reason"] = str(reason)
        return row, _BLANK_THUMBNAIL
    row |= {
        "source_hash": source_hash,
        "face_hash": xxhash.xxh3_64_intdigest(f"{source_hash}{listed.box}".encode()),
        "box": crop.box,
        "face_size": max(crop.box.w, crop.box.h) if crop.box else max(photo.width, photo.height),
        "crop_size": crop.side,
        "checksum": xxhash.xxh3_64_intdigest(crop.jpeg),
        "size": len(crop.jpeg),
        "jpeg": crop.jpeg,
    }
    return row, crop.thumbnail()
