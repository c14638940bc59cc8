"""Reading a table from a file of any format that we know. All give the same `Table` for the same content."""

import re
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa

from shards.errors import InputError
from shards.tables import parquet, records, workbooks
from shards.tables.delimited import SAMPLE_BYTES, read_delimited
from shards.tables.table import NotAboutImages, Table
from shards.tables.text import decode, read_bytes

_JSON_LINES = (".jsonl", ".ndjson")
_NOT_TABLES = {
    r"\s*<(!doctype html|html|head|body|meta)": "a web page, which a failed download leaves behind. Download it again",
    r"version https://git-lfs": "a pointer to a file in Git LFS. Fetch the file with `git lfs pull`",
    r"\s*<\?xml": "XML, and no table that facetrain reads",
}


def read_tables(
    path: Path, keys: Collection[str], content: bytes | None = None, *, may_be_empty: bool = False
) -> list[Table]:
    """Read the table in a file, or those in a workbook's sheets. `content` is given for a file in an archive.

    In a text file or a sheet, a column that is named in `keys` tells the header from any title above it.
    """
    name = str(path)
    content = read_bytes(path) if content is None else content
    if content.startswith(parquet.MAGIC):
        tables = [parquet.read_parquet(pa.BufferReader(content), name)]
    elif content.startswith(workbooks.MAGICS):
        tables = workbooks.read_workbook(content, name, keys)
    else:
        text = decode(content, name)
        del content  # A large table is not held three times over.
        tables = [_read_text_table(text, path, keys)]
    tables = [table.without_empty_rows() for table in tables]
    if not may_be_empty and not any(map(len, tables)):
        raise NotAboutImages(f"{name} has no rows.")
    return [table for table in tables if len(table)]


def read_table(path: Path, keys: Collection[str]) -> Table:
    """Read a file that must hold a single table."""
    first, *others = read_tables(path, keys)
    if others:
        sheets = ", ".join(table.name.rpartition(workbooks.SHEET_MARK)[2] for table in (first, *others))
        raise InputError(f"{path} has a table in each of the sheets {sheets}. Save the one that you mean by itself.")
    return first


def _read_text_table(text: str, path: Path, keys: Collection[str]) -> Table:
    name = str(path)
    for start, description in _NOT_TABLES.items():
        if re.match(start, text[:1000], re.IGNORECASE):
            raise InputError(f"{name} is {description}.")
    suffix = path.suffix.lower()
    begins_a_list = re.match(r"\s*\[\s*[\r\n]", text)  # JSON goes by the name of JSON Lines, and the reverse.
    has_two_objects = re.match(r"\s*\{.*\}\s*\n\{", text[:SAMPLE_BYTES])
    if has_two_objects or (suffix in _JSON_LINES and not begins_a_list):
        return records.read_json_lines(text, name)
    if suffix in (".json", *_JSON_LINES):
        return records.read_json(text, name)
    return read_delimited(text.encode(), name, keys)
