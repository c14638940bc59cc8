"""Finding the columns that give a face's box, and reading them as x, y, width and height."""

import re
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shards.errors import InputError
from shards.tables.column import Column
from shards.tables.names import HIGHEST_CODE
from shards.tables.table import Table
from shards.tables.values import missing_cells

MAX_COORDINATE = 10**6  # pixels
NO_BOX = -MAX_COORDINATE  # All four numbers of a row with none.

Boxes = NDArray[np.int32]  # row, (x, y, width, height)
Form = Literal["size", "corners", "centre"]

_CORNERS = (
    "xmin ymin xmax ymax",
    "minx miny maxx maxy",
    "x0 y0 x1 y1",
    "x1 y1 x2 y2",
    "left top right bottom",
    "left upper right lower",
    "startx starty endx endy",
    "xstart ystart xend yend",
    "xtl ytl xbr ybr",
    "topleftx toplefty bottomrightx bottomrighty",
    "xleft ytop xright ybottom",
)
_SIZES = ("w h", "width height")
_TOP_LEFTS = ("x y", "left top", "xmin ymin", "topleftx toplefty", "x0 y0", "x1 y1")
_CENTRES = ("cx cy", "xcenter ycenter", "centerx centery")
_SPELLINGS: dict[str, Form] = {  # Corners come first, as a `width` and a `height` beside them are the image's.
    **dict.fromkeys(_CORNERS, "corners"),
    **{f"{point} {size}": "size" for size in _SIZES for point in _TOP_LEFTS},
    **{f"{point} {size}": "centre" for size in _SIZES for point in _CENTRES},
}
_PREFIX = r"(face|facial|head)?(b?box|bb|boundingbox|rectangle|rect|region|area|roi|location)?"
_WHOLE_BOX = re.compile(
    r"(face|facial)?(b?box|bb|boundingbox|rect|rectangle|region)(es)?|face(location|area)|facialarea"
)
_NAMED_NUMBER = re.compile(r"""([A-Za-z_]\w*)['"]? *[:=] *(-?[\d.]+)""")
_TWO_POINTS = r"^\W*[(\[][-\d., ]+[)\]][, ]*[(\[][-\d., ]+[)\]]\W*$"  # As dlib prints a rectangle.
_DESCRIPTIONS = {"size": "x, y, width and height", "corners": "two corners", "centre": "centre, width and height"}


class BoxColumns(NamedTuple):
    """The four columns of a box, or the one that holds all four numbers."""

    names: list[str]
    form: Form

    @property
    def description(self) -> str:
        return f"the face's box, as {_DESCRIPTIONS[self.form]}"


def box_columns(table: Table, free: Collection[str]) -> BoxColumns | None:
    """Find a face's box among the `free` columns. Those of a body or an eye are none."""
    column_of = {re.sub(r"[\W_]", "", name): name for name in free}
    prefixes = {match[0] for letters in column_of if (match := re.match(_PREFIX, letters))}
    for prefix in sorted(prefixes, key=lambda prefix: ("fac" not in prefix, prefix)):
        are_landmarks = f"{prefix}x3" in column_of or {f"{prefix}x0", f"{prefix}x2"} <= column_of.keys()
        for spelling, form in _SPELLINGS.items():
            wanted = [prefix + ending for ending in spelling.split()]
            if set(wanted) <= column_of.keys() and not (are_landmarks and "x1" in spelling):
                return BoxColumns([column_of[letters] for letters in wanted], form)

        for endings in ("0123", "1234") if prefix else ():
            if {prefix + ending for ending in endings} <= column_of.keys():
                return _sizes_or_refusal(table, [column_of[prefix + ending] for ending in endings])

    for letters, name in column_of.items():
        if _WHOLE_BOX.fullmatch(letters) and table[name].matches(r"\d\D+\d+\D+\d+\D+\d").any():
            return _box_in_one_column(table, name)
    if not table.has_header:
        _refuse_unnamed_box(table, free)
    for x, y in (("x", "y"), ("xmin", "ymin"), ("left", "top")):
        if x in column_of and y in column_of and not np.isnan(table[column_of[x]].text_numbers).all():
            raise InputError(
                f"{table.name} has {column_of[x]} and {column_of[y]}, but a box needs x, y, w and h, or two corners. "
                f"Name its columns with --columns, or add --columns ignore={column_of[x]},{column_of[y]}."
            )
    return None


def _refuse_unnamed_box(table: Table, free: Collection[str]) -> None:
    """Four columns of large numbers are likelier a box than four labels."""
    large = [name for name in free if (table[name].text_numbers > HIGHEST_CODE).any()]
    if len(large) >= 4:
        listed = ",".join(large[:4])
        raise InputError(
            f"{table.name} has no header, and its columns {listed} may be a box. Add a header, or say what they are "
            f"with --columns box={listed} (x, y, width and height), corners=, label= or ignore=."
        )


