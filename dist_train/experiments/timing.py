"""How long a model takes over a batch of 64. All of an experiment's models are timed in turn, on one device."""

import statistics
import time
from collections.abc import Set
from pathlib import Path

import torch
from pydantic import BaseModel

from dist_train.experiments.folder import ExperimentFolder
from dist_train.models.store import StoredModel
from dist_train.runtime.hardware import default_device, device_name, tuned_for
from dist_train.tasks.task import Task
from shards.common import files

BATCH = 64
LEAST_REPEATS, MOST_REPEATS, ENOUGH_SECONDS = 2, 29, 2.0


class Timings(BaseModel):
    """The content of timings.json."""

    device: str = ""
    milliseconds: dict[str, float] = {}  # By run.


def batch_times(folder: ExperimentFolder, runs: Set[str]) -> Timings:
    """Earlier timings stand unless a run has been added."""
    path = folder.path / "timings.json"
    timings = Timings.model_validate_json(path.read_bytes()) if path.exists() else Timings()
    if runs <= timings.milliseconds.keys():
        return timings
    with tuned_for(default_device()) as device:
        milliseconds = {name: _milliseconds(folder.run(name).path, device) for name in sorted(runs)}
    timings = Timings(device=device_name(device), milliseconds=milliseconds)
    files.write_json(path, timings.model_dump())
    return timings


@torch.no_grad()
def _milliseconds(run: Path, device: torch.device) -> float:
    stored = StoredModel.open(run)
    task = Task.load(stored, device)
    size = stored.metadata.preprocessing.image_size
    images = torch.randint(256, (BATCH, size, size, 3), dtype=torch.uint8, device=device).permute(0, 3, 1, 2)
    task.outputs(images).cpu()  # The first call chooses the kernels.
    times: list[float] = []
    while len(times) < LEAST_REPEATS or (len(times) < MOST_REPEATS and sum(times) < ENOUGH_SECONDS):
        start = time.perf_counter()
        task.outputs(images).cpu()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)
