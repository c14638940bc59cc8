"""What a model has trained or validated on, in a form that holds in any shard set. See docs/formats.md."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file

from dist_train.data.faces import FaceSet
from dist_train.data.index import FaceIndex, Rows
from dist_train.models import tensors
from dist_train.models.store import StoredModel
from shards.copies.search import copies_among
from shards.copies.sketch import Sketches
from shards.format import hex_numbers, identity_hash

SAME_FRAMING = 0.95  # A zoom that comparing two sketches makes up for by itself.
NO_IDENTITY = 0


class RowHashes(NamedTuple):
    """For each of some rows, a hash of its source file and one of its identity."""

    sources: NDArray[np.int64]
    identities: NDArray[np.int64]  # NO_IDENTITY where there is none.


def _no_hashes() -> NDArray[np.int64]:
    return np.zeros(0, np.int64)


def _hashes_by_shard(index: FaceIndex, rows: Rows) -> Iterator[RowHashes]:
    for table in index.records(["source_hash", "identity"], rows):
        identities = table["identity"].combine_chunks().dictionary_encode(null_encoding="encode")
        names = identities.dictionary.to_pylist()
        hashes = np.array([identity_hash(name) if name else NO_IDENTITY for name in names], np.uint64).view(np.int64)
        yield RowHashes(hex_numbers(table["source_hash"]).view(np.int64), hashes[identities.indices.to_numpy()])


def hashes_of(index: FaceIndex, rows: Rows) -> RowHashes:
    """The hashes of ascending `rows`."""
    pieces = [RowHashes(_no_hashes(), _no_hashes()), *_hashes_by_shard(index, rows)]
    return RowHashes(
        sources=np.concatenate([piece.sources for piece in pieces]),
        identities=np.concatenate([piece.identities for piece in pieces]),
    )


class SeenPhotos(NamedTuple):
    """The sketches of the photos that were seen in one shard set."""

    fingerprint: str
    face_ratio: float  # Of what the sketches show; 0 if that is unknown.
    sketches: Sketches  # Empty if the record is from before there were any.


@dataclass
class SeenRecord:
    """The files, people and photos that a run has seen, with those of any run whose weights it started from."""

    sources: NDArray[np.int64] = field(default_factory=_no_hashes)
    identities: NDArray[np.int64] = field(default_factory=_no_hashes)
    photos: list[SeenPhotos] = field(default_factory=list)
    is_complete: bool = True  # Not if one of those runs' records was absent.

    @classmethod
    def of(cls, model: StoredModel) -> "SeenRecord":
        """A model's record. It is empty and incomplete if the model came without one."""
        path = model.seen_file()
        return cls.load(path, model.metadata.data.fingerprint) if path else cls(is_complete=False)

    @classmethod
    def load(cls, path: Path, fingerprint: str = "") -> "SeenRecord":
        """Records of version 1 and 2 have no sketches, and do not name their shard set: `fingerprint` does."""
        stored = load_file(path)
        if "is_complete" not in stored:
            unsketched = SeenPhotos(fingerprint, 0, np.zeros((0, 0), np.uint8))
            return cls(stored["sources"], stored["identities"], [unsketched])
        names = sorted(key.removeprefix("sketches/") for key in stored if key.startswith("sketches/"))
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
            arrays[f"sketches/{name}"] = photos.sketches
            arrays[f"face_ratio/{name}"] = photos.face_ratio
        tensors.save({name: torch.as_tensor(values) for name, values in arrays.items()}, path)

    def with_rows(self, index: FaceIndex, rows: Rows, photos: SeenPhotos | None = None) -> "SeenRecord":
        """The record with the ascending `rows` added. `photos` has their sketches."""
        sources = [self.sources]
        identities = [self.identities]
        for piece in _hashes_by_shard(index, rows):
            sources.append(piece.sources)
            identities.append(np.unique(piece.identities))
        return SeenRecord(
            sources=np.sort(np.concatenate(sources)),
            identities=np.setdiff1d(np.concatenate(identities), NO_IDENTITY),
            photos=[*self.photos, photos] if photos else self.photos,
            is_complete=self.is_complete,
        )

    def has_seen(
        self, faces: FaceSet, rows: Rows, sources: NDArray[np.int64], face_ratio: float | None
    ) -> NDArray[np.bool_]:
        """Which of the ascending `rows` are seen files, or copies of them.

        `sources` are the hashes of their files, and `face_ratio` is that of their crops.
        """
        is_seen = np.isin(sources, self.sources) | self._is_copy_of_seen_row(faces, rows)
        for photos in self.photos:
            unseen = np.flatnonzero(~is_seen)
            if photos.fingerprint != faces.fingerprint and len(photos.sketches) and len(unseen):
                zoom = face_ratio / photos.face_ratio if face_ratio and photos.face_ratio else 1.0
                sketches = faces.copies.sketches(rows[unseen], zoom if zoom < SAME_FRAMING else 1.0)
                is_seen[unseen] = copies_among(sketches, photos.sketches)
        return is_seen

    def _is_copy_of_seen_row(self, faces: FaceSet, rows: Rows) -> NDArray[np.bool_]:
        """By the copies that the builder found within this shard set."""
        copies = faces.copies
        with_copies = copies.groups.rows
        related = with_copies[copies.have_one_in(with_copies, rows)]
        seen_related = related[np.isin(hashes_of(faces.index, related).sources, self.sources)]
        return copies.have_one_in(rows, seen_related)

    def knows_copies_in(self, fingerprint: str) -> bool:
        """Whether it can tell re-saved copies of all its photos, in the shard set of that fingerprint."""
        return all(len(photos.sketches) or photos.fingerprint == fingerprint for photos in self.photos)
