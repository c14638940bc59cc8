"""The work folder of a build. Crops wait here, in Arrow files, until all are known and can be shuffled."""

import json
import re
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shards.common import files
from shards.copies import sketch
from shards.errors import InputError
from shards.format import FORMAT_VERSION, WORK
from shards.groups import Ints

SCHEMA = pa.schema(
    {
        "ordinal": pa.int64(),  # The input's place in the listing.
        "key": pa.uint64(),
        "source": pa.string(),
        "split": pa.string(),
        "identity": pa.string(),
        "identity_hash": pa.uint64(),  # 0 without an identity.
        "labels": pa.string(),  # JSON
        "stamp": pa.uint64(),  # Of its file, when that was listed.
        "content_hash": pa.uint64(),  # The start of source_hash; null if the file was not read.
        "reason": pa.string(),  # Null unless the input was rejected; the columns below are null if it was.
        "source_hash": pa.string(),
        "face_hash": pa.uint64(),  # The same, mixed with the box if the dataset gave one.
        "box": pa.list_(pa.int32()),
        "face_size": pa.int32(),
        "crop_size": pa.int32(),
        "checksum": pa.uint64(),
        "photo_sketch": pa.binary(sketch.BYTES),  # Zeros if it was rejected.
        "jpeg": pa.binary(),
    }
)
FLUSH_ROWS, FLUSH_SECONDS = 32_768, 20
# Files start small, since a short build waits for its last one, and grow, since every shard opens all of them.
FIRST_BYTES, MOST_BYTES, GROWTH = 16 << 20, 96 << 20, 1.05


def read(path: Path) -> pa.RecordBatch:
    """Memory-mapped: only what is touched is read."""
    try:
        with pa.memory_map(str(path)) as file:
            return pa.ipc.open_file(file).get_batch(0)
    except pa.ArrowInvalid as error:
        raise damaged(path, str(error)) from None


def write(path: Path, table: pa.Table) -> None:
    with files.atomic(path) as temporary, pa.ipc.new_file(str(temporary), table.schema) as writer:
        writer.write_table(table.combine_chunks())


def jpegs_in(batch: pa.RecordBatch, rows: Ints) -> list[bytes]:
    _, offsets, content = batch["jpeg"].buffers()
    bounds, view = np.frombuffer(offsets, np.int32), memoryview(content)
    return [bytes(view[start:end]) for start, end in zip(bounds[rows].tolist(), bounds[rows + 1].tolist(), strict=True)]


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"The work file {path} is damaged ({cause}). Delete its folder, then run the build again.")


class Part:
    """One machine's share of a build. Its files are named for how far through the listing each reaches."""

    def __init__(self, out: Path, number: int, of: int) -> None:
        self.number, self.of = number, of
        self.folder = out / WORK / f"part-{number}-of-{of}"

    @classmethod
    def all_in(cls, out: Path) -> list["Part"]:
        names = (re.fullmatch(r"part-(\d+)-of-(\d+)", path.parent.name) for path in out.glob(f"{WORK}/*/started.json"))
        return sorted((cls(out, int(name[1]), int(name[2])) for name in names if name), key=lambda part: part.number)

    def note(self, name: str) -> dict[str, Any] | None:
        """`started` holds the build's settings; `done` says what the listing held."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            return None
        note = files.read_sealed(path, FORMAT_VERSION)
        if note["format_version"] < FORMAT_VERSION:
            out = self.folder.parents[1]
            raise InputError(f"An earlier release began the build of {out}. Delete that folder, and build it again.")
        return note

    def write_note(self, name: str, content: dict[str, Any]) -> None:
        files.write_sealed(self.folder / f"{name}.json", {"format_version": FORMAT_VERSION, **content})

    def spools(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*.arrow"))

    def marks(self) -> dict[int, str]:
        """For each spool file, how many inputs of the listing it reaches to, and their digest."""
        return {int(count): digest for count, digest in (path.stem.split("-") for path in self.spools())}

    def done(self) -> int:
        """How many inputs of the listing are dealt with."""
        return max(self.marks(), default=0)

    def forget_from(self, ordinal: int) -> None:
        """Drop the work on that input and on all later ones."""
        (self.folder / "done.json").unlink(missing_ok=True)
        for path, count in reversed(list(zip(self.spools(), self.marks(), strict=True))):
            if count > ordinal:
                path.unlink()


class Writer:
    """Gathers the workers' results, in the listing's order, into a part's spool files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._waiting: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0
        self._flushed = time.monotonic()
        self._limit: float = FIRST_BYTES
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[object] = self._thread.submit(int)

    def add(self, batch: pa.RecordBatch, count: int, digest: str) -> None:
        self._waiting.append(batch)
        self._rows, self._bytes = self._rows + len(batch), self._bytes + batch.nbytes
        self._name = f"{count:012}-{digest}.arrow"
        if self._rows >= FLUSH_ROWS or self._bytes >= self._limit or time.monotonic() - self._flushed > FLUSH_SECONDS:
            self._flush()

    def _flush(self) -> None:
        """Write in the background, so that the workers stay fed, but never begin a file before the last is whole."""
        self._writing.result()
        self._limit = min(MOST_BYTES, GROWTH * self._limit)
        waiting, self._waiting, self._rows, self._bytes = self._waiting, [], 0, 0
        if waiting:
            # In this order, each shard takes a few stretches of each file rather than rows from all over it.
            path, order = self.folder / self._name, [(name, "ascending") for name in ("split", "labels", "key")]
            self._writing = self._thread.submit(lambda: write(path, pa.Table.from_batches(waiting).sort_by(order)))
        self._flushed = time.monotonic()

    def close(self) -> None:
        with self._thread:
            self._flush()
        self._writing.result()


def labels_json(labels: dict[str, str]) -> str:
    return json.dumps(labels, separators=(",", ":"))
