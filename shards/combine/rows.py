"""Every input of some shard sets, kept or rejected, as columns that can be changed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

from shards.format import REJECTED, ShardSet, hex_numbers
from shards.groups import Ints
from shards.labels.stored import annotations_of
from shards.tables import identity_columns
from shards.tables.cells import as_cell
from shards.tables.column import Column
from shards.tables.table import Table


@dataclass
class SetRows:
    """The faces of each set in the order of its index, and after all of those the inputs that the sets rejected."""

    set_numbers: Ints
    keys: Ints  # This and the next are 0 for a rejected input.
    content_hashes: Ints
    copy_groups: Ints
    sources: Column
    splits: Column
    identities: Column
    reasons: Column  # Why it is rejected.
    labels: dict[str, Column]

    def __len__(self) -> int:
        return len(self.keys)


def read_rows(sets: Sequence[ShardSet]) -> SetRows:
    """Read the sets' indexes and their lists of rejected inputs."""
    parts = [_kept(data, number) for number, data in enumerate(sets)]
    parts += [_rejected(data, number) for number, data in enumerate(sets)]
    names = dict.fromkeys(name for part in parts for name in part.labels)
    return SetRows(
        set_numbers=np.concatenate([part.set_numbers for part in parts]),
        keys=np.concatenate([part.keys for part in parts]),
        content_hashes=np.concatenate([part.content_hashes for part in parts]),
        copy_groups=np.concatenate([part.copy_groups for part in parts]),
        sources=Column.concatenated([part.sources for part in parts]),
        splits=Column.concatenated([part.splits for part in parts]),
        identities=Column.concatenated([part.identities for part in parts]),
        reasons=Column.concatenated([part.reasons for part in parts]),
        labels={
            name: Column.concatenated([part.labels.get(name) or Column.filled(None, len(part)) for part in parts])
            for name in names
        },
    )


def _kept(data: ShardSet, number: int) -> SetRows:
    faces = annotations_of(data)
    assert faces.splits and faces.identities
    index = data.index(["key", "source_hash", *(["copy_group"] if data.knows_copies else [])])
    labels = dict(faces.labels)
    identities = faces.identities
    for name in identity_columns(labels):  # A set of format 1 may have taken people for a label.
        identities = identities.or_else(labels.pop(name).mapped(str.lower))
    return SetRows(
        set_numbers=np.full(len(faces), number, np.int16),
        keys=hex_numbers(index["key"], start=1),
        content_hashes=hex_numbers(index["source_hash"]),
        copy_groups=index["copy_group"].to_numpy() if data.knows_copies else np.zeros(len(faces), np.uint64),
        sources=faces.path,
        splits=faces.splits,
        identities=identities,
        reasons=Column.filled(None, len(faces)),
        labels=labels,
    )


def _rejected(data: ShardSet, number: int) -> SetRows:
    """They are carried along, so that scores can still say what was not scored."""
    data.check_file(REJECTED)
    headings = ["source", "reason", "split", "labels"]
    read = pyarrow.csv.read_csv(
        data.folder / REJECTED,
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(headings, pa.string())),
    )
    table = Table.of(REJECTED, headings, [Column.of(read[name]) for name in headings], np.arange(len(read)))
    records = [json.loads(text) for text in table["labels"].names]
    names = [name for name in data.manifest.labels if not identity_columns([name])]
    zeros = np.zeros(len(table), np.uint64)
    return SetRows(
        set_numbers=np.full(len(table), number, np.int16),
        keys=zeros,
        content_hashes=zeros,
        copy_groups=zeros,
        sources=table["source"],
        splits=table["split"],
        identities=Column.filled(None, len(table)),
        reasons=table["reason"],
        labels={name: table["labels"].renamed([as_cell(record.get(name)) for record in records]) for name in names},
    )
