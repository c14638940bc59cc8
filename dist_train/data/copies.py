"""Which rows of a shard set are copies of one photo. For a set of format 1, they are found from its crops."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from dist_train.data.index import FaceIndex, Rows
from dist_train.data.labels import UNKNOWN, LabelColumn
from dist_train.data.prefetch import Prefetcher
from dist_train.data.storage.reader import SampleReader
from dist_train.data.storage.stores import Store
from shards.common import files
from shards.common.downloads import cache_folder
from shards.common.progress import Progress, log
from shards.copies import sketch
from shards.copies.search import find_copies
from shards.groups import Ints, equal_pairs, joins, repeated
from shards.tables import identity_columns

BATCH = 256


class CopyGroups(NamedTuple):
    """The rows that have a copy, in ascending order, and a number for the photo of each."""

    rows: Rows
    photos: Ints

    def as_bytes(self) -> bytes:
        return save(self._asdict())

    @classmethod
    def load(cls, path: Path) -> "CopyGroups":
        return cls(**load_file(path))


class Copies:
    """The copies and sketches of a shard set. Nothing is read until it is asked for."""

    def __init__(self, index: FaceIndex, store: Store, groups: CopyGroups | None = None) -> None:
        """`groups` are those that were found earlier."""
        self._index = index
        self._data = index.data
        self._store = store
        self._groups = groups

    @property
    def groups(self) -> CopyGroups:
        if not self._groups:
            self._groups = self._from_index() if self._data.knows_copies else self._from_cache()
        return self._groups

    @property
    def found_groups(self) -> CopyGroups | None:
        """The groups, if they have been found by a search and are not in the index. A run must then keep them."""
        return None if self._data.knows_copies else self._groups

    def _from_index(self) -> CopyGroups:
        rows, photos = [], []
        for block, column in self._index.blocks("copy_group", range(len(self._index.shards))):
            copy_groups = column.to_numpy()
            has_copy = copy_groups != 0
            rows.append(block[has_copy])
            photos.append(copy_groups[has_copy])
        return CopyGroups(np.concatenate(rows), np.concatenate(photos))

    def _from_cache(self) -> CopyGroups:
        """Search once, and keep the result in the home folder.

        The set itself is left as it is: it may be read-only, and its fingerprint must not change.
        """
        path = cache_folder() / "copies" / f"{self._data.fingerprint}.safetensors"
        with suppress(OSError, SafetensorError):
            return CopyGroups.load(path)
        log.info(f"{self._data.name} does not record which images are copies of one photo. Finding them, once.")
        reader = SampleReader(self._index, self._store)
        everything = np.arange(len(self._index), dtype=np.int32)
        firsts = find_copies(self.sketches(everything), lambda rows: reader.read(rows)[0])
        rows = everything[repeated(firsts)]
        groups = CopyGroups(rows, firsts[rows])
        log.info(f"{len(rows):,} images are copies, of {len(np.unique(groups.photos)):,} photos.")
        with suppress(OSError):  # With no home folder to write to, they are found again next time.
            path.parent.mkdir(parents=True, exist_ok=True)
            with files.atomic(path) as temporary:
                temporary.write_bytes(groups.as_bytes())
        return groups

    def have_one_in(self, rows: Rows, others: Rows) -> NDArray[np.bool_]:
        """Which of `rows` are copies of one of `others`."""
        groups = self.groups
        photos = groups.photos[np.isin(groups.rows, others)]
        return np.isin(rows, groups.rows[np.isin(groups.photos, photos)])

    @cached_property
    def missing_joins(self) -> tuple[Ints, Ints]:
        """The leak groups that format 1 failed to join, and what each becomes.

        It knew no copies, and it took a column such as `person` for a label.
        """
        if self._data.knows_copies:
            return np.zeros(0, np.uint64), np.zeros(0, np.uint64)
        pairs = [self.groups.rows[np.array(equal_pairs(self.groups.photos))]]
        for name in identity_columns(self._data.manifest.labels):
            pairs.append(np.array(equal_pairs(LabelColumn(self._index, name).codes, but=UNKNOWN)))
        leak_groups = self._data.index(["leak_group"])["leak_group"].to_numpy()
        one, other = leak_groups[np.concatenate(pairs, axis=1)]
        return joins(one, other)

    def sketches(self, rows: Rows, zoom: float = 1.0) -> sketch.Sketches:
        """The sketches of the middle `zoom` of the crops of ascending `rows`."""
        are_stored = self._data.knows_copies and zoom == 1
        pieces = self._stored_sketches(rows) if are_stored else self._new_sketches(rows, zoom)
        sketches = np.empty((len(rows), sketch.BYTES), np.uint8)
        filled = 0
        for piece in pieces:
            sketches[filled : filled + len(piece)] = piece
            filled += len(piece)
        return sketches

    def _stored_sketches(self, rows: Rows) -> Iterator[sketch.Sketches]:
        for table in self._index.records(["photo_sketch"], rows):
            yield sketch.sketches_in(table["photo_sketch"].combine_chunks())

    def _new_sketches(self, rows: Rows, zoom: float) -> Iterator[sketch.Sketches]:
        crops = Prefetcher(self._index, self._store, rows, image_size=sketch.PADDED_SIDE, batch_size=BATCH, zoom=zoom)
        with closing(Progress("Sketched", "images")) as progress:
            for number, batch in enumerate(crops.once(rows), 1):
                thumbnails = [sketch.thumbnail(image) for image in batch.images.permute(0, 2, 3, 1).numpy()]
                yield sketch.sketches_of(thumbnails)
                progress.advance(len(batch.rows), min(1, number * BATCH / len(rows)))
