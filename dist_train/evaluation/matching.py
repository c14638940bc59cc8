"""Matching the classes of some data to those of a model, which may come from another dataset."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dist_train.config.yaml_files import NO_VALUE, read_mapping
from shards.errors import InputError, unknown_name
from shards.format import ShardSet
from shards.labels import ages
from shards.tables import name_key

UNMAPPED = -1  # The class map leaves the class out.
BETWEEN = -2  # It is an age that falls in none of the model's ranges.


def label_for(label: str, classes: Sequence[str], data: ShardSet) -> str:
    """The data's label that a model of `label` is scored against: the same, or else ages in years for their ranges."""
    labels = data.manifest.labels
    return "age" if label not in labels and "age" in labels and ages.spans(classes) else label


def match_classes(data_counts: Mapping[str, int], classes: Sequence[str], class_map: Path | None) -> NDArray[np.int16]:
    """For each class of the data, its position in the model's `classes`, or UNMAPPED or BETWEEN.

    A class that has images and no match is refused.
    """
    matches = {name_key(name): code for code, name in enumerate(classes)}
    for name in data_counts:
        if same_range := ages.same_range(name, classes):  # Such as `70+` and `more than 70`.
            matches.setdefault(name_key(name), classes.index(same_range))
    if class_map:
        matches |= _mapped_codes(class_map, list(data_counts), classes)
    if ages.spans(classes) and all(map(ages.is_years, data_counts)):
        for years in data_counts.keys() - matches.keys():
            code = ages.range_holding(years, classes)
            matches[years] = BETWEEN if code is None else code
    unmatched = [name for name, count in data_counts.items() if count and name_key(name) not in matches]
    if unmatched:
        raise InputError(
            f"The model knows the classes {', '.join(classes[:30])}, "
            f"but the data also has {', '.join(unmatched[:30])}. "
            "Give --class-map a YAML file of `data class: model class` lines; an empty right side leaves a class out."
        )
    return np.array([matches.get(name_key(name), UNMAPPED) for name in data_counts], np.int16)


def _mapped_codes(path: Path, data_classes: Sequence[str], classes: Sequence[str]) -> dict[str, int]:
    code_of = {name_key(name): code for code, name in enumerate(classes)}
    matches = {}
    for name, target in read_mapping(path).items():
        if name_key(name) not in map(name_key, data_classes):
            raise unknown_name(f"class in the data, as {path} has it, called", name, data_classes)
        if name_key(str(target)) not in code_of and target not in NO_VALUE:
            raise unknown_name(f"class in the model, as {path} has it, called", target, classes)
        matches[name_key(name)] = code_of.get(name_key(target), UNMAPPED)
    return matches
