"""`facetrain doctor`: try each part for real, and say how to mend those that fail."""

import importlib.metadata
import importlib.util
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import cv2
import numpy as np
import torch
from torch import distributed

from dist_train.data.augment.draws import Draws
from dist_train.data.augment.operations import FREQUENT, make_plan
from dist_train.data.decode.cpu import CpuDecoder
from dist_train.data.decode.decoders import ProbeBatch, checked_dali, dali_extra, difference
from dist_train.data.decode.processes import LoaderProcesses
from dist_train.data.faces import FaceSet
from dist_train.data.storage.jpegs import ShardFiles
from dist_train.data.storage.reader import SampleReader
from dist_train.pipelines.fetch import DEFAULT, weight_files
from dist_train.runtime.hardware import CUDA_REMEDY, default_device, unusable_gpus
from shards.common.downloads import NotFetched
from shards.errors import FacetrainError
from shards.synthetic import SIZE, draw_face


class Finding(NamedTuple):
    """What trying one part has shown."""

    part: str
    verdict: Literal["ok", "note", "FAILED"]
    detail: str


class Absent(Exception):
    """A part that is not here, and that a run can do without."""


def _torch() -> str:
    import torchvision

    torchvision.ops.nms(torch.zeros(1, 4), torch.zeros(1), 0.5)  # This fails if the two builds do not match.
    return f"{torch.__version__}, with torchvision {torchvision.__version__}"


def _cuda() -> str:
    if not torch.cuda.is_available():
        reason = unusable_gpus()
        if reason:
            raise FacetrainError(reason)
        raise Absent("no GPU here, so training would use the CPU; run doctor on a compute node too")
    for number in range(torch.cuda.device_count()):
        torch.nn.Conv2d(3, 8, 3).cuda(number)(torch.ones(1, 3, 8, 8, device=number)).sum().item()
    return f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}, CUDA {torch.version.cuda}"


def _nccl() -> str:
    if not torch.cuda.is_available():
        raise Absent("not tried without a GPU; ranks on the CPU use gloo")
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        value = torch.ones(1, device=default_device())
        distributed.all_reduce(value)
        value.item()
    finally:
        distributed.destroy_process_group()
    return f"{'.'.join(map(str, torch.cuda.nccl.version()))} starts with one rank; links between nodes are not tried"


def _dali() -> str:
    if not importlib.util.find_spec("nvidia") or not importlib.util.find_spec("nvidia.dali"):
        raise Absent(f"not installed, so the CPU loader would be used; install the `{dali_extra()}` extra")
    device = torch.device("cpu") if unusable_gpus() else default_device()
    count, size = 32, 96
    random = np.random.default_rng(0)
    jpegs = [cv2.imencode(".jpg", draw_face(person, "glasses", random)[0])[1].tobytes() for person in range(count)]
    plan = make_plan(np.full(count, SIZE, np.int32), size, 1, FREQUENT, Draws.at(0, 0, np.arange(count)))
    probe = ProbeBatch(jpegs, plan)
    cpu = CpuDecoder(device, 1, LoaderProcesses(ShardFiles(), 1))
    gap = difference(cpu, checked_dali(cpu, count, probe), probe)
    return f"decodes on {device}, within {gap:.1f} of 255 of the CPU loader"


def _deepspeed() -> str:
    if not importlib.util.find_spec("deepspeed"):
        raise Absent("not installed; only the zero engines need the `deepspeed` extra")
    tried = subprocess.run([sys.executable, "-c", "import deepspeed"], capture_output=True, text=True)
    if tried.returncode:
        raise FacetrainError(tried.stderr.strip().rpartition("\n")[2])
    return f"{importlib.metadata.version('deepspeed')} imports"


def _weights() -> str:
    missing = []
    for name in DEFAULT:
        try:
            for find in weight_files(name).values():
                find(download=False)
        except NotFetched:
            missing.append(name)
    if missing:
        raise Absent(f"would be downloaded; for nodes with no network, run: facetrain fetch {' '.join(missing)}")
    return f"{', '.join(DEFAULT)} need no network"


def _data(location: str | None) -> str:
    if not location:
        raise Absent("not checked; give --data")
    faces = FaceSet.at(location)
    last_rows = faces.index.starts[1:] - 1
    SampleReader(faces.index, faces.store).read(last_rows)
    return f"{len(faces.index):,} faces; the index and each shard's last sample are whole"


def doctor(data: str | None) -> Iterator[Finding]:
    """Yield a finding for each part, as it is tried."""
    checks: dict[str, tuple[Callable[[], str], str]] = {
        "torch": (_torch, "Install torch and torchvision together, from the same index."),
        "CUDA": (_cuda, CUDA_REMEDY),
        "NCCL": (_nccl, "Run again with NCCL_DEBUG=INFO, and set NCCL_SOCKET_IFNAME in slurm/site.sh."),
        "DALI": (_dali, f"Install the `{dali_extra()}` extra in place of any other DALI, or use --loader cpu."),
        "DeepSpeed": (_deepspeed, "Reinstall the `deepspeed` extra, or use --engine ddp."),
        "weights": (_weights, "Mend FACETRAIN_WEIGHTS, then run `facetrain fetch`."),
        "data": (partial(_data, data), ""),
    }
    for part, (check, remedy) in checks.items():
        try:
            finding = Finding(part, "ok", check())
        except Absent as reason:
            finding = Finding(part, "note", str(reason))
        except Exception as error:  # Whatever goes wrong is the finding.
            finding = Finding(part, "FAILED", f"{str(error).rstrip('.')}. {remedy}")
        yield finding
