"""What happens at which step, as a pure function of the settings and the data."""

from dataclasses import dataclass

from dist_train.config import TrainSettings
from dist_train.data.sampler import Sampler

SHORT_EPOCH = 50  # steps


def stretch(sampler: Sampler, batch_size: int) -> int:
    """How many epochs count as one of the recipe's.

    A balanced epoch is as long as the smallest class allows. With a tiny class that is a step or two, and the recipe
    would stop, and decay its learning rate, long before it had seen the data.
    """
    one_pass = int(sampler.counts.sum()) // batch_size
    return max(1, min(SHORT_EPOCH, one_pass) // sampler.steps_per_epoch)


@dataclass(frozen=True)
class Schedule:
    settings: TrainSettings
    steps_per_epoch: int
    stretch: int

    @property
    def total_steps(self) -> int:
        steps = self.settings.epochs * self.steps_per_epoch
        return min(steps, self.settings.max_steps or steps)

    @property
    def validation_steps(self) -> int:
        return self.stretch * self.steps_per_epoch

    def lr(self, step: int) -> float:
        """For the step that has `step` steps before it."""
        decays = step // (self.settings.lr_decay_epochs * self.validation_steps)
        warmth = min(1.0, (step + 1) / (self.settings.warmup_steps or 1))
        return self.settings.lr * self.settings.lr_decay**decays * warmth

    def epoch(self, steps_done: int) -> int:
        """The epoch, counted from 1, of the latest step."""
        return -(-steps_done // self.steps_per_epoch)
