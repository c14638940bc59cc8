"""The shard set on disk: the one place where the builder and the trainer meet. See docs/formats.md."""

import binascii
import hashlib
import os
import re
import weakref
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

import xxhash
from pydantic import BaseModel

from shards.common import files
from shards.errors import InputError, unknown_name
from shards.tables import is_quantity, name_key

if TYPE_CHECKING:
    import pyarrow as pa

    from shards.groups import Ints
    from shards.tables.column import Column

FORMAT_VERSION = 3
FIRST_VERSION_WITH_COPIES = 2
FIRST_VERSION_WITH_NUMBERS = 3
MANIFEST = "manifest.json"
INDEX = "index.parquet"
REJECTED = "rejected.csv"
DUPLICATES = "duplicates.csv"
WORK = ".building"  # The folder of an unfinished build's files.
ORIGIN = "origin"  # The label that says which set a face of a combined set came from.
MAX_CLASSES = 1_000  # of one label
INDEX_COLUMNS = (  # The index also has a column for each label.
    "key",
    "source",
    "source_hash",
    "split",
    "identity",
    "shard",
    "offset",
    "size",
    "checksum",
    "box",
    "crop_size",
    "record_checksum",
    "leak_group",
    "copy_group",
    "photo_sketch",
)


class LabelInfo(BaseModel):
    """A label's classes, in the order of their numbers. It is `ordinal` if that order has a meaning, as ages have."""

    classes: list[str] = []  # A numeric label's are its distinct values, or none if there are over MAX_CLASSES.
    ordinal: bool = False
    numeric: bool = False  # Whether it is an amount, such as an age in years.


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
        median_penalty = 1.25  # The standard error of a median is this many times that of a mean.
        return float(median_penalty * self.size_spread / self.faces**0.5)

    def zoomed(self, zoom: float) -> "Measurement":
        """Return what would be measured if the crops were enlarged `zoom` times about their middles."""
        return self.model_copy(
            update={
                "face_ratio": self.face_ratio * zoom,
                "centre": [0.5 + (coordinate - 0.5) * zoom for coordinate in self.centre],
                "place_spread": self.place_spread * zoom,
                "visible": [min(1.0, share * zoom) for share in self.visible],
            }
        )


class Framing(BaseModel):
    """How a face sits in its square image."""

    face_ratio: float | None  # The longer side of the face's box over the image's side; None if nobody measured it.
    fill: Literal["black"] = "black"
    aligned: bool = False  # Whether the crops were turned to level the eyes.
    shows_faces: bool | None = None  # Whether YuNet finds one in most crops; None if it has not looked.
    measured: Measurement | None = None

    def reframed(self, face_ratio: float | None) -> "Framing":
        """Return the framing that results from cutting out the crops' middles, so that the face spans `face_ratio`."""
        if not face_ratio or not self.face_ratio:
            return self
        measured = self.measured.zoomed(face_ratio / self.face_ratio) if self.measured else None
        return self.model_copy(update={"face_ratio": face_ratio, "measured": measured})


class Shard(BaseModel):
    """The manifest's entry for one tar file."""

    path: str  # Relative to the shard set's folder.
    split: str
    main_class: str | None  # None where the class is unknown, or classes are mixed.
    count: int  # samples
    size: int  # bytes
    sha256: str


class Summary(BaseModel):
    """Counts that the builder makes once, so that nobody has to read the index for them. Comments give the keys."""

    counts: dict[str, dict[str, dict[str, int]]]  # label, split, class
    numbers: dict[str, dict[str, dict[str, float]]] = {}  # numeric label, split; count, lowest, median, highest
    identities: dict[str, int]  # split
    face_sizes: dict[str, int]  # percentile
    rejected: dict[str, dict[str, int]]  # split ("" if unknown), reason
    rejected_classes: dict[str, dict[str, int]]  # label, class
    duplicates: dict[str, int]  # groups, images, conflicting
    overlap: list[dict[str, Any]]  # splits, identities, images (photos that both have), copies (for each split)


class Manifest(BaseModel):
    """The content of manifest.json, which describes a shard set and holds the checksums of its other files."""

    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]  # The `BuildSettings` that it was built with.
    inputs: dict[str, Any]  # The count of the build's inputs, and a digest of their names, sizes and labels.
    combined_from: dict[str, str] = {}  # The name and the fingerprint of each set that it was made from, if any.
    main_label: str
    labels: dict[str, LabelInfo]
    framing: Framing
    summary: Summary
    files: dict[str, str]  # name, sha256
    shards: list[Shard]  # In the order of the index's rows.

    @property
    def is_unmeasured(self) -> bool:
        """Whether no detector framed the crops, and none has looked at them since."""
        return self.framing.shows_faces is None and self.settings.get("detector") in ("none", "boxes")

    def write(self, folder: Path) -> None:
        """Write the manifest atomically, which marks the set in `folder` as finished."""
        files.write_sealed(folder / MANIFEST, self.model_dump(), folder / WORK)


