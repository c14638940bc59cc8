"""How long a model takes over a batch of 64. All of an experiment's models are timed in turn, on one device."""

import json
import statistics
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from dist_train.experiments.folder import ExperimentFolder
from dist_train.models.store import StoredModel
from dist_train.runtime.hardware import default_device, device_name, tune
from shards.common import files

BATCH, REPEATS, SECONDS = 64, 30, 2.0
TIMINGS = "timings.json"


def batch_times(folder: ExperimentFolder, names: Iterable[str]) -> tuple[dict[str, float], str]:
    """Milliseconds for each run, and the device. Earlier timings stand unless a run has been added."""
    path, names = folder.path / TIMINGS, set(names)
    known: dict[str, Any] = json.loads(path.read_bytes()) if path.exists() else {"device": "", "milliseconds": {}}
    if not names <= known["milliseconds"].keys():
        tune(device := default_device())
        known = {
            "device": device_name(device),
            "milliseconds": {name: _time(folder.run(name), device) for name in sorted(names)},
        }
        files.write_json(path, known)
    return known["milliseconds"], known["device"]


@torch.no_grad()
def _time(run: Path, device: torch.device) -> float:
    stored = StoredModel.open(run)
    model, size = stored.classifier().on(device), stored.about.preprocessing.image_size
    images = torch.randint(256, (BATCH, size, size, 3), dtype=torch.uint8, device=device).permute(0, 3, 1, 2)
    times: list[float] = []
    while len(times) < 3 or (len(times) < REPEATS and sum(times[1:]) < SECONDS):
        start = time.perf_counter()
        model.probabilities(images).cpu()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])  # The first one chooses the kernels.
