"""Passing the lines of metrics.jsonl on to Accelerate's trackers."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accelerate.tracking import LOGGER_TYPE_TO_CLASS

from dist_train.config import TrainSettings
from dist_train.data.randomness import seed_for
from shards.errors import InputError


def check_installed(settings: TrainSettings) -> None:
    for name in settings.trackers:
        if not importlib.util.find_spec(name):
            raise InputError(f"--trackers {name} needs that package: pip install {name}")


class Trackers:
    """Made on the main rank only. A resumed run carries on in the same place of TensorBoard and W&B."""

    def __init__(self, settings: TrainSettings, step: int) -> None:
        run = Path(settings.out).resolve()
        where: dict[str, dict[str, Any]] = {
            "tensorboard": {"run_name": "tensorboard", "logging_dir": run, "purge_step": step + 1},
            "wandb": {
                "run_name": "facetrain",
                "name": run.name,
                "id": f"{seed_for(str(run)):x}",
                "resume": "allow",
                "dir": run,
            },
            "mlflow": {"experiment_name": "facetrain", "run_name": run.name},
        }
        self._trackers = [LOGGER_TYPE_TO_CLASS[name](**where[name]) for name in dict.fromkeys(settings.trackers)]
        for tracker in self._trackers:
            tracker.start()
            if not step:
                tracker.store_init_configuration({name: str(value) for name, value in settings.public().items()})

    def log(self, line: Mapping[str, Any]) -> None:
        for tracker in self._trackers:
            tracker.log({name: value for name, value in line.items() if name not in ("step", "final")}, line["step"])

    def close(self) -> None:
        for tracker in self._trackers:
            tracker.finish()
