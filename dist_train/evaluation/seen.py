"""Which source files and identities a model has trained or validated on, as hashes that hold in any shard set."""

import binascii
from collections.abc import Iterator, Sequence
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


def _pieces(index: FaceIndex, rows: Rows) -> Iterator[Hashes]:
    for table in index.records(["source_hash", "identity"], rows):
        digits = pc.utf8_slice_codeunits(table["source_hash"], 0, 16).combine_chunks()
        sources = np.frombuffer(binascii.unhexlify(digits.buffers()[2][: 16 * len(digits)]), ">i8").astype(np.int64)
        names = table["identity"].combine_chunks().dictionary_encode(null_encoding="encode")
        known = np.array([identity_hash(name) if name else 0 for name in names.dictionary.to_pylist()], np.uint64)
        yield Hashes(sources, known.view(np.int64)[names.indices.to_numpy()])


def hashes_of(index: FaceIndex, rows: Rows) -> Hashes:
    nothing = np.zeros(0, np.int64)
    return Hashes(*map(np.concatenate, zip(Hashes(nothing, nothing), *_pieces(index, rows), strict=True)))


def seen_in(index: FaceIndex, parts: Sequence[Rows], inherited: Path) -> Tensors:
    """The sorted hashes of the rows of `parts`, with those in the file `inherited` if there is one."""
    earlier = load_file(inherited) if inherited.exists() else dict.fromkeys(Hashes._fields, np.zeros(0, np.int64))
    filled, identities = len(earlier["sources"]), set(earlier["identities"].tolist())
    sources = np.empty(filled + sum(map(len, parts)), np.int64)
    sources[:filled] = earlier["sources"]
    for piece in (piece for rows in parts for piece in _pieces(index, rows)):
        sources[filled : (filled := filled + len(piece.sources))] = piece.sources
        identities.update(piece.identities.tolist())
    sources.sort()
    return {
        "sources": torch.from_numpy(sources),
        "identities": torch.tensor(sorted(identities - {0}), dtype=torch.int64),
    }
