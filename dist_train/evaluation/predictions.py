"""Reading a table of predictions, ours or anyone's. See docs/evaluation.md."""

import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.evaluation.matching import BETWEEN, UNMAPPED, match_classes
from dist_train.scores import ages
from dist_train.scores.audit import uneven_loss
from dist_train.scores.outcomes import Column, Outcomes
from shards.errors import InputError, unknown_name
from shards.format import MAX_CLASSES
from shards.tables import Table, cell_value, identity_columns, name_key, undate

TRUTH, PREDICTED = (
    "label|truth|true|y_true|true_label|target|actual",
    "predicted|prediction|pred|y_pred|predicted_label",
)
OUR_COLUMNS = ["key", "source", "label", "predicted"]
KEYS = (
    "key",
    "file",
    "path",
    "filename",
    "source",
    "file_name",
    "file_path",
    "filepath",
    "image",
    "image_id",
    "image_name",
    "image_path",
    "img",
    "img_name",
    "img_path",
)
_TELLS_FACES_APART = re.compile(r"[xywh]_?(\d|min|max)?|left|top|right|bottom|.*(face|box).*")
SUM_WITHIN = 0.05  # Probabilities that were rounded for show need not add up to exactly 1.
DATABLE = ("3-9", "10-19", "4-6", "8-12", "8-13")  # FairFace's and Adience's ages that a spreadsheet takes for dates.


class _Values:
    """A column of names, in which letter case does not count."""

    def __init__(self, is_exact: Callable[[str], bool]) -> None:
        """A name that `is_exact` is taken as it stands, however much it looks like a missing value, number or date."""
        self._codes, self._cells, self._is_exact = array("i"), dict[str, int](), is_exact

    def add(self, cell: str) -> None:
        self._codes.append(self._cells.setdefault(cell, len(self._cells)))

    def taken_as_missing(self) -> list[str]:
        return [cell for cell in self._cells if cell and cell_value(cell) is None and not self._is_exact(cell)]

    def column(self, *, dates: bool = True) -> Column:
        """With the names in their natural order, so that the order of the rows does not matter."""
        cells = [re.sub(r"^'(?=[-=+@])", "", cell) for cell in self._cells]  # Our formula guard.
        cleaned = [unicodedata.normalize("NFKC", cell_value(cell) or "") for cell in cells]
        known = set(map(name_key, cleaned))
        cleaned = [name.rstrip(".") if name_key(name.rstrip(".")) in known else name for name in cleaned]
        cleaned = [cell if self._is_exact(cell) else name for cell, name in zip(cells, cleaned, strict=True)]
        if dates and any(map(ages.span, cleaned)):
            cleaned = [name if ages.span(name) else undate(name, DATABLE) for name in cleaned]
        spelling = {name_key(name): name for name in sorted(cleaned, reverse=True) if name}
        names = _in_order(list(spelling.values()))
        numbers = {name_key(name): number for number, name in enumerate(names)}
        return Column(names, np.array([numbers.get(name_key(name), -1) for name in cleaned])[np.array(self._codes)])


def _chance_column(name: str) -> str:
    return name_key(f"p_{name}")


def _in_order(names: Sequence[str]) -> list[str]:
    def place(name: str) -> tuple[tuple[float, float], str]:
        return ages.span(name) or ((float(name), 0) if ages.is_years(name) else (np.inf, 0)), name_key(name)

    return sorted(names, key=place)


@dataclass
class Predictions:
    outcomes: Outcomes
    keys: dict[str, list[str]]  # What each scored row is called, in each column that says so.
    not_scored: dict[str, int]
    notes: list[str]


