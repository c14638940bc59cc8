"""Checkpoints: whole weights and optimizer state by parameter name, tied to no engine and no number of ranks."""

import secrets
import shutil
from pathlib import Path
from typing import Any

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


class Cooldown(BaseModel):
    """The last steps of a run, in which its rate falls to zero. A lengthened run goes back to their start."""

    start: int
    end: int


class TrainerState(BaseModel):
    """How far a run has come. With the weights and the optimizer, this is all that resuming needs."""

    step: int = 0
    best_step: int | None = None
    best_score: float = -1.0
    calibrations: list[Calibration] = []  # Of the best model, for each label; empty if it has none.
    validations_since_best: int = 0  # Or since the last of the `decays`, if that is later.
    decays: int = 0  # Of the learning rate, under the `plateau` schedule.
    cooldown: Cooldown | None = None  # Once it has begun.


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

    def to_carry_on_from(self, total_steps: int) -> TrainerState:
        """Return the latest state on the way to `total_steps`. A cooldown towards another end has left that way."""
        state = self.latest()
        if not state.cooldown or state.cooldown.end == total_steps:
            return state
        start = state.cooldown.start
        if before_cooldown := self._read_trainer_state(start, verify=(WEIGHTS, OPTIMIZER)):
            return before_cooldown
        raise InputError(f"A longer run goes on from {self.path(start)}, which is missing or damaged. Restore it.")

    def weights(self, step: int) -> Path:
        """Return the path of the best model's weights, given its `step`, after checking that they are whole."""
        if not self._read_trainer_state(step, verify=(WEIGHTS,)):
            raise InputError(f"The best model's checkpoint, {self.path(step)}, is missing or damaged. Restore it.")
        return self.path(step) / WEIGHTS

    def checksum_of_weights(self, step: int) -> str | None:
        """Return None if the step's record is missing or damaged."""
        record = self._read_record(step)
        return record["checksums"][WEIGHTS] if record else None

    def load(self, step: int) -> EngineState:
        """Read the weights, the optimizer's state and the loss scale. It is `latest` that checks the files."""
        folder = self.path(step)
        loss_scale = files.read_sealed(folder / RECORD, FORMAT_VERSION)["loss_scale"]
        return EngineState(load_file(folder / WEIGHTS), load_file(folder / OPTIMIZER), loss_scale)

    def _read_record(self, step: int) -> dict[str, Any] | None:
        try:
            return files.read_sealed(self.path(step) / RECORD, FORMAT_VERSION)
        except (files.Damaged, FileNotFoundError):
            return None

    def _read_trainer_state(self, step: int, verify: tuple[str, ...] = ()) -> TrainerState | None:
        """Return None if the record, or one of the files to `verify`, is missing or damaged."""
        folder = self.path(step)
        record = self._read_record(step)
        if not record or not all(owned.has_checksum(folder / name, record["checksums"][name]) for name in verify):
            return None
        return TrainerState(**record["position"])

    def _prune(self, current_step: int) -> None:
        """Keep the latest checkpoints up to `current_step`, and those that they rely on."""
        steps = self.steps()
        latest_steps = [step for step in steps if step <= current_step][-KEEP_LATEST:]
        kept_steps = set().union(*map(self._needed_by, latest_steps))

        for leftover in self.folder.glob(f".*{files.PARTIAL}"):
            shutil.rmtree(leftover)
        for step in sorted(set(steps) - kept_steps, reverse=True):  # Each goes before those that it relies on.
            self._remove(step)

    def _needed_by(self, step: int) -> set[int]:
        """The step itself, that of its best model, and the start of its cooldown with all that this needs."""
        state = self._read_trainer_state(step)
        if not state:
            return {step}
        needed = {step, state.best_step or step}
        if state.cooldown and state.cooldown.start < step:
            needed |= self._needed_by(state.cooldown.start)
        return needed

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
