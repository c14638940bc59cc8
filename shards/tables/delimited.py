"""Reading a text table: CSV, TSV, or a list with spaces between its cells. Arrow does the parsing."""

import csv
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from shards.errors import InputError
from shards.groups import Ints
from shards.tables.column import Column
from shards.tables.layout import FIRST_CELL_AND_REST, HEADER_WITHIN, SPACES, Layout, find_layout
from shards.tables.table import MAX_COLUMNS, UNNAMED, Table

SAMPLE_BYTES = 1 << 20
BLOCK_BYTES = 16 << 20  # No row may be longer.
_SWALLOWED = "a quote opens here and swallows the rows below; close or remove it"
_LABEL_IN_NAME = re.compile(r"(?<![a-z])(age|gender|sex|race|ethnicity|emotion|expression|identity)(?![a-z])")
_FENCE = r"^```[\w ]*$"  # Markdown has these around a table,
_RULE = r"^:?-{3,}:?$"  # and these in all the cells under its header.


def read_delimited(content: bytes, name: str, keys: Collection[str]) -> Table:
    """Read a table from UTF-8 text. A column that is named in `keys` marks its header."""
    top = content[:SAMPLE_BYTES].splitlines(keepends=True)[: 2 * HEADER_WITHIN]
    layout = find_layout([line.decode(errors="ignore").rstrip("\r\n") for line in top], keys)
    if layout.width > MAX_COLUMNS:
        raise InputError(f"{name} has over {MAX_COLUMNS:,} columns, which is the limit.")

    body = pa.py_buffer(content)[sum(map(len, top[: layout.first_row])) :]
    if layout.separator == SPACES:
        body, layout = _with_tabs(body, layout)
    elif f'{layout.separator} "'.encode() in content:  # Arrow takes a quote after a space for text.
        before_quote = rf'("[^"]*")|(?<={re.escape(layout.separator)}) +(?=")'
        body = pa.py_buffer(re.sub(before_quote.encode(), rb"\1", body.to_pybytes()))

    columns, lines = _Parser(name, layout).parse(body)
    headings = layout.headings or _default_headings(len(columns), name)
    named_count = max(position for position, heading in enumerate(headings, 1) if heading)
    for position, column in enumerate(columns[named_count:], named_count + 1):
        if (has_text := column.matches(r"\S")).any():
            raise _too_many_cells(name, lines[has_text.argmax()], position, named_count)

    table = Table.of(name, headings[:named_count], columns[:named_count], lines).without_empty_rows()
    has_header = layout.headings is not None
    return replace(table.only(~_is_decoration(table, has_header=has_header)), has_header=has_header)


