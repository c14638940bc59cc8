"""Reading the sheets of a spreadsheet's workbook: .xlsx, .xls or .ods."""

import csv
import io
import zipfile
from collections.abc import Collection
from typing import Any

from shards.errors import InputError, one_line
from shards.tables.cells import as_cell
from shards.tables.delimited import read_delimited
from shards.tables.names import is_image_name
from shards.tables.table import Table
from shards.tables.text import MAX_BYTES

MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # A zip archive, and Office's older container.
SHEET_MARK = ", sheet "  # Between the names of a workbook and of one of its sheets.


def read_workbook(content: bytes, name: str, keys: Collection[str]) -> list[Table]:
    """Read each sheet as the CSV file that it would be saved as. Sheets of notes are left out."""
    from python_calamine import CalamineError

    try:
        sheets = _read_sheets(content, name)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{name} is an archive or a damaged workbook, and no table ({one_line(error)}).") from None

    tables = []
    for title, rows in sheets.items():
        text = io.StringIO()
        csv.writer(text).writerows([" ".join((as_cell(cell) or "").split()) for cell in row] for row in rows)
        sheet_name = f"{name}{SHEET_MARK}{title}" if len(sheets) > 1 else name
        tables.append(read_delimited(text.getvalue().encode(), sheet_name, keys))
    return [table for table in tables if _has_key_or_image(table, keys)] or tables[:1]


def _read_sheets(content: bytes, name: str) -> dict[str, list[list[Any]]]:
    """A cell that is merged with those below it gives them its value."""
    from python_calamine import CalamineWorkbook

    entries = zipfile.ZipFile(io.BytesIO(content)).infolist() if content.startswith(b"PK") else []
    if sum(entry.file_size for entry in entries) > MAX_BYTES:
        raise InputError(f"{name} unpacks to over {MAX_BYTES // 10**9} GB, the limit for a label file.")
    tells_merges = not any(entry.filename == "mimetype" for entry in entries)  # The library cannot, for .ods.
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = {}
    for title in workbook.sheet_names:
        sheet = workbook.get_sheet_by_name(title, load_merged_cells=tells_merges)
        sheets[title] = rows = sheet.to_python(skip_empty_area=False)
        for (top, left), (bottom, _) in sheet.merged_cell_ranges if tells_merges else ():
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
    return sheets


def _has_key_or_image(table: Table, keys: Collection[str]) -> bool:
    first_cells = (column[0] or "" for column in table.columns.values()) if len(table) else ()
    return any(name in keys for name in table.columns) or any(map(is_image_name, first_cells))
