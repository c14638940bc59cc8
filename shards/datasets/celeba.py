"""CelebA (Liu, Luo, Wang and Tang), as its authors and as Kaggle ship it."""

from shards.datasets._labels import choice
from shards.datasets._reader import DatasetReader
from shards.errors import InputError
from shards.format import LabelInfo
from shards.labels.annotations import Annotations, read_identities
from shards.labels.roles import file_columns
from shards.tables.table import UNNAMED, Table

ATTRIBUTE = LabelInfo(classes=["no", "yes"])

_ANSWERS = {"1": "yes", "-1": "no", "0": "no", "true": "yes", "false": "no", "yes": "yes", "no": "no"}
_SPLITS = {"0": "train", "1": "val", "2": "test", "train": "train", "val": "val", "valid": "val", "test": "test"}
_UNALIGNED = "img_celeba"  # The folder of the whole photos, which have the same names.
_SUBFOLDERS = ("Anno", "Eval")  # Where the authors' download has the label files.


class CelebAReader(DatasetReader):
    """Joins the attributes with the partition and the identities. The boxes are for other photos, and are not read."""

    detector = "none"  # Its images are aligned already, and papers score every one.
    may_be_partial = True
    layout = "img_align_celeba/000001.jpg"

    def read_tables(self) -> list[Annotations]:
        # The source is often the folder of images alone, which Kaggle's copy has twice over.
        above = [
            parent
            for path in self.sources.paths
            for parent in path.resolve().parents[:2]
            if "celeba" in path.resolve().name.lower()
        ]
        for folder in (*self.files.given_folders, *above):
            self.files.look_also_in([folder, *(folder / name for name in _SUBFOLDERS)])
        attributes = [
            self._read_attributes(table) for table in self._tables("*attr*", "list_attr_celeba.*", required=True)
        ]
        self.labels = {name: ATTRIBUTE for table in attributes for name in table.labels}
        partitions = [self._read_partition(table) for table in self._tables("*partition*", "list_eval_partition.*")]
        people = [self._read_identities(table) for table in self._tables("*identit*", "identity_celeba.*")]
        if any(_UNALIGNED in folder.path.split("/") for folder in self.catalog.folders):
            self.detector = "yunet"
        if not partitions:
            self.account.notes.append("There is no list_eval_partition file, so CelebA's own splits are not known.")
        if not people:
            self.account.notes.append("There is no identity_CelebA.txt, so each photo counts as another person.")
        return [*attributes, *partitions, *people]

    def _tables(self, given_pattern: str, pattern: str, *, required: bool = False) -> list[Table]:
        paths = self.files.find(pattern, given_pattern, required=required, among=self.catalog)
        return [table for path in paths for table in self.files.read(path)]

    def _read_attributes(self, table: Table) -> Annotations:
        if not table.has_header:
            raise InputError(f"{table.name} has no line with the attributes' names above its rows.")
        annotations = Annotations.read(table, self.choices)
        annotations.labels = {name: choice(table, name, _ANSWERS) for name in annotations.labels}
        return annotations

    def _read_partition(self, table: Table) -> Annotations:
        annotations = self._read_pairs(table, "partition", "the split")
        annotations.splits = choice(annotations.table, "partition", _SPLITS)
        return annotations

    def _read_identities(self, table: Table) -> Annotations:
        annotations = self._read_pairs(table, "identity", "the identity, which is never a label")
        annotations.identities = read_identities(annotations.table["identity"])
        return annotations

    def _read_pairs(self, table: Table, column: str, meaning: str) -> Annotations:
        """Return the rows of a table that gives one value for each file, with that value's column called `column`."""
        files = file_columns(table, self.choices)
        others = [name for name in table.columns if name not in files and not name.startswith(UNNAMED)]
        if len(others) != 1:
            raise InputError(f"{table.name} must have two columns, and has: {table.listed_columns()}.")
        annotations = Annotations.of_files(table.renamed({others[0]: column}), self.choices)
        annotations.descriptions[column] = meaning
        return annotations


READER = CelebAReader
