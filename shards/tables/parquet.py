"""Reading a table from Parquet, with the names that Hugging Face stores for its classes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shards.errors import InputError, one_line
from shards.tables.cells import as_cell
from shards.tables.column import Column
from shards.tables.names import name_key
from shards.tables.table import Table

MAGIC = b"PAR1"


@contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    """Turn Arrow's errors about the file `name` into ours."""
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{name} is not a whole Parquet file ({one_line(error)}). Was its download cut short?"
        ) from None


def holds_bytes(kind: pa.DataType) -> bool:
    """Tell whether a column holds files: as bytes, or as Hugging Face's pairs of `bytes` and `path`."""
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind))


def read_parquet(source: str | pa.NativeFile, name: str) -> Table:
    """Read all columns but those of bytes. The numbers of a ClassLabel become its classes' names."""
    with refusing_damage(name), pq.ParquetFile(source) as file:
        schema = file.schema_arrow
        class_lists = _class_lists(schema)
        headings = [field.name for field in schema if not holds_bytes(field.type)]
        columns = [_as_text(file.read([heading], use_threads=False).column(0)) for heading in headings]
        row_count = file.metadata.num_rows

    table = Table.of(name, headings, columns, np.arange(1, row_count + 1), "row")
    named = {}
    for key, classes in class_lists.items():
        class_of_number = {str(number): class_name for number, class_name in enumerate(classes)}
        named[key] = table[key].mapped(class_of_number)
        is_unnamed = table[key].known & ~named[key].known & ~table[key].matches("^-1$")
        table.refuse_any(is_unnamed, key, f"the file names only {len(classes)} classes")
    return replace(table, columns=table.columns | named, class_lists=class_lists)


def _class_lists(schema: pa.Schema) -> dict[str, list[str]]:
    description = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = description.get("info", {}).get("features", {})
    return {
        name_key(name): list(map(str, feature["names"]))
        for name, feature in features.items()
        if isinstance(feature, dict) and "names" in feature
        if name in schema.names and pa.types.is_integer(schema.field(name).type)
    }


def _as_text(values: pa.ChunkedArray) -> Column:
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _as_text(values.cast(kind.value_type))
    if pa.types.is_boolean(kind):
        return Column.of(values.cast(pa.string())).mapped(str.title)
    if pa.types.is_nested(kind):
        return Column.of([as_cell(value) for value in values.to_pylist()])
    return Column.of(values.cast(pa.string()))
