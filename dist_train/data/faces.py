"""A shard set that is open for training or scoring."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from dist_train.config.sections import StorageSettings
from dist_train.data.copies import Copies, CopyGroups
from dist_train.data.index import FaceIndex
from dist_train.data.labels import LabelColumn, Labels
from dist_train.data.storage.reader import SampleReader
from dist_train.data.storage.stores import Store, open_shards
from shards.errors import InputError
from shards.format import ORIGIN, Framing, ShardSet
from shards.tables import identity_columns, name_key

SHARDS_SAMPLED = 8  # To measure the framing on. A remote store may send whole shards.
ALL_LABELS = "all"
MAX_LABELS = 1_000  # that are learned together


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

    def labels(
        self,
        names: Sequence[str],
        splits: Sequence[str] = (),
        *,
        balance_by: Sequence[str] = (),
        numbers_as_classes: bool = False,
    ) -> Labels:
        """The labels that the words of --label name: the main one by default, and for `all`, those in `splits`."""
        stored = self.manifest.labels
        if list(map(name_key, names)) == [ALL_LABELS] and ALL_LABELS not in stored:
            names = self._learnable_labels(splits or list(self.data.splits))
        if len(names) > MAX_LABELS:
            raise InputError(f"A model learns up to {MAX_LABELS:,} labels, and --label names {len(names):,}.")
        columns = list(map(self._label_called, names)) or [self.label()]
        for position, column in enumerate(columns):
            if column in columns[:position]:
                raise InputError(f"--label names {column.name} twice.")
        groups = list(dict.fromkeys(map(self._label_called, balance_by)))
        if columns[0] in groups:
            raise InputError(f"{columns[0].name} sets the classes. --balance-by takes the other labels, of the groups.")
        return Labels(columns, balance_by=groups, numbers_as_classes=numbers_as_classes)

    def _label_called(self, name: str) -> LabelColumn:
        """FairFace's own table calls its age groups `age`."""
        stored = self.manifest.labels
        means_groups = name_key(name) == "age" and "age" not in stored and "age_group" in stored
        return self.label("age_group" if means_groups else name)

    def _learnable_labels(self, splits: Sequence[str]) -> list[str]:
        """The main label and then the others, but for those that say who is shown, or which set a face came from."""
        manifest = self.manifest
        left_out = identity_columns(manifest.labels)
        if manifest.combined_from:
            left_out.append(ORIGIN)

        def varies(name: str) -> bool:
            if not manifest.labels[name].classes:  # A number of very many values.
                return any(self.data.has_label(split, name) for split in splits)
            counts = [manifest.summary.counts[name].get(split, {}) for split in splits]
            return len({value for of_split in counts for value, count in of_split.items() if count}) > 1

        return [
            name
            for name in dict.fromkeys([manifest.main_label, *manifest.labels])
            if name not in left_out and varies(name)
        ]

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
