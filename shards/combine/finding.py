"""Finding the faces that a table names, among the rows of some shard sets."""

import posixpath
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shards.combine.rows import SetRows
from shards.combine.uniting import ORIGIN
from shards.groups import Ints, repeated
from shards.labels.annotations import refuse_ambiguous
from shards.labels.choices import ColumnChoices
from shards.labels.matching import MISSING, FileIndex, folders_and_names
from shards.labels.roles import FILE_COLUMNS, file_columns
from shards.sources.catalog import Folder
from shards.tables.column import Column
from shards.tables.grouping import numbered
from shards.tables.table import Table

_KEY = r"^f[0-9a-f]{16}$"


class FaceFinder:
    """A table names a face by its `key`, or by its file. Where two sets have a file of one name, it adds the origin."""

    def __init__(self, rows: SetRows, origins: Column) -> None:
        self._rows = rows
        self._origins = origins

    def naming_columns(self, table: Table) -> list[str]:
        """Return the columns that name a face or its file, the surest first."""
        has_keys = "key" in table.columns and table["key"].matches(_KEY).all()
        own = [name for name in ("key", "source") if name in table.columns and (has_keys or name == "source")]
        others = [name for name in FILE_COLUMNS if name in table.columns]
        return [*own, *others] if own else file_columns(table, ColumnChoices())

    def find(self, table: Table, *, one_face: bool) -> tuple[Ints, Ints]:
        """Return a number for what each line of the table names, and the same number for each of the sets' rows.

        With `one_face`, a line may not name a photo that has several.
        """
        name, *others = self.naming_columns(table)
        table.refuse_any(~table[name].known, name, "must name a face")
        if name != "key" or not table[name].matches(_KEY).all():
            return self._find_files(table, name, one_face=one_face)

        rows = self._rows
        face_of_row, first_rows = numbered(rows.keys)
        keys = table[name].spread(np.array([int(key[1:], 16) for key in table[name].names], np.uint64), 0)
        faces = pc.index_in(keys, pa.array(rows.keys[first_rows])).fill_null(MISSING).to_numpy()
        table.refuse_any(faces == MISSING, name, "no set has that key")
        _, rows_of_distinct_faces = numbered(rows.keys ^ rows.content_hashes)
        is_shared = (np.bincount(face_of_row[rows_of_distinct_faces]) > 1)[faces]
        if is_shared.any() and others:
            return self._find_files(table, others[0], one_face=one_face)
        table.refuse_any(is_shared, name, "two sets have that key; give `source` and `origin` too")
        return faces, face_of_row

    def _find_files(self, table: Table, name: str, *, one_face: bool) -> tuple[Ints, Ints]:
        rows = self._rows
        photo_of_row, index = self._photos
        paths = table[name]
        if ORIGIN in table.columns:
            pairs = zip(table[ORIGIN].to_list(), paths.to_list(), strict=True)
            paths = Column.of([posixpath.join(origin or "", path or "") for origin, path in pairs])
        photos = index.match(paths)
        refuse_ambiguous(table, paths, photos, index, "Write the set's name before it, or in a column `origin`")
        if (photos == MISSING).any():
            line = (photos == MISSING).argmax()
            (nearest,) = index.nearest(paths[line] or "")
            raise table.error(line, f"no set has {paths[line]}; the nearest file is {nearest}")
        if one_face:
            kept = np.flatnonzero(~rows.reasons.known)
            _, firsts = numbered(rows.keys[kept] ^ rows.content_hashes[kept])
            photo_of_face = photo_of_row[kept[firsts]]
            has_several = np.isin(photos, photo_of_face[repeated(photo_of_face)])
            table.refuse_any(has_several, name, "has several faces; name one by its `key`")
        return photos, photo_of_row

    @cached_property
    def _photos(self) -> tuple[Ints, FileIndex]:
        """Each row's photo, and an index of the photos. One that several sets have, under one name, is one photo."""
        rows = self._rows
        sources = rows.sources.codes.astype(np.int64)
        place_of_row, places = numbered(self._origins.codes.astype(np.int64) * len(rows) + rows.set_numbers)
        # A rejected input has no hash, and is the photo of that name that its origin kept, if there is one.
        in_set, first_rows = numbered(sources * len(places) + place_of_row)
        hashes = rows.content_hashes[first_rows][in_set]
        photo_of_row, first_rows = numbered(hashes ^ sources.astype(np.uint64))

        folders, names = folders_and_names(rows.sources)
        folders = folders.take(sources[first_rows])
        origins = self._origins.only(first_rows)
        folder_of_photo, firsts = numbered(origins.codes.astype(np.int64) * len(folders.texts) + folders.codes)
        described = []
        for origin, folder in zip(origins.only(firsts).to_list(), folders.only(firsts).to_list(), strict=True):
            name = posixpath.join(origin or "", folder or "").rstrip("/")
            described.append(Folder(f"/{name}", name, folder or ""))
        return photo_of_row, FileIndex(described, folder_of_photo, names.take(sources[first_rows]))
