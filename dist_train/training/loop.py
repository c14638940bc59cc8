"""The training loop: fetch, step, log, validate, save."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import torch

from dist_train.data.prefetch import Batch
from dist_train.runtime.ranks import Ranks
from dist_train.training.checkpoints import TrainerState
from dist_train.training.engines.base import Engine
from dist_train.training.interrupts import Due, Interrupts
from dist_train.training.meter import Meter
from dist_train.training.run import RunFolder
from dist_train.training.saver import Saver
from dist_train.training.setup import Job
from dist_train.training.sources import BatchSource
from dist_train.training.trackers import Trackers
from dist_train.training.validation import Validation
from shards.common.progress import log
from shards.common.waiting import Stalled, in_background, wait_for
from shards.errors import FacetrainError

USUAL_LOG_STEPS = 20


class Trainer:
    """Takes a run from its `position` to its end, on every rank."""

    def __init__(
        self, job: Job, source: BatchSource, engine: Engine, run: RunFolder, position: TrainerState, ranks: Ranks
    ) -> None:
        self.engine, self.run, self.position, self.ranks = engine, run, position, ranks
        self.source, self.settings, self.schedule = source, job.settings, job.schedule
        self.meter = Meter(job.schedule, ranks, job.loader.opened.store)
        self.saver = Saver(job, run, engine.task.model)
        index, holdout = job.loader.index, job.loader.splits.holdout
        ignore_tiny = job.settings.sampling == "capped"
        self.validation = Validation(index, holdout, job.settings.val_images, source.once, ranks, ignore_tiny)
        self.can_validate = len(self.validation.rows) > 0
        self.trackers = Trackers(job.settings, position.step) if ranks.is_main else None

    def train(self) -> int:
        """Train to the end, and return the step of the best model, which is then in the run's model folder."""
        self.ranks.on_main(self.saver.prepare)
        if best := self.position.best_step:  # The folder may hold a model from steps that are now done again.
            self.ranks.on_main(lambda: self.saver.publish(best, unless_there=True))
        if self.ranks.watchdog:
            self.ranks.watchdog.rescue = self.saver.rescue
        try:
            with (
                Interrupts(self.ranks, 60 * self.settings.checkpoint_minutes) as interrupts,
                closing(self.source.steps(self.position.step, self.schedule.total_steps)) as batches,
            ):
                self.loop(batches, interrupts)
            return self.choose_model()
        except Exception as error:
            if isinstance(error, Stalled):
                self.ranks.end_soon(error)
            self.saver.rescue()
            raise
        finally:
            self.saver.close()
            if self.trackers:
                self.trackers.close()

    def loop(self, batches: Iterator[Batch], interrupts: Interrupts) -> None:
        settings, schedule, position = self.settings, self.schedule, self.position
        self.ranks.meet()
        self.meter.restart()
        while position.step < schedule.total_steps and not schedule.out_of_patience(position):
            batch = self.fetch(batches)
            self.meter.add(self.engine.step(batch, position.step, schedule.lr(position.step, position.decays)))
            position.step += 1

            due = interrupts.after_step()
            validating = self.every(schedule.validation_steps)
            saving = due.save or validating or self.every(settings.checkpoint_steps) or self.every(schedule.total_steps)
            if due.copy and not saving:
                with interrupts.copying():
                    self.keep_in_reserve()
            if not saving and not self.is_time_to_log(due):
                continue
            interrupts.logging()
            self.log()
            if validating and self.can_validate:
                schedule.note_validation(position, self.validate())
            if saving:
                interrupts.saving()
                self.save(then=partial(interrupts.saved, stopping=due.stop))
            if due.stop:
                self.ranks.on_main(self.saver.wait)
                raise self.ranks.shared(
                    FacetrainError(f"Stopped and saved at step {position.step:,}. The same command carries on.")
                )
            self.meter.restart()

    def every(self, steps: int | None) -> bool:
        return steps is not None and self.position.step % steps == 0

    def is_time_to_log(self, due: Due) -> bool:
        if self.settings.log_steps:
            return self.every(self.settings.log_steps)
        return due.must_log or (due.may_log and self.every(USUAL_LOG_STEPS))

    def fetch(self, batches: Iterator[Batch]) -> Batch:
        try:
            return self.meter.fetch(batches)
        except FacetrainError:
            if self.ranks.count == 1:  # Among several, the others are by now in the middle of a step.
                self.keep_in_reserve()
            raise

    def keep_in_reserve(self) -> None:
        state = self.engine.state()
        if self.ranks.is_main:
            self.saver.keep_in_reserve(self.position, state)

    def record(self, line: dict[str, Any]) -> None:
        def write() -> None:
            assert self.trackers
            self.saver.check()
            wait_for(in_background(lambda: self.run.record(line)), f"the disk of {self.run.folder}")
            self.trackers.log(line)

        self.ranks.on_main(write)  # The others wait here, and not within a step, if a tracker is slow.

    def log(self) -> None:
        line = self.meter.line(self.position)
        if not math.isfinite(line["loss"]):
            raise self.diverged("The loss")
        log.info(self.meter.describe(line))
        self.record(line)

    def diverged(self, what: str) -> FacetrainError:
        self.saver.drop_reserve()
        self.ranks.on_main(self.saver.wait)
        steps = self.run.checkpoints.steps()
        left = f"The last good checkpoint is {self.run.checkpoints.path(steps[-1])}." if steps else "Nothing was saved."
        return self.ranks.shared(
            FacetrainError(
                f"{what} stopped being finite by step {self.position.step}. {left} Try a lower --lr, in a new --out."
            )
        )

    def validate(self, *, final: bool = False) -> float:
        step = self.position.step
        with self.engine.evaluating() as model:
            scores = self.validation.scores(model)
        log.info(
            f"step {step:,}  validation accuracy {scores['accuracy']:.2%}, balanced {scores['balanced_accuracy']:.2%}"
        )
        line = {f"val_{name}": value for name, value in scores.items()}
        self.record({"step": step, "epoch": self.schedule.epoch(step), **line, **({"final": True} if final else {})})
        return scores[self.settings.select_by]

    def save(self, then: Callable[[], None]) -> None:
        state = self.engine.state()
        if self.ranks.sum(torch.tensor(float(not state.is_finite()))):
            raise self.diverged("The weights")
        self.ranks.on_main(lambda: self.saver.save(self.position, state, then))

    def choose_model(self) -> int:
        """A last step between validations competes too, but leaves no trace that would alter a lengthened run."""
        position = self.position
        best = position.best_step or position.step
        between = self.can_validate and not self.every(self.schedule.validation_steps)
        if between and self.validate(final=True) > position.best_score:
            best = position.step
        self.ranks.on_main(self.saver.wait)
        if best != position.best_step:
            self.ranks.on_main(lambda: self.saver.publish(best))
        return best
