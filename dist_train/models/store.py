"""A trained model on disk: a folder of weights, their metadata and a card. See docs/formats.md. It needs no torch."""

import shutil
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from dist_train.models.metadata import FORMAT_VERSION, ModelMetadata
from shards.common import files, owned
from shards.common.owned import OnConflict
from shards.errors import InputError

MODEL = "model"  # The folder, in its run.
WEIGHTS, METADATA, CARD = "model.safetensors", "model.json", "README.md"
NEXT_METADATA = ".model.next.json"  # While the weights are being replaced.
SEEN = "seen.safetensors"  # Beside the folder.
FOR_CPUS = "predict.onnx"  # Beside it too: the model as `predict` runs it on a CPU.
TRIES = 3  # A live run may replace both files between our reading of one and of the other.


class StoredModel:
    """A model folder as it was when it was opened, even if its run has since put a better model there."""

    def __init__(self, folder: Path, metadata: ModelMetadata, weights: BinaryIO) -> None:
        self.folder = folder
        self.metadata = metadata
        self._weights = weights
        weakref.finalize(self, weights.close)

    @classmethod
    def open(cls, path: Path) -> "StoredModel":
        """`path` is a run, or the model folder of one."""
        folder = path if (path / METADATA).is_file() else path / MODEL
        if not (folder / METADATA).is_file():
            raise InputError(
                f"{path} holds no {MODEL}/{METADATA}. Is it a run, and has it reached its first validation?"
            )
        for _ in range(TRIES):
            model = _open_matching(folder, [NEXT_METADATA, METADATA])
            if model:
                return model
        files.read_sealed(folder / METADATA, FORMAT_VERSION)  # If that is the damaged one, this says so.
        raise InputError(
            f"{folder / WEIGHTS} is missing or damaged. Restore it, or run its training command again, which writes it "
            "anew from the best checkpoint."
        )

    @classmethod
    def if_whole(cls, folder: Path) -> "StoredModel | None":
        """The model in `folder`, or None if any of it is missing or damaged."""
        return _open_matching(folder, [METADATA])

    @property
    def checksum(self) -> str:
        """That of the weights, which tells this model from any other."""
        return self.metadata.checksums[WEIGHTS]

    def seen_file(self) -> Path | None:
        """The record of what it has seen, unless the folder has been parted from its run."""
        candidates = (self.folder.resolve().parent / SEEN, self.folder / SEEN)
        return next((path for path in candidates if owned.has_checksum(path, self.metadata.checksums[SEEN])), None)

    @property
    def weights_path(self) -> str:
        """Where to read the very file that was opened."""
        return f"/dev/fd/{self._weights.fileno()}"


def _readable_metadata(folder: Path, names: Sequence[str]) -> list[ModelMetadata]:
    readable = []
    for name in names:
        with suppress(FileNotFoundError, files.Damaged):
            readable.append(ModelMetadata.model_validate(files.read_sealed(folder / name, FORMAT_VERSION)))
    return readable


def _open_matching(folder: Path, names: Sequence[str]) -> StoredModel | None:
    """The weights, with the first of these metadata files that has their checksum."""
    try:
        weights = (folder / WEIGHTS).open("rb")
    except FileNotFoundError:
        return None
    candidates = _readable_metadata(folder, names)
    checksum = owned.checksum_of(weights)
    for metadata in candidates:
        if metadata.checksums[WEIGHTS] == checksum:
            return StoredModel(folder, metadata, weights)
    weights.close()
    return None


def save_model(folder: Path, metadata: ModelMetadata, weights: Path, card: str) -> None:
    """Write a model folder from a file of `weights`. The metadata must have the checksum of the SEEN file."""
    metadata = metadata.model_copy(update={"checksums": metadata.checksums | {WEIGHTS: owned.checksum(weights)}})
    if folder.exists():
        _replace_in_place(folder, metadata, weights)
        write_card(folder, card)
        return
    with files.atomic_folder(folder) as new:
        shutil.copyfile(weights, new / WEIGHTS)
        files.write_sealed(new / METADATA, metadata.model_dump())
        files.write_text(new / CARD, card)
        owned.record(folder / CARD, owned.checksum(new / CARD))


def _replace_in_place(folder: Path, metadata: ModelMetadata, weights: Path) -> None:
    """Whatever else is in the folder stays.

    At every moment the weights have metadata that fits them: model.json, or the file that is about to replace it.
    """
    for earlier in _readable_metadata(folder, [NEXT_METADATA, METADATA]):  # They show that their weights are ours.
        owned.record(folder / WEIGHTS, earlier.checksums[WEIGHTS])
    was_killed_between_renames = (folder / NEXT_METADATA).exists() and _open_matching(folder, [NEXT_METADATA])
    if was_killed_between_renames:
        (folder / NEXT_METADATA).replace(folder / METADATA)
    if (folder / METADATA).exists() and not _readable_metadata(folder, [METADATA]):
        owned.set_aside(folder / METADATA)
    files.write_sealed(folder / NEXT_METADATA, metadata.model_dump())
    with owned.writing(folder / WEIGHTS, OnConflict.SET_ASIDE) as temporary:
        shutil.copyfile(weights, temporary)
    (folder / NEXT_METADATA).replace(folder / METADATA)


def write_card(folder: Path, card: str) -> None:
    owned.write_text(folder / CARD, card, OnConflict.KEEP_EDITS)


def move_record_out(folder: Path) -> None:
    """Versions 1 and 2 kept the record of seen images in the folder that people publish."""
    if (folder / SEEN).is_file() and not (folder.parent / SEEN).exists():
        (folder / SEEN).rename(folder.parent / SEEN)
