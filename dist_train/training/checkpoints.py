"""Checkpoints: whole weights and optimizer state by parameter name, tied to no engine and no number of ranks."""

import secrets
import shutil
from pathlib import Path

from pydantic import BaseModel
from safetensors.torch import load_file

from dist_train.models import tensors
from dist_train.models.store import WEIGHTS
from dist_train.training.engines.base import EngineState
from shards.common import files, owned
from shards.common.progress import log
from shards.errors import InputError

FORMAT_VERSION = 2
OPTIMIZER, RECORD = "optimizer.safetensors", "state.json"
KEEP_LATEST = 2


class TrainerState(BaseModel):
    """How far a run has come. With the weights and the optimizer, this is all that resuming needs."""

    step: int = 0
    best_step: int | None = None
    best_score: float = -1.0
    validations_since_best: int = 0  # Or since the last of the `decays`, if that is later.
    decays: int = 0  # Of the learning rate, under the `plateau` schedule.


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:09}"

    def steps(self) -> list[int]:
        return sorted(int(path.name[5:]) for path in self.folder.glob("step-" + "[0-9]" * 9))

    def save(self, position: TrainerState, state: EngineState) -> None:
        if self.path(position.step).exists():  # A damaged one, or one from before the run was wound back.
            self._remove(position.step)
        with files.atomic_folder(self.path(position.step)) as new:
            checksums = {
                WEIGHTS: tensors.save(state.weights, new / WEIGHTS),
                OPTIMIZER: tensors.save(state.optimizer, new / OPTIMIZER),
            }
            record = {"position": position.model_dump(), "loss_scale": state.loss_scale, "checksums": checksums}
            files.write_sealed(new / RECORD, {"format_version": FORMAT_VERSION, **record})
        self._prune(position)

    def _prune(self, position: TrainerState) -> None:
        """Keep the latest two, and the best as each of them knows it."""
        steps = self.steps()
        latest = [step for step in steps if step <= position.step][-KEEP_LATEST:]
        keep = {*latest, *(found.best_step for step in latest if (found := self._position(step)))}
        for path in self.folder.glob(f".*{files.PARTIAL}"):
            shutil.rmtree(path)
        for step in set(steps) - keep:
            self._remove(step)

    def _remove(self, step: int) -> None:
        folder = self.path(step)
        if {path.name for path in folder.iterdir()} - {WEIGHTS, OPTIMIZER, RECORD}:
            owned.set_aside(folder)
        else:  # Renamed first, so that a kill leaves no half-deleted checkpoint.
            shutil.rmtree(folder.rename(self.folder / f".{step}-{secrets.token_hex(4)}{files.PARTIAL}"))

    def _position(self, step: int, check: tuple[str, ...] = ()) -> TrainerState | None:
        """None if the record, or one of the files to `check`, is damaged."""
        try:
            record = files.read_sealed(self.path(step) / RECORD, FORMAT_VERSION)
        except (files.Damaged, FileNotFoundError):
            return None
        whole = all(tensors.is_whole(self.path(step) / name, record["checksums"][name]) for name in check)
        return TrainerState(**record["position"]) if whole else None

    def latest(self) -> TrainerState:
        """Where the newest whole checkpoint stands; the start if there has been none."""
        steps = self.steps()
        for step in reversed(steps):
            if position := self._position(step, (WEIGHTS, OPTIMIZER)):
                return position
            log.warning(f"The checkpoint {self.path(step)} is damaged, so it is passed over.")
        if steps:
            raise InputError(f"Every checkpoint in {self.folder} is damaged. Restore one, or use another --out.")
        return TrainerState()

    def weights(self, step: int) -> Path:
        if not self._position(step, (WEIGHTS,)):
            raise InputError(f"The best model's checkpoint, {self.path(step)}, is missing or damaged. Restore it.")
        return self.path(step) / WEIGHTS

    def load(self, step: int) -> EngineState:
        folder = self.path(step)
        loss_scale = files.read_sealed(folder / RECORD, FORMAT_VERSION)["loss_scale"]
        return EngineState(load_file(folder / WEIGHTS), load_file(folder / OPTIMIZER), loss_scale)
