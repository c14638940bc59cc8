"""Checkpoints: whole weights and optimizer state by parameter name, tied to no engine and no number of ranks."""

import secrets
import shutil
from pathlib import Path

from pydantic import BaseModel
from safetensors.torch import load_file

from dist_train.models import tensors
from dist_train.models.metadata import Calibration
from dist_train.models.store import WEIGHTS
from dist_train.training.engines.base import EngineState
from shards.common import files, owned
from shards.common.progress import log
from shards.errors import InputError

FORMAT_VERSION = 3
OPTIMIZER = "optimizer.safetensors"
RECORD = "state.json"  # The trainer's state, the loss scale, and the other two files' checksums.
KEEP_LATEST = 2


class TrainerState(BaseModel):
    """How far a run has come. With the weights and the optimizer, this is all that resuming needs."""

    step: int = 0
    best_step: int | None = None
    best_score: float = -1.0
    calibrations: list[Calibration] = []  # Of the best model, for each label; empty if it has none.
    validations_since_best: int = 0  # Or since the last of the `decays`, if that is later.
    decays: int = 0  # Of the learning rate, under the `plateau` schedule.


class Checkpoints:
    """A run's checkpoints, each in a folder that is named by its step."""

    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def path(self, step: int) -> Path:
        """Return the folder of a step's checkpoint."""
        return self.folder / f"step-{step:09}"

    def steps(self) -> list[int]:
        """Return the ascending steps that have a checkpoint, whether it is whole or damaged."""
        folders = self.folder.glob("step-" + "[0-9]" * 9)
        return sorted(int(folder.name.removeprefix("step-")) for folder in folders)

    def save(self, position: TrainerState, state: EngineState) -> None:
        """Write a checkpoint atomically, and then remove those that are no longer needed."""
        folder = self.path(position.step)
        if folder.exists():  # A damaged one, or one from before the run was wound back.
            self._remove(position.step)
        with files.atomic_folder(folder) as temporary:
            checksums = {
                WEIGHTS: tensors.save(state.weights, temporary / WEIGHTS),
                OPTIMIZER: tensors.save(state.optimizer, temporary / OPTIMIZER),
            }
            record = {
                "format_version": FORMAT_VERSION,
                "position": position.model_dump(),
                "loss_scale": state.loss_scale,
                "checksums": checksums,
            }
            files.write_sealed(temporary / RECORD, record)
        self._prune(position.step)

    def latest(self) -> TrainerState:
        """Return the trainer's state in the newest whole checkpoint, or its initial state if there has been none."""
        steps = self.steps()
        for step in reversed(steps):
            if trainer_state := self._read_trainer_state(step, verify=(WEIGHTS, OPTIMIZER)):
                return trainer_state
            log.warning(f"The checkpoint {self.path(step)} is damaged, so it is passed over.")
        if steps:
            raise InputError(f"Every checkpoint in {self.folder} is damaged. Restore one, or use another --out.")
        return TrainerState()

    def weights(self, step: int) -> Path:
        """Return the path of the best model's weights, given its `step`, after checking that they are whole."""
        if not self._read_trainer_state(step, verify=(WEIGHTS,)):
            raise InputError(f"The best model's checkpoint, {self.path(step)}, is missing or damaged. Restore it.")
        return self.path(step) / WEIGHTS

    def load(self, step: int) -> EngineState:
        """Read the weights, the optimizer's state and the loss scale. It is `latest` that checks the files."""
        folder = self.path(step)
        loss_scale = files.read_sealed(folder / RECORD, FORMAT_VERSION)["loss_scale"]
        return EngineState(load_file(folder / WEIGHTS), load_file(folder / OPTIMIZER), loss_scale)

    def _read_trainer_state(self, step: int, verify: tuple[str, ...] = ()) -> TrainerState | None:
        """Return None if the record, or one of the files to `verify`, is missing or damaged."""
        folder = self.path(step)
        try:
            record = files.read_sealed(folder / RECORD, FORMAT_VERSION)
        except (files.Damaged, FileNotFoundError):
            return None
        if not all(owned.has_checksum(folder / name, record["checksums"][name]) for name in verify):
            return None
        return TrainerState(**record["position"])

    def _prune(self, current_step: int) -> None:
        """Keep the latest checkpoints up to `current_step`, and the one that each of those records as the best."""
        steps = self.steps()
        latest_steps = [step for step in steps if step <= current_step][-KEEP_LATEST:]
        kept_steps = set(latest_steps)
        for step in latest_steps:
            trainer_state = self._read_trainer_state(step)
            if trainer_state and trainer_state.best_step is not None:
                kept_steps.add(trainer_state.best_step)

        for leftover in self.folder.glob(f".*{files.PARTIAL}"):
            shutil.rmtree(leftover)
        for step in set(steps) - kept_steps:
            self._remove(step)

    def _remove(self, step: int) -> None:
        """Delete a checkpoint, or set it aside if its folder holds files that are not ours."""
        folder = self.path(step)
        foreign_files = {path.name for path in folder.iterdir()} - {WEIGHTS, OPTIMIZER, RECORD}
        if foreign_files:
            owned.set_aside(folder)
            return
        # It is renamed first, so that a kill leaves no half-deleted checkpoint.
        hidden = folder.rename(self.folder / f".{step}-{secrets.token_hex(4)}{files.PARTIAL}")
        shutil.rmtree(hidden)
