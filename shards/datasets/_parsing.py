"""Reading splits from paths, and classes and boxes from the cells of a table."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from shards.sources import SPLIT
from shards.tables import Table, name_key

FILE_COLUMN = "file|path|filename|file_name"
BOX_COLUMNS = ("x", "y", "w", "h")
MAX_COORDINATE = 10**6  # pixels


def split_in(name: str) -> str | None:
    """Return the first folder in a path that is named like a split, in lower case."""
    for folder in name.split("/")[:-1]:
        if SPLIT.fullmatch(folder):
            return folder.lower()
    return None


def split_of_file(path: str | Path) -> str | None:
    """Return the split that a file name such as `faces-train-000.tar` mentions."""
    words_as_folders = re.sub(r"[-_. ]", "/", os.path.basename(path))
    return split_in(words_as_folders)


def choice(table: Table, row: Mapping[str, str], column: str, meanings: Mapping[str, str | None]) -> str | None:
    """Return what a cell stands for among `meanings`, or None if it is empty. Any other value is refused."""
    cell = row[column]
    key = name_key(cell)
    if cell and key not in meanings:
        raise table.error(f"{column} is {cell!r}, and must be empty or one of {', '.join(meanings)}")
    return meanings.get(key)


def box_in(table: Table, cells: Sequence[str]) -> tuple[int, int, int, int] | None:
    """Return the x, y, width and height in four cells, in whole pixels, or None if they are all empty."""
    if not any(cells):
        return None
    not_integers = [cell for cell in cells if not cell.lstrip("-").isdecimal()]
    if not_integers and all(re.fullmatch(r"[1-9][.,]\d{3}", cell) for cell in not_integers):
        raise table.error(f"{not_integers[0]} in the box could be thousands or a fraction; write it with no separator")
    try:
        x, y, w, h = (round(float(cell.replace(",", "."))) for cell in cells)
        if max(abs(x), abs(y), abs(w), abs(h)) < MAX_COORDINATE:
            return x, y, w, h
    except (ValueError, OverflowError):
        pass
    raise table.error(f"the box {list(cells)} is not four numbers of pixels: x, y, width and height")
