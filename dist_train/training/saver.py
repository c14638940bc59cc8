"""Writing checkpoints and the best model on the main rank, while training goes on."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from dist_train.models.metadata import Calibration
from dist_train.runs.folder import RunFolder
from dist_train.training.checkpoints import Checkpoints, TrainerState
from dist_train.training.engines.base import EngineState
from dist_train.training.publisher import Publisher
from shards.common import files
from shards.common.progress import log
from shards.errors import FacetrainError

BACKGROUND_FROM = 16 << 20  # bytes; anything smaller is written in about the time of a step


class Saver:
    """One write is under way at a time, and its failure is raised by the next call. Other ranks' savers stay idle."""

    def __init__(self, run: RunFolder, checkpoints: Checkpoints) -> None:
        self._run = run
        self._checkpoints = checkpoints
        self._publisher: Publisher | None = None
        self._pool = ThreadPoolExecutor(1, "facetrain-saver")
        self._writing: Future[None] | None = None
        self._reserve: tuple[TrainerState, EngineState] | None = None
        self._rescue_lock = threading.Lock()

    def publish_with(self, publisher: Publisher, trainer: TrainerState) -> None:
        """Call this before the first step. The model folder may hold a later model than the trainer's best."""
        self._publisher = publisher
        if trainer.best_step and not publisher.has_published(trainer.best_step):
            publisher.publish(trainer.best_step, trainer.calibrations)

    def publish(self, step: int, calibrations: Sequence[Calibration]) -> None:
        """Make the checkpoint of `step` the run's model."""
        assert self._publisher
        self._publisher.publish(step, calibrations)

    def save(self, trainer: TrainerState, engine: EngineState, then: Callable[[], None]) -> None:
        """Write a checkpoint, call `then`, and publish it if it is the best."""
        self.wait()
        self.drop_reserve()
        trainer = trainer.model_copy()
        if engine.size() >= BACKGROUND_FROM:
            self._writing = self._pool.submit(self._write, trainer, engine.snapshot(), then)
        else:
            self._write(trainer, engine, then)

    def _write(self, trainer: TrainerState, engine: EngineState, then: Callable[[], None]) -> None:
        files.sync(self._run.metrics_file)
        self._checkpoints.save(trainer, engine)
        then()
        if trainer.best_step == trainer.step:
            self.publish(trainer.step, trainer.calibrations)

    def last_checkpoint(self) -> Path | None:
        steps = self._checkpoints.steps()
        return self._checkpoints.path(steps[-1]) if steps else None

    def keep_in_reserve(self, trainer: TrainerState, engine: EngineState) -> None:
        """Hold a copy in memory, for `rescue`."""
        self._reserve = trainer.model_copy(), engine.snapshot()

    def drop_reserve(self) -> None:
        self._reserve = None

    def rescue(self) -> None:
        """Write the copy that is in reserve, as the job ends. Any thread may call this, and it needs no other rank."""
        with self._rescue_lock:
            reserve = self._reserve
            try:
                self.wait()
                if reserve:
                    self._save_reserve(*reserve)
            except (FacetrainError, OSError) as error:  # The failure that ends the job is the one to report.
                log.warning(f"Could not save before ending: {error}")

    def _save_reserve(self, trainer: TrainerState, engine: EngineState) -> None:
        if trainer.step and engine.is_finite():
            self.save(trainer, engine, then=lambda: None)
            self.wait()
            log.info(f"Saved step {trainer.step:,} before ending.")

    def raise_if_failed(self) -> None:
        if self._writing and self._writing.done():
            self.wait()

    def wait(self) -> None:
        """Wait for the write that is under way."""
        writing = self._writing
        self._writing = None
        if writing:
            writing.result()

    def close(self) -> None:
        self._pool.shutdown()
