"""Reading a table of predictions, ours or anyone's. See docs/evaluation.md."""

import re
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.evaluation import ages
from dist_train.evaluation.matching import BETWEEN, UNMAPPED, match_classes
from dist_train.evaluation.outcomes import Column, Outcomes
from shards.errors import InputError, unknown
from shards.tables import Table, cell_value, fold, undate

TRUTH, PREDICTED = (
    "label|truth|true|y_true|true_label|target|actual",
    "predicted|prediction|pred|y_pred|predicted_label",
)
KEYS = ("key", "file", "path", "filename", "source")
MAX_CLASSES = 1_000
SUM_WITHIN = 0.05  # Probabilities that were rounded for show need not add up to exactly 1.
DATABLE = [f"{low}-{high}" for low, high in ((3, 9), (10, 19))]  # FairFace's ages, as a spreadsheet mangles them.


class _Values:
    """A column of names, numbered as they first appear. Letter case does not count."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._codes, self._folded, self._cells = array("i"), dict[str, int](), dict[str, int]()

    def add(self, cell: str) -> None:
        if (code := self._cells.get(cell)) is None:
            name = cell_value(re.sub(r"^'(?=[-=+@])", "", cell))  # Our own guard against formulas.
            name = name and undate(name, DATABLE)
            code = self._cells[cell] = self._folded.setdefault(fold(name), len(self.names)) if name else -1
            if name and code == len(self.names):
                self.names.append(name)
        self._codes.append(code)

    def column(self) -> Column:
        """With the names in their natural order, so that the order of the rows does not matter."""
        names = _in_order(self.names)
        numbers = {name: number for number, name in enumerate(names)}
        return Column(names, np.array([*map(numbers.__getitem__, self.names), -1])[np.array(self._codes)])


def _in_order(names: Sequence[str]) -> list[str]:
    def place(name: str) -> tuple[tuple[float, float], str]:
        return ages.span(name) or ((float(name), 0) if ages.is_years(name) else (np.inf, 0)), fold(name)

    return sorted(names, key=place)


@dataclass
class Predictions:
    outcomes: Outcomes
    keys: list[str] | None  # What each scored row is called, if a column says so.
    not_scored: dict[str, int]


def read_predictions(
    path: Path,
    label: str | None = None,
    by: Sequence[str] = (),
    classes: Sequence[str] = (),
    class_map: Path | None = None,
) -> Predictions:
    """`label` names the column of true classes. `classes` are the model's, in order, if the file does not tell."""
    truth_column = fold(label or TRUTH.partition("|")[0])
    table = Table(path, [truth_column if label else TRUTH, PREDICTED])
    for name in by:
        if fold(name) not in table.columns:
            raise unknown(f"column in {path} called", name, filter(None, table.columns))
    wanted = {truth_column, "predicted", *map(fold, by), *({"identity"} & {*table.columns})}
    values = {name: _Values() for name in wanted}
    chance_columns = [name for name in table.columns if name.startswith("p_")]
    key_column = next((name for name in KEYS if name in table.columns), None)
    keys, chances = [], array("f")
    for row in table:
        for name, column in values.items():
            column.add(row[name])
        if key_column:
            keys.append(row[key_column])
        chances.extend(_chances(table, row, chance_columns))
    if key_column == "key" and (repeated := Counter(keys).most_common(1)[0])[1] > 1:
        raise InputError(f"{path} has the key {repeated[0]!r} {repeated[1]} times, and an image must count only once.")

    columns = {name: column.column() for name, column in values.items()}
    true, said = columns[truth_column], columns["predicted"]
    names = _model_classes(path, true.names, said.names, chance_columns, classes, mapped=bool(class_map))
    truth = np.append(match_classes(dict.fromkeys(true.names, 1), names, class_map), UNMAPPED)[true.codes]
    predicted = np.append(match_classes(dict.fromkeys(said.names, 1), names, None), UNMAPPED)[said.codes]
    labelled = true.codes >= 0
    keep = (truth >= 0) & (predicted >= 0)
    not_scored = {
        "unlabelled": int((~labelled).sum()),
        "unmapped": int((labelled & (truth == UNMAPPED)).sum()),
        "between_ranges": int((truth == BETWEEN).sum()),
        "unpredicted": int(((truth >= 0) & (predicted < 0)).sum()),
    }
    if not keep.any():
        raise InputError(f"No row of {path} has both a true and a predicted class that can be scored.")
    identities = columns["identity"].codes if "identity" in columns else np.full(len(keep), -1)
    outcomes = Outcomes(
        names,
        ages.places(names, ordinal=bool(classes)),
        truth[keep],
        predicted[keep],
        np.where(identities >= 0, identities, -1 - np.arange(len(keep)))[keep],
        _probabilities(path, np.array(chances).reshape(len(keep), -1)[keep], chance_columns, names),
        {fold(name): Column(columns[fold(name)].names, columns[fold(name)].codes[keep]) for name in by},
    )
    return Predictions(outcomes, [keys[row] for row in np.flatnonzero(keep)] if keys else None, not_scored)


