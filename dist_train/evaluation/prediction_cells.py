"""Reading the cells of a table of predictions as the names of classes, groups or people."""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from dist_train.scores.outcomes import Column as Categories
from shards.groups import Ints
from shards.labels import ages
from shards.labels.synonyms import are_answers
from shards.labels.values import is_minus_one_a_gap
from shards.tables import cell_value, name_key
from shards.tables.column import NONE, Column
from shards.tables.values import with_ranges_restored


def natural_order(names: Iterable[str]) -> list[str]:
    """Sort ages and ranges of ages by their years, and any other names alphabetically after them."""

    def years(name: str) -> tuple[float, float]:
        if span := ages.span(name):
            return span
        return (float(name), 0) if ages.is_years(name) else (np.inf, 0)

    return sorted(names, key=lambda name: (years(name), name_key(name)))


def as_categories(names: Sequence[str | None], codes: Ints) -> Categories:
    """Given a name or None for each code, return the column with its names in their natural order.

    Of several spellings of a name, the one that sorts first is kept, so that the order of the rows does not matter.
    """
    spellings = {name_key(name): name for name in sorted(filter(None, names), reverse=True)}
    ordered = natural_order(spellings.values())
    code_of_key = {name_key(name): code for code, name in enumerate(ordered)}
    new_codes = np.array([*(code_of_key[name_key(name)] if name else NONE for name in names), NONE])
    return Categories(ordered, new_codes[codes])


class CellReader:
    """Reads columns of names, and notes which of their cells it took for gaps."""

    def __init__(self, is_literal: Callable[[str], bool], notes: list[str], beside: Sequence[Column] = ()) -> None:
        """A cell that `is_literal` is taken as it stands. The columns `beside` each other have the same classes."""
        self._is_literal = is_literal
        self._notes = notes
        self._beside = beside

    def read(self, name: str, column: Column, *, are_classes: bool = True) -> Categories:
        tidy = column.mapped(_tidy)
        all_values = Column.concatenated([other.mapped(_tidy) for other in self._beside] or [tidy])
        if are_answers(all_values.names) and len(tidy.names) > 1:  # One column may have -1 where the other has 0.
            all_values = tidy
        gaps = {"-1"} if "-1" in tidy.names and is_minus_one_a_gap(name, all_values, has_signs=True) else set()
        known = {name_key(text) for text in tidy.names}
        meanings = Column(column.texts, np.arange(len(column.texts))).mapped(lambda cell: _meaning(cell, known, gaps))
        meant = (with_ranges_restored(meanings) if are_classes else meanings).to_list()

        names = [cell if self._is_literal(cell) else text for cell, text in zip(column.names, meant, strict=True)]
        marks = [cell for cell, text in zip(column.names, names, strict=True) if not text]
        if marks:
            self._notes.append(f"In {name}, {' and '.join(marks)} was taken to mean that there is no value.")
        return as_categories(names, column.codes)


def _tidy(cell: str) -> str | None:
    return unicodedata.normalize("NFKC", cell_value(cell) or "") or None


def _meaning(cell: str, known: Collection[str], gaps: Collection[str]) -> str | None:
    """A full stop after a name that also occurs without one is a slip."""
    text = _tidy(cell)
    if not text or text in gaps:
        return None
    return text.rstrip(".") if name_key(text.rstrip(".")) in known else text
