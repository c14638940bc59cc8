"""Bringing the labels, the splits and the faces of several sets under common names."""

import os
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import numpy as np

from shards import reasons
from shards.combine.rows import SetRows
from shards.common.progress import log
from shards.common.text import first_few
from shards.errors import InputError, unknown_name
from shards.format import MAX_CLASSES, ORIGIN, LabelInfo, ShardSet
from shards.groups import Ints
from shards.labels import ages
from shards.labels.splits import NO_SPLIT, usual_name, with_one_name_each
from shards.labels.synonyms import counterpart
from shards.labels.values import as_numbers, too_many_classes
from shards.sources.names import distinct_titles
from shards.tables import name_key
from shards.tables.column import Column, first_known
from shards.tables.grouping import merged, numbered
from shards.tables.names import HIGHEST_CODE

MAX_EXAMPLES = 8

ClassMap = Mapping[str, str | None]  # The new name of a class, by its `name_key`. None makes it unknown.


def unite_labels(
    rows: SetRows, sets: Sequence[ShardSet], keep: Collection[str], class_map: ClassMap
) -> dict[str, LabelInfo]:
    """Give each class one name in `rows`, and return the labels that are kept."""
    for name in keep:
        if name not in rows.labels and name != ORIGIN:
            raise unknown_name("label", name, rows.labels)
    infos_of_sets = [data.manifest.labels for data in sets]
    all_classes = {name_key(name): name for infos in infos_of_sets for info in infos.values() for name in info.classes}
    if unknown := class_map.keys() - all_classes.keys():
        raise unknown_name("class, as --class-map has it, called", min(unknown), list(all_classes.values())[:50])

    labels = {}
    for name in rows.labels:
        if not keep or name in keep or name == ORIGIN:
            infos = {data.name: data.manifest.labels[name] for data in sets if name in data.manifest.labels}
            if any(info.numeric for info in infos.values()):
                labels[name], rows.labels[name] = _united_numbers(name, infos, rows.labels[name])
            else:
                labels[name], new_names = _united_classes(name, infos, class_map)
                rows.labels[name] = rows.labels[name].mapped(new_names)
    rows.labels = {name: rows.labels[name] for name in labels}
    return labels


def _united_numbers(label: str, infos: Mapping[str, LabelInfo], column: Column) -> tuple[LabelInfo, Column]:
    """Small whole numbers may be the codes of classes, and would then be misread as amounts."""
    for set_name, info in infos.items():
        numbers = Column.of(info.classes).text_numbers
        if not info.numeric and (np.isnan(numbers).any() or (numbers <= HIGHEST_CODE).all()):
            raise InputError(
                f"{label} is a number in one set, but has the classes {_listed(info.classes)} in {set_name}. "
                f"Leave it out with --keep-labels or, if those are amounts, build with --columns number={label}."
            )
    return LabelInfo(numeric=True, ordinal=True), as_numbers(column)


def _united_classes(
    label: str, infos: Mapping[str, LabelInfo], class_map: ClassMap
) -> tuple[LabelInfo, dict[str, str | None]]:
    """Return the label, and the new name of each class that any set has."""
    classes: list[str] = []
    new_names: dict[str, str | None] = {}
    classes_of_set = {}
    for set_name, info in infos.items():
        earlier = list(classes)
        for name in info.classes:
            mapped = class_map.get(name_key(name), name)
            new_names[name] = new_name = mapped and (class_among(mapped, classes, earlier) or mapped)
            if new_name and new_name not in classes:
                classes.append(new_name)
        classes_of_set[set_name] = list(dict.fromkeys(filter(None, map(new_names.get, info.classes))))
    if len(classes) > MAX_CLASSES:
        raise too_many_classes(label)

    is_mapped = any(name_key(name) in class_map for name in new_names)
    if label != ORIGIN:
        _check_likeness(label, classes_of_set, is_mapped=is_mapped)
    if ages.are_apart(classes):
        classes.sort(key=lambda name: ages.span(name) or (0, 0))
    keeps_order = ages.are_apart(classes) or classes in classes_of_set.values()
    return LabelInfo(classes=classes, ordinal=keeps_order and any(info.ordinal for info in infos.values())), new_names


def class_among(name: str, classes: Sequence[str], other_wordings: Sequence[str]) -> str | None:
    """Return the one of `classes` that is `name`, or else the one of `other_wordings` that means the same."""
    same_name = next((other for other in classes if name_key(other) == name_key(name)), None)
    return same_name or ages.same_range(name, other_wordings) or counterpart(name, other_wordings)


