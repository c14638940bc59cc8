"""Reading a table from JSON or JSON Lines, or from records in memory."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from shards.errors import InputError
from shards.tables.cells import as_cell
from shards.tables.column import Column
from shards.tables.names import is_image_name
from shards.tables.table import MAX_COLUMNS, NotAboutImages, Table

RECORDS_AT_ONCE = 65_536
NESTED_LABELS = ("labels", "attributes")  # The fields of an object of this name are columns too.

Record = dict[str, Any]


def read_json(text: str, name: str) -> Table:
    """Read a list of records, or an object that has a record or a label for each file."""
    records = _records_in(_parsed(text, name, first_line=1), name)
    return table_of_records(enumerate(records, 1), name, "record")


def read_json_lines(text: str, name: str) -> Table:
    """Read a file that has a record on each line."""

    def numbered_records() -> Iterator[tuple[int, Record]]:
        for number, line in enumerate(io.StringIO(text, newline=None), 1):
            if line.strip():
                value = _parsed(line.rstrip(), name, number)
                for record in [value] if isinstance(value, dict) else _records_in(value, f"{name}, line {number},"):
                    yield number, record

    return table_of_records(numbered_records(), name, "line")


def table_of_records(numbered_records: Iterable[tuple[int, Record]], name: str, line_word: str) -> Table:
    """Make a table with a column for each field that any record has, in the order in which they turn up."""
    pieces: dict[str, list[Column]] = {}
    numbers = [np.zeros(0, np.int32)]
    row_count = 0
    remaining = iter(numbered_records)
    while chunk := list(islice(remaining, RECORDS_AT_ONCE)):
        records = [_flattened(record) for _, record in chunk]
        for field in dict.fromkeys(field for record in records for field in record):
            pieces.setdefault(field, [Column.filled(None, row_count)])
            if len(pieces) > MAX_COLUMNS:
                raise InputError(f"{name} has over {MAX_COLUMNS:,} different fields, which is the limit.")
        for field, columns in pieces.items():
            columns.append(Column.of([as_cell(record.get(field)) for record in records]))
        numbers.append(np.array([number for number, _ in chunk], np.int32))
        row_count += len(chunk)
    columns = [Column.concatenated(columns) for columns in pieces.values()]
    return Table.of(name, list(pieces), columns, np.concatenate(numbers), line_word)


def _flattened(record: Record) -> Record:
    for field in NESTED_LABELS:
        if isinstance(record.get(field), dict):
            return record[field] | {name: value for name, value in record.items() if name != field}
    return record


def _parsed(text: str, name: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {first_line + error.lineno - 1}: this is not JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise InputError(f"{name}, line {first_line}: this is nested too deeply, or has too long a number.") from None


def _records_in(value: Any, name: str) -> list[Record]:
    if isinstance(value, dict):
        if all(map(is_image_name, value)):
            return [{"file": file, **record} for file, said in value.items() for record in _said_of_a_file(said)]
        lists = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
        value = lists[0] if len(lists) == 1 else None  # Such as {"version": 1, "images": [...]}.
    if isinstance(value, list):
        records = [record for item in value for record in (item if isinstance(item, list) else [item])]
        if all(isinstance(record, dict) for record in records):
            return records
    raise NotAboutImages(
        f"{name} is no table. It must be one list of objects, or an object whose keys are images' names."
    )


def _said_of_a_file(said: Any) -> list[Record]:
    items = said if isinstance(said, list) and all(isinstance(item, dict) for item in said) else [said]
    return [item if isinstance(item, dict) else {"label": item} for item in items]
