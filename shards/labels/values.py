"""Turning the columns of labels into classes or numbers, by one set of rules for every format."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shards.common.text import first_few
from shards.errors import InputError
from shards.format import INDEX_COLUMNS, MAX_CLASSES, LabelInfo
from shards.labels import ages
from shards.labels.choices import ColumnChoices
from shards.tables import is_quantity, name_key
from shards.tables.column import NONE, Column
from shards.tables.names import is_age
from shards.tables.values import classes_of, tidied, with_one_spelling, with_ranges_restored

MAX_CLASSES_SHOWN = 8
MANY_ROWS = 100  # From this many, a column that differs in most rows is free text.
MANY_NUMBERED_CLASSES = 20
MIN_ONE_HOT_SHARE = 0.95  # Of the rows must have a 1 in one of the columns.

_GAPS_AMONG_NUMBERS = r"^(none|unknown|unk|missing|[-?.]+)$"
_DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4})([ T].*)?$"
_ONE, _ZERO = "^(1|true)$", "^(0|false)$"


@dataclass
class Labels:
    """The labels that some columns hold, with an account of each column."""

    columns: dict[str, Column] = field(default_factory=dict)
    infos: dict[str, LabelInfo] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)  # By the column that was read, in words.


def read_labels(
    cells: Mapping[str, Column],
    choices: ColumnChoices,
    headings: Mapping[str, str],
    class_lists: Mapping[str, list[str]],
) -> Labels:
    """Read the rows of all tables at once. `class_lists` has the classes of the columns that declare them."""
    columns = {name: column if name in class_lists else tidied(column) for name, column in cells.items()}
    one_hot = {name: group for group in _one_hot_groups(columns, choices) for name in group}
    has_signs = any(len(column.texts) == 2 and set(column.names) == {"1", "-1"} for column in columns.values())
    labels = Labels()
    for name, column in columns.items():
        sources = one_hot.get(name, [name])
        if name != sources[0]:
            continue
        remark = ""
        if name in one_hot:
            name, column = _from_one_hot({source: columns[source] for source in sources}, headings)
            info = LabelInfo(classes=column.names)
        elif name in class_lists:
            info = LabelInfo(classes=class_lists[name])
        else:
            if choices.role_of.get(name) != "signed":
                column, remark = _without_negative_marks(name, column, has_signs=has_signs)
            if reason := _why_no_label(name, column, choices):
                labels.descriptions[name] = f"not used: {reason}"
                continue
            column, info = _classes_or_numbers(name, column, choices)

        while name in INDEX_COLUMNS or name in labels.columns or (name not in sources and name in columns):
            name += "_label"
        labels.columns[name] = column
        labels.infos[name] = info
        title = "" if [name] == sources else f"{'one-hot, ' * (len(sources) > 1)}as `{name}`, "
        labels.descriptions |= dict.fromkeys(sources, f"{title}{describe_label(column, info)}{remark}")
    return labels


def describe_label(column: Column, info: LabelInfo) -> str:
    """Say what a label's values are."""
    if info.numeric:
        numbers = column.compacted().text_numbers
        return f"a number, from {numbers.min():g} to {numbers.max():g}" if len(numbers) else "a number"
    if not info.classes:
        return "a label with the classes that turn up"
    shown = first_few(info.classes, MAX_CLASSES_SHOWN)
    are_many_numbers = len(column.texts) > MANY_NUMBERED_CLASSES and not np.isnan(column.text_numbers).any()
    hint = " (if these are amounts, add --columns number=COLUMN)" if are_many_numbers else ""
    return f"a label with {len(info.classes):,} class{'es' * (len(info.classes) != 1)}: {shown}{hint}"


def as_numbers(column: Column) -> Column:
    """Return the column with one spelling for each number, and no value where a cell is none."""
    numbers = column.text_numbers + 0.0  # The sum makes 0 of -0.
    return column.renamed(pa.array(numbers, mask=np.isnan(numbers)).cast(pa.string()))


def _without_negative_marks(name: str, column: Column, *, has_signs: bool) -> tuple[Column, str]:
    """Return the column without the negative numbers that stand for unknown, and a remark on those."""
    negatives = column.text_numbers[column.text_numbers < 0]
    if not len(negatives) or not (is_age(name) or is_minus_one_a_gap(name, column, has_signs=has_signs)):
        return column, ""
    marks = " or ".join(f"{number:g}" for number in negatives[:MAX_CLASSES_SHOWN])
    return column.where(~(column.numbers() < 0)).compacted(), f"; {marks} is unknown"


def is_minus_one_a_gap(name: str, column: Column, *, has_signs: bool) -> bool:
    """Tell whether -1 means unknown. It is a value only beside 1 alone, or beside other negative numbers.

    In a column of nothing else, it is a value if `has_signs` says that another column has both 1 and -1.
    """
    others = column.text_numbers[column.text_numbers != -1]
    if (others < 0).any():
        return False
    if not len(others):
        return not has_signs
    return is_quantity(name, are_whole=True, largest=np.inf) or others.tolist() != [1]


