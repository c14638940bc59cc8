"""Parquet files that hold their images, as Hugging Face's `datasets` writes them."""

import os
import posixpath
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shards.datasets._reader import DatasetReader
from shards.errors import InputError, unknown_name
from shards.labels.annotations import Annotations
from shards.labels.splits import split_of_file
from shards.sources import Member, clean_name, stamp_of
from shards.sources.catalog import Catalog
from shards.sources.walk import Root
from shards.tables import name_key
from shards.tables.column import Column
from shards.tables.parquet import holds_bytes, read_parquet, refusing_damage

IMAGES_AT_ONCE = 64
BUFFER_BYTES = 1 << 20
_USUAL_IMAGE_COLUMNS = ("image", "img", "jpg", "photo", "face")


class ParquetReader(DatasetReader):
    """Each row is a face, and each Parquet file is like an archive of their images."""

    containers = r"\.(parquet|pq)$"
    has_label_files = False
    layout = "Parquet files with a column of images"

    def read_tables(self) -> list[Annotations]:
        if not self.sources.roots:
            raise InputError(f"Found no .parquet file in {', '.join(map(str, self.sources.paths))}.")
        self._chosen_image_column = self.choices.take("file")
        self.catalog = Catalog(self.sources)
        tables = [self._read_file(root) for root in self.catalog.roots()]
        image_columns = {self._image_column(root.path) for root in self.sources.roots}
        self.account.columns = {name_key(name): "the image" for name in image_columns}
        if any(table.boxes is not None for table in tables):
            self.detector = "boxes"
        return [table for table in tables if len(table)]

    def _read_file(self, root: Root) -> Annotations:
        name = os.path.relpath(root.path)
        table = read_parquet(root.path, name)
        first_file = len(self.catalog)
        for inner in _names_of_rows(self._own_paths(root.path)):
            self.catalog.add(Member(inner, root.path, 0, b"", 0, inner=inner))
        annotations = Annotations.read(table, self.choices, names_files=False)
        annotations.paths = {"": Column.filled(None, len(table))}
        annotations.files = first_file + np.arange(len(table), dtype=np.int32)
        annotations.named_split = split_of_file(root.path)
        return annotations

    def members(self) -> Iterator[Member]:
        names = self.catalog.inner_names()
        for root in self.sources.roots:
            yield from root.placed(self._members_of(root.path, names))

    def _members_of(self, path: str, names: Iterator[str]) -> Iterator[Member]:
        stamp = stamp_of(os.stat(path))
        with refusing_damage(path), pq.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
            batches = file.iter_batches(IMAGES_AT_ONCE, columns=[self._image_column(path)], use_threads=False)
            images = (image for batch in batches for image in batch.column(0).to_pylist())
            for row, image in enumerate(images):
                content = (image["bytes"] if isinstance(image, dict) else image) or b""
                fault = None if content else "missing file: its row holds no image"
                position = row / file.metadata.num_rows
                yield Member(next(names), path, len(content), content, position, fault, stamp)

    def _own_paths(self, path: str) -> list[str | None]:
        column = self._image_column(path)
        with refusing_damage(path), pq.ParquetFile(path) as file:
            kind = file.schema_arrow.field(column).type
            if not pa.types.is_struct(kind) or kind.get_field_index("path") < 0:
                return [None] * int(file.metadata.num_rows)
            return list(file.read([f"{column}.path"], use_threads=False).flatten().column(0).to_pylist())

    def _image_column(self, path: str) -> str:
        with refusing_damage(path):
            schema = pq.read_schema(path)
        candidates = {name_key(field.name): field.name for field in schema if holds_bytes(field.type)}
        if not candidates:
            raise InputError(
                f"{path} holds no images, only the columns {', '.join(schema.names)}. If it lists files, give their "
                "folder as the source, with --format csv and this file after --labels."
            )
        usual = (name for name in _USUAL_IMAGE_COLUMNS if name in candidates)
        chosen = self._chosen_image_column or next(usual, next(iter(candidates)))
        if chosen not in candidates:
            raise unknown_name(f"column of images in {path} called", chosen, candidates)
        return str(candidates[chosen])


def _names_of_rows(paths: Sequence[str | None]) -> list[str]:
    """Return the images' own paths if they tell the rows apart. Otherwise each name begins with its row's number."""
    names = [clean_name(path or "") for path in paths]
    if all(names) and len(set(names)) == len(names):
        return names
    return [f"{row}-{posixpath.basename(name)}".rstrip("-") for row, name in enumerate(names)]


READER = ParquetReader
