"""What the loader costs the process that trains: how long a sample holds the GIL, and the rate that this allows."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from shards import tar
from shards.common.workers import cores
from tools.benchmark.common import Bench, Rows, encoded, facetrain, isolated, steady_rate

SAMPLES_A_SECOND = 1000  # Of py-spy.
WARM_UP = 4096  # images
RECIPE = {"sampling": "prior", "crop_fraction": 0.875, "augment": "vmer", "device": "cpu"}


def _sizes(folder: Path, loader: str, image_size: int, batch_size: int, workers: int | None = None) -> Iterator[int]:
    from facetrain import FaceLoader

    made = FaceLoader(folder, image_size=image_size, batch_size=batch_size, loader=loader, workers=workers, **RECIPE)
    made.prefetcher.processes.start()
    for batch in made.steps(0, 10**9):
        yield len(batch.rows)


def _gil_microseconds(folder: Path, loader: str, batch_size: int, seconds: float) -> float:
    """py-spy looks at this process from outside, and counts the looks at which some thread holds the GIL.

    One core is left free. Otherwise the time for which a holder waits for a core would count as well.
    """
    sizes = _sizes(folder, loader, 96, batch_size, max(1, cores() - 1))
    for _ in range(WARM_UP // batch_size):
        next(sizes)
    spy = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking", "--format=raw"]
    spy += [f"--rate={SAMPLES_A_SECOND}", f"--duration={round(seconds)}", f"--pid={os.getpid()}"]
    with subprocess.Popen([*spy, f"--output={folder.parent / 'gil.txt'}"], stdout=subprocess.DEVNULL) as watcher:
        rate = steady_rate(sizes, round(seconds), skip=0)
        while watcher.poll() is None:
            next(sizes)
    held = sum(int(line.rpartition(" ")[2]) for line in (folder.parent / "gil.txt").read_text().splitlines())
    return 1e6 * held / (SAMPLES_A_SECOND * round(seconds)) / rate


def _rate_beside_python(folder: Path, batch_size: int, seconds: float) -> float:
    """The other thread never lets go of the GIL by itself, which is the worst that a training thread could do."""

    def spin() -> None:
        while True:
            pass

    sizes = _sizes(folder, "cpu", 14, batch_size)
    next(sizes)
    threading.Thread(target=spin, daemon=True).start()
    return steady_rate(sizes, seconds, skip=WARM_UP // batch_size)


def _rate_alone(folder: Path, batch_size: int, seconds: float) -> float:
    return steady_rate(_sizes(folder, "cpu", 14, batch_size), seconds, skip=WARM_UP // batch_size)


def _thumbnails(bench: Bench) -> Path:
    """Images so small that decoding them costs next to nothing, as if there were cores to spare."""
    out, source, random = bench.work / "thumbnails", bench.work / "thumbnails.tar", np.random.default_rng(0)
    if not (out / "manifest.json").exists():
        with source.open("wb") as file:
            for number in range(40_000):
                image = Image.fromarray(random.integers(0, 256, (16, 16, 3), np.uint8))
                file.write(tar.member(f"train/{number % 4}/{number}.jpg", encoded(image, 50)))
            file.write(bytes(1024))
        facetrain("shards", "build", source, "--format", "folder", "--detector", "none", "--out", out)
    return out


def feeding(bench: Bench) -> Rows:
    yield "Batch of a rank", "GIL, CPU loader, µs", "GIL, DALI, µs", "Thumbnails/s", "Beside busy Python"
    for batch_size in (128, 1024):
        held = [isolated(_gil_microseconds, bench.crops(), name, batch_size, bench.seconds) for name in ("cpu", "dali")]
        rates = [isolated(rate, _thumbnails(bench), batch_size, 4) for rate in (_rate_alone, _rate_beside_python)]
        yield batch_size, *held, *rates
