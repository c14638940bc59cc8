"""`facetrain shards verify`: read every byte of a shard set, and say where any has changed."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import xxhash

from shards import tar
from shards.common import files
from shards.common.progress import Progress
from shards.common.workers import cores, ordered_map
from shards.errors import InputError
from shards.format import Shard, ShardSet

MAX_NAMED = 10  # samples of one shard


def verify(data: ShardSet) -> Iterator[str]:
    """Yield a message for each fault in the shard set."""
    for name in data.manifest.files:
        try:
            data.check_file(name)
        except InputError as error:
            yield str(error)
    yield from _stray_shards(data)
    yield from _damaged_shards(data)


def _stray_shards(data: ShardSet) -> Iterator[str]:
    listed = {data.folder / shard.path for shard in data.manifest.shards}
    for split in data.splits:
        for stray in sorted(set((data.folder / split).glob("*.tar")) - listed):
            yield f"{stray} is not part of the shard set."


def _damaged_shards(data: ShardSet) -> Iterator[str]:
    def is_intact(shard: Shard) -> bool:
        path = data.folder / shard.path
        return path.is_file() and files.sha256(path) == shard.sha256

    shards = data.manifest.shards
    progress = Progress("Checked", "samples")
    with ThreadPoolExecutor(cores()) as pool:
        for number, intact in enumerate(ordered_map(pool, is_intact, shards, 2 * cores())):
            if not intact:
                yield from _locate_damage(data, number)
            progress.advance(shards[number].count, (number + 1) / len(shards))
    progress.close()


def _locate_damage(data: ShardSet, number: int) -> list[str]:
    """Name the samples that have changed, in a shard that does not have its checksum."""
    path = data.folder / data.manifest.shards[number].path
    if not path.is_file():
        return [f"{path} is missing."]
    try:
        rows = data.index(["key", "source", "offset", "size", "record_checksum"], [number]).to_pylist()
    except InputError:  # The index is damaged too.
        return [f"{path} has changed."]
    content = path.read_bytes()
    faults = []
    for row in rows:
        start = row["offset"] - tar.BLOCK
        record = content[start : tar.sample_end(content, start)]
        if xxhash.xxh3_64_intdigest(record) != row["record_checksum"]:
            faults.append(f"{path}: sample {row['key']} ({row['source']}) has changed.")
    if not faults:
        return [f"{path} has changed after its last sample, {rows[-1]['key']}."]
    if len(faults) > MAX_NAMED:
        return [*faults[:MAX_NAMED], f"{path}: so have {len(faults) - MAX_NAMED:,} more samples."]
    return faults
