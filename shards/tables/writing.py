"""Writing CSV files that are safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from shards.common.files import atomic

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], scratch: Path | None = None) -> None:
    """Write a table atomically, by way of a temporary file in `scratch` or else beside `path`."""
    with atomic(path, scratch) as temporary:
        fill_csv(temporary, header, rows)


def fill_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table straight into `path`, for callers that already have a temporary file."""
    with path.open("w", newline="", encoding="utf-8") as file:
        _write_rows(file, header, rows)


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return the bytes that `write_csv` would write."""
    text = io.StringIO(newline="")
    _write_rows(text, header, rows)
    return text.getvalue().encode()


def _write_rows(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(file)
    writer.writerow(map(_escape_formula, header))
    writer.writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front. A plain number is no formula."""
    is_formula = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
