"""Measure one table of docs/performance.md.

python -m tools.benchmark PART --data ../shared/data --work /tmp/benchmark [--write]
"""

import argparse
import importlib.metadata
import os
import platform
import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from shards.workers import cores
from tools.benchmark import building, commands, index, loading, recipes, training
from tools.benchmark.common import Bench, gpu_name, markdown

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
PARTS = {
    "loader": (loading.loader, "webdataset litdata mosaicml-streaming spdl ffcv nvidia-dali-cuda120"),
    "training": (training.training, "torchvision timm accelerate webdataset"),
    "recipes": (recipes.recipes, "timm"),
    "index": (index.index, "pyarrow numpy"),
    "commands": (commands.commands, "timm onnxruntime"),
    "builder": (building.builder, "webdataset opencv-python-headless onnxruntime"),
    "packer": (partial(building.builder, only="none"), "webdataset litdata opencv-python-headless"),
    "scale": (building.scale, "pyarrow"),
}


def machine(packages: str) -> str:
    chip = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    parts = [
        f"{cores()} cores of {chip[1] if chip else platform.machine()}",
        gpu_name(),
        f"Python {platform.python_version()}",
    ]
    for name in ("torch", *packages.split()):
        with suppress(importlib.metadata.PackageNotFoundError):
            parts.append(f"{name} {importlib.metadata.version(name)}")
    return ", ".join(parts) + "."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("part", choices=PARTS)
    add("--data", type=Path, required=True, help="holds vggface2/, vmer/, fairface/ and weights/")
    add("--work", type=Path, required=True, help="a scratch folder; inputs made there are used again")
    add("--repeats", type=int, default=3, help="runs of a whole command, whose median counts")
    add("--seconds", type=float, default=12, help="the longest that a steady rate is watched for")
    add("--only", default="", help="only the cases whose names match this regular expression")
    add("--write", action="store_true", help="replace the part's table in docs/performance.md")
    given = parser.parse_args()
    os.environ.setdefault("FACETRAIN_WEIGHTS", str(given.data / "weights"))
    given.work.mkdir(parents=True, exist_ok=True)
    measure, packages = PARTS[given.part]
    rows = measure(Bench(given.work, given.data, given.repeats, given.seconds, given.only))
    text = f"{markdown(rows)}\n\n{machine(packages)}\n"
    print(text.rpartition("|")[2].strip())
    (given.work / f"{given.part}.md").write_text(text)
    if given.write:
        place = re.compile(f"(?<=<!-- {given.part} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        PAGE.write_text(place.sub(lambda _: text, PAGE.read_text(), count=1))


if __name__ == "__main__":
    main()
