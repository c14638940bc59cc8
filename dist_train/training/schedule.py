"""What happens at which step, as a pure function of the settings and the data."""

import math
from dataclasses import dataclass

from dist_train.config import RunSettings
from dist_train.data.sampling.sampler import Sampler
from dist_train.training.checkpoints import TrainerState

SHORT_EPOCH = 50  # steps
USUAL_EPOCHS = 20
COVERAGE = 0.95  # The least share of each class's rows that a recipe's epochs draw.


def epochs_per_validation(sampler: Sampler, batch_size: int, epochs: int | None = USUAL_EPOCHS) -> int:
    """How many epochs count as one of the recipe's, which has `epochs` of them.

    A balanced epoch is as long as the smallest class allows. With a small class the recipe would stop, and decay its
    learning rate, long before it had seen the data. None gives the rule of runs of versions 1 and 2.
    """
    one_pass = int(sampler.counts.sum()) // batch_size
    factor = max(1, min(SHORT_EPOCH, one_pass) // sampler.steps_per_epoch)
    if not epochs or sampler.sampling not in ("balanced", "capped"):
        return factor
    present = sampler.counts > 0
    steps_for_every_row = (sampler.counts[present] / sampler.shares()[present]).max()
    return max(factor, math.ceil(COVERAGE * steps_for_every_row / (epochs * sampler.steps_per_epoch)))


@dataclass(frozen=True)
class Schedule:
    settings: RunSettings
    steps_per_epoch: int
    epochs_per_validation: int

    @property
    def total_steps(self) -> int:
        steps = self.settings.epochs * self.steps_per_epoch
        return min(steps, self.settings.max_steps or steps)

    @property
    def validation_steps(self) -> int:
        return self.epochs_per_validation * self.steps_per_epoch

    def lr(self, step: int, decays: int = 0) -> float:
        """For the step that has `step` steps before it. `decays` are those that plateaus have brought."""
        settings, warmup = self.settings, self.settings.warmup_steps or 0
        if settings.schedule == "step":
            decays = step // (settings.lr_decay_epochs * self.validation_steps)
        decay = settings.lr_decay**decays
        if settings.schedule == "cosine":
            decay = (1 + math.cos(math.pi * max(0, step - warmup) / max(1, self.total_steps - warmup))) / 2
        return settings.lr * decay * min(1.0, (step + 1) / (warmup or 1))

    def note_validation(self, position: TrainerState, score: float) -> None:
        position.validations_since_best += 1
        if score > position.best_score:
            position.best_step, position.best_score, position.validations_since_best = position.step, score, 0
        if self._may_decay(position) and position.validations_since_best >= self.settings.lr_decay_epochs:
            position.decays, position.validations_since_best = position.decays + 1, 0

    def _may_decay(self, position: TrainerState) -> bool:
        return self.settings.schedule == "plateau" and position.decays < self.settings.lr_decays

    def out_of_patience(self, position: TrainerState) -> bool:
        return not self._may_decay(position) and 0 < self.settings.patience <= position.validations_since_best

    def epoch(self, steps_done: int) -> int:
        """The epoch, counted from 1, of the latest step."""
        return -(-steps_done // self.steps_per_epoch)
