"""What a model has trained or validated on, in a form that holds in any shard set. See docs/formats.md."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file

from dist_train.data.copies import Copies
from dist_train.data.index import FaceIndex, Rows
from dist_train.models import tensors
from dist_train.models.store import StoredModel
from shards.copies.search import copies_among
from shards.copies.sketch import Sketches
from shards.format import hex_numbers, identity_hash

SAME_FRAMING = 0.95  # A zoom that comparing two sketches makes up for by itself.


class Hashes(NamedTuple):
    """A pair for each row."""

    sources: NDArray[np.int64]
    identities: NDArray[np.int64]  # 0 where there is none.


def _pieces(index: FaceIndex, rows: Rows) -> Iterator[Hashes]:
    for table in index.records(["source_hash", "identity"], rows):
        names = table["identity"].combine_chunks().dictionary_encode(null_encoding="encode")
        known = np.array([identity_hash(name) if name else 0 for name in names.dictionary.to_pylist()], np.uint64)
        yield Hashes(hex_numbers(table["source_hash"]).view(np.int64), known.view(np.int64)[names.indices.to_numpy()])


def _nothing() -> NDArray[np.int64]:
    return np.zeros(0, np.int64)


def hashes_of(index: FaceIndex, rows: Rows) -> Hashes:
    return Hashes(*map(np.concatenate, zip(Hashes(_nothing(), _nothing()), *_pieces(index, rows), strict=True)))


class SeenPhotos(NamedTuple):
    """Those of one shard set."""

    fingerprint: str
    face_ratio: float  # Of what the sketches show; 0 if that is unknown.
    sketches: Sketches  # Empty if the record is from before there were any.


@dataclass
class SeenRecord:
    """The record of a run, with that of any run whose weights it started from."""

    sources: NDArray[np.int64] = field(default_factory=_nothing)
    identities: NDArray[np.int64] = field(default_factory=_nothing)
    photos: list[SeenPhotos] = field(default_factory=list)
    is_complete: bool = True  # Not if one of those runs' records was absent.

    @classmethod
    def of(cls, model: StoredModel) -> "SeenRecord":
        path = model.seen_file()
        return cls.load(path, model.about.data.fingerprint) if path else cls(is_complete=False)

    @classmethod
    def load(cls, path: Path, fingerprint: str = "") -> "SeenRecord":
        """`fingerprint` is that of the set that a record with no sketches is of."""
        stored = load_file(path)
        if "is_complete" not in stored:
            return cls(
                stored["sources"], stored["identities"], [SeenPhotos(fingerprint, 0, np.zeros((0, 0), np.uint8))]
            )
        names = sorted(key.partition("/")[2] for key in stored if key.startswith("sketches/"))
        photos = [
            SeenPhotos(name.partition("-")[2], stored[f"face_ratio/{name}"].item(), stored[f"sketches/{name}"])
            for name in names
        ]
        return cls(stored["sources"], stored["identities"], photos, stored["is_complete"].item())

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            "sources": self.sources,
            "identities": self.identities,
            "is_complete": self.is_complete,
        }
        for number, photos in enumerate(self.photos):
            name = f"{number}-{photos.fingerprint}"
            arrays |= {f"sketches/{name}": photos.sketches, f"face_ratio/{name}": photos.face_ratio}
        tensors.save({name: torch.as_tensor(values) for name, values in arrays.items()}, path)

    def with_rows(self, index: FaceIndex, rows: Rows, photos: SeenPhotos | None = None) -> "SeenRecord":
        """`photos` has the sketches of the ascending `rows`."""
        sources, identities = [self.sources], [self.identities]
        for piece in _pieces(index, rows):
            sources.append(piece.sources)
            identities.append(np.unique(piece.identities))
        return SeenRecord(
            sources=np.sort(np.concatenate(sources)),
            identities=np.setdiff1d(np.concatenate(identities), 0),
            photos=[*self.photos, photos] if photos else self.photos,
            is_complete=self.is_complete,
        )

    def among(self, index: FaceIndex, rows: Rows, copies: Copies, face_ratio: float | None) -> NDArray[np.bool_]:
        """Which of the ascending `rows` are seen files, or copies of them. `face_ratio` is that of their crops."""
        is_seen = np.isin(hashes_of(index, rows).sources, self.sources)
        others = copies.groups.rows[copies.have_one_in(copies.groups.rows, rows)]
        is_seen |= copies.have_one_in(rows, others[np.isin(hashes_of(index, others).sources, self.sources)])
        for photos in self.photos:
            unseen = np.flatnonzero(~is_seen)
            if photos.fingerprint != index.data.fingerprint and len(photos.sketches) and len(unseen):
                zoom = face_ratio / photos.face_ratio if face_ratio and photos.face_ratio else 1.0
                sketches = copies.sketches(rows[unseen], zoom if zoom < SAME_FRAMING else 1.0)
                is_seen[unseen] = copies_among(sketches, photos.sketches)
        return is_seen

    def knows_copies_in(self, fingerprint: str) -> bool:
        return all(len(photos.sketches) or photos.fingerprint == fingerprint for photos in self.photos)
