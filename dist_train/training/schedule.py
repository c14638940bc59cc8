"""What happens at which step, as a pure function of the settings and the data."""

import math
from dataclasses import dataclass

from dist_train.config.sizing import MOST_VIEWS
from dist_train.config.training import RunSettings
from dist_train.data.sampling.sampler import Sampler
from dist_train.training.checkpoints import Cooldown, TrainerState

SHORT_EPOCH = 50  # steps
USUAL_EPOCHS = 20
COOLDOWN_SHARE = 0.4  # of the run
COVERAGE = 0.95  # The least share of each class's rows that a recipe's epochs draw.


def epochs_per_validation(sampler: Sampler, batch_size: int, epochs: int | None = USUAL_EPOCHS) -> int:
    """How many of the sampler's epochs count as one of the recipe's, which has `epochs` of them.

    A balanced epoch is as long as the smallest class allows. With a small class the recipe would stop, and decay its
    learning rate, long before it had seen the data. With no `epochs`, the rule is that of runs of versions 1 and 2.
    """
    steps_in_one_pass = int(sampler.counts.sum()) // batch_size
    to_be_long_enough = max(1, min(SHORT_EPOCH, steps_in_one_pass) // sampler.steps_per_epoch)
    if not epochs or not (sampler.balances_groups or sampler.sampling in ("balanced", "capped")):
        return to_be_long_enough
    present = sampler.counts > 0
    steps_for_every_row = (sampler.counts[present] / sampler.shares()[present]).max()
    to_cover_the_data = math.ceil(COVERAGE * steps_for_every_row / (epochs * sampler.steps_per_epoch))
    if sampler.balances_groups:  # A model that has learned the smallest cell by heart gains nothing more from it.
        to_cover_the_data = min(to_cover_the_data, MOST_VIEWS // epochs)
    return max(to_be_long_enough, to_cover_the_data)


def total_steps(epochs: int, steps_per_epoch: int, max_steps: int | None) -> int:
    steps = epochs * steps_per_epoch
    return min(steps, max_steps or steps)


@dataclass(frozen=True)
class Schedule:
    """A run's length, its learning rate at each step, and when it validates and stops early."""

    settings: RunSettings
    peak_lr: float
    steps_per_epoch: int
    epochs_per_validation: int

    @property
    def total_steps(self) -> int:
        return total_steps(self.settings.epochs, self.steps_per_epoch, self.settings.max_steps)

    @property
    def validation_steps(self) -> int:
        """The steps from one validation to the next."""
        return self.epochs_per_validation * self.steps_per_epoch

    @property
    def cooldown(self) -> Cooldown | None:
        """The steps over which the `cooldown` schedule takes the rate to zero. No earlier one depends on the length."""
        if self.settings.schedule != "cooldown":
            return None
        return Cooldown(start=self.total_steps - int(COOLDOWN_SHARE * self.total_steps), end=self.total_steps)

    def epoch(self, steps_done: int) -> int:
        """The epoch, counted from 1, of the latest step."""
        return -(-steps_done // self.steps_per_epoch)

    def lr(self, step: int, plateaus: int = 0) -> float:
        """The rate of the step that has `step` steps before it, after so many `plateaus` have decayed it."""
        warmup_steps = self.settings.warmup_steps or 0
        warmup = min(1.0, (step + 1) / (warmup_steps or 1))
        return self.peak_lr * self._decay(step, warmup_steps, plateaus) * warmup

    def _decay(self, step: int, warmup_steps: int, plateaus: int) -> float:
        settings = self.settings
        if cooldown := self.cooldown:
            return min(1.0, (cooldown.end - step) / (cooldown.end - cooldown.start + 1))
        if settings.schedule == "cosine":
            angle = math.pi * max(0, step - warmup_steps) / max(1, self.total_steps - warmup_steps)
            return (1 + math.cos(angle)) / 2
        if settings.schedule == "step":
            return settings.lr_decay ** (step // (settings.lr_decay_epochs * self.validation_steps))
        return settings.lr_decay**plateaus

    def note_step(self, state: TrainerState) -> None:
        """Count a step, and record the cooldown once the run has come to it."""
        state.step += 1
        cooldown = self.cooldown
        state.cooldown = cooldown if cooldown and state.step >= cooldown.start else None

    def note_validation(self, state: TrainerState, score: float) -> None:
        """Update the best step, the patience that is left and the count of plateaus."""
        state.validations_since_best += 1
        if beats_best(state, score):
            state.best_step = state.step
            state.best_score = score
            state.validations_since_best = 0
        if self._may_decay(state) and state.validations_since_best >= self.settings.lr_decay_epochs:
            state.decays += 1
            state.validations_since_best = 0

    def out_of_patience(self, state: TrainerState) -> bool:
        return not self._may_decay(state) and 0 < self.settings.patience <= state.validations_since_best

    def _may_decay(self, state: TrainerState) -> bool:
        return self.settings.schedule == "plateau" and state.decays < self.settings.lr_decays


def beats_best(state: TrainerState, score: float) -> bool:
    """Higher is better, and any score beats none."""
    return state.best_step is None or score > state.best_score
