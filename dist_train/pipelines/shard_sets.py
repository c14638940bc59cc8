"""`facetrain shards info` and `verify`. Heavy imports wait until they are needed, so that `info` is instant."""

from functools import cached_property
from pathlib import Path
from typing import Any

from dist_train.pipelines.result import NotebookTable, NotebookView, Result
from shards import info
from shards.errors import InputError
from shards.format import MANIFEST, ShardSet


class Shards(Result):
    """A shard set on disk, as `build` returns it.

    Attributes:
        path: Its folder.
        splits: The number of faces in each split.
        labels: The classes of each label.
        info: What `facetrain shards info --json` prints.
    """

    path: Path

    def __init__(self, path: Path, dry_run: str | None = None) -> None:
        """`dry_run` says how the dataset was understood, if nothing was built."""
        super().__init__(path)
        self._dry_run = dry_run

    @cached_property
    def _data(self) -> ShardSet:
        return ShardSet(self.path, str(self._path_as_given))

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens the shard set again, since a file descriptor cannot be shared."""
        return {name: value for name, value in self.__dict__.items() if name != "_data"}

    @property
    def is_finished(self) -> bool:
        """False after a dry run, and while parts of its build are still to be merged."""
        return not self._dry_run and (self.path / MANIFEST).exists()

    @property
    def splits(self) -> dict[str, int]:
        return self._data.splits

    @property
    def labels(self) -> dict[str, list[str]]:
        return {name: label.classes for name, label in self._data.manifest.labels.items()}

    @property
    def info(self) -> dict[str, Any]:
        return info.as_json(self._data)

    def __str__(self) -> str:
        if self.is_finished:
            return info.as_text(self._data)
        return self._dry_run or f"{self._path_as_given}: a build whose parts are not merged yet"

    def _notebook_view(self) -> NotebookView:
        if not self.is_finished:
            return NotebookView(text=str(self))
        heading, *notes = info.overview(self._data) + info.rejections_and_copies(self._data)
        tables = [NotebookTable("", table) for table in info.label_tables(self._data)]
        return NotebookView(heading=heading, tables=tables, notes=[f"{note.rstrip('.')}." for note in notes])


def describe(folder: Path, contact_sheet: Path | None = None) -> Shards:
    """Open a finished shard set, and perhaps draw some of its crops."""
    ShardSet(folder)  # Refuses anything else.
    if contact_sheet:
        from dist_train.reporting.contact_sheet import write_contact_sheet

        write_contact_sheet(folder, contact_sheet)
    return Shards(folder)


def verify(folder: Path) -> ShardSet:
    """Check every byte against its checksum, and raise an error that lists any faults."""
    from shards.verify import verify as faults_of

    data = ShardSet(folder)
    faults = list(faults_of(data))
    if faults:
        raise InputError("\n".join([f"{data.folder} is damaged.", *faults]))
    return data
