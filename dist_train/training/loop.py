"""The training loop: fetch, step, log, validate, save."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import torch

from dist_train.data.feed import Batch
from dist_train.evaluation.inference import probabilities
from dist_train.evaluation.metrics import score
from dist_train.ranks import Ranks
from dist_train.training.checkpoints import Position
from dist_train.training.engine import Engine
from dist_train.training.interrupts import Interrupts
from dist_train.training.meter import Meter
from dist_train.training.run import Run
from dist_train.training.saver import Saver
from dist_train.training.setup import Job
from dist_train.training.sources import Source
from dist_train.training.trackers import Trackers
from shards.errors import Failure
from shards.progress import log


class Trainer:
    def __init__(self, job: Job, source: Source, engine: Engine, run: Run, position: Position, ranks: Ranks) -> None:
        self.job, self.engine, self.run, self.position, self.ranks = job, engine, run, position, ranks
        self.source, self.settings, self.schedule = source, job.settings, job.schedule
        self.meter = Meter(job.schedule, ranks, job.loader.feed.reader.store)
        self.saver = Saver(job, run, engine.model)
        self.can_validate = len(job.loader.splits.holdout) > 0
        self.trackers = Trackers(job.settings, position.step) if ranks.is_main else None

    def train(self) -> int:
        """Train to the end, and return the step of the best model, which is then in the run's model folder."""
        if best := self.position.best_step:  # The folder may hold a model from steps that are now done again.
            self.ranks.decide(lambda: self.saver.publish(best, unless_there=True))
        try:
            with (
                Interrupts(self.ranks, 60 * self.settings.checkpoint_minutes) as interrupts,
                closing(self.source.steps(self.position.step, self.schedule.total_steps)) as batches,
            ):
                self.loop(batches, interrupts)
            return self.choose_model()
        finally:
            self.saver.close()
            if self.trackers:
                self.trackers.close()

    def loop(self, batches: Iterator[Batch], interrupts: Interrupts) -> None:
        settings, schedule, position = self.settings, self.schedule, self.position
        self.meter.restart()
        while position.step < schedule.total_steps and not schedule.out_of_patience(position):
            batch = self.meter.fetch(batches)
            self.meter.add(self.engine.step(batch, position.step, schedule.lr(position.step, position.decays)))
            position.step += 1

            due = interrupts.after_step()
            validating = self.every(schedule.validation_steps)
            saving = due.save or validating or self.every(settings.checkpoint_steps) or self.every(schedule.total_steps)
            if not saving and not self.every(settings.log_steps):
                continue
            self.log()
            if validating and self.can_validate:
                schedule.note_validation(position, self.validate())
            if saving:
                interrupts.saving()
                self.save(then=partial(interrupts.saved, stopping=due.stop))
            if due.stop:
                self.ranks.decide(self.saver.wait)
                raise self.ranks.shared(
                    Failure(f"Stopped and saved at step {position.step:,}. The same command carries on.")
                )
            self.meter.restart()

    def every(self, steps: int | None) -> bool:
        return steps is not None and self.position.step % steps == 0

    def record(self, line: dict[str, Any]) -> None:
        if self.trackers:  # On the main rank.
            self.saver.check()
            self.run.record(line)
            self.trackers.log(line)

    def log(self) -> None:
        line = self.meter.line(self.position)
        if not math.isfinite(line["loss"]):
            raise self.diverged("The loss")
        log.info(self.meter.describe(line))
        self.record(line)

    def diverged(self, what: str) -> Failure:
        self.ranks.decide(self.saver.wait)
        steps = self.run.checkpoints.steps()
        left = f"The last good checkpoint is {self.run.checkpoints.path(steps[-1])}." if steps else "Nothing was saved."
        return self.ranks.shared(
            Failure(
                f"{what} stopped being finite by step {self.position.step}. {left} Try a lower --lr, in a new --out."
            )
        )

    def validate(self, *, final: bool = False) -> float:
        loader, step = self.job.loader, self.position.step
        rows = loader.splits.holdout
        with self.engine.evaluating() as model:
            found = probabilities(model, len(loader.classes), self.source.once(rows), rows, self.ranks)
        scores = score(loader.index.codes[rows], found.argmax(axis=1), loader.classes)
        log.info(
            f"step {step:,}  validation accuracy {scores['accuracy']:.2%}, balanced {scores['balanced_accuracy']:.2%}"
        )
        line = {f"val_{name}": scores[name] for name in ("accuracy", "balanced_accuracy")}
        self.record({"step": step, "epoch": self.schedule.epoch(step), **line, **({"final": True} if final else {})})
        return float(scores[self.settings.select_by])

    def save(self, then: Callable[[], None]) -> None:
        state = self.engine.state()
        finite = torch.stack([value.isfinite().all() for value in state.weights.values()]).all()
        if self.ranks.sum(1 - finite.float()):
            raise self.diverged("The weights")
        self.ranks.decide(lambda: self.saver.save(self.position, state, then))

    def choose_model(self) -> int:
        """A last step between validations competes too, but leaves no trace that would alter a lengthened run."""
        position = self.position
        best = position.best_step or position.step
        between = self.can_validate and not self.every(self.schedule.validation_steps)
        if between and self.validate(final=True) > position.best_score:
            best = position.step
        self.ranks.decide(self.saver.wait)
        if best != position.best_step:
            self.ranks.decide(lambda: self.saver.publish(best))
        return best
