"""The base class of the dataset readers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from shards import reasons
from shards.datasets._account import Account
from shards.datasets._inputs import DatasetInput, inputs_of
from shards.datasets._label_files import LabelFiles, files_like, one_format_each
from shards.errors import InputError, unknown_name
from shards.format import LabelInfo
from shards.labels.annotations import Annotations, name_splits
from shards.labels.boxes import NO_BOX
from shards.labels.choices import ColumnChoices
from shards.labels.joining import Faces, join
from shards.labels.matching import FileIndex
from shards.labels.rows import Rows
from shards.labels.splits import split_of_file
from shards.labels.values import describe_label
from shards.settings import BuildSettings
from shards.sources import Member, Sources
from shards.sources.catalog import Catalog
from shards.tables import name_key
from shards.tables.column import Column


class DatasetReader:
    """Labels the files of the sources from tables. A subclass sets what applies below, and overrides `read_tables`."""

    labels: dict[str, LabelInfo] = {}  # The first is the main one. If there are none, the tables' columns decide.
    detector = "yunet"  # The default for --detector.
    has_boxes = False
    face_ratios: dict[str, float] = {}  # How much of an uncropped image the face spans, by image size or for `any`.
    containers: str | None = None  # If set, a source folder stands for its files whose names hold this pattern.
    may_be_partial = False  # Whether it is usual to hold only some of the images that the tables list.
    has_label_files = True  # If not, the tables in a folder after --labels are split lists.
    layout = ""  # Shown when most inputs have no label.

    def __init__(self, sources: Sequence[Path], labels: Sequence[Path], out: Path, settings: BuildSettings) -> None:
        self.settings = settings
        self.sources = Sources(sources, out, self.containers)
        self.files = LabelFiles(labels, sources)
        self.choices = ColumnChoices(settings.columns, filter(None, [settings.main_label, *settings.keep_labels]))
        self.account = Account()  # How the dataset was understood.
        self.has_several_faces = False  # Whether some image has more than one box.
        self._faces: Faces | None = None

    def read_tables(self) -> list[Annotations]:
        """Read the dataset's own label files."""
        raise NotImplementedError

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog.of(self.sources)

    @cached_property
    def index(self) -> FileIndex:
        """The sources' files, by the names that the tables have for them."""
        return FileIndex(self.catalog.folders, self.catalog.folder_numbers, self.catalog.names)

    def members(self) -> Iterator[Member]:
        """Yield the files of `index`."""
        return self.catalog.members()

    def open(self) -> None:
        """Read the label files, and match their rows with the sources' files."""
        tables = self.read_tables()
        self._join([*tables, *self._read_split_lists()])

    def items(self) -> Iterator[DatasetInput]:
        """Yield the build's inputs."""
        assert self._faces
        return inputs_of(self._faces, self.members(), len(self.index))

    def kept(self, labels: dict[str, LabelInfo]) -> dict[str, LabelInfo]:
        """Return those of `labels` that --keep-labels leaves."""
        keep = [name_key(name) for name in self.settings.keep_labels]
        main = self.settings.main_label and name_key(self.settings.main_label)
        for name in filter(None, (*keep, main)):
            if name not in labels:
                raise unknown_name("label", name, labels)
        if main and keep and main not in keep:
            raise InputError(f"--main-label {main} is not among --keep-labels.")
        return {name: info for name, info in labels.items() if not keep or name in keep}

    def _read_split_lists(self) -> list[Annotations]:
        """Any table that was given, but that the format has no other use for, must say which split its files are in."""
        paths = self.files.take_rest()
        if not self.has_label_files:
            found = [path for folder in self.files.given_folders for path in files_like("*", folder)]
            lists = [path for path in found if re.search("split|partition", path.name) or split_of_file(path.name)]
            paths += one_format_each(lists)
        tables = [table for path in paths for table in self.files.read(path)]
        return [replace(Annotations.of_files(table, self.choices), is_split_list=True) for table in tables]

    def _join(self, tables: list[Annotations]) -> None:
        self.choices.require_among(list(dict.fromkeys(name for table in tables for name in table.table.columns)))
        name_splits(tables)
        for table in tables:
            if table.is_split_list and not (table.splits or table.folds or table.named_split):
                raise InputError(
                    f"{table.table.name} gives --format {self.settings.format} no label, and names no split. "
                    f"Its columns are: {table.table.listed_columns()}. If one is a label, add --columns label=COLUMN. "
                    "If it is a split list, call it like train.txt, or give it a `split` column."
                )
        rows = Rows(tables, self.index)
        columns = self._read_labels(rows)
        faces = join(rows, columns, self.index)
        if self.may_be_partial:
            is_excluded = faces.faults.matches(f"^{reasons.EXCLUDED}")
            absent = Column.wherever((faces.files >= len(self.index)) & ~is_excluded, reasons.NOT_IN_THIS_COPY)
            faces = replace(faces, faults=absent.or_else(faces.faults))
        if faces.boxes is not None:
            boxed_files = faces.files[(faces.boxes[:, 0] != NO_BOX) & ~faces.faults.known]
            self.has_boxes = True
            self.has_several_faces = bool((np.diff(boxed_files) == 0).any())
        self._faces = faces
        self.account.add_tables(tables, faces, self.index)

    def _read_labels(self, rows: Rows) -> dict[str, Column]:
        """Return the columns of the labels that are kept, and set `labels` to those."""
        if self.labels:
            columns = rows.cells_of_labels()
            self.labels = self.kept(self.labels)
            self.account.labels = {name: describe_label(columns[name], info) for name, info in self.labels.items()}
            return {name: columns[name] for name in self.labels}

        labels = rows.read_labels(self.choices)
        self.labels = self.kept(labels.infos)
        dropped = labels.infos.keys() - self.labels.keys()
        self.account.labels = {
            name: "not used: it is not among --keep-labels" if name in dropped else description
            for name, description in labels.descriptions.items()
        }
        return {name: labels.columns[name] for name in self.labels}
