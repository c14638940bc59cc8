"""Someone else's WebDataset tars. Their `.json` and `.cls` files are read as the rows of a table."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from shards import reasons
from shards.common.progress import Progress
from shards.datasets._reader import DatasetReader
from shards.errors import InputError
from shards.labels.annotations import Annotations
from shards.labels.splits import split_of_file
from shards.sources import ARCHIVE, Member
from shards.sources.catalog import Catalog
from shards.sources.walk import Root
from shards.tables import identity_columns
from shards.tables.column import NONE, Column
from shards.tables.names import is_image_name
from shards.tables.records import Record, table_of_records

MAX_JSON_BYTES = 1 << 20
MAX_VALUE_BYTES = 256

_KEY = re.compile(r"(?:.*/)?[^./]*", re.DOTALL)  # A path, up to the first dot in its last part.
_VALUE_EXTENSIONS = ("cls", "cls2", "class", "index", "inx", "id", "txt", "text")
_CLASS_EXTENSIONS = _VALUE_EXTENSIONS[:3]
_DAMAGED = "damaged labels: .json must be an object, and .cls text"
_NO_IMAGE = f"{reasons.MISSING_FILE}: the sample has no image"


@dataclass(slots=True)
class _Sample:
    """The files of one tar that share a key, wherever they lie in it."""

    images: list[tuple[str, int]] = field(default_factory=list)  # Each one's name, and its number in the catalog.
    label_files: list[tuple[str, bytes]] = field(default_factory=list)  # Each one's name and content.


class WebDatasetReader(DatasetReader):
    """`.cls` becomes the label `class`. `.gender.cls`, `.gender` and a field `gender` in `.json` become `gender`."""

    containers = ARCHIVE.pattern
    has_label_files = False
    layout = "tars of <key>.jpg with <key>.cls or <key>.json"

    def read_tables(self) -> list[Annotations]:
        self.catalog = Catalog(self.sources)
        self._remarks: dict[str, None] = {}
        with closing(Progress("Listed", "files")) as progress:
            tables = [self._read_tar(root, progress) for root in self.catalog.roots()]
        if not len(self.catalog):
            raise InputError(f"The sources hold no images. Expected {self.layout}.")
        self.account.notes += self._remarks
        return [table for table in tables if len(table)]

    def _read_tar(self, root: Root, progress: Progress) -> Annotations:
        samples: dict[str, _Sample] = {}
        previous_key = None
        for member in self.sources.members_of(root):
            key = _KEY.findall(member.inner)[0]
            if key not in samples:
                samples[key] = _Sample()
                progress.advance(1, member.position)
            elif key != previous_key:
                self._remarks["A sample's files are not adjacent in its tar, so they were paired by name."] = None
            previous_key = key
            self._add(samples[key], member)

        rows = [row for key, sample in samples.items() for row in self._rows_of(key, sample)]
        names, files, records, faults = list(zip(*rows, strict=True)) or [()] * 4
        table = table_of_records(enumerate(records, 1), os.path.relpath(root.path), "sample")
        annotations = Annotations.read(table, self.choices, names_files=False, has_boxes=False)
        annotations.paths = {"": Column.of([root.name_of(name) for name in names])}
        annotations.files = np.array(files, np.int32)
        annotations.faults = Column.of(faults)
        annotations.named_split = split_of_file(root.path)
        return annotations

    def _add(self, sample: _Sample, member: Member) -> None:
        if is_image_name(member.inner):
            sample.images.append((member.inner, self.catalog.add(member)))
        elif not member.fault:
            limit = MAX_JSON_BYTES if member.inner.lower().endswith(".json") else MAX_VALUE_BYTES
            if member.size <= limit:
                sample.label_files.append((member.inner, member.read()))

    def _rows_of(self, key: str, sample: _Sample) -> Iterator[tuple[str, int, Record, str | None]]:
        """Yield each image's name and number, with its labels and any fault."""
        if not sample.images:
            if any(name.lower().endswith(".cls") for name, _ in sample.label_files) or _is_sample_key(key):
                yield key, NONE, _record(key, sample.label_files) or {}, _NO_IMAGE
            return
        images = sorted(sample.images, key=_photo_first)
        stems = [name.rpartition(".")[0] for name, _ in images]
        labelled_stems = {name.rpartition(".")[0] for name, _ in sample.label_files}
        if len(images) > 1 and key not in stems and len(labelled_stems & set(stems)) > 1:
            self._remarks["The keys hold dots, so each file's name up to its last dot was taken for its key."] = None
            yield from self._rows_by_stem(sample)
            return

        (name, number), *side_images = images
        record = _record(key, sample.label_files, stems[0])
        yield name, number, record or {}, _DAMAGED if record is None else None
        for name, number in side_images:  # Masks, depth maps and the like.
            yield name, number, {}, reasons.SIDE_IMAGE

    def _rows_by_stem(self, sample: _Sample) -> Iterator[tuple[str, int, Record, str | None]]:
        samples: dict[str, _Sample] = {}
        for name, number in sample.images:
            samples.setdefault(name.rpartition(".")[0], _Sample()).images.append((name, number))
        for name, content in sample.label_files:
            samples.setdefault(name.rpartition(".")[0], _Sample()).label_files.append((name, content))
        for stem, of_stem in samples.items():
            yield from self._rows_of(stem, of_stem)


def _is_sample_key(key: str) -> bool:
    """A tar may also hold a README or the like."""
    return any(character.isdigit() for character in key)


def _photo_first(image: tuple[str, int]) -> tuple[int, bool, bool]:
    """Sort `0.jpg` before `0.input.jpg`, that before `0.mask.jpg`, and then a JPEG before other formats."""
    name = image[0].lower()
    is_side_image = bool(re.search(r"\.(mask|depth|seg\w*|thumb\w*|target|output)\.", name))
    return name.count("."), is_side_image, not name.endswith((".jpg", ".jpeg"))


def _record(key: str, label_files: list[tuple[str, bytes]], image_stem: str = "") -> Record | None:
    """Return the fields of a sample's label files, with `class` first, or None if one is damaged."""
    values: Record = {}
    fields: Record = {}
    try:
        for name, content in label_files:
            start = image_stem if name.startswith(f"{image_stem}.") else key
            *middle, extension = name.removeprefix(start).lower().lstrip(".").split(".")
            if extension == "json":
                fields |= dict(json.loads(content))
            elif extension in _CLASS_EXTENSIONS or (middle and extension in _VALUE_EXTENSIONS):
                values[".".join(middle) or "class"] = content.decode("utf-8-sig")
            elif extension not in _VALUE_EXTENSIONS and re.fullmatch(rb"\s*[ -~]+\s*", content):  # As in `0.gender`.
                values[extension] = content.decode()
    except (ValueError, TypeError, RecursionError):
        return None
    if isinstance(fields.get("labels"), dict):  # As in our own shards, where .cls only repeats a label.
        return {name: fields.get(name) for name in ("labels", "split", *identity_columns(fields))}
    return values | fields


READER = WebDatasetReader
