"""Reading large tables of labels, and combining shard sets: whole commands, start-up included."""

import os
import shutil
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from shards.format import ShardSet
from tools.benchmark.building import timed
from tools.benchmark.common import FACETRAIN, Bench, Rows, copies, facetrain, read_all
from tools.benchmark.scale import watched

FILE_COUNT = 3_300_000
PHOTOS_OF_A_PERSON = 360
CORRECTIONS = 50


def _name(number: int) -> str:
    person, photo = divmod(number, PHOTOS_OF_A_PERSON)
    return f"train/n{person:06}/{photo:04}_01.jpg"


def _empty_files(folder: Path) -> Path:
    """VGGFace2's layout. Each person's files are links to one, which saves the disk's inodes."""
    if not (folder / _name(FILE_COUNT - 1)).exists():
        shutil.rmtree(folder, ignore_errors=True)
        for start in range(0, FILE_COUNT, PHOTOS_OF_A_PERSON):
            first = folder / _name(start)
            first.parent.mkdir(parents=True)
            first.touch()
            for number in range(start + 1, min(start + PHOTOS_OF_A_PERSON, FILE_COUNT)):
                os.link(first, f"{folder}/{_name(number)}")
    return folder


def _write_table(path: Path, row_count: int, label_count: int) -> Path:
    random = np.random.default_rng(0)
    labels = {f"label{number}": random.choice([-1, 1], row_count) for number in range(label_count)}
    table = pa.table({"file": [_name(number) for number in range(row_count)], **labels})
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    return path


def tables(bench: Bench) -> Rows:
    folder, log = _empty_files(bench.work / "empty-files"), bench.work / "tables.log"

    def measure(command: list[object]) -> tuple[float, float]:
        seconds, peaks = zip(*(watched(command, log) for _ in range(bench.repeats)), strict=True)
        return statistics.median(seconds), max(peaks) / 1e6

    yield "Rows", "Labels", "Seconds", "Peak memory, MB", "pandas, s", "pandas, MB"
    for row_count, label_count in ((FILE_COUNT, 3), (2_000_000, 40)):
        table = _write_table(bench.work / "labels.csv", row_count, label_count)
        flags = ["--format", "csv", "--labels", table, "--out", bench.work / "unbuilt", "--dry-run"]
        ours = measure([*FACETRAIN, "shards", "build", folder, *flags])
        yield row_count, label_count, *ours, *measure([sys.executable, "-m", "tools.peers.tables", folder, table])


def combine(bench: Bench) -> Rows:
    assert bench.data
    work, out = bench.work, bench.work / "combined"

    def built(name: str, photos: str, count: int, margin: float) -> Path:
        source = copies(read_all(bench.data / photos), count, work / f"{name}-photos")
        facetrain("shards", "build", source, "--format", "folder", "--margin", margin, "--out", work / name)
        return work / name

    def seconds(command: Sequence[object]) -> float:
        return statistics.median(timed(command, out)[0] for _ in range(bench.repeats))

    large = built("combine-large", "fairface", 40_000, 0.25)
    alike = built("combine-alike", "vggface2", 20_000, 0.25)
    looser = built("combine-looser", "vggface2", 20_000, 0.5)
    data = ShardSet(large)
    new_class = data.label(None)[1].classes[0]
    sources = data.index(["source"])["source"].to_pylist()[-CORRECTIONS:]
    (work / "fixes.csv").write_text("\n".join(["file,class", *(f"{source},{new_class}" for source in sources)]))

    yield "Job", "Seconds", "Copying the inputs, s", "Ratio"
    jobs = {
        f"{CORRECTIONS} corrections in 40,000": ([large], ["--labels", work / "fixes.csv"]),
        "40,000 and 20,000, framed alike": ([large, alike], []),
        "the same, with the 20,000 cut down": ([large, looser], []),
    }
    for name, (sets, flags) in jobs.items():
        ours = seconds([*FACETRAIN, "shards", "combine", *sets, *flags, "--out", out])
        script = 'mkdir "$0" && cp -r --reflink=never "$@" "$0" && sync'
        copying = seconds(["sh", "-c", script, out, *sets])
        yield name, ours, copying, f"{ours / copying:.1f}×"
