"""Reading the tables that users save from spreadsheets, and writing tables that are safe to open in one.

Only the light parts are named here. `reading`, `table` and `column` need Arrow, and are imported by their own names.
"""

from shards.tables.cells import cell_value, undate
from shards.tables.names import identity_columns, is_quantity, name_key, natural_key
from shards.tables.text import read_text
from shards.tables.writing import csv_bytes, fill_csv, write_csv

__all__ = [
    "cell_value",
    "csv_bytes",
    "fill_csv",
    "identity_columns",
    "is_quantity",
    "name_key",
    "natural_key",
    "read_text",
    "undate",
    "write_csv",
]
