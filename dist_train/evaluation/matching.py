"""Fitting a shard set to a model that may come from another: classes by name, and framing by the boxes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import yaml
from numpy.typing import NDArray

from dist_train.config import read_mapping
from dist_train.data.framing import framing_of, is_estimated, tolerance_between, zoom_for
from dist_train.data.storage.reader import OpenShards, open_shards
from dist_train.models.store import RUN_CONFIG, StoredModel
from dist_train.scores import ages
from shards.errors import InputError, unknown_name
from shards.format import Framing, ShardSet
from shards.tables import name_key

UNMAPPED, BETWEEN = -1, -2


def label_for(label: str, classes: Sequence[str], data: ShardSet) -> str:
    """The data's label that a model of `label` is scored against: the same, or else ages in years for their ranges."""
    labels = data.manifest.labels
    return "age" if label not in labels and "age" in labels and ages.spans(classes) else label


def match_classes(theirs: Mapping[str, int], ours: Sequence[str], class_map: Path | None) -> NDArray[np.int16]:
    """The model's number for each of the data's classes (given with its count), or why it has none."""
    outputs = {name_key(name): number for number, name in enumerate(ours)}
    numbers = dict(outputs)
    for name, target in (read_mapping(class_map) if class_map else {}).items():
        if name_key(name) not in map(name_key, theirs):
            raise unknown_name(f"class in the data, as {class_map} has it, called", name, theirs)
        if name_key(str(target)) not in outputs and target not in ("", "null", "~"):
            raise unknown_name(f"class in the model, as {class_map} has it, called", target, ours)
        numbers[name_key(name)] = outputs.get(name_key(target), UNMAPPED)
    if ages.spans(ours) and all(map(ages.is_years, theirs)):
        for name in theirs.keys() - numbers.keys():
            numbers[name] = BETWEEN if (number := ages.range_holding(name, ours)) is None else number
    if strangers := [name for name, count in theirs.items() if count and name_key(name) not in numbers]:
        raise InputError(
            f"The model knows the classes {', '.join(ours[:30])}, but the data also has {', '.join(strangers[:30])}. "
            "Give --class-map a YAML file of `data class: model class` lines; an empty right side leaves a class out."
        )
    return np.array([numbers.get(name_key(name), UNMAPPED) for name in theirs], np.int16)


def training_framing(model: StoredModel) -> Framing:
    """A model of version 1 or 2 may not record it, but its run may still lead to its shards."""
    framing = model.about.preprocessing.framing
    if framing.face_ratio or framing.shows_faces is not None:
        return framing
    with suppress(OSError, InputError, yaml.YAMLError, KeyError, TypeError):  # The file may be anybody's.
        location = yaml.safe_load((model.folder.parent / RUN_CONFIG).read_bytes())["settings"]["data"]
        opened = open_shards(Path(location).resolve(strict=True))
        if opened.data.fingerprint == model.about.data.fingerprint:
            return framing_of(opened)
    return framing


def _is_settled(framing: Framing) -> bool:
    """The user may overrule an estimate."""
    return bool(framing.face_ratio) and not is_estimated(framing)


def match_framing(
    wanted: Framing, trained_on: str, opened: OpenShards, stated_ratio: float | None
) -> tuple[float, str | None]:
    """How much of each crop's side to keep for the face to fill what it did in training, and a note to the user."""
    data = opened.data
    if data.fingerprint == trained_on and not data.manifest.framing.face_ratio:
        return 1.0, None
    found = data.manifest.framing if data.manifest.framing.face_ratio else framing_of(opened)
    if (wanted.aligned, wanted.fill) != (found.aligned, found.fill):
        raise InputError(
            f"The model's faces were {'' if wanted.aligned else 'not '}aligned, unlike those of {data.name}. "
            f"Build it again with{'' if wanted.aligned else 'out'} --align."
        )
    ours, theirs = wanted.face_ratio, found.face_ratio
    if stated_ratio:
        ours, theirs = (each.face_ratio if _is_settled(each) else stated_ratio for each in (wanted, found))
        if _is_settled(wanted) and _is_settled(found):
            raise InputError(
                "--face-ratio is for a model or data whose framing is unknown, and both of these record it."
            )
    if not ours:
        known = f"The face spans {theirs:.2f} of a crop in {data.name}" if theirs else f"That of {data.name} is too"
        raise InputError(
            f"The framing of the model's training crops is unknown. {known}. State how much of the training crops the "
            "face spans with --face-ratio; `shards info` shows that for a set that is built now."
        )
    zoom = zoom_for(ours, theirs, data, tolerance_between(wanted, found))
    reframed = f"The crops were reframed around their boxes, for the face to span {ours:.2f} of them as in training."
    return zoom, reframed if zoom != 1 else None
