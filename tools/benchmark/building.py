"""The builder: whole commands, start-up included."""

import io
import os
import re
import shutil
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil
from PIL import Image

from shards import tar
from tools.benchmark.common import FACETRAIN, Bench, Rows, copies, distinct, encoded, read_all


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


def builder(bench: Bench, only: str = "yunet") -> Rows:
    data, work, repeats = bench.data, bench.work, bench.repeats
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

    yield "Input", "Detector", "Images/s", "Found", "Peer", "Images/s", "Found", "Ratio"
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
            yield name, detector, f"{ours:,.1f}", found, peer, f"{theirs:,.1f}", kept, f"{ours / theirs:.1f}×"


def scale(bench: Bench) -> Rows:
    """Builds from a tar stream in VGGFace2's layout, 360 photos of each person in a row, with its real labels."""
    data, work = bench.data, bench.work
    small = [encoded(Image.open(io.BytesIO(jpeg)).resize((48, 48)), 60) for jpeg in read_all(data / "vggface2")]
    people = re.findall(r"n\d{6}", (data / "vmer/finalTrain.xml").read_text())
    labels = ["--labels", data / "vmer", data / "vggface2/identity_meta.csv"]
    yield "Images", "Seconds", "Images/s", "Peak memory of all processes, MB"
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
        yield count, seconds, count / seconds, peak / 1e6
