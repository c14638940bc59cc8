"""Passing the lines of metrics.jsonl on to Accelerate's trackers."""

import importlib.util
import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate.tracking import LOGGER_TYPE_TO_CLASS

from shards.common import files
from shards.common.progress import log
from shards.errors import InputError, one_line

IDS = "trackers.json"  # The run's id in each tracker.


def check_installed(names: Sequence[str]) -> None:
    for name in names:
        if not importlib.util.find_spec(name):
            raise InputError(f"--trackers {name} needs that package: pip install {name}")


class Trackers:
    """Made on the main rank only. A run that resumes carries on in the same place, and a new one never does.

    metrics.jsonl is the record, so a tracker that fails is left behind, and training goes on.
    """

    def __init__(self, names: Sequence[str], run: Path, settings: Mapping[str, Any], step: int) -> None:
        """The run, whose folder is `run`, resumes after `step`."""
        self._settings = settings
        self._step = step
        self._run = run.resolve()
        path = self._run / IDS
        self._ids: dict[str, str] = json.loads(path.read_bytes()) if step and path.exists() else {}
        self._trackers: dict[str, Any] = {}
        for name in dict.fromkeys(names):
            with self._leaving_on_failure(name):
                self._resume_or_start(name)
        if self._ids or path.exists():
            files.write_json(path, self._ids)

    def _resume_or_start(self, name: str) -> None:
        if name in self._ids:
            try:
                self._start(name, self._ids[name])
                return
            except Exception as error:  # Each tracker has errors of its own, such as for a run that was deleted.
                log.warning(f"Starting a new {name} run, since {self._ids[name]} would not resume: {one_line(error)}")
        self._start(name, None)
        values = {key: str(value) for key, value in self._settings.items()}
        self._trackers[name].store_init_configuration(values)

    def _start(self, name: str, known_id: str | None) -> None:
        run = self._run
        wandb_id = known_id or secrets.token_hex(8)
        arguments: dict[str, dict[str, Any]] = {
            "tensorboard": {"run_name": "tensorboard", "logging_dir": run, "purge_step": self._step + 1},
            "wandb": {"run_name": "facetrain", "name": run.name, "id": wandb_id, "resume": "allow", "dir": run},
            "mlflow": {"experiment_name": "facetrain", "run_name": run.name, "run_id": known_id},
        }
        tracker = LOGGER_TYPE_TO_CLASS[name](**arguments[name])
        tracker.start()
        self._trackers[name] = tracker
        if name == "wandb":
            self._ids[name] = wandb_id
        elif name == "mlflow":
            self._ids[name] = tracker.tracker.info.run_id

    @contextmanager
    def _leaving_on_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._trackers.pop(name, None)
            log.warning(f"Going on without {name}, which failed: {one_line(error)}. metrics.jsonl has every line.")

    def log(self, line: Mapping[str, Any]) -> None:
        values = {key: value for key, value in line.items() if key not in ("step", "final")}
        for name, tracker in list(self._trackers.items()):
            with self._leaving_on_failure(name):
                tracker.log(values, line["step"])

    def close(self) -> None:
        for name, tracker in list(self._trackers.items()):
            with self._leaving_on_failure(name):
                tracker.finish()
