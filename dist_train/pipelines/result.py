"""What the results of all pipelines have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shards.errors import InputError

if TYPE_CHECKING:
    from dist_train.scores.types import Scores


class NotebookTable(NamedTuple):
    """A table in a notebook. Its first row is the header."""

    title: str
    rows: Sequence[Sequence[object]]


class NotebookView(NamedTuple):
    """What a notebook shows of a result, in this order."""

    heading: str = ""
    text: str = ""  # Set as on a terminal.
    scores: "Scores | None" = None
    tables: Sequence[NotebookTable] = ()
    pictures: Mapping[str, str] = {}  # Data URLs, by their captions.
    notes: Sequence[str] = ()


class Result(ABC):
    """It prints as the command's output, shows as a table in a notebook, and can be given wherever its path can."""

    path: Path | None

    def __init__(self, path: Path | None) -> None:
        """`path` is kept absolute, so that it still holds if the program changes its working folder."""
        self.path = path.absolute() if path else None
        self._path_as_given = path  # For printing.

    @abstractmethod
    def __str__(self) -> str: ...

    def __repr__(self) -> str:
        return str(self)

    def __fspath__(self) -> str:
        if self.path is None:
            raise InputError(f"This {type(self).__name__} was not written to disk. Give `out` for it to have a path.")
        return str(self.path)

    @abstractmethod
    def _notebook_view(self) -> NotebookView: ...

    def _repr_html_(self) -> str:
        from dist_train.reporting.pages import render  # Only a notebook needs it.

        return render("notebook", **self._notebook_view()._asdict())
