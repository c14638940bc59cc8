"""Writing one shard, and its rows of the index, from the spool. This runs in the worker processes."""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shards import tar
from shards.build import spool
from shards.common import files
from shards.format import WORK, LabelInfo
from shards.groups import Ints


class Task(NamedTuple):
    out: Path
    path: str
    piece: Path  # Where its rows of the index go. That file's presence says that the shard is whole.
    places: list[tuple[Path, Ints]]
    leak_groups: Ints
    copy_groups: Ints
    labels: dict[str, LabelInfo]
    codes: dict[str, Ints]
    main_label: str


def run(task: Task) -> str:
    """Returns the shard's sha256."""
    if task.piece.exists() and (task.out / task.path).exists():
        return str(spool.read(task.piece).schema.metadata[b"sha256"].decode())
    rows, jpegs = _gather(task.places)
    order = np.argsort(rows["key"].to_numpy())
    rows = rows.take(order)
    names = {
        name: pa.array(label.classes, pa.string()).take(pa.array(codes := task.codes[name][order], mask=codes < 0))
        for name, label in task.labels.items()
    }
    keys = [f"f{key:016x}" for key in rows["key"].to_pylist()]  # The letter keeps spreadsheets from seeing a number.
    records = rows.select(["source", "split", "identity", "box"]).to_pylist()
    labels = pa.table(names).to_pylist()
    mains, checksums = task.codes[task.main_label][order].tolist(), rows["checksum"].to_pylist()

    digest, written = hashlib.sha256(), 0
    offsets, sizes, record_checksums = [], [], []
    (task.out / task.path).parent.mkdir(exist_ok=True)
    with files.atomic(task.out / task.path, task.out / WORK) as temporary, temporary.open("wb", 1 << 20) as file:
        for number, (key, place) in enumerate(zip(keys, order.tolist(), strict=True)):
            holder, jpeg = jpegs[place]
            if xxhash.xxh3_64_intdigest(jpeg) != checksums[number]:
                raise spool.damaged(holder, "a checksum fails")
            sample = (
                tar.member(f"{key}.jpg", jpeg)
                + tar.member(f"{key}.cls", b"%d" % mains[number])
                + tar.member(f"{key}.json", json.dumps({"labels": labels[number], **records[number]}).encode())
            )
            offsets.append(written + tar.BLOCK)
            sizes.append(len(jpeg))
            record_checksums.append(xxhash.xxh3_64_intdigest(sample))
            digest.update(sample)
            written += file.write(sample)
        digest.update(tar.END)
        file.write(tar.END)

    index = {
        "key": keys,
        **{name: rows[name] for name in ("source", "source_hash", "split", "identity")},
        "shard": [task.path] * len(keys),
        "offset": pa.array(offsets, pa.int64()),
        "size": pa.array(sizes, pa.int32()),
        **{name: rows[name] for name in ("checksum", "box", "crop_size")},
        "record_checksum": pa.array(record_checksums, pa.uint64()),
        "leak_group": task.leak_groups[order],
        "copy_group": task.copy_groups[order],
        "photo_sketch": rows["photo_sketch"],
        **names,
    }
    spool.write(task.piece, pa.table(index, metadata={"sha256": digest.hexdigest()}))
    return digest.hexdigest()


def _gather(places: list[tuple[Path, Ints]]) -> tuple[pa.Table, list[tuple[Path, bytes]]]:
    """The rows' small columns, and each JPEG with the file that held it. Only one file is mapped at a time."""
    small, jpegs = [], []
    for path, rows in places:
        batch = spool.read(path)
        small.append(batch.drop_columns("jpeg").take(rows))
        jpegs += [(path, jpeg) for jpeg in spool.jpegs_in(batch, rows)]
    return pa.Table.from_batches(small), jpegs