class ShardSet:
    """A finished shard set, open for reading. It stays the same set if its folder is moved or a link to it changed."""

    def __init__(self, folder: str | Path, name: str | None = None) -> None:
        """`name` is what messages call it, if `folder` is only a copy of its manifest and index."""
        self.folder = Path(folder)
        self.name = name or str(folder)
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
        # An older set grouped only identical files, and has no sketches.
        self.knows_copies = self.manifest.format_version >= FIRST_VERSION_WITH_COPIES
        self.fingerprint = self._fingerprint(content)
        self._stores_numbers = self.manifest.format_version >= FIRST_VERSION_WITH_NUMBERS
        if not self._stores_numbers:  # Its ages are classes, whose names are the numbers.
            for label, info in self.manifest.labels.items():
                info.numeric = _are_amounts(label, info.classes)

    def _fingerprint(self, manifest: dict[str, Any]) -> str:
        """Return a short hash that differs between any two sets on which a run would go differently."""
        identifying = [manifest["shards"], manifest["labels"], manifest["framing"]]
        if self.knows_copies:  # Copies are in the index alone, and decide which rows are held out.
            identifying.append(manifest["files"][INDEX])
        return files.digest(identifying)[:16]

    @cached_property
    def splits(self) -> dict[str, int]:
        """The number of samples in each split."""
        sizes: dict[str, int] = {}
        for shard in self.manifest.shards:
            sizes[shard.split] = sizes.get(shard.split, 0) + shard.count
        return sizes

    def label(self, name: str | None) -> tuple[str, LabelInfo]:
        """Return a label's stored name and its classes. With no `name`, return the main label's."""
        name = name or self.manifest.main_label
        if name not in self.manifest.labels:
            name = name_key(name)  # It may be spelled as in a spreadsheet's header.
        if name not in self.manifest.labels:
            raise unknown_name(f"label in {self.name} called", name, self.manifest.labels)
        return name, self.manifest.labels[name]

    def has_label(self, split: str, label: str) -> bool:
        """Tell whether any face of a split has a label."""
        summary = self.manifest.summary
        has_numbers = summary.numbers.get(label, {}).get(split, {}).get("count")
        return bool(has_numbers or any(summary.counts[label].get(split, {}).values()))

    def check_file(self, name: str) -> None:
        """Raise `InputError` unless one of `Manifest.files` is there and has its checksum."""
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
        """Read columns of the index, for all shards or for those numbered. Classes come dictionary-encoded."""
        import pyarrow.parquet as pq

        infos = self.manifest.labels
        labels = [name for name in columns if name in infos and not (infos[name].numeric and self._stores_numbers)]
        source, footer = self._index_file
        file = pq.ParquetFile(source, metadata=footer, read_dictionary=labels)
        if shards is None:
            return file.read(columns)
        return file.read_row_groups(shards, columns, use_threads=False)


def _are_amounts(label: str, classes: Sequence[str]) -> bool:
    if not classes or not all(re.fullmatch(r"\d+(\.\d+)?", name) for name in classes):
        return False
    return is_quantity(label, are_whole=all(map(str.isdecimal, classes)), largest=max(map(float, classes)))


def label_texts(values: "pa.ChunkedArray") -> "Column":
    """Return a label's column of the index as text, in which a number is spelled as in `LabelInfo.classes`."""
    import pyarrow as pa

    from shards.tables.column import Column

    return Column.of(values if pa.types.is_dictionary(values.type) else values.cast(pa.string()))


def identity_hash(identity: str) -> int:
    """Hash an identity's name to 64 bits. The result is never 0, which stands for no identity."""
    return xxhash.xxh3_64_intdigest(identity.encode()) or 1


def hex_numbers(texts: "pa.ChunkedArray", start: int = 0) -> "Ints":
    """Parse the 16 hexadecimal digits that each text has at `start` into a 64-bit number."""
    import numpy as np
    import pyarrow.compute as pc

    digits = pc.utf8_slice_codeunits(texts, start, start + 16).combine_chunks()
    _, _, characters = digits.buffers()  # All the texts, end to end.
    big_endian = binascii.unhexlify(characters[: 16 * len(digits)])
    return np.frombuffer(big_endian, ">u8").astype(np.uint64)
