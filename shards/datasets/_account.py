"""How a dataset was understood, in words, for the user to check before the long work."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from shards import reasons
from shards.datasets._inputs import DatasetInput
from shards.labels.annotations import Annotations
from shards.labels.joining import Faces
from shards.labels.matching import FileIndex
from shards.tables.column import Column

MAX_TABLES_SHOWN = 12
NAME_WIDTH = 24  # characters


@dataclass
class Account:
    """What each column was taken for, where the splits came from, and how many inputs are usable."""

    tables: list[str] = field(default_factory=list)  # A line on each.
    columns: dict[str, str] = field(default_factory=dict)  # What each is, in the tables' order.
    labels: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    split_origins: list[str] = field(default_factory=list)
    usable: Counter[str] = field(default_factory=Counter)  # By split. Both counts are empty if they are not known yet.
    faults: Counter[str] = field(default_factory=Counter)  # By reason.
    missing_example: str = ""  # A row that fits no file, beside the nearest one.

    _list_columns: set[str] = field(default_factory=set)

    def add_tables(self, tables: Sequence[Annotations], faces: Faces, index: FileIndex) -> None:
        """Record how the tables' rows fitted the files of `index`."""
        for annotations in tables:
            table = annotations.table
            assert annotations.files is not None
            is_missing = annotations.files < 0
            if table.name:
                kind = ", a split list" if annotations.is_split_list else ""
                fitting = f", of which {int((~is_missing).sum()):,} fit a file" if is_missing.any() else ""
                self.tables.append(f"{table.name}{kind}: {len(table):,} rows{fitting}")
            for name in table.columns:
                self.columns[name] = self.columns.get(name) or annotations.descriptions.get(name, "")
            if annotations.is_split_list:
                self._list_columns.update(table.columns)
            is_named = is_missing & annotations.path.known
            if is_named.any() and not self.missing_example:
                self.missing_example = _missing_example(annotations, int(is_named.argmax()), index)
        self.split_origins = faces.split_origins
        self.usable = _counted(faces.splits.where(~faces.faults.known))
        self.faults = _counted(faces.faults)

    def count(self, inputs: Iterable[DatasetInput]) -> None:
        """Count the inputs of a dataset that has no tables."""
        for (split, fault), count in Counter((found.split, found.fault) for found in inputs).items():
            if fault:
                self.faults[fault] += count
            else:
                self.usable[str(split)] += count

    def refusal(self, max_rejected: float) -> str | None:
        """Return why the build cannot be worth starting, if the rows that fit no file show that."""
        missing = self.faults[reasons.MISSING_FILE] + self.faults[reasons.NOT_IN_THIS_COPY]
        wanted = missing + self.usable.total()
        if missing and not self.usable:
            return f"None of the {wanted:,} listed images is in the sources. {self.missing_example}"
        if self.faults[reasons.MISSING_FILE] > max_rejected * wanted:
            return (
                f"{missing:,} of the {wanted:,} listed images are missing. {self.missing_example} "
                "If you hold only some of them, add --max-rejected 1."
            )
        return None

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield from self.tables[:MAX_TABLES_SHOWN]
        if len(self.tables) > MAX_TABLES_SHOWN:
            yield f"and {len(self.tables) - MAX_TABLES_SHOWN:,} more tables"
        yield "Columns:" if self.tables else "Labels:"
        described = {name: text or "not used" for name, text in self.columns.items()} | self.labels
        for name in self._list_columns & self.labels.keys():
            described[name] += " (a split list's column of this name is not used)"
        for description, names in groupby(described, described.get):
            yield f"  {', '.join(names):{NAME_WIDTH}}  {description}"
        yield from self.notes

        origins = f"from {', then '.join(self.split_origins)}" if self.split_origins else "as the dataset names none"
        counts = ", ".join(f"{split} {count:,}" for split, count in self.usable.most_common())
        yield f"Splits: {counts}, {origins}" if counts else f"Splits: {origins}"
        if self.faults:
            yield "Left out: " + "; ".join(f"{count:,} {reason}" for reason, count in self.faults.most_common())
        if self.faults[reasons.MISSING_FILE] and self.usable:
            yield self.missing_example


def _counted(column: Column) -> Counter[str]:
    counts = column.counts()
    return Counter({column.names[code]: int(counts[code]) for code in np.flatnonzero(counts)})


def _missing_example(annotations: Annotations, row: int, index: FileIndex) -> str:
    path = annotations.path[row] or ""
    nearest = index.nearest(path)
    beside = f"the nearest file is {nearest[0]}" if nearest else "the sources hold no images"
    return str(annotations.table.error(row, f"no file fits {path}; {beside}"))
