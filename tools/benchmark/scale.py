"""The builder at VMER's size, on images that differ as real faces do, with some copies planted among them."""

import re
import shutil
import sys
import tarfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import psutil
import pyarrow.compute as pc
import simplejpeg

from shards import tar
from shards.faces.photo import Pixels
from shards.format import ShardSet
from tools.benchmark.common import FACETRAIN, Bench, Rows, read_all

SIDE = 48
COPY_EVERY = 200  # images
CHANGES = {
    "resized": lambda face: cv2.resize(face, (40, 40), interpolation=cv2.INTER_AREA),
    "brightened": lambda face: cv2.convertScaleAbs(face, alpha=1.2),
    "recropped": lambda face: cv2.resize(face[1:-1, 1:-1], (SIDE, SIDE)),
}


def _faces(data: Path) -> Iterator[Pixels]:
    """Each is four real faces, one towards each corner, faded into each other. Many therefore share a half."""
    decoded = (simplejpeg.decode_jpeg(jpeg) for jpeg in read_all(data / "fairface"))
    real = np.array([cv2.resize(face, (SIDE, SIDE), interpolation=cv2.INTER_AREA) for face in decoded])
    real = np.concatenate([real, real[:, :, ::-1]])
    fade = np.tile(np.clip(np.linspace(-2, 3, SIDE, dtype=np.float32), 0, 1), (SIDE, 1))
    across, down = (1 - fade, fade), (np.ascontiguousarray(1 - fade.T), np.ascontiguousarray(fade.T))
    random = np.random.default_rng(0)
    while True:
        for a, b, c, d in random.integers(len(real), size=(4096, 4)).tolist():
            top, bottom = cv2.blendLinear(real[a], real[b], *across), cv2.blendLinear(real[c], real[d], *across)
            yield cv2.blendLinear(top, bottom, *down)


def _write_stream(data: Path, count: int, path: Path) -> None:
    """In VGGFace2's layout, with 360 photos of each person in a row. A copy's name says what was done to it."""
    people = re.findall(r"n\d{6}", (data / "vmer/finalTrain.xml").read_text())
    each, changes = -(-3_300_000 // len(people)), list(CHANGES.items())
    cv2.setNumThreads(1)
    previous = np.zeros(0, np.uint8)
    with path.open("wb") as file:
        for number, face in enumerate(islice(_faces(data), count)):
            kind, image = "01", face
            if number % COPY_EVERY == 1:
                kind, change = changes[number // COPY_EVERY % len(changes)]
                image = change(previous)
            name = f"train/{people[number // each]}/{number % each:04}_{kind}.jpg"
            file.write(tar.member(name, simplejpeg.encode_jpeg(image, 75, colorsubsampling="420")))
            previous = face
        file.write(bytes(tarfile.RECORDSIZE))


def watched(command: list[object], log: Path) -> tuple[float, int]:
    """Its seconds, and the peak of its processes' resident sizes together."""
    start, peak = time.perf_counter(), 0
    with log.open("w") as output:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=output)
    while process.poll() is None:
        try:
            peak = max(peak, sum(member.memory_info().rss for member in (process, *process.children())))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    if process.returncode:
        sys.exit(log.read_text())
    return time.perf_counter() - start, peak


def _found(folder: Path) -> list[object]:
    """The share of each kind of planted copy that was found, the groups that hold none, and the largest group."""
    table = ShardSet(folder).index(["source", "copy_group"])
    groups, sources = table["copy_group"].to_numpy(), table["source"]
    planted = [pc.match_substring(sources, kind).to_numpy() for kind in CHANGES]
    others = np.setdiff1d(groups[groups != 0], groups[np.any(planted, axis=0)])
    largest = np.unique(groups[groups != 0], return_counts=True)[1].max()
    return [*(f"{(groups[rows] != 0).mean():.1%}" for rows in planted), len(others), int(largest)]


def scale(bench: Bench) -> Rows:
    assert bench.data
    labels = ["--labels", bench.data / "vmer", bench.data / "vggface2/identity_meta.csv"]
    found = [f"Found, {kind}" for kind in CHANGES]
    yield "Images", "Seconds", "Of those, searching", "Peak memory, MB", *found, "Other groups", "Largest group"
    for count in filter(bench.wants, (330_000, 3_300_000)):
        source, out, log = bench.work / f"faces-{count}.tar", bench.work / "built", bench.work / "built.log"
        if not source.exists():
            _write_stream(bench.data, count, source)
        shutil.rmtree(out, ignore_errors=True)
        flags = ["--format", "vmer", *labels, "--detector", "none", "--out", out]
        seconds, peak = watched([*FACETRAIN, "shards", "build", source, *flags], log)
        searching = re.findall(r"for copies took (\d+)", log.read_text())
        yield count, seconds, int(searching[0]), peak / 1e6, *_found(out)
