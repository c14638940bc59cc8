"""Reading the tables that users save from spreadsheets, and writing tables that are safe to open in one."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from shards.common.files import atomic
from shards.errors import InputError

MAX_BYTES = 2 << 30
HEADER_WITHIN = 50  # lines
SEPARATORS = ",;\t|"
_MISSING = {"", "n/a", "nan", "null", "#n/a", "#ref!", "#value!", "#div/0!", "#name?"}
_WHO = re.compile(
    r"(identity|identities|person|people|subject|subj|individual|participant|patient|user|speaker|actor|celeb|celebrity)"
    r"(id|no|nr|num|number|code|name|idx|index)?|(pid|personalid|name|fullname)"
)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_MONTHS = {
    "feb": 2,
    "mar": 3,
    "mär": 3,
    "mrz": 3,
    "mrt": 3,
    "apr": 4,
    "jun": 6,
    "aug": 8,
    "sep": 9,
    "set": 9,
    "oct": 10,
    "okt": 10,
    "ott": 10,
    "out": 10,
    "dec": 12,
    "dez": 12,
}


def read_text(path: Path) -> str:
    from bs4 import UnicodeDammit

    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 30} GiB, the limit for a label file.")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return unicodedata.normalize("NFC", text or "")


def name_key(text: str) -> str:
    """The form in which names are compared: letter case and the kind of gap between words do not count."""
    return re.sub(r"[\s_]+", "_", text.strip().casefold())


def identity_columns(columns: Iterable[str]) -> list[str]:
    """Those whose names say that they tell who is shown, the surest first. Such a column is never a label."""
    matches = {name: _WHO.fullmatch(re.sub(r"[\W_]", "", name.casefold())) for name in columns}
    places = {name: ("name" in match[0], match[1] != "identity") for name, match in matches.items() if match}
    return sorted(places, key=places.__getitem__)


def cell_value(cell: str) -> str | None:
    """None for the usual marks of a missing value. Drops the `.0` that whole numbers get if their column has a gap."""
    if cell == "NA" or cell.lower() in _MISSING:
        return None
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", " ".join(cell.split()))


class Table:
    """Rows under a header that holds the `required` columns. `a|b` asks for either name, and calls the column `a`.

    Without a `header`, `required` names the leading columns, and any others are ignored.
    """

    def __init__(self, path: Path, required: Sequence[str], *, header: bool = True) -> None:
        self.path = path
        self.line = 0
        self._header = header
        self._text = io.TextIOWrapper(io.BytesIO(read_text(path).encode()), "utf-8", newline="")
        self._aliases = {name: names.split("|")[0] for names in required if names for name in names.split("|")}
        self._separator, self.columns = self._find_header() if header else (",", list(required))
        named = [name for name in self.columns if name]
        if twice := {name for name in named if named.count(name) > 1}:
            raise self.error(f"more than one column is {min(twice)!r}; rename or remove one")

    def _find_header(self) -> tuple[str, list[str]]:
        wanted = set(self._aliases.values())
        for text in islice(self._text, HEADER_WITHIN):
            self.line += 1
            for separator in sorted(SEPARATORS, key=text.count, reverse=True):
                cells = next(csv.reader([text[:100_000]], delimiter=separator, skipinitialspace=True), [])
                columns = [self._aliases.get(name_key(cell), name_key(cell)) for cell in cells]
                if wanted <= set(columns) and sum(map(bool, columns)) > 1:
                    return separator, columns[: max(n for n, name in enumerate(columns, 1) if name)]
        raise InputError(
            f"{self.path}: none of the first {HEADER_WITHIN} lines is a header with {', '.join(sorted(wanted))} "
            "among two or more columns. It must be text (CSV), with commas, semicolons, tabs or bars between cells."
        )

    def __iter__(self) -> Iterator[dict[str, str]]:
        header_line, width = self.line, len(self.columns)
        reader = csv.reader(self._text, delimiter=self._separator, skipinitialspace=True)
        empty = True
        for cells in self._checked(reader):
            first_line, self.line = self.line + 1, header_line + reader.line_num
            cells = [cell.strip() for cell in cells]
            if not any(cells) or self._repeats_header(cells):
                continue
            if self.line > first_line and any(self._separator in cell and "\n" in cell for cell in cells):
                self.line = first_line
                raise self.error("a quote opens here and swallows the rows below; close or remove it")
            if self._header and any(cells[width:]):
                raise self.error(f"{len(cells)} cells under {width} columns; quote values that hold the separator")
            empty = False
            yield dict(zip(self.columns, cells + [""] * width, strict=False))
        if empty:
            raise self.error("there are no rows under the header")

    def _checked(self, reader: Iterator[list[str]]) -> Iterator[list[str]]:
        try:
            yield from reader
        except csv.Error as error:
            self.line += 1
            raise self.error(f"{error}; look for a quote that is never closed") from None

    def _repeats_header(self, cells: list[str]) -> bool:
        names = (self._aliases.get(name := name_key(cell), name) for cell in cells)
        return len(cells) >= len(self.columns) and all(a == b for a, b in zip(names, self.columns, strict=False))

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {cause}.")


def _as_text(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front. A plain number is no formula."""
    is_formula = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], scratch: Path | None = None) -> None:
    with atomic(path, scratch) as temporary:
        fill_csv(temporary, header, rows)


def fill_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows(map(_as_text, row) for row in rows)


def undate(cell: str, ranges: Sequence[str]) -> str:
    """The range, such as `3-9`, that a spreadsheet turned into the date `cell`; else `cell` as it is."""
    words = re.findall(r"\d+|[^\W\d_]+", cell.casefold().removesuffix(" 00:00:00"))
    months = [number for word in words for name, number in _MONTHS.items() if word.startswith(name)]
    numbers = [int(word) for word in words if word.isdecimal() and len(word) <= 4]
    if len(months) + len(numbers) == len(words) in (2, 3):
        for parts in ({*months, *numbers}, {*months, *(number % 100 for number in numbers)}):
            if len(fits := [name for name in ranges if set(map(int, name.split("-"))) <= parts]) == 1:
                return fits[0]
    return cell
