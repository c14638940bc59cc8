"""Whole commands, on small and large inputs, beside the least that their work could take."""

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from shards.format import ShardSet
from tools.benchmark.common import Bench, Rows, facetrain, isolated, steady_rate
from tools.benchmark.loading import set_cache

MODELS = {"mobilenet_v2": 96, "resnet50": 96}


def _seconds(action: Callable[[], object], repeats: int, before: Callable[[], object] = int) -> float:
    times = []
    for _ in range(repeats):
        before()
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _forward_rate(run: Path) -> float:
    import torch

    from dist_train.models.backbones import restore
    from dist_train.models.store import StoredModel
    from dist_train.runtime.hardware import default_device, tuned_for

    device = default_device()
    stored = StoredModel.open(run)
    model, size = restore(stored).on(device), stored.metadata.preprocessing.image_size
    images = torch.randint(256, (64, size, size, 3), dtype=torch.uint8, device=device).permute(0, 3, 1, 2)
    with tuned_for(device), torch.no_grad():
        return steady_rate((len(model(images).cpu()) for _ in iter(int, 1)), 3, skip=3)


def commands(bench: Bench) -> Rows:
    yield "Command", "Input", "Seconds", "Floor, s", "Ratio", "The floor is"
    work, crops, fairface = bench.work, bench.crops(), bench.fairface()
    assert bench.data

    def row(
        name: str, what: str, action: Callable[[], object], floor: float, basis: str, **how: object
    ) -> tuple[object, ...]:
        seconds = _seconds(action, bench.repeats, **how)
        return (
            name,
            what,
            f"{seconds:.2f}",
            f"{floor:.2f}" if floor else "",
            f"{seconds / floor:.2f}" if floor else "",
            basis,
        )

    yield row("`--help`", "", partial(facetrain, "--help"), 0, "")
    yield row("`shards info`", "112,000 faces", partial(facetrain, "shards", "info", crops), 0, "")
    for folder in (fairface, crops):
        cold, faces = partial(set_cache, folder, warm=False), sum(ShardSet(folder).splits.values())
        reading = _seconds(
            partial(subprocess.run, ["cat", *folder.glob("*/*.tar")], stdout=subprocess.DEVNULL), bench.repeats, cold
        )
        yield row(
            "`shards verify`",
            f"{faces:,} faces, cold",
            partial(facetrain, "shards", "verify", folder),
            reading,
            "`cat`",
            before=cold,
        )

    imports = _seconds(partial(subprocess.run, [sys.executable, "-c", "import torch, timm"], check=True), bench.repeats)
    yield "`import torch, timm`", "", f"{imports:.2f}", "", "", ""
    for backbone, size in (case for case in MODELS.items() if bench.wants(*case)):
        run, out = work / f"commands-{backbone}", work / "commands-out"
        flags = ["--backbone", backbone, "--image-size", size, "--weights", "none", "--max-steps", 1]
        facetrain("train", "--data", fairface, "--out", run, *flags)
        rate, clear = isolated(_forward_rate, run), partial(shutil.rmtree, out, ignore_errors=True)
        cases = {}
        for split, count in (("val", 1500), ("train", 6000)):
            data = ["--data", fairface, "--split", split, "--out", out]
            cases["evaluate", count] = [*data, "--include-seen"]
            cases["explain", count] = [*data, "--steps", 0]
        for (name, count), flags in sorted(cases.items()):
            action = partial(facetrain, name, run, *flags)
            yield row(
                f"`{name}`",
                f"{count:,}, {backbone}",
                action,
                imports + count / rate,
                "imports and forward pass",
                before=clear,
            )
