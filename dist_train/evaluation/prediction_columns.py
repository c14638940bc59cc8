"""Finding the true and the predicted class among the columns of a table of predictions."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from shards.errors import InputError, unknown_name
from shards.labels.choices import ColumnChoices
from shards.labels.roles import FILE_COLUMNS
from shards.tables import is_quantity, name_key
from shards.tables.column import Column
from shards.tables.table import Table

ROLES = ("truth", "predicted", "file", "identity")  # For --columns.
TRUTH_NAMES = ("label", "truth", "true", "y_true", "true_label", "target", "actual", "ground_truth", "gt")
PREDICTED_NAMES = ("predicted", "prediction", "pred", "y_pred", "predicted_label")
FAIRFACE_CROP = "face_name_align"  # The column by which FairFace's script names its crops.
KEYS = ("key", *FILE_COLUMNS, "source", FAIRFACE_CROP)  # The columns that may name an image.
OUR_PREFIX = "predicted_"  # Before each label's name, where there are several.
HEADER_KEYS = frozenset((*TRUTH_NAMES, *PREDICTED_NAMES, *KEYS))

# The names of such columns that also name their label, as `dominant_race` and `gender_true` do.
_PREDICTED_OF = re.compile(r"(?:predicted|prediction|pred|dominant|estimated)_(.+)|(.+)_(?:predicted|prediction|pred)")
_TRUTH_OF = re.compile(r"(?:true|truth|label|actual|real|gt)_(.+)|(.+)_(?:true|truth|label|actual|gt)")
_OTHER_NAME = {"age_group": "age", "age": "age_group"}


class NoTruth(InputError):
    """There is nothing that a label's predictions could be scored against."""


class ClassColumns(NamedTuple):
    """The two columns that are compared."""

    truth: str
    predicted: str


def columns_in_one_table(table: Table, label: str | None, choices: ColumnChoices) -> ClassColumns:
    """Find both columns in a table that holds the truth too. `label` is the user's name for what is scored."""
    predicted_of = _by_label(_PREDICTED_OF, table.columns, but=PREDICTED_NAMES)
    truth_of = _by_label(_TRUTH_OF, table.columns, but=(*TRUTH_NAMES, *PREDICTED_NAMES))
    truth = choices.column("truth", table.columns)
    predicted = choices.column("predicted", table.columns)
    if not label and not (predicted or _first(PREDICTED_NAMES, table)):
        label = _only_label([*predicted_of, *(name for name in truth_of if name in table.columns)], table)
    if label in truth_of.values():  # It is the truth's column, such as `true_age`.
        truth = truth or label
        label = next(name for name, column in truth_of.items() if column == label)

    predicted = predicted or predicted_of.get(label or "") or _first(PREDICTED_NAMES, table)
    if label and not predicted and label in table.columns and (truth or label in truth_of):
        predicted = label
    if label and not truth:
        is_truth = label in table.columns and label != predicted and not holds_scores(table[label])
        truth = label if is_truth else truth_of.get(label)
    if not truth and (not label or label in predicted_of or label == "age"):
        truth = _first(TRUTH_NAMES, table)

    if not predicted and not (label in table.columns and FAIRFACE_CROP in table.columns):
        raise _lacks(table, "predictions", "Call it `predicted`, or name it with --columns predicted=COLUMN")
    if not truth or not predicted:
        remedy = "Name it with --label, or another table of them with --labels"
        raise NoTruth(str(_lacks(table, f"true {label or 'classes'}", remedy)))
    return ClassColumns(truth, predicted)


def columns_in_two_tables(
    table: Table, truths: Mapping[str, Column], label: str | None, choices: ColumnChoices
) -> ClassColumns:
    """Find the predictions in `table`, and their truth among `truths`, which are another table's labels."""
    label = choices.column("truth", truths) or label
    if label and label not in truths and list(truths) == ["label"]:  # A list does not say what its label is.
        return ClassColumns("label", columns_in_two_tables(table, {label: truths["label"]}, label, choices).predicted)
    if label and label not in truths:
        other_name = _OTHER_NAME.get(label, label)
        if other_name not in truths or OUR_PREFIX + label not in table.columns:
            raise NoTruth(str(unknown_name("label in --labels called", label, truths)))
        return ClassColumns(other_name, choices.column("predicted", table.columns) or OUR_PREFIX + label)
    predicted_of = _by_label(_PREDICTED_OF, table.columns, but=PREDICTED_NAMES)
    own_columns = {}  # For each label that the table predicts by name.
    for name in truths:
        spellings = [name, _OTHER_NAME.get(name, name)]
        found = [*filter(None, map(predicted_of.get, spellings)), *(s for s in spellings if s in table.columns)]
        if found and found[0] not in TRUTH_NAMES:
            own_columns[name] = found[0]

    named = choices.column("predicted", table.columns)
    general = named or _first(PREDICTED_NAMES, table)
    if not label:
        fitting = _labels_that_fit(table[general], truths) if general else list(own_columns)
        if general and range_columns(table, general):
            fitting = [name for name in truths if is_quantity(name, are_whole=True, largest=math.inf)]
        label = _only_label(fitting or list(truths), table)
    is_marked = label in own_columns and own_columns[label] in predicted_of.values()
    predicted = named or (own_columns[label] if label and is_marked else general or own_columns.get(label or ""))
    if not label or not predicted:
        raise _lacks(table, f"predictions of {label}", "Name it with --columns predicted=COLUMN")
    return ClassColumns(label, predicted)


def labels_predicted(table: Table) -> list[str]:
    """Return the labels of a table that has several, each in a column `predicted_<label>`. Otherwise there are none."""
    names = [name.removeprefix(OUR_PREFIX) for name in table.columns if name.startswith(OUR_PREFIX)]
    has_one_for_all = _first(PREDICTED_NAMES, table) in set(PREDICTED_NAMES) - {"predicted_label"}
    return names if len(names) > 1 and not has_one_for_all else []


def range_columns(table: Table, predicted: str) -> list[str]:
    """Return the columns of the low and the high end of each predicted number, or none."""
    suffixes = [predicted.removeprefix("predicted"), *([] if labels_predicted(table) else [""])]
    pairs = ([f"low{suffix}", f"high{suffix}"] for suffix in suffixes)
    return next((names for names in pairs if all(name in table.columns for name in names)), [])


def holds_scores(column: Column) -> bool:
    """Tell whether a column has a score for each class in its cells, as DeepFace's `gender` and `race` have."""
    return bool(column.matches(r"^\{.*\}$").any())


def _by_label(pattern: re.Pattern[str], columns: Iterable[str], but: Iterable[str]) -> dict[str, str]:
    matches = (pattern.fullmatch(name) for name in columns if name not in but)
    return {match[1] or match[2]: match[0] for match in matches if match}


def _first(names: Iterable[str], table: Table) -> str | None:
    return next((name for name in names if name in table.columns), None)


def _only_label(labels: list[str], table: Table) -> str | None:
    distinct = list(dict.fromkeys(labels))
    if len(distinct) > 1:
        raise InputError(f"Say with --label which of these {table.name} is to be scored on: {', '.join(distinct)}.")
    return distinct[0] if distinct else None


def _labels_that_fit(predicted: Column, truths: Mapping[str, Column]) -> list[str]:
    """Return the labels that have every predicted class."""
    classes = set(map(name_key, predicted.names))
    return [name for name, column in truths.items() if classes <= set(map(name_key, column.names))]


def _lacks(table: Table, what: str, remedy: str) -> InputError:
    return InputError(f"{table.name} has no column of {what}. Its columns are: {table.listed_columns()}. {remedy}.")
