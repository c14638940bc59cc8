"""What a cell's text means, whichever format it came in and whatever a spreadsheet did to it."""

import json
import math
import re
import unicodedata
from collections.abc import Sequence

_MISSING = {"", "n/a", "nan", "null", "<na>", "nat", "#n/a", "#ref!", "#value!", "#div/0!", "#name?"}
# How the months that can be an end of an age range begin, in several languages.
_MONTH_PREFIXES = {
    2: ("feb",),
    3: ("mar", "mär", "mrz", "mrt"),
    4: ("apr",),
    6: ("jun",),
    8: ("aug",),
    9: ("sep", "set"),
    10: ("oct", "okt", "ott", "out"),
    12: ("dec", "dez"),
}


# FairFace's and Adience's ages that a spreadsheet takes for dates.
DATE_LIKE_RANGES = ("3-9", "10-19", "4-6", "8-12", "8-13")


def as_cell(value: object) -> str | None:
    """Return a value from JSON, Parquet or a spreadsheet as a CSV file would have it."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float) and math.isfinite(value) and value.is_integer():
        return str(int(value))
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def cell_value(cell: str) -> str | None:
    """Return a cell's text with its spacing tidied, or None if it is one of the usual marks of a missing value.

    The `.0` that whole numbers get if their column has a gap is dropped. `1.000` may be a thousand, and stays.
    """
    if cell == "NA" or cell.lower() in _MISSING:
        return None
    if not cell.isascii():  # A number may be typed with a typographic minus, or in wide digits.
        plain = unicodedata.normalize("NFKC", cell).replace("−", "-")
        cell = plain if re.fullmatch(r"-?[\d.,]+", plain) else cell
    return re.sub(r"^(-?\d+)[.,](?:0{1,2}|0{4,})$", r"\1", " ".join(cell.split()))


def undate(cell: str, ranges: Sequence[str]) -> str:
    """Return the one of `ranges`, such as `3-9`, that a spreadsheet turned into the date `cell`; else `cell` itself."""
    words = re.findall(r"\d+|[^\W\d_]+", cell.casefold().removesuffix(" 00:00:00"))
    months = [month for word in words for month, prefixes in _MONTH_PREFIXES.items() if word.startswith(prefixes)]
    numbers = [int(word) for word in words if word.isdecimal() and len(word) <= 4]
    is_date = len(words) in (2, 3) and len(months) + len(numbers) == len(words)
    if not is_date:
        return cell
    as_written = {*months, *numbers}
    without_century = {*months, *(number % 100 for number in numbers)}  # `10-19` may have become October 2019.
    for date_parts in (as_written, without_century):
        fitting = [name for name in ranges if _ends_of(name) <= date_parts]
        if len(fitting) == 1:
            return fitting[0]
    return cell


def _ends_of(range_name: str) -> set[int]:
    return {int(end) for end in range_name.split("-")}
