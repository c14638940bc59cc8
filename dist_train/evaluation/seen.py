"""Which source files and identities a model has trained or validated on, as hashes that hold in any shard set."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file

from dist_train.data.index import FaceIndex, Rows
from dist_train.models.tensors import Tensors
from shards.format import identity_hash


class Hashes(NamedTuple):
    """A pair for each row."""

    sources: NDArray[np.int64]
    identities: NDArray[np.int64]  # 0 where there is none.


def hashes_of(index: FaceIndex, rows: Rows) -> Hashes:
    sources, identities = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for table in index.records(["source_hash", "identity"], rows):
        starts = pc.utf8_slice_codeunits(table["source_hash"], 0, 16).to_pylist()
        sources.append(np.frombuffer(bytes.fromhex("".join(starts)), ">i8").astype(np.int64))
        names = table["identity"].combine_chunks().dictionary_encode(null_encoding="encode")
        known = np.array([identity_hash(name) if name else 0 for name in names.dictionary.to_pylist()], np.uint64)
        identities.append(known.view(np.int64)[names.indices.to_numpy()])
    return Hashes(np.concatenate(sources), np.concatenate(identities))


def seen_in(index: FaceIndex, rows: Rows, inherited: Path) -> Tensors:
    """The hashes of `rows`, with those in the file `inherited` if there is one."""
    earlier = load_file(inherited) if inherited.exists() else {}
    seen = {}
    for name, values in hashes_of(index, rows)._asdict().items():
        seen[name] = torch.from_numpy(np.union1d(values[values != 0], earlier.get(name, values[:0])))
    return seen
