"""facetrain beside its peers, on the same data and cores. Prints the tables of docs/performance.md.

python -m tools.benchmark loader|builder|packer|scale --data ../shared/data --work /tmp/benchmark
"""

import argparse
import importlib.metadata
import io
import itertools
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import psutil
from PIL import Image

from shards import tar
from shards.workers import cores

FACETRAIN = [sys.executable, "-m", "dist_train"]


def distinct(jpeg: bytes, number: int) -> bytes:
    """The same pixels in a file that is like no other: the number goes into JFIF's unused density field."""
    return (
        jpeg[:14] + (number | 0x8000_8000).to_bytes(4) + jpeg[18:] if jpeg[6:10] == b"JFIF" else jpeg + b"%d" % number
    )


def copies(originals: Sequence[bytes], count: int, folder: Path) -> Path:
    if not folder.exists():
        for number, jpeg in zip(range(count), itertools.cycle(originals)):
            (folder / str(number % 4)).mkdir(parents=True, exist_ok=True)
            (folder / str(number % 4) / f"{number}.jpg").write_bytes(distinct(jpeg, number // len(originals)))
    return folder


def read_all(folder: Path) -> list[bytes]:
    return [path.read_bytes() for path in sorted(folder.rglob("*.jpg"))]


def encoded(image: Image.Image, quality: int) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def large_photos(faces: Sequence[bytes]) -> list[bytes]:
    """12-megapixel scenes with grain, each with one person whose face is 80 to 700 px high."""
    grain = Image.merge("RGB", [Image.effect_noise((1000, 750), 20).resize((4000, 3000))] * 3)
    photos = []
    for number, jpeg in enumerate(faces[::40]):
        scene, height = grain.copy(), (150, 400, 1300)[number % 3]
        person = Image.open(io.BytesIO(jpeg))
        scene.paste(person.resize((person.width * height // person.height, height)), (300 + 100 * number, 900))
        photos.append(encoded(scene, 90))
    return photos


def timed(command: Sequence[object], out: Path) -> tuple[float, str]:
    """The seconds of a whole command, start-up included, and the number of faces that it reports."""
    shutil.rmtree(out, ignore_errors=True)
    os.sync()
    start = time.perf_counter()
    said = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout
    faces = re.search(r"([\d,]+) faces", said)
    return time.perf_counter() - start, faces[1].replace(",", "") if faces else ""


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:,.0f}" if isinstance(cell, float | int) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def builder(data: Path, work: Path, repeats: int, only: str = "yunet") -> None:
    loose, out = read_all(data / "vggface2"), work / "built"
    inputs = {
        "VGGFace2, 632": copies(loose, 632, work / "loose-small"),
        "VGGFace2, 20,000": copies(loose, 20_000, work / "loose"),
        "FairFace, 30,000": copies(read_all(data / "fairface"), 30_000, work / "tight"),
        "12 MP photos, 32": work / "large"
        if (work / "large").exists()
        else copies(large_photos(loose), 32, work / "large"),
    }
    cases = [
        ("VGGFace2, 632", "yunet", ["ssd", "yunet"]),
        ("VGGFace2, 20,000", "yunet", ["ssd", "yunet"]),
        ("12 MP photos, 32", "yunet", ["ssd", "yunet"]),
        ("VGGFace2, 20,000", "none", ["none", "litdata"]),
        ("FairFace, 30,000", "none", ["none", "litdata"]),
    ]

    def rate(command: Callable[[Path], list[object]], source: Path) -> tuple[float, str]:
        count, runs = len(list(source.glob("*/*.jpg"))), [timed(command(source), out) for _ in range(repeats)]
        return count / statistics.median(seconds for seconds, _ in runs), f"{int(runs[0][1] or count) / count:.1%}"

    row("Input", "Detector", "Images/s", "Found", "Peer", "Images/s", "Found", "Ratio")
    for name, detector, peers in (case for case in cases if case[1] == only):
        flags = ["--format", "folder", "--detector", detector, "--out", out]
        ours, found = rate(lambda source, flags=flags: [*FACETRAIN, "shards", "build", source, *flags], inputs[name])
        for peer in peers:
            # The SSD would need five minutes for the 20,000, so it gets the first 1,896 of them.
            source = (
                copies(loose, 1896, work / "loose-ssd") if (peer, name) == ("ssd", "VGGFace2, 20,000") else inputs[name]
            )
            theirs, kept = rate(
                lambda source, peer=peer: [sys.executable, "-m", "tools.peers.build", peer, source, out], source
            )
            row(name, detector, f"{ours:,.1f}", found, peer, f"{theirs:,.1f}", kept, f"{ours / theirs:.1f}×")


def loader(data: Path, work: Path, repeats: int) -> None:
    from dist_train import FaceLoader
    from tools.peers.load import webdataset_loader

    def rate(batches: Iterable[Sequence[object]]) -> float:
        """Over three seconds, once the first twenty batches have filled the queues."""
        stream, count = iter(batches), 0
        for _ in range(20):
            next(stream)
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < 3:
            count += len(next(stream)[0])
        return count / elapsed

    sets = {"VGGFace2": ("vggface2", 20_000, "loose", "yunet"), "FairFace": ("fairface", 30_000, "tight", "none")}
    row("Crops", "Size", "CPU loader", "WebDataset + torchvision", "Ratio", "Our DALI graph on the CPU")
    for name, (folder, count, copy, detector) in sets.items():
        source, built = copies(read_all(data / folder), count, work / copy), work / f"{copy}-shards"
        command = [*FACETRAIN, "shards", "build", source, "--format", "folder", "--detector", detector, "--out", built]
        subprocess.run(command, check=True, capture_output=True)
        tars = [str(path) for path in built.glob("*/*.tar")]
        for size in (96, 224):
            cpu, dali = (FaceLoader(built, image_size=size, loader=kind, device="cpu") for kind in ("cpu", "dali"))
            peer = webdataset_loader(tars, size, 64, cores())
            rounds = [(rate(cpu.steps(0, 10**9)), rate(peer), rate(dali.steps(0, 10**9))) for _ in range(repeats)]
            ours, theirs, graph = map(statistics.median, zip(*rounds, strict=True))
            row(name, size, ours, theirs, f"{ours / theirs:.1f}×", graph)


def scale(data: Path, work: Path, repeats: int) -> None:
    """Builds from a tar stream in VGGFace2's layout, 360 photos of each person in a row, with its real labels."""
    small = [encoded(Image.open(io.BytesIO(jpeg)).resize((48, 48)), 60) for jpeg in read_all(data / "vggface2")]
    people = re.findall(r"n\d{6}", (data / "vmer/finalTrain.xml").read_text())
    labels = ["--labels", data / "vmer", data / "vggface2/identity_meta.csv"]
    row("Images", "Seconds", "Images/s", "Peak memory of all processes, MB")
    for count in (330_000, 3_300_000):
        source, out, each = work / f"stream-{count}.tar", work / "built", -(-3_300_000 // len(people))
        if not source.exists():
            with source.open("wb") as file:
                for number in range(count):
                    jpeg = distinct(small[number % len(small)], number // len(small))
                    file.write(tar.member(f"train/{people[number // each]}/{number % each:04}_01.jpg", jpeg))
                file.write(bytes(tarfile.RECORDSIZE))
        shutil.rmtree(out, ignore_errors=True)
        command = [
            *FACETRAIN,
            "shards",
            "build",
            source,
            "--format",
            "vmer",
            *labels,
            "--detector",
            "none",
            "--out",
            out,
        ]
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=sys.stderr)
        while process.poll() is None:
            try:
                peak = max(peak, sum(member.memory_info().rss for member in (process, *process.children())))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.1)
        if process.returncode:
            sys.exit("The build failed.")
        seconds = time.perf_counter() - start
        row(count, seconds, count / seconds, peak / 1e6)


def main() -> None:
    parts = {"loader": loader, "builder": builder, "packer": partial(builder, only="none"), "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, required=True, help="holds vggface2/, vmer/, fairface/ and weights/")
    parser.add_argument("--work", type=Path, required=True, help="a scratch folder; inputs made there are used again")
    parser.add_argument("--repeats", type=int, default=3, help="each figure is the median of this many runs")
    arguments = parser.parse_args()
    os.environ.setdefault("FACETRAIN_WEIGHTS", str(arguments.data / "weights"))
    arguments.work.mkdir(parents=True, exist_ok=True)
    packages = ("torch", "torchvision", "webdataset", "opencv-python-headless", "onnxruntime")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    print(f"{cores()} cores, {platform.machine()}, Python {platform.python_version()}, {versions}")
    parts[arguments.part](arguments.data, arguments.work, arguments.repeats)


if __name__ == "__main__":
    main()
