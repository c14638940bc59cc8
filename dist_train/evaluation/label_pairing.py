"""Which of some data's labels each of a model's heads is scored against."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dist_train.config.yaml_files import read_class_map
from dist_train.data.faces import FaceSet
from dist_train.models.metadata import Head, ModelMetadata
from shards.errors import InputError
from shards.format import ShardSet
from shards.labels import ages
from shards.tables import name_key
from shards.tables.names import is_age


def label_for(head: Head, data: ShardSet) -> str:
    """The data's label that a head is scored against: that of the same name, or else the ages in another form."""
    labels = data.manifest.labels
    if head.name in labels:
        return head.name
    is_about_age = is_age(head.name) if head.scale else ages.spans(head.classes)
    others = [name for name in ("age", "age_group") if name in labels] if is_about_age else []
    return others[0] if others else head.name


def paired_labels(
    metadata: ModelMetadata, faces: FaceSet, wanted: str | None, heads: Sequence[int] | None
) -> dict[int, str]:
    """The data's label for each head that is to be scored. `wanted` is --label."""
    usual = {position: label_for(head, faces.data) for position, head in enumerate(metadata.labels)}
    if not wanted:  # A label that has a head of its own is not scored with another too.
        names = metadata.label_names
        return {head: names[head] if usual[head] in names else usual[head] for head in heads or usual}
    of_model, is_pair, of_data = wanted.partition("=")
    if is_pair and name_key(wanted) not in faces.manifest.labels:
        return {metadata.position_of(of_model): of_data}
    if len(usual) == 1:
        return {0: wanted}
    if name_key(wanted) in metadata.label_names:
        head = metadata.position_of(wanted)
        return {head: usual[head]}
    label = faces.label(wanted)
    fitting = [head for head, name in usual.items() if name == label.name]
    if not fitting and ages.spans(label.classes):
        fitting = [position for position, head in enumerate(metadata.labels) if head.scale and is_age(head.name)]
    if len(fitting) != 1:
        raise InputError(
            f"The model predicts {', '.join(metadata.label_names)}. Say which of those is the data's {label.name}, as "
            f"in --label {metadata.label}={label.name}"
        )
    return {fitting[0]: label.name}


def class_maps(pairs: Mapping[int, str], faces: FaceSet, class_map: str | None) -> dict[int, Path | None]:
    """Among several labels, a class map is for those that have all the classes that it names."""
    path = Path(class_map) if class_map else None
    if not path or len(pairs) == 1:
        return dict.fromkeys(pairs, path)
    mapped = read_class_map(path).keys()
    labels = faces.manifest.labels
    fitting = [
        head for head, name in pairs.items() if name in labels and mapped <= set(map(name_key, labels[name].classes))
    ]
    if not fitting:
        raise InputError(f"No label has all the classes that {path} names. Score one label at a time, with --label.")
    return {head: path if head in fitting else None for head in pairs}