def read_boxes(table: Table, columns: BoxColumns) -> Boxes:
    """Return each row's box in whole pixels. A row whose numbers are all missing, or all -1, has NO_BOX."""
    cells = [table[name] for name in columns.names]
    if len(cells) == 1:
        keys, form = _keys_in(cells[0])
        columns = columns._replace(form=form or columns.form)
        cells = _split_up(cells[0], keys)
    numbers = np.column_stack([column.numbers() for column in cells])
    is_empty = np.all([missing_cells(column) for column in cells], axis=0) | (numbers == -1).all(axis=1)
    is_wrong = ~is_empty & ~(np.abs(numbers) < MAX_COORDINATE).all(axis=1)
    if is_wrong.any():
        row = is_wrong.argmax()
        written = [table[name][row] or "" for name in columns.names]
        raise table.error(row, f"the box {written} is not four numbers of pixels: {_DESCRIPTIONS[columns.form]}")
    if not is_empty.all():
        _refuse_other_units(table, columns, cells, numbers, is_empty)

    numbers[is_empty] = 0
    if columns.form == "corners":
        numbers[:, 2:] -= numbers[:, :2]
    elif columns.form == "centre":
        numbers[:, :2] -= numbers[:, 2:] / 2
    boxes = numbers.round().astype(np.int32)
    boxes[is_empty] = NO_BOX
    return boxes


def _refuse_other_units(
    table: Table, columns: BoxColumns, cells: list[Column], numbers: NDArray[np.float64], is_empty: NDArray[np.bool_]
) -> None:
    if np.abs(numbers[~is_empty]).max() < 2:
        raise InputError(
            f"In {table.name}, the boxes are shares of the image, and must be in pixels. Convert them or, if each "
            f"photo has one face, add --columns ignore={','.join(columns.names)}."
        )
    is_fraction = np.column_stack([column.matches("[.,]") for column in cells])
    if is_fraction.any():
        may_be_thousands = np.column_stack([column.matches(r"^[1-9][.,]\d{3}$") for column in cells])
        is_doubtful = is_fraction.any(axis=1) & (is_fraction == may_be_thousands).all(axis=1)
        if is_doubtful.any():
            row = is_doubtful.argmax()
            cell = cells[is_fraction[row].argmax()][row]
            raise table.error(row, f"{cell} in the box could be thousands or a fraction; write it with no separator")


def _named_numbers(cell: str) -> dict[str, str]:
    return {key.lower().replace("_", ""): number for key, number in _NAMED_NUMBER.findall(cell)}


def _keys_in(column: Column) -> tuple[list[str], Form | None]:
    """If the cells are like `{'x': 1, 'y': 2, 'w': 3, 'h': 4}`, return those keys in order, and what they describe."""
    keys = next(filter(None, map(_named_numbers, column.names)), {})
    for spelling, form in _SPELLINGS.items():
        if set(spelling.split()) <= keys.keys():
            return spelling.split(), form
    return [], None


def _split_up(column: Column, keys: Sequence[str]) -> list[Column]:
    """Make four columns of one. Its numbers have `keys`, or else stand in order, as in `[1, 2, 3, 4]`."""
    fours: list[Sequence[str | None]] = []
    for cell in column.names:
        named = _named_numbers(cell)
        numbers = [named[key] for key in keys if key in named] if named else re.findall(r"(?<!\w)-?\d[\d.]*", cell)
        fours.append(numbers if len(numbers) == 4 else [cell if numbers or named else None] * 4)
    return [column.renamed([four[position] for four in fours]) for position in range(4)]


def _box_in_one_column(table: Table, name: str) -> BoxColumns:
    _, form = _keys_in(table[name])
    if form or table[name].matches(_TWO_POINTS).any():
        return BoxColumns([name], form or "corners")
    return _sizes_or_refusal(table, [name])


def _sizes_or_refusal(table: Table, names: list[str]) -> BoxColumns:
    """Where four numbers have no names, a width can be told from a corner only if it is the smaller number."""
    as_sizes = BoxColumns(names, "size")
    boxes = read_boxes(table, as_sizes)
    boxes = boxes[boxes[:, 0] != NO_BOX]
    if (boxes[:, 2] < boxes[:, 0]).any() and (boxes[:, 3] < boxes[:, 1]).any():
        return as_sizes
    listed = ",".join(names)
    raise InputError(
        f"In {table.name}, {listed} could be x, y, width and height, or two corners. "
        f"Say which with --columns box={listed} or --columns corners={listed}."
    )
