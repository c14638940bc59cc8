"""Measure one table of docs/performance.md or docs/scaling.md.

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

from shards.common.workers import cores
from tools.benchmark import (
    building,
    commands,
    feeding,
    index,
    loading,
    predicting,
    rates,
    recipes,
    scale,
    scaling,
    tables,
    training,
    validation,
)
from tools.benchmark.common import Bench, gpu_name, markdown

DOCS = Path(__file__).parents[2] / "docs"
PARTS = {
    "loader": (loading.loader, "webdataset litdata mosaicml-streaming spdl ffcv nvidia-dali-cuda120"),
    "training": (training.training, "torchvision timm accelerate webdataset"),
    "feeding": (feeding.feeding, "nvidia-dali-cuda120 py-spy"),
    "validation": (validation.validation, "timm"),
    "recipes": (recipes.recipes, "timm"),
    "rates": (rates.rates, "timm"),
    "index": (index.index, "pyarrow numpy"),
    "commands": (commands.commands, "timm onnxruntime"),
    "predict": (predicting.predict, "onnxruntime opencv-python-headless"),
    "scaling": (scaling.model, None),
    "scaling-check": (scaling.check, "timm"),
    "builder": (building.builder, "webdataset opencv-python-headless onnxruntime"),
    "packer": (partial(building.builder, only="none"), "webdataset litdata opencv-python-headless"),
    "tables": (tables.tables, "pyarrow pandas"),
    "combine": (tables.combine, "pyarrow"),
    "scale": (scale.scale, "pyarrow"),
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
    add("--write", action="store_true", help="replace the part's table in docs/")
    given = parser.parse_args()
    os.environ.setdefault("FACETRAIN_WEIGHTS", str(given.data / "weights"))
    given.work.mkdir(parents=True, exist_ok=True)
    measure, packages = PARTS[given.part]
    rows = measure(Bench(given.work, given.data, given.repeats, given.seconds, given.only))
    hardware = f"\n{machine(packages)}\n" if packages else ""
    text = f"{markdown(rows)}\n{hardware}"
    print(hardware)
    (given.work / f"{given.part}.md").write_text(text)
    if given.write:
        place = re.compile(f"(?<=<!-- {given.part} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        for page in DOCS.glob("*.md"):
            page.write_text(place.sub(lambda _: text, page.read_text(), count=1))


if __name__ == "__main__":
    main()