class _Parser:
    """Cuts the text under a header into columns, and knows the line on which each row begins."""

    def __init__(self, name: str, layout: Layout) -> None:
        self._name = name
        self._layout = layout
        self._ragged: dict[int, str] = {}  # The text of each row that has another width, by its position.

    def parse(self, body: pa.Buffer) -> tuple[list[Column], Ints]:
        columns = self._regular_rows(body) if len(body) else [Column.of([])] * self._layout.width
        ragged_rows = list(map(self._cells_of, self._ragged.values()))
        if ragged_rows:
            columns = self._with_ragged_rows(columns, ragged_rows)

        row_count = len(columns[0])
        extra_lines = np.zeros(row_count, np.int32)
        swallows = np.zeros(row_count, bool)
        for column in columns:
            breaks = pc.count_substring(column.texts, "\n").to_numpy()
            if breaks.any() or pc.any(pc.match_substring(column.texts, "\r")).as_py():
                extra_lines += column.spread(breaks, 0)
                swallows |= self._holds_a_row(column)
        for position, cells in zip(self._ragged, ragged_rows, strict=True):
            is_open = self._ragged[position].count('"') % 2 == 1
            quoted = (cell for cell in cells if self._layout.separator in cell)
            swallows[position] |= any(is_open or re.search(r"[\r\n]", cell) for cell in quoted)
        lines = self._layout.first_row + 1 + np.arange(row_count) + np.cumsum(extra_lines) - extra_lines

        if swallows.any():
            raise InputError(f"{self._name}, line {lines[swallows.argmax()]}: {_SWALLOWED}.")
        for position, cells in zip(self._ragged, ragged_rows, strict=True):
            if "".join(cells[self._layout.width :]).strip():
                raise _too_many_cells(self._name, int(lines[position]), len(cells), self._layout.width)
        return columns, lines

    def _regular_rows(self, body: pa.Buffer) -> list[Column]:
        names = [str(number) for number in range(self._layout.width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(body),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=BLOCK_BYTES),
                pyarrow.csv.ParseOptions(
                    delimiter=self._layout.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=self._note_ragged_row,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:  # A row is longer than a block.
            lines = enumerate(body.to_pybytes().splitlines(), self._layout.first_row + 1)
            number = next((number for number, line in lines if line.count(b'"') % 2), None)
            cause = f"line {number}: {_SWALLOWED}" if number else f"a row is longer than {BLOCK_BYTES >> 20} MiB"
            raise InputError(f"{self._name}, {cause}.") from None
        return [Column.of(column) for column in table.columns]

    def _note_ragged_row(self, row: Any) -> str:
        self._ragged[row.number - 1] = row.text
        return "skip"

    def _cells_of(self, text: str) -> list[str]:
        return next(csv.reader([text[: csv.field_size_limit()]], delimiter=self._layout.separator), [])

    def _with_ragged_rows(self, columns: Sequence[Column], ragged_rows: Sequence[Sequence[str]]) -> list[Column]:
        """Put those rows back in their places, with empty cells where they end early."""
        is_ragged = np.zeros(len(columns[0]) + len(ragged_rows), bool)
        is_ragged[list(self._ragged)] = True
        order = np.argsort(np.argsort(is_ragged, kind="stable"))
        whole = []
        for position, column in enumerate(columns):
            cells = [row[position] if position < len(row) else None for row in ragged_rows]
            whole.append(Column.concatenated([column, Column.of(cells)]).take(order))
        return whole

    def _holds_a_row(self, column: Column) -> NDArray[np.bool_]:
        """Tell which cells run over several lines, with as many separators as a whole row has."""
        separators = pc.count_substring(column.texts, self._layout.separator).to_numpy()
        return column.matches(r"[\r\n]\s*\S") & (column.spread(separators, 0) >= self._layout.width - 1)


def _default_headings(count: int, name: str) -> list[str]:
    """The label of a list such as `age_train.txt` is called as its file is."""
    named = _LABEL_IN_NAME.search(os.path.basename(name).lower())
    return (
        ["file", named[0] if named else "label"][:count]
        if count <= 2
        else [str(number) for number in range(1, count + 1)]
    )


def _too_many_cells(name: str, line: int, count: int, width: int) -> InputError:
    return InputError(
        f"{name}, line {line}: {count} cells under {width} columns; quote values that hold the separator."
    )


def _with_tabs(body: pa.Buffer, layout: Layout) -> tuple[pa.Buffer, Layout]:
    """Put tabs between the cells of a list. If its lines differ in length, all after a file's name is one label."""
    lines = pa.array(body.to_pybytes().splitlines(), pa.large_binary()).cast(pa.string())
    first, rest = pc.extract_regex(lines, FIRST_CELL_AND_REST).flatten()
    words = pc.ascii_split_whitespace(rest)
    lengths = pc.unique(pc.list_value_length(words).filter(pc.not_equal(rest, "")))
    is_one_label = len(layout.headings) == 2 if layout.headings else len(lengths) > 1
    rows = pc.binary_join_element_wise(first, pc.binary_join(words, " " if is_one_label else "\t"), "\t")
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0].as_buffer()
    return text, layout._replace(separator="\t", width=2 if is_one_label else layout.width)


def _is_decoration(table: Table, *, has_header: bool) -> NDArray[np.bool_]:
    """Tell which rows are Markdown's markup, or repeat the header, as in files that were joined."""
    is_fence = next(iter(table.columns.values())).matches(_FENCE) if table.columns else np.zeros(0, bool)
    is_rule = np.ones(len(table), bool)
    repeats_header = np.full(len(table), has_header)
    for name, column in table.columns.items():
        if is_rule.any():
            is_rule &= column.matches(_RULE) | ~column.known
        if repeats_header.any() and not name.startswith(UNNAMED):
            heading = "[ _]+".join(map(re.escape, name.split("_")))
            repeats_header &= column.matches(f"^{heading}$")
    return is_fence | is_rule | repeats_header
