"""`facetrain predict`, as a whole command, beside the fastest short script around the same exported model."""

import io
import statistics
import subprocess
import sys
from collections.abc import Sequence

from PIL import Image

from tools.benchmark.common import FACETRAIN, Bench, Rows, copies, encoded, facetrain, read_all

CAMERA = (4000, 3000)  # pixels
# A child's peak memory starts at its parent's, so the parent must be small.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def _cost(command: Sequence[object]) -> tuple[float, float]:
    """The seconds of a command, and its peak memory in megabytes."""
    seconds, megabytes = subprocess.check_output([sys.executable, "-c", MEASURE, *map(str, command)]).split()
    return float(seconds), float(megabytes)


def _as_from_a_camera(jpeg: bytes) -> bytes:
    """The photo, enlarged, in the middle of a grainy picture of 12 megapixels."""
    canvas = Image.effect_noise(CAMERA, 12).convert("RGB")
    photo = Image.open(io.BytesIO(jpeg))
    scale = 0.6 * CAMERA[1] / photo.height
    canvas.paste(photo.resize((round(scale * photo.width), round(scale * photo.height))), (1100, 600))
    return encoded(canvas, 85)


def predict(bench: Bench) -> Rows:
    yield "Input", "Script, s", "`predict`, s", "Ratio", "With `--int8`, s", "Ratio", "Script, MB", "`predict`, MB"
    assert bench.data
    work, run, out = bench.work, bench.work / "predict-run", bench.work / "predict-out/p.csv"
    facetrain("train", "--data", bench.fairface(), "--out", run, "--recipe", "fast")
    facetrain("export", run)
    print(facetrain("export", run, "--int8"))
    out.parent.mkdir(exist_ok=True)

    loose = read_all(bench.data / "vggface2")
    large = work / "camera-photos"
    if not large.exists():
        copies([_as_from_a_camera(jpeg) for jpeg in loose[:20]], 200, large)
    crops = bench.data / "fairface/train"
    cases = {
        "one photo": ("photos", min((bench.data / "vggface2").rglob("*.jpg")), []),
        "6,000 crops, `--detector none`": ("crops", crops, ["--detector", "none"]),
        "6,000 crops, whose framing `predict` checks": ("crops", crops, []),
        "3,000 loose photos": ("photos", copies(loose, 3000, work / "photos-3000"), []),
        "200 photos of 12 megapixels": ("photos", large, []),
    }
    for name, (kind, source, flags) in cases.items():
        if not bench.wants(name):
            continue
        script = [
            sys.executable,
            "-m",
            "tools.peers.predict",
            kind,
            run / "model.onnx",
            source,
            out.with_stem("script"),
        ]
        ours = [*FACETRAIN, "predict", run, source, "--out", out, *flags]
        # The contenders take turns, so that a busy minute falls on all alike.
        rounds = [list(map(_cost, (script, ours, [*ours, "--int8"]))) for _ in range(bench.repeats)]
        seconds = [statistics.median(taken for taken, _ in costs) for costs in zip(*rounds, strict=True)]
        figures = seconds[0], seconds[1], seconds[0] / seconds[1], seconds[2], seconds[0] / seconds[2]
        yield name, *(f"{figure:.2f}" for figure in figures), rounds[0][0][1], rounds[0][1][1]
