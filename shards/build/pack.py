"""Writing one shard, and its rows of the index, from the spool. This runs in the worker processes."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shards import tar
from shards.build import spool
from shards.common import files
from shards.format import WORK
from shards.groups import Ints


class PackTask(NamedTuple):
    """All that a worker needs to write one shard. Its arrays follow the order of `locations`."""

    out: Path
    shard_path: str  # Relative to `out`.
    index_piece: Path  # Where its rows of the index go. That file's presence says that the shard is whole.
    locations: list[tuple[Path, Ints]]  # Spool files, each with the positions of the shard's samples in it.
    leak_groups: Ints
    copy_groups: Ints
    labels: pa.Table  # As the index has them.
    main_class_codes: Ints


@dataclass
class _Samples:
    """A shard's samples, in the order in which they are written."""

    keys: list[str]
    rows: pa.Table  # Their columns in the spool, except `jpeg`.
    jpegs: list[tuple[Path, bytes]]  # Each with the spool file that held it.
    labels: pa.Table
    main_class_codes: list[int]
    leak_groups: Ints
    copy_groups: Ints


@dataclass
class _WrittenTar:
    """What the index and the manifest record about a shard's bytes."""

    sha256: str
    jpeg_offsets: list[int]
    record_checksums: list[int]  # Of each sample's three members.


def run(task: PackTask) -> str:
    """Write the shard unless an earlier run has, and return its sha256."""
    path = task.out / task.shard_path
    if task.index_piece.exists() and path.exists():
        return str(spool.read(task.index_piece).schema.metadata[b"sha256"].decode())
    samples = _read_samples(task)
    written = _write_tar(path, _tar_records(samples), scratch=task.out / WORK)
    spool.write(task.index_piece, _index_rows(task.shard_path, samples, written))
    return written.sha256


def _read_samples(task: PackTask) -> _Samples:
    """Read the shard's samples from the spool, and put them in the order of their keys."""
    batches = []
    jpegs = []
    for path, positions in task.locations:  # Only one file is mapped at a time.
        batch = spool.read(path)
        batches.append(batch.drop_columns(["jpeg", "shard"]).take(positions))
        jpegs += [(path, jpeg) for jpeg in spool.jpegs_in(batch, positions)]
    rows = pa.Table.from_batches(batches)
    order = np.argsort(rows["key"].to_numpy())
    rows = rows.take(order)
    return _Samples(
        keys=[f"f{key:016x}" for key in rows["key"].to_pylist()],  # The letter keeps spreadsheets from seeing a number.
        rows=rows,
        jpegs=[jpegs[index] for index in order.tolist()],
        labels=task.labels.take(order),
        main_class_codes=task.main_class_codes[order].tolist(),
        leak_groups=task.leak_groups[order],
        copy_groups=task.copy_groups[order],
    )


def _tar_records(samples: _Samples) -> Iterator[bytes]:
    """Yield each sample's three tar members, once its JPEG has passed its checksum."""
    checksums = samples.rows["checksum"].to_pylist()
    labels = samples.labels.to_pylist()
    metadata = samples.rows.select(["source", "split", "identity", "box"]).to_pylist()
    for index, key in enumerate(samples.keys):
        spool_file, jpeg = samples.jpegs[index]
        if xxhash.xxh3_64_intdigest(jpeg) != checksums[index]:
            raise spool.damaged(spool_file, "a checksum fails")
        yield (
            tar.member(f"{key}.jpg", jpeg)
            + tar.member(f"{key}.cls", b"%d" % samples.main_class_codes[index])
            + tar.member(f"{key}.json", json.dumps({"labels": labels[index], **metadata[index]}).encode())
        )


def _write_tar(path: Path, records: Iterable[bytes], scratch: Path) -> _WrittenTar:
    digest = hashlib.sha256()
    jpeg_offsets = []
    record_checksums = []
    bytes_written = 0
    path.parent.mkdir(exist_ok=True)
    with files.atomic(path, scratch) as temporary, temporary.open("wb", buffering=1 << 20) as file:
        for record in records:
            jpeg_offsets.append(bytes_written + tar.BLOCK)  # The JPEG follows the record's first header.
            record_checksums.append(xxhash.xxh3_64_intdigest(record))
            digest.update(record)
            bytes_written += file.write(record)
        digest.update(tar.END)
        file.write(tar.END)
    return _WrittenTar(digest.hexdigest(), jpeg_offsets, record_checksums)


def _index_rows(shard_path: str, samples: _Samples, written: _WrittenTar) -> pa.Table:
    rows = samples.rows
    columns = {
        "key": samples.keys,
        "source": rows["source"],
        "source_hash": rows["source_hash"],
        "split": rows["split"],
        "identity": rows["identity"],
        "shard": [shard_path] * len(rows),
        "offset": pa.array(written.jpeg_offsets, pa.int64()),
        "size": rows["size"],
        "checksum": rows["checksum"],
        "box": rows["box"],
        "crop_size": rows["crop_size"],
        "record_checksum": pa.array(written.record_checksums, pa.uint64()),
        "leak_group": samples.leak_groups,
        "copy_group": samples.copy_groups,
        "photo_sketch": rows["photo_sketch"],
        **dict(zip(samples.labels.column_names, samples.labels.columns, strict=True)),
    }
    return pa.table(columns, metadata={"sha256": written.sha256})
