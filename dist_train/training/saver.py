"""Writing checkpoints and the best model on the main rank, while training goes on."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from dist_train.models.classifier import Classifier
from dist_train.models.store import MODEL, SEEN, ModelMetadata, StoredModel, move_record_out, save_model
from dist_train.provenance.seen import SeenPhotos, SeenRecord
from dist_train.reporting.card import model_card
from dist_train.training.checkpoints import TrainerState
from dist_train.training.engines.base import EngineState
from dist_train.training.run import INHERITED, METRICS, RunFolder
from dist_train.training.setup import Job, describe_model
from shards.common import files, owned
from shards.common.progress import log
from shards.errors import FacetrainError

BACKGROUND_FROM = 16 << 20  # bytes; anything smaller is written in about the time of a step


class Saver:
    """One write is under way at a time. Its failure is raised by the next call."""

    def __init__(self, job: Job, run: RunFolder, model: Classifier) -> None:
        self._job, self._run, self._model = job, run, model
        self._pool = ThreadPoolExecutor(1, "facetrain-saver")
        self._writing: Future[None] | None = None
        self._about: ModelMetadata | None = None
        self._reserve: tuple[TrainerState, EngineState] | None = None
        self._rescuing = threading.Lock()

    def save(self, position: TrainerState, state: EngineState, then: Callable[[], None]) -> None:
        self.wait()
        self.drop_reserve()
        position = position.model_copy()
        large = state.size() >= BACKGROUND_FROM
        if large:
            state = state.snapshot()

        def write() -> None:
            files.sync(self._run.folder / METRICS)
            self._run.checkpoints.save(position, state)
            then()
            if position.best_step == position.step:
                self.publish(position.step)

        if large:
            self._writing = self._pool.submit(write)
        else:
            write()

    def keep_in_reserve(self, position: TrainerState, state: EngineState) -> None:
        """Hold a copy in memory, for `rescue`."""
        self._reserve = position.model_copy(), state.snapshot()

    def drop_reserve(self) -> None:
        self._reserve = None

    def rescue(self) -> None:
        """Write the copy that is in reserve, as the job ends. Any thread may call this, and it needs no other rank."""
        with self._rescuing:
            reserve = self._reserve
            try:
                self.wait()
                if reserve and reserve[0].step and reserve[1].is_finite():
                    self.save(*reserve, then=lambda: None)
                    self.wait()
                    log.info(f"Saved step {reserve[0].step:,} before ending.")
            except (FacetrainError, OSError) as error:  # The failure that ends the job is the one to report.
                log.warning(f"Could not save before ending: {error}")

    def prepare(self) -> None:
        """Do, before the first step, the slow parts of publishing a model: its description and the run's record."""
        path, inherited, loader = self._run.folder / SEEN, self._run.folder / INHERITED, self._job.loader
        about = describe_model(self._job, self._model)
        move_record_out(self._run.folder / MODEL)
        if not path.exists():
            rows, face_ratio = loader.splits.used, about.preprocessing.framing.face_ratio
            photos = SeenPhotos(self._job.fingerprint, face_ratio or 0, loader.copies.sketches(rows, loader.feed.zoom))
            earlier = SeenRecord.load(inherited) if inherited.exists() else SeenRecord()
            with owned.writing(path) as temporary:
                earlier.with_rows(loader.index, rows, photos).save(temporary)
        self._about = about.model_copy(update={"checksums": {SEEN: owned.checksum(path)}})

    def publish(self, step: int, *, unless_there: bool = False) -> None:
        """Make the checkpoint of `step` the run's model."""
        assert self._about
        folder, about = self._run.folder / MODEL, self._about.model_copy(update={"step": step})
        if unless_there and (held := StoredModel.whole(folder)) and held.about.step == step:
            return
        save_model(folder, about, self._run.checkpoints.weights(step), model_card(about))

    def check(self) -> None:
        if self._writing and self._writing.done():
            self.wait()

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def close(self) -> None:
        self._pool.shutdown()
