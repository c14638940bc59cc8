"""Start-up time, memory and the cost of a step, at VMER's size and ten times that."""

import os
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from shards.common import files
from shards.format import INDEX, WORK, ShardSet
from tools.benchmark.common import Bench, Rows, isolated

SHARES = (0.077, 0.06, 0.799, 0.064)  # VMER's classes
PHOTOS_EACH = 360


def large_set(crops: Path, rows: int, out: Path) -> None:
    """A whole index with rows of its own, whose shards are all links to one real one."""
    small, random = ShardSet(crops), np.random.default_rng(0)
    model, classes = small.manifest.shards[0], small.label(None)[1].classes
    with pq.ParquetFile(crops / INDEX) as file:
        table = file.read_row_group(0)
        group = file.metadata.row_group(0)
        repetitive = [
            group.column(n).path_in_schema for n in range(group.num_columns) if group.column(n).has_dictionary_page
        ]
    (out / WORK).mkdir(parents=True, exist_ok=True)
    (out / "train").mkdir(exist_ok=True)
    shards = []
    with pq.ParquetWriter(out / INDEX, table.schema, use_dictionary=repetitive) as writer:
        for name, share in zip(classes, SHARES, strict=True):
            people = pa.array(random.integers(0, 2**64, int(rows * share) // PHOTOS_EACH, np.uint64))
            names = people.cast(pa.string())
            for _ in range(round(rows * share / model.count)):
                who, digits = (
                    random.integers(len(people), size=model.count),
                    random.bytes(32 * model.count).hex().encode(),
                )
                columns = {
                    "leak_group": people.take(who),
                    "identity": names.take(who),
                    "class": pa.repeat(name, model.count),
                }
                columns["source_hash"] = pa.array(np.frombuffer(digits, "S64"))
                writer.write_table(
                    pa.table({key: columns.get(key, table[key]) for key in table.column_names}).cast(table.schema)
                )
                shards.append(model.model_copy(update={"path": f"train/{len(shards)}.tar", "main_class": name}))
                (out / shards[-1].path).unlink(missing_ok=True)
                os.link(crops / model.path, out / shards[-1].path)
    small.manifest.model_copy(update={"shards": shards, "files": {INDEX: files.sha256(out / INDEX)}}).write(out)


def _private() -> int:
    info = psutil.Process().memory_info()
    return info.rss - info.shared


def _measure(folder: Path, start: int, ranks: int) -> tuple[float, float, float, float]:
    """Seconds to the first batch, peak private MB, images a second, and milliseconds to plan a step."""
    import torch  # noqa: F401

    peak = base = _private()
    from facetrain import FaceLoader

    def watch() -> None:
        nonlocal peak
        while not time.sleep(0.005):
            peak = max(peak, _private())

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    loader = FaceLoader(folder, image_size=96, batch_size=64 * ranks, world_size=ranks, loader="cpu", device="cpu")
    batches = loader.steps(start, start + 1001)
    next(batches)
    first = time.perf_counter()
    rate = sum(len(batch.rows) for batch in batches) / (time.perf_counter() - first)
    planning = time.perf_counter()
    for step in range(start, start + 1000):
        loader.request(step)
    return first - began, (peak - base) / 1e6, rate, time.perf_counter() - planning


def index(bench: Bench) -> Rows:
    yield "Rows", "Ranks", "First batch, s", "Resumed, s", "Peak private MB", "Planning a step, ms", "Images/s"
    for rows in (3_300_000, 33_000_000):
        if not ((folder := bench.work / f"index-{rows}") / "manifest.json").exists() and bench.wants(rows):
            isolated(large_set, bench.crops(), rows, folder)
        for ranks in (1, 512) if bench.wants(rows) else ():
            fresh, resumed = (isolated(_measure, folder, start, ranks) for start in (0, 987_654_321))
            yield (
                rows,
                ranks,
                f"{fresh[0]:.2f}",
                f"{resumed[0]:.2f}",
                max(fresh[1], resumed[1]),
                f"{resumed[3]:.2f}",
                resumed[2],
            )
