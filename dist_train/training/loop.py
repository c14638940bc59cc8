"""The training loop: fetch, step, log, validate, save."""

import math
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dist_train.data.feed import Batch
from dist_train.evaluation.inference import probabilities
from dist_train.evaluation.metrics import score
from dist_train.evaluation.seen import seen_in
from dist_train.models.store import MODEL, StoredModel, save_model
from dist_train.models.tensors import Tensors
from dist_train.ranks import Ranks
from dist_train.reporting.card import model_card
from dist_train.training.checkpoints import Position
from dist_train.training.engine import Engine
from dist_train.training.interrupts import Interrupts
from dist_train.training.meter import Meter
from dist_train.training.run import INHERITED, METRICS, Run
from dist_train.training.setup import Job, describe_model
from dist_train.training.sources import Source
from dist_train.training.trackers import Trackers
from shards import files
from shards.errors import Failure
from shards.progress import log


class Trainer:
    def __init__(self, job: Job, source: Source, engine: Engine, run: Run, position: Position, ranks: Ranks) -> None:
        self.job, self.engine, self.run, self.position, self.ranks = job, engine, run, position, ranks
        self.source, self.settings, self.schedule = source, job.settings, job.schedule
        self.meter = Meter(job.schedule, ranks, job.loader.feed.reader.store)
        self.can_validate = len(job.loader.splits.holdout) > 0
        self.trackers = Trackers(job.settings, position.step) if ranks.is_main else None

    def train(self) -> int:
        """Train to the end, and return the step of the best model, which is then in the run's model folder."""
        if self.position.best_step:
            self.publish(self.position.best_step)  # The folder may hold a model from steps that are now done again.
        try:
            with (
                Interrupts(self.ranks, 60 * self.settings.checkpoint_minutes) as interrupts,
                closing(self.source.steps(self.position.step, self.schedule.total_steps)) as batches,
            ):
                self.loop(batches, interrupts)
            return self.choose_model()
        finally:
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
                self.save()
                interrupts.saved(stopping=due.stop)
            if position.best_step == position.step:
                self.publish(position.step)
            if due.stop:
                raise self.ranks.shared(
                    Failure(f"Stopped and saved at step {position.step:,}. The same command carries on.")
                )
            self.meter.restart()

    def every(self, steps: int | None) -> bool:
        return steps is not None and self.position.step % steps == 0

    def record(self, line: dict[str, Any]) -> None:
        if self.trackers:  # On the main rank.
            self.run.record(line)
            self.trackers.log(line)

    def log(self) -> None:
        line = self.meter.line(self.position)
        if not math.isfinite(line["loss"]):
            raise self.diverged("The loss")
        log.info(self.meter.describe(line))
        self.record(line)

    def diverged(self, what: str) -> Failure:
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

    def save(self) -> None:
        state = self.engine.state()
        finite = torch.stack([value.isfinite().all() for value in state.weights.values()]).all()
        if self.ranks.sum(1 - finite.float()):
            raise self.diverged("The weights")

        def write() -> None:
            files.sync(self.run.folder / METRICS)
            self.run.checkpoints.save(self.position, state)

        self.ranks.decide(write)

    def choose_model(self) -> int:
        """A last step between validations competes too, but leaves no trace that would alter a lengthened run."""
        position = self.position
        best = position.best_step or position.step
        between = self.can_validate and not self.every(self.schedule.validation_steps)
        if between and self.validate(final=True) > position.best_score:
            best = position.step
        if best != position.best_step:
            self.publish(best)
        return best

    @cached_property
    def _seen(self) -> Tensors:
        splits = self.job.loader.splits
        return seen_in(
            self.job.loader.index, np.sort(np.concatenate([splits.train, splits.holdout])), self.run.folder / INHERITED
        )

    def publish(self, step: int) -> None:
        """Make the checkpoint of `step` the run's model."""
        folder = self.run.folder / MODEL

        def write() -> None:
            if step == self.position.step or not (held := StoredModel.whole(folder)) or held.about.step != step:
                about = describe_model(self.job, self.engine.model).model_copy(update={"step": step})
                save_model(folder, about, self.run.checkpoints.weights(step), self._seen, model_card(about))

        self.ranks.decide(write)
