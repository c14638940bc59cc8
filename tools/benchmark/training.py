"""Training end to end, beside a plain and a tuned script, and beside our own step with no loader."""

import json
import shutil
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count, pairwise
from pathlib import Path
from typing import Any

from tools.benchmark.common import Bench, Rows, facetrain, gpu_name, isolated, steady_rate

BACKBONES = ("mobilenet_v2", "resnet50", "vgg16")  # VGG-Face is VGG-16 with other weights.
PAPER = [(backbone, size, 64) for size in (96, 224) for backbone in BACKBONES]
LARGE = [("mobilenet_v2", 96, 2048), ("resnet50", 224, 512)]


def _timed(steps: Any, seconds: float) -> float:
    import torch

    on_gpu = torch.cuda.is_available()
    return steady_rate(steps, seconds, skip=20 if on_gpu else 2, wait=torch.cuda.synchronize if on_gpu else int)


def _peer(seconds: float, *how: Any) -> float:
    from tools.peers.train import steps

    return _timed(steps(*how), seconds)


@contextmanager
def engine_for(flags: dict[str, Any], steps: int | None = None) -> Iterator[tuple[Any, Any, Any]]:
    """The setup, the source of batches and the engine that a run of so many steps would get."""
    from dist_train.config.recipes import TrainRequest
    from dist_train.runtime.joining import join_ranks
    from dist_train.training.checkpoints import Checkpoints
    from dist_train.training.fit import build_engine
    from dist_train.training.setup import prepare

    with join_ranks() as ranks:
        setup = prepare(TrainRequest.of(flags), ranks)
        checkpoints = Checkpoints(Path(setup.settings.out))
        engine, source = build_engine(setup, checkpoints, range(steps or setup.schedule.total_steps), ranks)
        yield setup, source, engine


def ceiling(seconds: float, flags: dict[str, Any]) -> tuple[float, list[str]]:
    """The rate of our step on one batch that is already on the device, and the speed-ups that a long run would use."""
    with engine_for(flags, 10**7) as (setup, _, engine):
        (batch,) = setup.loader.steps(0, 1)

        def steps() -> Iterator[int]:
            for step in count():
                engine.step(batch, step, setup.settings.lr)
                yield len(batch.rows)

        return _timed(steps(), seconds), [name for name in ("cuda_graph", "compile") if getattr(engine.plan, name)]


def logged_rate(flags: dict[str, Any], steps: int, used: list[str], ranks: int = 0) -> tuple[float, float]:
    """Images a second and data wait, from the last two thirds of a real run's log."""
    flags = flags | {"max_steps": 3 * steps, "log_steps": steps, "epochs": 10**6}
    flags |= {name: "on" if name in used else "off" for name in ("compile", "cuda_graph")}
    shutil.rmtree(flags["out"], ignore_errors=True)
    facetrain("train", *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items()), ranks=ranks)
    lines = [json.loads(line) for line in Path(flags["out"], "metrics.jsonl").read_text().splitlines()]
    shutil.rmtree(flags["out"])
    seconds = [
        ((line["step"] - before["step"]) / line["images_per_second"], line["data_wait"])
        for before, line in pairwise(lines)
        if before["step"] >= steps
    ]
    total = sum(each for each, _ in seconds)
    return 2 * steps / total, sum(each * wait for each, wait in seconds) / total


def training(bench: Bench, cases: Sequence[tuple[str, int, int]] = PAPER, *, compiling: bool = True) -> Rows:
    yield (
        "Backbone",
        "Size",
        "Batch",
        "facetrain",
        "Data wait",
        "Of the ceiling",
        "Plain",
        "Tuned",
        "× plain",
        "× tuned",
    )
    crops, ratios, on_gpu = bench.crops(), [], gpu_name() != "no GPU"
    for backbone, size, batch_size in (case for case in cases if bench.wants(*case)):
        flags = {"data": str(crops), "out": str(bench.work / "run"), "backbone": backbone, "image_size": size}
        flags |= {"batch_size": batch_size, "weights": "none", "val_fraction": 0, "lr": 1e-5}
        most, used = isolated(ceiling, bench.seconds, flags | ({} if compiling else {"compile": "off"}))
        ours, wait = logged_rate(flags, max(2, round(most * bench.seconds / 2 / batch_size)), used)

        print(f"  ours {used}: {ours:,.1f} images/s, ceiling {most:,.1f}", file=sys.stderr, flush=True)

        def peer(*options: str, case: tuple[str, int, int] = (backbone, size, batch_size)) -> float:
            rate = isolated(_peer, bench.seconds, crops, *case, set(options))
            print(f"  peer {options}: {rate:,.1f} images/s", file=sys.stderr, flush=True)
            return rate

        plain, tuned = peer(), {("tuned", "bf16"): peer("tuned", "bf16")}
        if not on_gpu and backbone == "mobilenet_v2":  # A CPU may be faster at it in fp32.
            tuned["tuned",] = peer("tuned")
        if compiling and (on_gpu or size < 224):  # On a CPU, the smaller size has shown whether it helps.
            options = (*max(tuned, key=tuned.__getitem__), "compile")
            tuned[options] = peer(*options)
        best = max(tuned, key=tuned.__getitem__)
        ratios.append((ours / plain, ours / tuned[best]))
        shown = (
            f"{rate:,.{int(rate < 20)}f}" + f" ({', '.join(how)})" * bool(how)
            for rate, how in ((ours, used), (tuned[best], best[1:]))
        )
        yield (
            backbone,
            size,
            batch_size,
            next(shown),
            f"{wait:.1%}",
            f"{ours / most:.0%}",
            plain,
            next(shown),
            *(f"{x:.2f}" for x in ratios[-1]),
        )
    if len(ratios) > 1:
        yield (
            "geometric mean",
            *[""] * 7,
            *(f"{statistics.geometric_mean(each):.2f}" for each in zip(*ratios, strict=True)),
        )
