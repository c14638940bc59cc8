"""Finding the separator and the header of a text table from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from shards.tables.names import IMAGE_EXTENSION, is_image_name, name_key

HEADER_WITHIN = 50  # lines
SEPARATORS = ",;\t|"
SPACES = " "  # As a separator: any run of spaces and tabs.
# In a line that is separated by spaces: the first cell, in which a file's name may hold spaces, and the rest.
FIRST_CELL_AND_REST = rf"(?i)^\s*(?P<first>.*?{IMAGE_EXTENSION}|\S*)(?:\s+(?P<rest>.*?))?\s*$"
_MAX_CELL_LENGTH = 100_000


class Layout(NamedTuple):
    """How a text table is laid out."""

    separator: str
    headings: list[str] | None  # None if it has no header.
    first_row: int  # The number of lines above its rows.
    width: int  # The cells in its first row or in its header, whichever has more.


class _Sample:
    """The first lines of a file, cut into cells at one separator."""

    def __init__(self, lines: Sequence[str], separator: str) -> None:
        self.separator = separator
        self.rows = [cells_of(line, separator) for line in lines]
        self.lines_of_width = Counter(len(cells) for cells in self.rows if any(cells))
        self.first_image = next((n for n, cells in enumerate(self.rows) if any(map(is_image_name, cells))), None)

    def layout(self, headings: list[str] | None, first_row: int) -> Layout:
        first_cells = next((cells for cells in self.rows[first_row:] if any(cells)), [])
        if headings and self._has_row_names(headings, first_cells):
            headings = ["", *headings]
        return Layout(self.separator, headings, first_row, max(len(first_cells), len(headings or ())))

    @staticmethod
    def _has_row_names(headings: list[str], cells: list[str]) -> bool:
        """R numbers the rows, and writes no heading for that."""
        is_one_longer = len(cells) == len(headings) + 1 and bool(cells[-1])
        return is_one_longer and cells[0].isdecimal() and is_image_name(cells[1])


def cells_of(line: str, separator: str) -> list[str]:
    """Cut one line into its cells."""
    line = line[:_MAX_CELL_LENGTH]
    if separator == SPACES:
        parts = re.match(FIRST_CELL_AND_REST, " ".join(line.split()))
        return [cell.strip('"') for cell in (parts["first"], *(parts["rest"] or "").split())] if parts else []
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def find_layout(lines: Sequence[str], keys: Collection[str]) -> Layout:
    """Return the layout of a table that begins with `lines`. A column that is named in `keys` marks its header."""
    samples = [_Sample(lines, separator) for separator in SEPARATORS]
    spaced = _Sample(lines, SPACES)
    return _by_key(samples, keys) or _by_image_name(samples, spaced, keys) or _by_shape([*samples, spaced], keys)


def _by_key(samples: Sequence[_Sample], keys: Collection[str]) -> Layout | None:
    """A title may hold a key too, so the header is the line whose width most lines share."""
    candidates = []
    for sample in samples:
        for number, cells in enumerate(sample.rows[: sample.first_image][:HEADER_WITHIN]):
            names = {name_key(cell) for cell in cells if cell}
            key_count = sum(name in keys for name in names)
            if key_count and len(names) > 1:
                rank = (sample.lines_of_width[len(cells)], key_count, len(names), -number)
                candidates.append((rank, sample.layout(cells, number + 1)))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _by_image_name(samples: Sequence[_Sample], spaced: _Sample, keys: Collection[str]) -> Layout | None:
    """The first line that names an image is a row, and the line above it is the header if it fits."""
    found = [(sample.first_image, sample) for sample in (*samples, spaced) if sample.first_image is not None]
    if not found:
        return None
    first_row, sample = min(found, key=lambda pair: (pair[0], len(pair[1].rows[pair[0]]) == 1))
    width = len(sample.rows[first_row])
    if width == 1:  # A list of names, in which a comma is no separator.
        return Layout("\t", None, first_row, 1)

    above = next((cells for cells in reversed(sample.rows[:first_row]) if any(cells)), [])
    if above == ["", *map(str, range(width - 1))]:  # pandas numbers columns that have no names.
        return sample.layout(["", *(f"column{number}" for number in above[1:])], first_row)
    are_names = len([cell for cell in above if cell and not cell.isdecimal()]) >= max(len(above) - 1, 1)
    if are_names and (len(above) == width or (len(above) > 1 and name_key(above[0]) in keys)):
        return sample.layout(above, first_row)
    if are_names and len(above) == width - 1 > 1:  # CelebA has no name for its first column.
        return sample.layout(["file", *above], first_row)
    return sample.layout(None, first_row)


def _by_shape(samples: Sequence[_Sample], keys: Collection[str]) -> Layout:
    """With nothing else to go by, the table begins at the first line of the width that most lines have."""
    line_count = samples[0].lines_of_width.total()
    for sample in sorted(samples, key=lambda sample: (sample.separator == SPACES, sample.lines_of_width[1])):
        wide = Counter({width: count for width, count in sample.lines_of_width.items() if width > 1})
        if 2 * wide.total() > line_count:
            ((width, _),) = wide.most_common(1)
            number = next(n for n, cells in enumerate(sample.rows) if len(cells) == width and any(cells))
            cells = sample.rows[number]
            recurs = any(other[-1:] == cells[-1:] and other != cells for other in sample.rows[number + 1 :])
            is_row = cells[0].isdecimal() or "/" in cells[0] or cells[-1].isdecimal() or recurs
            return sample.layout(None, number) if is_row else sample.layout(cells, number + 1)

    cells = samples[SEPARATORS.index("\t")].rows[0] if line_count else [""]
    has_header = len(cells) == 1 and name_key(cells[0]) in keys
    return Layout("\t", cells if has_header else None, int(has_header), 1)
