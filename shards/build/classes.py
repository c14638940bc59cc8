"""Working out each label's classes from the values that the inputs have, and numbering them."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from shards.build.input_table import InputTable
from shards.format import LabelInfo
from shards.groups import Ints
from shards.tables import name_key, natural_key

UNKNOWN = -1  # The class code of an input that lacks the label.


class ClassCodes:
    """Each label's classes, and each input's class. Spellings that differ only in case or spacing are one class."""

    def __init__(self, inputs: InputTable, declared: Mapping[str, LabelInfo], keep: Sequence[str]) -> None:
        """`declared` are the labels that the dataset reader names. If `keep` names any, only those are kept."""
        self._inputs = inputs
        # Inputs share few combinations of values, so the work is done once for each combination.
        combinations: list[dict[str, str]] = [json.loads(text or "{}") for text in inputs.labels_json]
        uses = np.bincount(inputs.labels_codes, minlength=len(combinations)).tolist()
        spellings: dict[str, Counter[str]] = {name: Counter() for name in declared if not keep or name in keep}
        for combination, count in zip(combinations, uses, strict=True):
            for name, value in combination.items():
                spellings.setdefault(name, Counter())[value] += count

        self.labels: dict[str, LabelInfo] = {}
        self._code_of_combination: dict[str, Ints] = {}
        for name in _label_order(declared, spellings.keys()):
            label = declared.get(name, LabelInfo())
            classes = label.classes or _classes_from(spellings[name])
            self.labels[name] = LabelInfo(classes=classes, ordinal=label.ordinal)
            self._code_of_combination[name] = _encode(name, classes, combinations)

    def codes(self, label: str, rows: Ints) -> Ints:
        """Return each row's position among the label's classes, or `UNKNOWN`."""
        return self._code_of_combination[label][self._inputs.labels_codes[rows]]

    def counts(self, label: str, rows: Ints) -> Ints:
        """Return how many of the rows each class has."""
        codes = self.codes(label, rows)
        return np.bincount(codes[codes != UNKNOWN], minlength=len(self.labels[label].classes))


def _label_order(declared: Iterable[str], present: Iterable[str]) -> list[str]:
    """Keep the reader's order. Where it declares no labels, `class` comes first, and so becomes the main one."""
    names = set(present)
    in_declared_order = [name for name in declared if name in names]
    return in_declared_order or sorted(names, key=lambda name: (name != "class", name))


def _classes_from(spellings: Counter[str]) -> list[str]:
    """Return the most common spelling of each class, in natural order."""
    rarest_first = sorted(spellings, key=lambda spelling: (spellings[spelling], spelling))
    most_common = {name_key(spelling): spelling for spelling in rarest_first}  # The last of a class stays.
    return sorted(most_common.values(), key=natural_key)


def _encode(label: str, classes: Sequence[str], combinations: Sequence[Mapping[str, str]]) -> Ints:
    code_of = {name_key(name): code for code, name in enumerate(classes)}
    codes = [code_of[name_key(values[label])] if label in values else UNKNOWN for values in combinations]
    return np.array(codes, np.int16)
