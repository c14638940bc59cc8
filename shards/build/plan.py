"""Deciding which shard each crop goes to."""

import math
from dataclasses import dataclass

import numpy as np

from shards.build.classes import UNKNOWN, ClassCodes
from shards.build.input_table import InputTable
from shards.groups import Ints

MAX_SEPARATE_CLASSES = 16  # With more classes than this, a shard mixes them.
MAX_SHARD_BYTES = 192 << 20


@dataclass
class ShardPlan:
    """A shard that is yet to be written."""

    path: str  # Relative to the shard set's folder.
    split: str
    main_class: str | None  # None where the class is unknown, or classes are mixed.
    members: Ints  # Ascending positions in `InputTable.kept`.


def plan_shards(inputs: InputTable, classes: ClassCodes, main_label: str, shard_size: int) -> list[ShardPlan]:
    """Deal the kept inputs into shards, each of one split and, unless there are too many classes, of one class."""
    class_names = classes.labels[main_label].classes
    if 0 < len(class_names) <= MAX_SEPARATE_CLASSES:
        class_codes = classes.codes(main_label, inputs.kept)
        stem_without_class = "unknown"
    else:
        class_codes = np.full(len(inputs.kept), UNKNOWN, np.int16)
        stem_without_class = "mixed"
    split_codes = inputs.split_codes[inputs.kept]

    plans = []
    for split, split_code in inputs.kept_splits():
        in_split = split_codes == split_code
        for code in np.unique(class_codes[in_split]).tolist():
            members = np.flatnonzero(in_split & (class_codes == code))
            main_class = None if code == UNKNOWN else class_names[code]
            stem = stem_without_class if code == UNKNOWN else f"class{code:02}"
            for serial, shard_members in enumerate(_shuffle_and_cut(inputs, members, shard_size)):
                plans.append(ShardPlan(f"{split}/{stem}-{serial:05}.tar", split, main_class, np.sort(shard_members)))
    return plans


def _shuffle_and_cut(inputs: InputTable, members: Ints, shard_size: int) -> list[Ints]:
    """Order by key, which is a hash of the source's name, and cut into even shards that keep within both limits."""
    rows = inputs.kept[members]
    total_bytes = int(inputs.jpeg_size[rows].sum(dtype=np.int64))
    shards_needed = max(math.ceil(len(members) / shard_size), math.ceil(total_bytes / MAX_SHARD_BYTES))
    shuffled = members[np.argsort(inputs.key[rows])]
    return np.array_split(shuffled, min(shards_needed, len(members)))