def _why_no_label(name: str, column: Column, choices: ColumnChoices) -> str | None:
    if not len(column.texts):
        return "it has no values"
    if choices.is_label(name):
        return None
    texts = Column(column.texts, np.arange(min(len(column.texts), MAX_CLASSES)))
    if texts.matches(_DATE).all():
        return "dates"
    are_ranges = "age" in name and ages.spans(column.names[:MAX_CLASSES])  # Such as `[25, 32]`.
    if texts.matches(r"^[\[{].*[\]}]$").all() and not are_ranges:
        return "lists or objects"
    differs_in_most_rows = column.known.sum() >= MANY_ROWS and 2 * len(column.texts) > column.known.sum()
    if (len(column.texts) > MAX_CLASSES or differs_in_most_rows) and not _is_numeric(name, column):
        return f"it has {len(column.texts):,} different values, too many for classes"
    return None


def _is_numeric(name: str, column: Column) -> bool:
    """Some cells of text among more numbers do not make classes of them all. They are refused instead."""
    numbers = column.text_numbers[~np.isnan(column.text_numbers)]
    is_number = ~np.isnan(column.numbers())
    is_text = column.known & ~is_number & ~column.matches(_GAPS_AMONG_NUMBERS)
    if not len(numbers) or is_text.sum() >= is_number.sum():
        return False
    return is_quantity(name, are_whole=bool((numbers == numbers.round()).all()), largest=np.abs(numbers).max())


def _classes_or_numbers(name: str, column: Column, choices: ColumnChoices) -> tuple[Column, LabelInfo]:
    role = choices.role_of.get(name)
    if role == "number" or (role != "label" and _is_numeric(name, column)):
        _require_numbers(name, column)
        return as_numbers(column), LabelInfo(numeric=True, ordinal=True)
    if len(column.texts) > MAX_CLASSES:
        raise too_many_classes(name)
    column = with_one_spelling(with_ranges_restored(column))
    return column, LabelInfo(classes=classes_of(column))


def too_many_classes(label: str) -> InputError:
    return InputError(f"The label {label!r} has over {MAX_CLASSES:,} values, which is the limit for classes.")


class WrongCell(Exception):
    """A label's cell cannot be read. Whoever knows the tables turns this into an error that names its line."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row = row
        self.cause = cause


def _require_numbers(name: str, column: Column) -> None:
    is_text = column.known & np.isnan(column.numbers()) & ~column.matches(_GAPS_AMONG_NUMBERS)
    if is_text.any():
        row = int(is_text.argmax())
        cause = f"{name} is {column[row]!r} among numbers; mend it, or add --columns label={name} to make classes"
        raise WrongCell(row, cause)
    has_comma = column.matches(",")
    if has_comma.any() and (has_comma == column.matches(r"^[1-9]\d?\d?,\d{3}$")).all():
        row = int(has_comma.argmax())
        raise WrongCell(row, f"{name} is {column[row]}, which could be thousands or a fraction; write it with no comma")


def _one_hot_groups(columns: Mapping[str, Column], choices: ColumnChoices) -> Iterator[list[str]]:
    """Yield each run of columns of 0 and 1 in which nearly every row has a single 1, and no row has two."""
    hot = {
        name: column.matches(_ONE)
        for name, column in columns.items()
        if 0 < len(column.texts) <= 4 and not choices.is_label(name)
        if (column.matches(_ONE) | column.matches(_ZERO) | ~column.known).all()
    }
    remaining = list(hot)
    while remaining:
        group = [remaining[0]]
        covered = hot[remaining[0]].copy()
        for name in remaining[1:]:
            if (covered & hot[name]).any():
                break
            group.append(name)
            covered |= hot[name]
        answered = np.any([columns[name].known for name in group], axis=0)
        is_one_hot = sum(hot[name].any() for name in group) > 1 and covered.sum() >= MIN_ONE_HOT_SHARE * answered.sum()
        if is_one_hot:
            yield group
        remaining = remaining[len(group) if is_one_hot else 1 :]


def _from_one_hot(columns: Mapping[str, Column], headings: Mapping[str, str]) -> tuple[str, Column]:
    """Columns such as `race_White` and `race_Black` make the label `race`. With no common start, it is `class`."""
    names = [headings[name] for name in columns]
    shared = os.path.commonprefix(names)  # noqa: RUF071
    length = max(shared.rfind(gap) for gap in "_=:") + 1
    label = name_key(shared[: length - 1]) if length else ""
    codes = np.full(len(next(iter(columns.values()))), NONE, np.int16)
    for code, column in enumerate(columns.values()):
        codes[column.matches(_ONE)] = code
    classes = Column.of([name[length:] or name for name in names])
    return label if label not in ("", "is") else "class", classes.take(codes)