def _check_likeness(label: str, classes_of_set: Mapping[str, list[str]], *, is_mapped: bool) -> None:
    """Refuse classes that must be other names or other cuts of the same thing, and remark on lesser differences."""
    for (one, of_one), (other, of_other) in combinations(classes_of_set.items(), 2):
        only_one = [name for name in of_one if name not in of_other]
        only_other = [name for name in of_other if name not in of_one]
        if not only_one or not only_other:
            continue
        difference = f"Of {label}, only {one} has {_listed(only_one)}, and only {other} has {_listed(only_other)}."
        overlap = ages.spans([*of_one, *of_other]) and not ages.are_apart([*of_one, *only_other])
        share_none = only_one == of_one and min(len(of_one), len(of_other)) > 1 and not is_mapped
        if overlap or share_none:
            raise InputError(
                f"{difference} Give --class-map a file of `old class: new class` lines, in which a class may also "
                "keep its name, or leave the label out with --keep-labels."
            )
        log.warning(f"{difference} They stay apart, unless --class-map joins them.")


def _listed(classes: Sequence[str]) -> str:
    return first_few(classes, MAX_EXAMPLES)


def titles_of(sets: Sequence[ShardSet]) -> list[str]:
    """Return the shortest ends of the sets' paths that tell them apart."""
    return distinct_titles([os.path.abspath(data.folder) for data in sets], with_split=False)


def origins_of(rows: SetRows, sets: Sequence[ShardSet]) -> Column:
    """Return the set that each row came from. A row that has an origin already keeps it."""
    origins = Column.of(titles_of(sets)).take(rows.set_numbers)
    if ORIGIN not in rows.labels:
        return origins
    return rows.labels[ORIGIN].or_else(origins)


def merge_repeats(rows: SetRows) -> None:
    """Keep a face that several sets have once, with all its labels. Give other photos of one name their own keys."""
    is_kept = ~rows.reasons.known
    row_numbers = np.arange(len(rows), dtype=np.uint64)
    face_of_row, first_rows = numbered(np.where(is_kept, rows.keys ^ rows.content_hashes, row_numbers))
    is_first = first_rows[face_of_row] == row_numbers
    if not is_first.all():
        _merge_faces(rows, face_of_row, len(first_rows), is_first)
    key_of_row, first_rows = numbered(np.where(rows.reasons.known, row_numbers, rows.keys))
    rows.keys = np.where(first_rows[key_of_row] == row_numbers, rows.keys, rows.keys ^ rows.content_hashes)


def _merge_faces(rows: SetRows, face_of_row: Ints, face_count: int, is_first: np.ndarray) -> None:
    conflicts = np.zeros(face_count, bool)

    def filled(column: Column, *, must_agree: bool = True) -> Column:
        values, disagrees = merged(column, face_of_row, face_count)
        conflicts[:] |= disagrees & must_agree
        return column.or_else(values.take(face_of_row))

    rows.labels = {name: filled(column, must_agree=name != ORIGIN) for name, column in rows.labels.items()}
    rows.identities = filled(rows.identities)
    own_splits = rows.splits.mapped(lambda split: None if split == NO_SPLIT else split)
    rows.splits = filled(with_one_name_each(own_splits)).or_else(rows.splits)
    rows.reasons = first_known(
        rows.reasons,
        Column.wherever(conflicts[face_of_row], reasons.CONFLICTING_ROWS),
        Column.wherever(~is_first, reasons.REPEATED_NAME),
    )
    if conflicts.any():
        log.warning(f"The sets disagree about {conflicts.sum():,} faces, which are left out. --labels can settle that.")


def unite_splits(rows: SetRows, sets: Sequence[ShardSet]) -> None:
    """A set that has no splits joins `train`, or else a run would pass it over. A person's faces stay together."""
    splits = with_one_name_each(rows.splits)
    is_kept = ~rows.reasons.known
    present = splits.where(is_kept).compacted().names
    train = next((name for name in present if usual_name(name) == "train"), None)
    is_unsplit = np.array([len(sets) > 1 and list(data.splits) == [NO_SPLIT] for data in sets])[rows.set_numbers]
    has_none = is_unsplit & splits.matches(f"^{NO_SPLIT}$")
    if train and (has_none & is_kept).any():
        people = np.where(rows.identities.known, rows.identities.codes, len(rows.identities.texts))
        of_people, _ = merged(splits.where(~has_none & is_kept & rows.identities.known), people, people.max() + 1)
        placed = of_people.take(people).or_else(Column.filled(train, len(rows))).where(has_none)
        splits = placed.or_else(splits)
        counted = placed.where(is_kept).compacted()
        moves = ", ".join(f"{count:,} to {name}" for name, count in zip(counted.names, counted.counts(), strict=True))
        log.info(f"The faces that had no split go with their person's, or else to {train}: {moves}.")
    rows.splits = splits

    kinds = [set(map(usual_name, data.splits)) for data in sets]
    for data, own in zip(sets, kinds, strict=True):
        if "val" in own and "test" not in own and any("test" in other for other in kinds):
            log.warning(f"{data.name} has no test split, and another set has. A run will validate on its `val` now.")
    if NO_SPLIT in present and not train and any(name.startswith("fold") for name in present):
        log.warning(
            f"Some faces are in folds and others in `{NO_SPLIT}`. Name all that should train with --train-splits."
        )
