"""The training loop: fetch, step, log, validate, save."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import torch

from dist_train.config.sections import LoggingSettings
from dist_train.data.batches import Batch
from dist_train.runs.folder import MetricsLine
from dist_train.runtime.ranks import Ranks
from dist_train.training.checkpoints import TrainerState
from dist_train.training.engines.base import Engine
from dist_train.training.interrupts import Due, Interrupts
from dist_train.training.meter import Meter
from dist_train.training.metrics_log import MetricsLog, validation_line
from dist_train.training.saver import Saver
from dist_train.training.schedule import Schedule, beats_best
from dist_train.training.sources import BatchSource
from dist_train.training.validation import Validated, Validation
from shards.common.progress import ProgressBar, log
from shards.common.waiting import Stalled
from shards.errors import FacetrainError

USUAL_LOG_STEPS = 20


@dataclass
class Trainer:
    """Takes a run from its `state` to its end, on every rank. It knows no label and no loss."""

    engine: Engine
    source: BatchSource
    schedule: Schedule
    validation: Validation
    meter: Meter
    metrics_log: MetricsLog
    saver: Saver
    settings: LoggingSettings
    state: TrainerState
    ranks: Ranks

    def train(self) -> int:
        """Train to the end, and return the step of the best model, which is then in the run's model folder."""
        if self.ranks.watchdog:
            self.ranks.watchdog.rescue = self.saver.rescue
        try:
            with (
                Interrupts(self.ranks, 60 * self.settings.checkpoint_minutes) as interrupts,
                closing(self.source.steps(self.state.step, self.schedule.total_steps)) as batches,
                closing(ProgressBar("Training", self.state.step / self.schedule.total_steps)) as bar,
            ):
                self._loop(batches, interrupts, bar)
            return self._choose_model()
        except Exception as error:
            if isinstance(error, Stalled):
                self.ranks.end_soon(error)
            self.saver.rescue()
            raise

    def _loop(self, batches: Iterator[Batch], interrupts: Interrupts, bar: ProgressBar) -> None:
        schedule, state = self.schedule, self.state
        total_steps = schedule.total_steps
        self.ranks.barrier()
        self.meter.restart()
        while state.step < total_steps and not schedule.out_of_patience(state):
            batch = self._fetch(batches)
            loss = self.engine.step(batch, state.step, schedule.lr(state.step, state.decays))
            self.meter.add(loss)
            schedule.note_step(state)
            bar.show(state.step / total_steps, f"step {state.step:,}/{total_steps:,}")

            due = interrupts.after_step()
            validating = self._every(schedule.validation_steps)
            saving = due.save or validating or self._is_planned_checkpoint()
            if due.copy and not saving:
                with interrupts.copying():
                    self._keep_in_reserve()
            if not saving and not self._is_time_to_log(due):
                continue

            interrupts.note_logging()
            self._log_training()
            if validating and self.validation.has_rows:
                validated = self._validate()
                schedule.note_validation(state, validated.merit)
                if state.best_step == state.step:
                    state.calibrations = validated.calibrations
            if saving:
                interrupts.note_saving()
                self._save(then=partial(interrupts.note_saved, stopping=due.stop))
            if due.stop:
                raise self._stopped()
            self.meter.restart()

    def _every(self, steps: int | None) -> bool:
        return steps is not None and self.state.step % steps == 0

    def _is_planned_checkpoint(self) -> bool:
        state = self.state
        begins_cooldown = state.cooldown is not None and state.step == state.cooldown.start
        return begins_cooldown or self._every(self.settings.checkpoint_steps) or state.step == self.schedule.total_steps

    def _is_time_to_log(self, due: Due) -> bool:
        if self.settings.log_steps:
            return self._every(self.settings.log_steps)
        return due.must_log or (due.may_log and self._every(USUAL_LOG_STEPS))

    def _fetch(self, batches: Iterator[Batch]) -> Batch:
        try:
            return self.meter.fetch(batches)
        except FacetrainError:
            if self.ranks.count == 1:  # Among several, the others are by now in the middle of a step.
                self._keep_in_reserve()
            raise

    def _keep_in_reserve(self) -> None:
        engine_state = self.engine.state()
        if self.ranks.is_main:
            self.saver.keep_in_reserve(self.state, engine_state)

    def _record(self, line: MetricsLine) -> None:
        def write() -> None:
            self.saver.raise_if_failed()
            self.metrics_log.write(line)

        self.ranks.on_main(write)  # The others wait here, and not within a step, if a tracker is slow.

    def _log_training(self) -> None:
        reading = self.meter.read(self.state)
        if not math.isfinite(reading.loss):
            raise self._diverged("The loss")
        log.info(self.meter.describe(reading))
        self._record(reading.as_line())

    def _validate(self, *, is_final: bool = False) -> Validated:
        step = self.state.step
        with self.engine.evaluating() as task:
            validated = self.validation.run(task, self.source, self.ranks)
        log.info(f"step {step:,}  validation {validated.description}")
        self._record(validation_line(step, self.schedule.epoch(step), validated.scores, is_final=is_final))
        return validated

    def _save(self, then: Callable[[], None]) -> None:
        engine_state = self.engine.state()
        diverged_ranks = self.ranks.sum(torch.tensor(0.0 if engine_state.is_finite() else 1.0))
        if diverged_ranks:
            raise self._diverged("The weights")
        self.ranks.on_main(lambda: self.saver.save(self.state, engine_state, then))

    def _choose_model(self) -> int:
        """A last step between validations competes too, but leaves no trace that would alter a lengthened run."""
        state = self.state
        best_step = state.best_step or state.step
        ends_between_validations = self.validation.has_rows and not self._every(self.schedule.validation_steps)
        calibrations = state.calibrations
        if ends_between_validations:
            validated = self._validate(is_final=True)
            if beats_best(state, validated.merit):
                best_step = state.step
                calibrations = validated.calibrations
        self.ranks.on_main(self.saver.wait)
        if best_step != state.best_step:
            self.ranks.on_main(lambda: self.saver.publish(best_step, calibrations))
        return best_step

    def _stopped(self) -> FacetrainError:
        self.ranks.on_main(self.saver.wait)
        message = f"Stopped and saved at step {self.state.step:,}. The same command carries on."
        return self.ranks.reported_once(FacetrainError(message))

    def _diverged(self, what: str) -> FacetrainError:
        self.saver.drop_reserve()
        self.ranks.on_main(self.saver.wait)
        checkpoint = self.saver.last_checkpoint()
        what_is_left = f"The last good checkpoint is {checkpoint}." if checkpoint else "Nothing was saved."
        message = (
            f"{what} stopped being finite by step {self.state.step}. {what_is_left} Try a lower --lr, in a new --out."
        )
        return self.ranks.reported_once(FacetrainError(message))
