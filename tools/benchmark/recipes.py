"""`fast` against `vmer`: accuracy on FairFace's `val` for the time spent, with MobileNetV2 at 96 px."""

import json
import os
import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from shards.common.workers import CORES, cores
from tools.benchmark.common import Bench, Rows, facetrain

CONTENDERS = ["vmer", "fast"]


def _train(data: Path, out: Path, flags: list[object]) -> list[float]:
    """Accuracy, epochs, and the seconds of the whole command, of its steps, and of those up to its best model."""
    if not (note := out.with_suffix(".json")).exists():
        shutil.rmtree(out, ignore_errors=True)
        start = time.perf_counter()
        facetrain("train", "--data", data, "--out", out, "--backbone", "mobilenet_v2", "--image-size", 96, *flags)
        whole, result = time.perf_counter() - start, json.loads((out / "result.json").read_text())
        batch_size = yaml.safe_load((out / "config.yaml").read_text())["settings"]["batch_size"]
        lines = [line for line in map(json.loads, (out / "metrics.jsonl").read_text().splitlines()) if "loss" in line]
        spent, before = {0: 0.0}, 0
        for line in lines:
            spent[line["step"]] = spent[before] + (line["step"] - before) * batch_size / line["images_per_second"]
            before = line["step"]
        note.write_text(
            json.dumps(
                [result["test"]["accuracy"], lines[-1]["epoch"], whole, spent[before], spent[result["model_step"]]]
            )
        )
    return json.loads(note.read_text())


def recipes(bench: Bench) -> Rows:
    """Each run has one core, and every core has a run."""
    yield (
        "Label",
        "Recipe",
        "Seeds",
        "Accuracy",
        "Range",
        "Epochs",
        "Whole command, s",
        "Steps, s",
        "Steps to the best model, s",
    )
    data, count, pending = bench.fairface(), cores(), {}
    os.environ.update({CORES: "1", "OMP_NUM_THREADS": "1"})
    seeds_of = {"ethnicity": bench.repeats, "age_group": 1, "gender": 1}
    cases = [(label, name, seeds) for label, seeds in seeds_of.items() for name in CONTENDERS]
    with ThreadPoolExecutor(count) as pool:
        for label, name, seeds in (case for case in cases if bench.wants(*case[:2])):
            flags = ["--label", label, "--recipe", name, "--seed"]
            pending[label, name] = [
                pool.submit(_train, data, bench.work / "recipes" / f"{label} {name} {seed}", [*flags, seed])
                for seed in range(seeds)
            ]
        for (label, name), futures in pending.items():
            runs = [future.result() for future in futures]
            accuracy, *others = map(statistics.fmean, zip(*runs, strict=True))
            spread = f"{min(runs)[0]:.1%} to {max(runs)[0]:.1%}" * (len(runs) > 1)
            yield label, f"`{name}`", len(runs), f"{accuracy:.1%}", spread, *others
