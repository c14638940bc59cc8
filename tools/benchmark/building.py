"""The builder: whole commands, start-up included."""

import io
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image

from tools.benchmark.common import FACETRAIN, Bench, Rows, copies, encoded, read_all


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
