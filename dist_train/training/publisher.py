"""Making a checkpoint the run's model, with its metadata, its card and the record of what it has seen."""

from collections.abc import Callable, Sequence

from dist_train.data.loader import Loader
from dist_train.models.metadata import Calibration, ModelMetadata
from dist_train.models.store import SEEN, WEIGHTS, StoredModel, move_record_out, save_model
from dist_train.provenance.seen import SeenPhotos, SeenRecord
from dist_train.runs.folder import RunFolder
from dist_train.training.checkpoints import Checkpoints
from shards.common import owned

CardWriter = Callable[[ModelMetadata], str]


def record_seen(run: RunFolder, loader: Loader, face_ratio: float | None) -> None:
    """Write the record of the rows that the run trains and validates on, unless it has one."""
    move_record_out(run.model)
    if run.seen_file.exists():
        return
    faces = loader.faces
    rows = loader.splits.used
    photos = SeenPhotos(faces.fingerprint, face_ratio or 0, faces.copies.sketches(rows, loader.zoom))
    inherited = SeenRecord.load(run.inherited_seen_file) if run.inherited_seen_file.exists() else SeenRecord()
    with owned.writing(run.seen_file) as temporary:
        inherited.with_rows(faces.index, rows, photos).save(temporary)


class Publisher:
    """Writes the run's model folder. The record of seen images must be there already."""

    def __init__(self, run: RunFolder, checkpoints: Checkpoints, metadata: ModelMetadata, card_for: CardWriter) -> None:
        self._folder = run.model
        self._checkpoints = checkpoints
        self._metadata = metadata.model_copy(update={"checksums": {SEEN: owned.checksum(run.seen_file)}})
        self._card_for = card_for

    def publish(self, step: int, calibrations: Sequence[Calibration]) -> None:
        """There is a calibration for each label, or none at all."""
        metadata = self._metadata.model_copy(update={"step": step}, deep=True)
        for head, calibration in zip(metadata.labels, calibrations, strict=False):
            head.calibration = calibration
        save_model(self._folder, metadata, self._checkpoints.weights(step), self._card_for(metadata))

    def has_published(self, step: int) -> bool:
        """A run that has been lengthened may have taken that step before, at another rate."""
        model = StoredModel.if_whole(self._folder)
        if model is None or model.metadata.step != step:
            return False
        return self._checkpoints.checksum_of_weights(step) in (None, model.metadata.checksums[WEIGHTS])
