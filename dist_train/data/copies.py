"""Which rows of a shard set are copies of one photo. For a set of format 1, they are found from its crops."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pooch
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from dist_train.data.index import FaceIndex, Rows
from dist_train.data.prefetch import Prefetcher
from dist_train.data.storage.reader import OpenShards, SampleReader
from shards.common import files
from shards.common.progress import Progress, log
from shards.common.workers import cores_of_rank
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

    def __init__(self, opened: OpenShards, groups: CopyGroups | None = None) -> None:
        """`groups` are those that were found before."""
        self.opened = opened
        self._data, self._store = opened
        self._index = FaceIndex(self._data, None)
        self.known = groups

    @property
    def groups(self) -> CopyGroups:
        self.known = self.known or (self._from_index() if self._data.knows_copies else self._from_cache())
        return self.known

    def _from_index(self) -> CopyGroups:
        rows, photos = [], []
        for block, column in self._index.blocks("copy_group", range(len(self._index.shards))):
            values = column.to_numpy()
            rows.append(block[values != 0])
            photos.append(values[values != 0])
        return CopyGroups(np.concatenate(rows), np.concatenate(photos))

    def _from_cache(self) -> CopyGroups:
        """The set itself is left as it is: it may be read-only, and its fingerprint must not change."""
        path = Path(pooch.os_cache("facetrain"), "copies", f"{self._data.fingerprint}.safetensors")
        with suppress(OSError, SafetensorError):
            return CopyGroups.load(path)
        log.info(f"{self._data.name} does not record which images are copies of one photo. Finding them, once.")
        reader = SampleReader(self._index, self._store)
        everything = np.arange(self._index.starts[-1], dtype=np.int32)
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
            pairs.append(np.array(equal_pairs(FaceIndex(self._data, name).codes, but=-1)))
        leak_groups = self._data.index(["leak_group"])["leak_group"].to_numpy()
        one, other = leak_groups[np.concatenate(pairs, axis=1)]
        return joins(one, other)

    def sketches(self, rows: Rows, zoom: float = 1.0) -> sketch.Sketches:
        """Of the middle `zoom` of the crops of ascending `rows`."""
        found, filled = np.empty((len(rows), sketch.BYTES), np.uint8), 0
        is_stored = self._data.knows_copies and zoom == 1
        for some in self._stored_sketches(rows) if is_stored else self._new_sketches(rows, zoom):
            found[filled : filled + len(some)] = some
            filled += len(some)
        return found

    def _stored_sketches(self, rows: Rows) -> Iterator[sketch.Sketches]:
        for table in self._index.records(["photo_sketch"], rows):
            yield sketch.sketches_in(table["photo_sketch"].combine_chunks())

    def _new_sketches(self, rows: Rows, zoom: float) -> Iterator[sketch.Sketches]:
        feed = Prefetcher(
            self._index,
            self._store,
            rows,
            image_size=sketch.PADDED_SIDE,
            batch_size=BATCH,
            loader="cpu",
            device=torch.device("cpu"),
            workers=cores_of_rank(),
            zoom=zoom,
        )
        with closing(Progress("Sketched", "images")) as progress:
            for number, batch in enumerate(feed.once(rows), 1):
                yield sketch.sketches_of(
                    [sketch.thumbnail(image) for image in batch.images.permute(0, 2, 3, 1).numpy()]
                )
                progress.advance(len(batch.rows), min(1, number * BATCH / len(rows)))
