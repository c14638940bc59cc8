"""A shard set that is open for training or scoring."""

from functools import cached_property
from pathlib import Path

from dist_train.config.sections import StorageSettings
from dist_train.data.copies import Copies, CopyGroups
from dist_train.data.index import FaceIndex
from dist_train.data.labels import LabelColumn
from dist_train.data.storage.reader import SampleReader
from dist_train.data.storage.stores import Store, open_shards
from shards.format import Framing, ShardSet

SHARDS_SAMPLED = 8  # To measure the framing on. A remote store may send whole shards.


class FaceSet:
    """A shard set's index, the store of its images, its labels and its copies. Each is read when it is first needed."""

    def __init__(self, data: ShardSet, store: Store, copy_groups: CopyGroups | None = None) -> None:
        """`copy_groups` are those that were found earlier, in a set that does not record them."""
        self.data = data
        self.store = store
        self.name = data.name
        self.manifest = data.manifest
        self.fingerprint = data.fingerprint
        self.index = FaceIndex(data)
        self.copies = Copies(self.index, store, copy_groups)
        self._labels: dict[str, LabelColumn] = {}

    @classmethod
    def at(cls, location: str | Path, cache: str | None = None) -> "FaceSet":
        """Open a folder or a URL, for one process."""
        return cls(*open_shards(location, cache))

    @classmethod
    def open(cls, settings: StorageSettings, world_size: int, copy_groups: CopyGroups | None = None) -> "FaceSet":
        """Open --data, for one of `world_size` ranks."""
        return cls(*open_shards(settings.data, settings.cache, settings.cache_gb, world_size), copy_groups)

    def label(self, name: str | None = None) -> LabelColumn:
        """The label of that name, or the main one."""
        column = LabelColumn(self.index, name)
        return self._labels.setdefault(column.name, column)

    @property
    def has_identities(self) -> bool:
        return any(self.manifest.summary.identities.values())

    @cached_property
    def framing(self) -> Framing:
        """As the set records it. Crops that no detector has looked at, as in sets of format 1, are measured now."""
        framing = self.manifest.framing
        if not self.manifest.is_unmeasured:
            return framing
        from shards.faces.framing import (  # It brings ONNX Runtime, which a loader can do without.
            measured,
            sample_positions,
        )

        shard_count = len(self.index.shards)
        step = -(-shard_count // SHARDS_SAMPLED)
        rows = self.index.rows_of_shards(range(0, shard_count, step))
        jpegs, _ = SampleReader(self.index, self.store).read(rows[sample_positions(len(rows))])
        return measured(framing, jpegs)
