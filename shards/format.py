"""The shard set on disk: the one place where the builder and the trainer meet. See docs/formats.md."""

import binascii
import hashlib
import os
import weakref
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

import xxhash
from pydantic import BaseModel

from shards.common import files
from shards.errors import InputError, unknown_name
from shards.tables import name_key

if TYPE_CHECKING:
    import pyarrow as pa

    from shards.groups import Ints

FORMAT_VERSION = 2
MANIFEST, INDEX, REJECTED, DUPLICATES = "manifest.json", "index.parquet", "rejected.csv", "duplicates.csv"
WORK = ".building"
MAX_CLASSES = 1_000  # of one label
INDEX_COLUMNS = (
    *("key", "source", "source_hash", "split", "identity", "shard", "offset", "size", "checksum", "box"),
    *("crop_size", "record_checksum", "leak_group", "copy_group", "photo_sketch"),
)


class LabelInfo(BaseModel):
    classes: list[str] = []
    ordinal: bool = False


class Measurement(BaseModel):
    """Where YuNet finds the face in a sample of a set's crops. Lengths are shares of a crop's side."""

    faces: int  # How many it found.
    face_ratio: float  # The median of the longer side of their boxes.
    size_spread: float  # The deviation of that side's logarithm.
    centre: list[float]  # The median x and y of their centres.
    place_spread: float  # The larger deviation of those.
    visible: list[float]  # The usual width and height inside any black padding.

    @property
    def error(self) -> float:
        """The standard error of `face_ratio`, as a share of it."""
        return float(1.25 * self.size_spread / self.faces**0.5)


class Framing(BaseModel):
    """How a face sits in its square image."""

    face_ratio: float | None  # The longer side of the face's box over the image's side; None if nobody measured it.
    fill: Literal["black"] = "black"
    aligned: bool = False
    shows_faces: bool | None = None  # Whether YuNet finds one in most crops; None if it has not looked.
    measured: Measurement | None = None

    def reframed(self, face_ratio: float | None) -> "Framing":
        """That of the crops' middles, in which the face spans `face_ratio`."""
        if not face_ratio or not self.face_ratio:
            return self
        measured, growth = self.measured, face_ratio / self.face_ratio
        if measured:
            changes = {
                "face_ratio": measured.face_ratio * growth,
                "centre": [0.5 + (place - 0.5) * growth for place in measured.centre],
                "place_spread": measured.place_spread * growth,
                "visible": [min(1.0, share * growth) for share in measured.visible],
            }
            measured = measured.model_copy(update=changes)
        return self.model_copy(update={"face_ratio": face_ratio, "measured": measured})


class Shard(BaseModel):
    path: str
    split: str
    main_class: str | None  # None where the class is unknown, or classes are mixed.
    count: int
    size: int  # bytes
    sha256: str


class Summary(BaseModel):
    """Counted once by the builder, so that nobody has to read the index for it."""

    counts: dict[str, dict[str, dict[str, int]]]  # label, split, class
    identities: dict[str, int]  # split
    face_sizes: dict[str, int]  # percentile
    rejected: dict[str, dict[str, int]]  # split ("" if unknown), reason
    rejected_classes: dict[str, dict[str, int]]  # label, class
    duplicates: dict[str, int]  # groups, images, conflicting
    overlap: list[dict[str, Any]]  # splits, identities, images (photos that both have), copies (for each split)


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    inputs: dict[str, Any]  # The count of the build's inputs, and a digest of their names, sizes and labels.
    main_label: str
    labels: dict[str, LabelInfo]
    framing: Framing
    summary: Summary
    files: dict[str, str]  # name, sha256
    shards: list[Shard]  # In the order of the index's rows.

    def write(self, folder: Path) -> None:
        files.write_sealed(folder / MANIFEST, self.model_dump(), folder / WORK)


class ShardSet:
    """A finished shard set, open for reading. It stays the same set if its folder is moved or a link to it changed."""

    def __init__(self, folder: str | Path, name: str | None = None) -> None:
        """`name` is what messages call it, if `folder` is only a copy of its manifest and index."""
        self.folder, self.name = Path(folder), name or str(folder)
        path = self.folder / MANIFEST
        if not path.is_file():
            if (self.folder / WORK).is_dir():
                raise InputError(f"The build of {folder} is unfinished. Run its command again, or merge its parts.")
            raise InputError(
                f"{folder} is not a shard set: it has no {MANIFEST}. Make one with `facetrain shards build`."
            )
        self.descriptor = os.open(self.folder, os.O_RDONLY)  # Of the folder. Files are opened relative to it.
        weakref.finalize(self, os.close, self.descriptor)
        content = files.read_sealed(path, FORMAT_VERSION)
        self.manifest = Manifest.model_validate(content)
        self.knows_copies = self.manifest.format_version >= 2
        identifying = [content[part] for part in ("shards", "labels", "framing")]
        if self.knows_copies:  # They are in the index alone, and decide which rows are held out.
            identifying.append(content["files"][INDEX])
        self.fingerprint = files.digest(identifying)[:16]

    @cached_property
    def splits(self) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for shard in self.manifest.shards:
            sizes[shard.split] = sizes.get(shard.split, 0) + shard.count
        return sizes

    def label(self, name: str | None) -> tuple[str, LabelInfo]:
        name = name or self.manifest.main_label
        name = name if name in self.manifest.labels else name_key(name)  # As a spreadsheet's header spelled it.
        if name not in self.manifest.labels:
            raise unknown_name(f"label in {self.name} called", name, self.manifest.labels)
        return name, self.manifest.labels[name]

    def check_file(self, name: str) -> None:
        self._open_checked(name).close()

    def _open_checked(self, name: str) -> BinaryIO:
        damaged = InputError(f"{self.folder / name} is missing or damaged. Restore it, or build the shard set again.")
        try:
            file = open(name, "rb", opener=partial(os.open, dir_fd=self.descriptor))  # noqa: SIM115
        except FileNotFoundError:
            raise damaged from None
        if hashlib.file_digest(file, "sha256").hexdigest() != self.manifest.files[name]:
            file.close()
            raise damaged
        return file

    @cached_property
    def _index_file(self) -> tuple[Any, Any]:
        """The index, kept open so that it is always the file that was checked, and its footer."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        with self._open_checked(INDEX) as checked:
            file = pa.OSFile(f"/dev/fd/{checked.fileno()}")  # Arrow's own file is read without the GIL.
        return file, pq.read_metadata(file)

    def index(self, columns: Sequence[str], shards: Sequence[int] | None = None) -> "pa.Table":
        """Columns of the index: for all shards, or for those numbered. Labels come dictionary-encoded."""
        import pyarrow.parquet as pq

        labels = [name for name in columns if name in self.manifest.labels]
        source, footer = self._index_file
        file = pq.ParquetFile(source, metadata=footer, read_dictionary=labels)
        return file.read(columns) if shards is None else file.read_row_groups(shards, columns, use_threads=False)


def identity_hash(identity: str) -> int:
    return xxhash.xxh3_64_intdigest(identity.encode()) or 1


def hex_numbers(texts: "pa.ChunkedArray", start: int = 0) -> "Ints":
    """The 64-bit number that each text has at `start`, in hexadecimal."""
    import numpy as np
    import pyarrow.compute as pc

    digits = pc.utf8_slice_codeunits(texts, start, start + 16).combine_chunks()
    return np.frombuffer(binascii.unhexlify(digits.buffers()[2][: 16 * len(digits)]), ">u8").astype(np.uint64)
