"""What the parts share: their inputs, a fresh process for each measurement, and the table."""

import io
import itertools
import multiprocessing
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from shards import tar
from shards.format import ShardSet

FACETRAIN = [sys.executable, "-m", "dist_train"]
Rows = Iterator[Sequence[object]]  # The header first.


@dataclass
class Bench:
    work: Path
    data: Path | None = None  # Without it, faces are drawn.
    repeats: int = 3
    seconds: float = 12
    only: str = ""
    samples: int = 112_000  # The tenth that is held out leaves 100,000.

    def wants(self, *case: object) -> bool:
        return bool(re.search(self.only, " ".join(map(str, case))))

    def crops(self) -> Path:
        """A shard set of `samples` distinct files, which repeat the pixels of some hundreds of faces."""
        small, large = self.work / "few-crops", self.work / f"crops-{self.samples}"
        if not (large / "manifest.json").exists():
            if self.data:
                facetrain("shards", "build", self.data / "vggface2", "--format", "vggface2", "--out", small)
            else:
                from shards.synthetic import write_dataset

                write_dataset(self.work / "drawn", 100, 6)
                facetrain("shards", "build", self.work / "drawn", "--format", "csv", "--out", small)
            originals, source = [jpeg for jpeg, _ in samples_of(small)], self.work / "crops.tar"
            with source.open("wb") as file:
                for number, jpeg in zip(range(self.samples), itertools.cycle(originals)):
                    file.write(tar.member(f"train/{number * 4 // self.samples}/{number}.jpg", distinct(jpeg, number)))
                file.write(bytes(1024))
            facetrain("shards", "build", source, "--format", "folder", "--detector", "none", "--out", large)
            source.unlink()
        return large

    def fairface(self) -> Path:
        assert self.data
        facetrain(
            "shards",
            "build",
            self.data / "fairface",
            "--format",
            "fairface",
            "--detector",
            "none",
            "--out",
            self.work / "fairface",
        )
        return self.work / "fairface"


def facetrain(*arguments: object, ranks: int = 0) -> str:
    """With `ranks`, under a launcher."""
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] * bool(ranks)
    done = subprocess.run(
        [sys.executable, *launcher, *FACETRAIN[1:], *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return done.stdout + done.stderr


def samples_of(folder: Path) -> Iterator[tuple[bytes, int]]:
    """Each JPEG of a shard set, with its class number."""
    data = ShardSet(folder)
    classes = data.label(None)[1].classes
    for number, shard in enumerate(data.manifest.shards):
        content, code = (folder / shard.path).read_bytes(), classes.index(shard.main_class or classes[0])
        for row in data.index(["offset", "size"], [number]).to_pylist():
            yield content[row["offset"] : row["offset"] + row["size"]], code


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, so that no contender inherits another's threads, allocator or caches."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_as_a_script_would, function, *arguments).result()


def _as_a_script_would(function: Callable[..., Any], *arguments: Any) -> Any:
    multiprocessing.set_start_method("fork", force=True)
    return function(*arguments)


def steady_rate(
    steps: Iterable[int], seconds: float, *, skip: int, wait: Callable[[], object] = int, most: float = 1e18
) -> float:
    """Images a second, once `skip` steps have filled queues and chosen kernels. `steps` gives each one's images."""
    stream, count = iter(steps), 0
    for _ in range(skip):
        next(stream)
    wait()
    start = time.perf_counter()
    for images in stream:
        if (count := count + images) >= most or time.perf_counter() - start > seconds:
            break
    wait()
    return count / (time.perf_counter() - start)


def gpu_name() -> str:
    listed = shutil.which("nvidia-smi") and subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    return found[1] if (found := re.search(r": (.*?) \(", listed or "")) else "no GPU"


def markdown(rows: Rows) -> str:
    """Prints each line as it is measured."""
    lines = []
    for row in rows:
        cells = (
            f"{cell:,.{0 if isinstance(cell, int) or cell >= 20 else 1}f}"
            if isinstance(cell, float | int)
            else str(cell)
            for cell in row
        )
        lines.append("| " + " | ".join(cells) + " |" + ("" if lines else "\n|" + "---|" * len(row)))
        print(lines[-1], flush=True)
    return "\n".join(lines)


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
