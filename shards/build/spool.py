"""The work folder of a build. Crops wait here, in Arrow files, until all are known and can be shuffled."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from pydantic import BaseModel

from shards.build.records import DoneRecord, ListingMark, StartRecord
from shards.common import files
from shards.copies import sketch
from shards.errors import InputError
from shards.format import FORMAT_VERSION, WORK
from shards.groups import Ints

SCHEMA = pa.schema(
    {
        "ordinal": pa.int64(),  # The input's position in the listing.
        "key": pa.uint64(),
        "source": pa.string(),
        "split": pa.string(),
        "identity": pa.string(),
        "identity_hash": pa.uint64(),  # 0 without an identity.
        "labels": pa.string(),  # As `DatasetInput` has them, in the order of the start record's.
        "stamp": pa.uint64(),  # The `Member.stamp` that its file had when it was listed.
        "content_hash": pa.uint64(),  # The start of source_hash; null if the file was not read.
        "reason": pa.string(),  # Null unless the input was rejected; the columns below are null if it was.
        "source_hash": pa.string(),
        "face_hash": pa.uint64(),  # A hash of source_hash and of the box, if the dataset gave one.
        "box": pa.list_(pa.int32()),
        "face_size": pa.int32(),
        "crop_size": pa.int32(),
        "checksum": pa.uint64(),
        "photo_sketch": pa.binary(sketch.BYTES),  # Zeros if it was rejected.
        "size": pa.int32(),  # Of the JPEG, which is in the next column or else at `offset` in another set's `shard`.
        "jpeg": pa.binary(),
        "shard": pa.string(),  # The same throughout a spool file.
        "offset": pa.int64(),
    }
)


def read(path: Path) -> pa.RecordBatch:
    """Open a work file. It is memory-mapped, so only what is touched is read."""
    try:
        with pa.memory_map(str(path)) as file:
            return pa.ipc.open_file(file).get_batch(0)
    except pa.ArrowInvalid as error:
        raise damaged(path, str(error)) from None


def write(path: Path, table: pa.Table) -> None:
    """Write a work file atomically, as the single record batch that `read` expects."""
    with files.atomic(path) as temporary, pa.ipc.new_file(str(temporary), table.schema) as writer:
        writer.write_table(table.combine_chunks())


def jpegs_in(batch: pa.RecordBatch, rows: Ints) -> list[bytes]:
    """Copy the JPEGs of some rows out of a spool file, without touching the others."""
    if shard := batch["shard"][0].as_py():
        return _jpegs_in_shard(Path(shard), batch.select(["offset", "size", "checksum"]).take(rows))
    _, offset_buffer, content_buffer = batch["jpeg"].buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)
    content = memoryview(content_buffer)
    starts = offsets[rows].tolist()
    ends = offsets[rows + 1].tolist()
    return [bytes(content[start:end]) for start, end in zip(starts, ends, strict=True)]


def _jpegs_in_shard(shard: Path, places: pa.RecordBatch) -> list[bytes]:
    jpegs = files.read_at(shard, places["offset"].to_pylist(), places["size"].to_pylist())
    if list(map(xxhash.xxh3_64_intdigest, jpegs)) != places["checksum"].to_pylist():
        raise InputError(f"{shard} is damaged. Restore it; `facetrain shards verify` names the samples.")
    return jpegs


def damaged(path: Path, cause: str) -> InputError:
    """Return the error for a work file that cannot be trusted."""
    return InputError(f"The work file {path} is damaged ({cause}). Delete its folder, then run the build again.")


def file_name(mark: ListingMark) -> str:
    """Name a spool file for how far through the listing it reaches. Such names sort in the listing's order."""
    return f"{mark.count:012}-{mark.digest}.arrow"


def _mark_of(path: Path) -> ListingMark:
    count, digest = path.stem.split("-")
    return ListingMark(int(count), digest)


class Part:
    """One machine's share of a build, with the folder that holds its spool files and its two records."""

    def __init__(self, out: Path, number: int, of: int) -> None:
        """`out` is the shard set's folder. This is part `number`, counted from 0, out of `of` parts."""
        self.out = out
        self.number = number
        self.of = of
        self.folder = out / WORK / f"part-{number}-of-{of}"

    @classmethod
    def all_in(cls, out: Path) -> list["Part"]:
        """Return the parts that have been started in `out`, in the order of their numbers."""
        parts = []
        for path in out.glob(f"{WORK}/*/started.json"):
            if match := re.fullmatch(r"part-(\d+)-of-(\d+)", path.parent.name):
                parts.append(cls(out, number=int(match[1]), of=int(match[2])))
        return sorted(parts, key=lambda part: part.number)

    def _read_record(self, name: str) -> dict[str, Any] | None:
        """Return the plain JSON of the record `started` or `done`, or None if it has not been written."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            return None
        content = files.read_sealed(path, FORMAT_VERSION)
        if content["format_version"] < FORMAT_VERSION:
            raise InputError(
                f"An earlier release began the build of {self.out}. Delete that folder, and build it again."
            )
        return content

    def start_record(self) -> StartRecord:
        """Return what the part was started with. Every part that `all_in` finds has this record."""
        return StartRecord.model_validate(self._read_record("started"))

    def done_record(self) -> DoneRecord | None:
        """Return what the part's listing held, or None if the part is unfinished."""
        content = self._read_record("done")
        return DoneRecord.model_validate(content) if content else None

    def write_start_record(self, record: StartRecord) -> None:
        self._write_record("started", record)

    def write_done_record(self, record: DoneRecord) -> None:
        self._write_record("done", record)

    def _write_record(self, name: str, record: BaseModel) -> None:
        files.write_sealed(self.folder / f"{name}.json", {"format_version": FORMAT_VERSION, **record.model_dump()})

    def spool_files(self) -> list[Path]:
        """Return the part's spool files, in the listing's order."""
        return sorted(self.folder.glob("[0-9]*.arrow"))

    def marks(self) -> list[ListingMark]:
        """Return the point in the listing that each spool file reaches."""
        return [_mark_of(path) for path in self.spool_files()]

    def inputs_done(self) -> int:
        """Return how many inputs of the listing are dealt with, counting those that belong to other parts."""
        return max((mark.count for mark in self.marks()), default=0)

    def forget_from(self, ordinal: int) -> None:
        """Drop the work on the input at `ordinal` and on all later ones."""
        (self.folder / "done.json").unlink(missing_ok=True)
        for path in reversed(self.spool_files()):
            if _mark_of(path).count > ordinal:
                path.unlink()


def has_packed_shards(out: Path) -> bool:
    """Tell whether a merge has got as far as writing a shard."""
    return any(out.glob("*/*.tar"))
