"""How the faces were framed that a model was trained on."""

from contextlib import suppress
from pathlib import Path

from dist_train.models.store import StoredModel
from shards.errors import InputError
from shards.format import Framing


def training_framing(model: StoredModel) -> Framing:
    """A model of version 1 or 2 may not record its framing. It is then measured, if its shards are still there."""
    framing = model.metadata.framing
    if framing.face_ratio or framing.shows_faces is not None:
        return framing
    from dist_train.data.faces import FaceSet  # These bring torch, which `predict` otherwise does without.
    from dist_train.runs.folder import RunFolder

    with suppress(OSError, InputError):  # The folder above may be anybody's.
        location = RunFolder(model.folder.parent).config().settings["data"]
        faces = FaceSet.at(Path(location).resolve(strict=True))
        if faces.fingerprint == model.metadata.data.fingerprint:
            return faces.framing
    return framing
