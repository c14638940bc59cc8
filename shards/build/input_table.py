"""The spool's small columns, held in memory for every input of a build."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shards import reasons
from shards.build import spool
from shards.copies import sketch
from shards.datasets import LABEL_SEPARATOR
from shards.groups import Ints, repeated
from shards.tables.column import Column

_NUMBER_COLUMNS = ("ordinal", "key", "content_hash", "face_hash", "identity_hash", "face_size", "size")


class _TextCoder:
    """Gives each distinct text a number, the same in all spool files. Null is number 0, and reads as ""."""

    def __init__(self) -> None:
        self._codes: dict[str | None, int] = {None: 0}

    def encode(self, column: pa.Array) -> Ints:
        encoded = column.dictionary_encode(null_encoding="encode")
        codes = [self._codes.setdefault(text, len(self._codes)) for text in encoded.dictionary.to_pylist()]
        code_of_row: Ints = np.array(codes, np.int32)[encoded.indices.to_numpy()]
        return code_of_row

    def texts(self) -> list[str]:
        return [text or "" for text in self._codes]


class InputTable:
    """Every input of a build, kept or rejected, with an array for each of the small columns of `spool.SCHEMA`.

    A row is a position in the spool files, taken one after another. Nulls are 0. The two text columns are held as
    codes: the split of a row, for example, is `split_names[split_codes[row]]`.
    """

    def __init__(self, spool_files: Sequence[Path]) -> None:
        self._spool_files = spool_files
        coders = {name: _TextCoder() for name in ("split", "reason")}
        chunks: dict[str, list[Ints]] = defaultdict(list)
        for path in spool_files:
            batch = spool.read(path)
            for name in _NUMBER_COLUMNS:
                chunks[name].append(batch[name].fill_null(0).to_numpy().copy())  # A view would keep the file mapped.
            for name, coder in coders.items():
                chunks[name].append(coder.encode(batch[name]))
        self._first_rows = np.cumsum([0, *map(len, chunks["key"])])  # Of each file, and then the count of all rows.

        def column(name: str) -> Ints:
            return np.concatenate(chunks.pop(name))  # Popping frees the chunks, a column at a time.

        self.ordinal = column("ordinal")
        self.key = column("key")
        self.content_hash = column("content_hash")
        self.face_hash = column("face_hash")
        self.identity_hash = column("identity_hash")
        self.face_size = column("face_size")
        self.jpeg_size = column("size")
        self.split_codes = column("split")
        self.split_names = coders["split"].texts()
        self.reason_codes = column("reason")
        self.reasons = coders["reason"].texts()

        self._reject_repeated_names()
        self.kept: Ints = np.flatnonzero(self.reason_codes == 0)
        self.rejected: Ints = np.flatnonzero(self.reason_codes)

    def __len__(self) -> int:
        return len(self.key)

    def _reject_repeated_names(self) -> None:
        """Of the inputs that have one key, keep only the first in the listing."""
        kept = np.flatnonzero(self.reason_codes == 0)
        clashing = kept[repeated(self.key[kept])]
        clashing = clashing[np.lexsort((self.ordinal[clashing], self.key[clashing]))]
        repeats_previous = np.diff(self.key[clashing]) == 0
        self.reason_codes[clashing[1:][repeats_previous]] = len(self.reasons)
        self.reasons.append(reasons.REPEATED_NAME)

    def reason_kinds(self) -> list[str]:
        """Return each of `reasons` without its details, such as `damaged image`."""
        return [reason.partition(":")[0] for reason in self.reasons]

    def kept_splits(self) -> list[tuple[str, int]]:
        """Return the name and code of each split that has kept rows, in the order of the names."""
        codes = np.unique(self.split_codes[self.kept]).tolist()
        return sorted((self.split_names[code], code) for code in codes)

    def locate(self, rows: Ints) -> Iterator[tuple[Path, Ints]]:
        """Yield each spool file that holds some of the ascending `rows`, with their positions in that file."""
        bounds = np.searchsorted(rows, self._first_rows)
        for file_number in np.flatnonzero(np.diff(bounds)).tolist():
            rows_in_file = rows[bounds[file_number] : bounds[file_number + 1]]
            yield self._spool_files[file_number], rows_in_file - self._first_rows[file_number]

    def read_labels(self, count: int) -> list[Column]:
        """Read the values of each of the `count` labels, for all rows."""
        pieces: list[list[Column]] = [[] for _ in range(count)]
        for path in self._spool_files:
            combinations = Column.of(spool.read(path)["labels"])  # Rows share few, unless there are many labels.
            padded = pc.if_else(pc.equal(combinations.texts, ""), LABEL_SEPARATOR * (count - 1), combinations.texts)
            values = Column.of(pc.split_pattern(padded, LABEL_SEPARATOR).flatten()).mapped(lambda text: text or None)
            for position, of_label in enumerate(pieces):
                of_combinations = values.only(np.arange(position, len(values), count)).compacted()
                of_label.append(of_combinations.take(combinations.codes))
        return [Column.concatenated(of_label) for of_label in pieces]

    def read_sketches(self, rows: Ints) -> sketch.Sketches:
        """Read the sketches of `rows`, which may be in any order."""
        order = np.argsort(rows)
        sketches = np.empty((len(rows), sketch.BYTES), np.uint8)
        start = 0
        for path, positions in self.locate(rows[order]):
            stop = start + len(positions)
            sketches[order[start:stop]] = sketch.sketches_in(spool.read(path)["photo_sketch"])[positions]
            start = stop
        return sketches

    def read_jpegs(self, rows: Ints) -> list[bytes]:
        """Read the crops of `rows`, which may be in any order and may repeat."""
        distinct_rows, inverse = np.unique(rows, return_inverse=True)
        jpegs = []
        for path, positions in self.locate(distinct_rows):
            jpegs += spool.jpegs_in(spool.read(path), positions)
        return [jpegs[index] for index in inverse]
