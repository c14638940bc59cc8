"""The scaling model of docs/scaling.md, and its check on two CPU ranks."""

import os
import tempfile
import time
from pathlib import Path

from shards.common.workers import CORES
from tools.benchmark.common import Bench, Rows, isolated
from tools.benchmark.training import ceiling, logged_rate

# Assumptions, not measurements: one GPU's images a second with a full batch, and the least that a step can take.
CASES = {("mobilenet_v2", 96): (35_000, 2e-3), ("resnet50", 224): (2_800, 4e-3), ("vgg16", 224): (2_000, 4e-3)}
LINKS = {8: 300e9, 64: 40e9}  # Bytes a second that a ring achieves: NVLink in a node, and 400 Gb/s between nodes.
HOP = 5e-6  # seconds
SAMPLE_BYTES = 12_500


def exchange(gradient_bytes: float, ranks: int, link: float, hop: float = HOP) -> float:
    """The seconds of a ring all-reduce."""
    return 2 * (ranks - 1) * (gradient_bytes / ranks / link + hop)


def _gradient_bytes(backbone: str) -> int:
    from dist_train.models import backbones

    return sum(value.nbytes for value in backbones.create(backbones.architecture(backbone), 4, 96).parameters())


def model(bench: Bench) -> Rows:
    yield "Backbone", "Gradient, MB", "GPUs", "Batch", "Compute, ms", "Exchange, ms", "Images/s", "Storage, MB/s"
    for (backbone, size), (rate, floor) in CASES.items():
        gradient = _gradient_bytes(backbone)
        for gpus, batch in ((8, 64), (8, 1024), (64, 1024)):
            compute, sending = max(floor, batch / gpus / rate), exchange(gradient, gpus, LINKS[gpus])
            speed = batch / (compute + sending)
            yield (
                f"{backbone}, {size} px",
                gradient / 1e6,
                gpus,
                batch,
                1e3 * compute,
                1e3 * sending,
                round(speed, -3),
                round(speed * SAMPLE_BYTES / 1e6, -1),
            )


def _link(rank: int, folder: str) -> None:
    import torch
    from torch import distributed

    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    distributed.all_reduce(bucket := torch.zeros(25_000_000 // 4))
    start = time.perf_counter()
    for _ in range(20):
        distributed.all_reduce(bucket)
    Path(folder, str(rank)).write_text(str(20 * bucket.nbytes / (time.perf_counter() - start)))
    distributed.destroy_process_group()


def check(bench: Bench) -> Rows:
    import torch

    yield "Backbone", "Link, MB/s", "Compute, ms", "Exchange, ms", "Model, images/s", "Measured"
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_link, (folder,), 2)
        link = float(Path(folder, "0").read_text())
    for backbone, size in (("mobilenet_v2", 96), ("resnet50", 48), ("vgg16", 32)):
        flags = {"data": str(bench.crops()), "out": str(bench.work / "run"), "backbone": backbone, "image_size": size}
        flags |= {"weights": "none", "val_fraction": 0, "lr": 1e-5}
        os.environ[CORES] = "1"
        compute = 32 / isolated(ceiling, bench.seconds, flags | {"batch_size": 32})[0]
        del os.environ[CORES]
        sending = exchange(_gradient_bytes(backbone), 2, link)
        measured = logged_rate(flags, max(2, round(bench.seconds / 2 / compute)), [], ranks=2)[0]
        yield f"{backbone}, {size} px", link / 1e6, 1e3 * compute, 1e3 * sending, 64 / (compute + sending), measured
