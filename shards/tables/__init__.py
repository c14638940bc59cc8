"""Reading the tables that users save from spreadsheets, and writing tables that are safe to open in one."""

from shards.tables.cells import cell_value, undate
from shards.tables.names import identity_columns, name_key, natural_key
from shards.tables.reading import Table, read_text
from shards.tables.writing import csv_bytes, fill_csv, write_csv

__all__ = [
    "Table",
    "cell_value",
    "csv_bytes",
    "fill_csv",
    "identity_columns",
    "name_key",
    "natural_key",
    "read_text",
    "undate",
    "write_csv",
]
