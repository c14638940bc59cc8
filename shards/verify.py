"""`facetrain shards verify`: read every byte of a shard set, and say where any has changed."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import xxhash

from shards import tar
from shards.common import files
from shards.common.progress import Progress
from shards.common.workers import cores, ordered_map
from shards.errors import InputError
from shards.format import ShardSet

MAX_NAMED = 10  # samples of one shard


def verify(data: ShardSet) -> Iterator[str]:
    """Yield each fault."""
    for name in data.manifest.files:
        try:
            data.check_file(name)
        except InputError as error:
            yield str(error)
    shards = data.manifest.shards
    listed = {data.folder / shard.path for shard in shards}
    for split in data.splits:
        for stray in sorted(set((data.folder / split).glob("*.tar")) - listed):
            yield f"{stray} is not part of the shard set."

    def whole(number: int) -> bool:
        path = data.folder / shards[number].path
        return path.is_file() and files.sha256(path) == shards[number].sha256

    progress = Progress("Checked", "samples")
    with ThreadPoolExecutor(cores()) as pool:
        for number, sound in enumerate(ordered_map(pool, whole, range(len(shards)), 2 * cores())):
            if not sound:
                yield from _locate(data, number)
            progress.advance(shards[number].count, (number + 1) / len(shards))
    progress.close()


def _locate(data: ShardSet, number: int) -> list[str]:
    path = data.folder / data.manifest.shards[number].path
    if not path.is_file():
        return [f"{path} is missing."]
    try:
        rows = data.index(["key", "source", "offset", "size", "record_checksum"], [number]).to_pylist()
    except InputError:
        return [f"{path} has changed."]
    content = path.read_bytes()
    faults = []
    for row in rows:
        start = row["offset"] - tar.BLOCK
        if xxhash.xxh3_64_intdigest(content[start : tar.sample_end(content, start)]) != row["record_checksum"]:
            faults.append(f"{path}: sample {row['key']} ({row['source']}) has changed.")
    if len(faults) > MAX_NAMED:
        faults[MAX_NAMED:] = [f"{path}: so have {len(faults) - MAX_NAMED:,} more samples."]
    return faults or [f"{path} has changed after its last sample, {rows[-1]['key']}."]