def read_predictions(
    path: Path,
    label: str | None = None,
    by: Sequence[str] = (),
    classes: Sequence[str] = (),
    class_map: Path | None = None,
    ordered: bool = False,
) -> Predictions:
    """`label` names the column of true classes. `classes` are the model's, if the file does not tell."""
    if ordered and not classes:
        raise InputError("--ordered needs --classes, from lowest to highest.")
    truth_column = name_key(label or TRUTH.partition("|")[0])
    table = Table(path, [truth_column if label else TRUTH, PREDICTED])
    for name in by:
        if name_key(name) not in table.columns:
            raise unknown_name(f"column in {path} called", name, filter(None, table.columns))
    person_column = next(iter(identity_columns(name for name in table.columns if name != truth_column)), None)
    chance_columns = [name for name in table.columns if name.startswith("p_")]
    named_classes = {*chance_columns, *map(_chance_column, classes)}
    is_ours = table.columns[: len(OUR_COLUMNS)] == OUR_COLUMNS and bool(chance_columns)
    values = {name: _Values(lambda _: is_ours) for name in (*map(name_key, by), person_column) if name}
    for name in (truth_column, "predicted"):
        values[name] = _Values(lambda cell: bool(cell) and _chance_column(cell) in named_classes)
    # A file may recur, for another of its faces. An index, or another prediction, does not make it another.
    telling = [name for name in table.columns if name in KEYS or _TELLS_FACES_APART.fullmatch(name)]
    telling = [name for name in telling if name not in chance_columns]
    telling += [truth_column, *filter(None, [person_column])]
    keys, chances, earlier = {name: list[str]() for name in KEYS if name in table.columns}, array("f"), set()
    naming = [name for name in keys if name not in map(name_key, by)]
    for row in table:
        for name, column in values.items():
            column.add(row[name])
        for name, names in keys.items():
            names.append(row[name])
        chances.extend(_chances(table, row, chance_columns))
        if called := _name_of_image(row, naming):
            if (mark := row.get("key") or hash(tuple(map(row.get, telling)))) in earlier:
                raise table.error(f"{called!r} is there twice. Remove one, or tell two faces apart by a `key` column")
            earlier.add(mark)

    columns = {name: column.column(dates=name != person_column) for name, column in values.items()}
    true, said = columns[truth_column], columns["predicted"]
    names = _model_classes(path, true.names, said.names, chance_columns, classes, mapped=bool(class_map))
    truth = np.append(match_classes(dict.fromkeys(true.names, 1), names, class_map), np.int16(UNMAPPED))[true.codes]
    predicted = np.append(match_classes(dict.fromkeys(said.names, 1), names, None), np.int16(UNMAPPED))[said.codes]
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
    identities = columns[person_column].codes if person_column else np.full(len(keep), -1)
    outcomes = Outcomes(
        names,
        ages.places(names, ordinal=ordered),
        truth[keep],
        predicted[keep],
        np.where(identities >= 0, identities, -1 - np.arange(len(keep)))[keep],
        _probabilities(path, np.array(chances).reshape(len(keep), -1)[keep], chance_columns, names),
        {name_key(name): Column(columns[name_key(name)].names, columns[name_key(name)].codes[keep]) for name in by},
    )
    notes = [
        f"In {name}, {' and '.join(marks)} was taken to mean that there is no value."
        for name in sorted(values)
        if (marks := values[name].taken_as_missing())
    ]
    for name in dict.fromkeys((truth_column, *map(name_key, by))):
        members, codes = columns[name]
        lost, totals = (
            Counter(members[code] for code in codes[some & (codes >= 0)]) for some in ((truth >= 0) & ~keep, truth >= 0)
        )
        notes.append(uneven_loss(f"Without a prediction, by {name}", lost, totals) or "")
    scored = np.flatnonzero(keep).tolist()
    kept_keys = {name: [column[row] for row in scored] for name, column in keys.items()}
    return Predictions(outcomes, kept_keys, not_scored, [*filter(None, notes), *_oddities(outcomes)])


def _name_of_image(row: dict[str, str], columns: Iterable[str]) -> str | None:
    """A `source` with no dot or slash in it says where an image came from, not which it is."""
    names = (row[name] for name in columns if name != "source" or re.search(r"[./\\]", row[name]))
    return next(filter(None, names), None)


def _oddities(outcomes: Outcomes) -> Iterator[str]:
    """A typo makes a class of its own, which weighs as much as any other in the balanced accuracy."""
    true, said = (set(np.unique(codes).tolist()) for codes in (outcomes.truth, outcomes.predicted))
    for codes, how in ((true - said, "true but never predicted"), (said - true, "predicted but never true")):
        if codes:
            yield f"Check the spelling of what is {how}: {', '.join(outcomes.classes[n] for n in sorted(codes)[:8])}."
    if not outcomes.places and len(others := [name for name in outcomes.classes if not ages.span(name)]) < len(
        outcomes.classes
    ):
        yield f"There is no one-off accuracy, since {others[0]} is not a range of ages. Give --classes and --ordered."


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
    if len(set(map(name_key, given))) < len(given):
        raise InputError("--classes names a class twice.")
    spelling = {name_key(name): name for name in (*said, *true)}
    of_column = {_chance_column(name): name for name in (*said, *true)}
    listed = list(given) or [of_column.get(name, name[2:]) for name in chance_columns]
    if listed and not (strangers := [name for name in said if name_key(name) not in map(name_key, listed)]):
        return listed
    if given:
        raise unknown_name(f"class in --classes, as {path} predicts it, called", strangers[0], given)
    if len(spelling) > MAX_CLASSES:
        raise InputError(f"{path} has over {MAX_CLASSES:,} different classes, which is the limit.")
    if mapped or (ages.spans(said) and all(map(ages.is_years, true))):
        return list(said)
    true_names, said_names = set(map(name_key, true)), set(map(name_key, said))
    never_said, never_true = (
        [spelling[name] for name in sorted(some)] for some in (true_names - said_names, said_names - true_names)
    )
    if never_said and never_true:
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
    wanted = list(map(_chance_column, classes))
    if not set(wanted) <= set(columns) or np.isnan(table := table[:, list(map(columns.index, wanted))]).any():
        return None
    if (off := (table < 0).any(axis=1) | (np.abs(table.sum(axis=1) - 1) > SUM_WITHIN)).any():
        raise InputError(
            f"In {path}, the p_ columns of {off.sum():,} rows are not probabilities that add up to 1, such as "
            f"{', '.join(f'{value:g}' for value in table[off.argmax()][:8])}. Convert them, or remove the columns."
        )
    return table
