"""Labels that several datasets have, defined once so that a model of one dataset can be scored on another."""

from collections.abc import Mapping

from shards.format import LabelInfo
from shards.tables import name_key
from shards.tables.column import Column
from shards.tables.table import Table
from shards.tables.values import tidied

AGE = LabelInfo(numeric=True, ordinal=True)
ETHNICITY = LabelInfo(classes=["African American", "East Asian", "Caucasian Latin", "Asian Indian"])
GENDER = LabelInfo(classes=["female", "male"])
GENDER_OF_CELL = {"f": "female", "female": "female", "m": "male", "male": "male", "u": None}


def choice(table: Table, column: str, meanings: Mapping[str, str | None], cells: Column | None = None) -> Column:
    """Return what each cell of a column, or of its repaired `cells`, stands for. Any other value is refused."""
    keys = tidied(cells or table[column]).mapped(name_key)
    is_other = keys.spread([key not in meanings for key in keys.names], False)
    table.refuse_any(is_other, column, f"must be empty or one of {', '.join(meanings)}")
    return keys.mapped(meanings)
