"""Matching the labels and classes of some data to those of a model, which may come from another dataset."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dist_train.config.yaml_files import NO_VALUE, read_class_map, read_mapping
from dist_train.data.index import Rows
from dist_train.data.labels import UNKNOWN, LabelColumn
from dist_train.models.metadata import Head
from dist_train.tasks.target import Classes, Number, RangesOfYears, Target, target_for
from shards.errors import InputError, unknown_name
from shards.labels import ages
from shards.tables import name_key
from shards.tables.names import is_age

UNMAPPED = -1  # The class map leaves the class out.
BETWEEN = -2  # It is an age that falls in none of the model's ranges.
NOTABLY_OUT_OF_REACH = 0.01  # of the images


class Matched(NamedTuple):
    """A label of some data, in the terms of one of a model's heads."""

    target: Target  # What reads that head's outputs as this label.
    values: NDArray[np.float32]  # For each row, a number or the position of a class; NaN if it cannot be scored.
    left_out: dict[str, int]  # By reason.
    note: str | None = None

    def note_on_reach(self) -> str | None:
        """A model of numbers never answers beyond its training values, which other data may well exceed."""
        truth = self.values[~np.isnan(self.values)]
        if isinstance(self.target, Number):
            scale = self.target.scale
            is_beyond = (truth < scale.lowest) | (truth > scale.highest)
        elif isinstance(self.target, RangesOfYears):
            scale = self.target.years.scale
            first, last = self.target.classes_of(np.array([scale.lowest, scale.highest]))
            is_beyond = (truth < first) | (truth > last)
        else:
            return None
        if is_beyond.mean() < NOTABLY_OUT_OF_REACH:
            return None
        return (
            f"The model predicts only from {scale.lowest:g} to {scale.highest:g}, as in its training data. "
            f"The truth of {is_beyond.sum():,} image(s) lies beyond that, and they are scored all the same."
        )


def match_label(head: Head, label: LabelColumn, rows: Rows, class_map: Path | None) -> Matched:
    """Refuse a label that the head does not predict."""
    target = target_for(head)
    codes = label.codes[rows]
    is_labelled = codes != UNKNOWN
    left_out = {"unlabelled": int((~is_labelled).sum()), "unmapped": 0}
    note = None
    if isinstance(target, Number):
        if label.numeric and not class_map:
            return Matched(target, label.numbers[rows], left_out)
        if all(map(ages.is_years, label.classes)) and not class_map:  # They are so small that they passed for codes.
            return Matched(target, np.array([*label.classes, np.nan], np.float32)[codes], left_out)
        target = _as_ranges(target, label, class_map)
        note = "The predicted years were put into the data's ranges, and one between two ranges into the nearer."
    assert isinstance(target, Classes)
    if label.has_only_bands and is_age(
        label.name
    ):  # Its ages have fractions, and ranges go by the years that are complete.
        years, positions = np.unique(np.nan_to_num(label.numbers[rows]).astype(int), return_inverse=True)
        names, codes = list(map(str, years)), positions.astype(np.int16)
    else:
        names = label.classes
    counts = dict(zip(names, np.bincount(codes[is_labelled], minlength=len(names)).tolist(), strict=True))
    matches = match_classes(counts, target.classes, class_map)
    truth = matches[codes][is_labelled]
    left_out["unmapped"] = int((truth == UNMAPPED).sum())
    if (matches == BETWEEN).any():
        left_out["between_ranges"] = int((truth == BETWEEN).sum())
    values = np.where(is_labelled & (matches[codes] >= 0), matches[codes], np.nan).astype(np.float32)
    return Matched(target, values, left_out, note)


def _as_ranges(years: Number, label: LabelColumn, class_map: Path | None) -> RangesOfYears:
    """A class map may give ranges to classes such as `child`."""
    ranges = label.classes
    if class_map:
        renames = read_class_map(class_map)
        ranges = list(dict.fromkeys(filter(None, (renames.get(name_key(name), name) for name in ranges))))
    if not ages.spans(ranges) or not (class_map or is_age(years.name)):
        raise InputError(
            f"The model predicts {years.name} as a number, but the data's {label.name} has the classes "
            f"{', '.join(ranges[:30])}. Give --class-map a YAML file of lines such as `child: 0-12`."
        )
    ranges = sorted(ranges, key=lambda name: ages.span(name) or (0, 0))
    return RangesOfYears(years.name, ranges, ages.class_order(ranges, ordinal=True), years=years)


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