def _chances(table: Table, row: dict[str, str], columns: Sequence[str]) -> list[float]:
    try:
        return [float(row[name]) for name in columns]
    except ValueError:
        pass
    found = []
    for name in columns:
        text = (cell_value(row[name]) or "nan").replace(",", ".")
        try:
            found.append(float(text.removesuffix("%")) / (100 if text.endswith("%") else 1))
        except ValueError:
            raise table.error(f"{name} is {row[name]!r}, and must be a probability") from None
    return found


def _model_classes(
    path: Path,
    true: Sequence[str],
    said: Sequence[str],
    chance_columns: Sequence[str],
    given: Sequence[str],
    mapped: bool,
) -> list[str]:
    """From --classes, else the probability columns, else the names that the file uses."""
    if len(set(map(fold, given))) < len(given):
        raise InputError("--classes names a class twice.")
    spelling = {fold(name): name for name in (*said, *true)}
    listed = list(given) or [spelling.get(name[2:], name[2:]) for name in chance_columns]
    if listed and not (strangers := [name for name in said if fold(name) not in map(fold, listed)]):
        return listed
    if given:
        raise unknown(f"class in --classes, as {path} predicts it, called", strangers[0], given)
    if len(spelling) > MAX_CLASSES:
        raise InputError(f"{path} has over {MAX_CLASSES:,} different classes, which is the limit.")
    if mapped or (ages.spans(said) and all(map(ages.is_years, true))):
        return list(said)
    true_names, said_names = set(map(fold, true)), set(map(fold, said))
    never_said, never_true = (
        [spelling[name] for name in sorted(some)] for some in (true_names - said_names, said_names - true_names)
    )
    if never_said and never_true and not all(map(ages.is_years, spelling)):
        raise InputError(
            f"In {path}, {', '.join(never_said[:8])} is never predicted, and {', '.join(never_true[:8])} is never "
            "true. If those are other names for the same classes, give --class-map a file of `true: predicted` lines. "
            "If not, list all the classes with --classes."
        )
    return _in_order(list(spelling.values()))


def _probabilities(
    path: Path, table: NDArray[Any], columns: Sequence[str], classes: Sequence[str]
) -> NDArray[np.float32] | None:
    """None unless every class has a column and every scored row a value in it."""
    wanted = [f"p_{fold(name)}" for name in classes]
    if not set(wanted) <= set(columns) or np.isnan(table := table[:, list(map(columns.index, wanted))]).any():
        return None
    if (off := (table < 0).any(axis=1) | (np.abs(table.sum(axis=1) - 1) > SUM_WITHIN)).any():
        raise InputError(
            f"In {path}, the p_ columns of {off.sum():,} rows are not probabilities that add up to 1, such as "
            f"{', '.join(f'{value:g}' for value in table[off.argmax()][:8])}. Convert them, or remove the columns."
        )
    return table
