"""Choosing the rows of a shard set that a model can be scored on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dist_train.config.commands import EvaluateSettings
from dist_train.config.sections import SplitSettings
from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows
from dist_train.data.splitting.names import SplitNames, choose_splits
from dist_train.data.splitting.splits import Splits
from dist_train.evaluation import not_scored
from dist_train.evaluation.framing import match_framing
from dist_train.evaluation.label_pairing import class_maps, paired_labels
from dist_train.evaluation.matching import Matched, match_label
from dist_train.models.metadata import ModelMetadata
from dist_train.models.store import StoredModel
from dist_train.provenance.framing import training_framing
from dist_train.provenance.seen import NO_IDENTITY, hashes_of
from dist_train.scores.audit import uneven_loss
from dist_train.tasks.target import Number, Target
from shards.errors import InputError
from shards.format import Summary
from shards.reasons import NOT_LISTED
from shards.tables import name_key

Mask = NDArray[np.bool_]


class NothingToScore(InputError):
    """Every image of the split is left out."""


class Truth(NamedTuple):
    """What one of a model's heads is scored against."""

    head: int  # Its position in the model.
    label: str  # The data's name for it.
    target: Target  # What reads the head's outputs as that label.
    values: NDArray[np.float32]  # For each selected row, a number or the position of a class; NaN if it has none.
    left_out: dict[str, int]  # By reason.
    notes: list[str]

    @property
    def is_known(self) -> Mask:
        return ~np.isnan(self.values)


@dataclass
class Selection:
    """The rows of a split that can be scored on any of a model's labels, and an account of the others."""

    rows: Rows
    truths: list[Truth]
    sources: NDArray[np.int64]  # The hashes of the source files.
    identities: NDArray[np.int64]  # An image of nobody known has a number of its own.
    split: str
    zoom: float
    is_own_test: bool  # Whether it is a split that the dataset brought, and that the run did not use.
    is_of_several: bool  # Whether several labels were to be scored, however many can be.
    labels_left_out: dict[str, str]  # With the reason for each.

    def only(self, wanted: Mask) -> "Selection":
        truths = [truth._replace(values=truth.values[wanted]) for truth in self.truths]
        columns = {name: getattr(self, name)[wanted] for name in ("rows", "sources", "identities")}
        return replace(self, truths=truths, **columns)


def splits_of_run(metadata: ModelMetadata, faces: FaceSet) -> Splits | None:
    """The rows that a model's run trained, validated and was tested on, if that was on this shard set."""
    if faces.fingerprint != metadata.data.fingerprint:
        return None
    labels = faces.labels(metadata.label_names)
    return Splits(faces, labels, metadata.data.split_settings(), metadata.data.split_version)


def select(
    model: StoredModel,
    faces: FaceSet,
    settings: EvaluateSettings,
    heads: Sequence[int] | None = None,
    rows: Rows | None = None,
) -> Selection:
    """Choose the split, match its labels and its framing to the model's, and count what that leaves out.

    `heads` are the positions of the labels that are wanted, in place of --label. Any `rows` take that of --split.
    """
    metadata = model.metadata
    pairs = paired_labels(metadata, faces, settings.label, heads)
    run_splits = splits_of_run(metadata, faces)
    names = run_splits.names if run_splits else choose_splits(faces.data, [], SplitSettings())
    split = faces.name
    if rows is None:
        split = settings.split or _default_split(faces, names, is_training_set=run_splits is not None)
        rows = run_splits.rows(split) if run_splits else faces.index.rows_in([split])

    truths, refusals = [], {}
    for head, class_map in class_maps(pairs, faces, settings.class_map).items():
        try:
            label = faces.label(pairs[head])
            matched = match_label(metadata.labels[head], label, rows, class_map)
            truths.append(_truth(head, label.name, matched, faces.manifest.summary, split, settings.by))
        except InputError as refusal:
            refusals[metadata.labels[head].name] = refusal
    if not truths:
        raise next(iter(refusals.values()))

    reframing = match_framing(training_framing(model), metadata.data.fingerprint, faces, settings.face_ratio)
    is_datasets_own = split in faces.data.splits
    notes = [reframing.note, _note_on_unplaced(faces.manifest.summary, [] if is_datasets_own else names.train)]
    was_used_by_run = run_splits is not None and split in (*names.train, names.validation)
    is_usable = np.any([truth.is_known for truth in truths], axis=0)
    hashes = hashes_of(faces.index, rows[is_usable])
    return Selection(
        rows=rows[is_usable],
        truths=[
            truth._replace(values=truth.values[is_usable], notes=[*filter(None, notes), *truth.notes])
            for truth in truths
        ],
        sources=hashes.sources,
        identities=np.where(hashes.identities == NO_IDENTITY, hashes.sources, hashes.identities),
        split=split,
        zoom=reframing.zoom,
        is_own_test=is_datasets_own and not was_used_by_run,
        is_of_several=len(pairs) > 1,
        labels_left_out={name: str(refusal) for name, refusal in refusals.items()},
    )


def _truth(head: int, label: str, matched: Matched, summary: Summary, split: str, by: Sequence[str]) -> Truth:
    left_out = {"rejected": _rejected_in(summary, [split]), **matched.left_out}
    if np.isnan(matched.values).all():
        raise NothingToScore(f"No image of {split} can be scored ({not_scored.listed(left_out) or 'it is empty'}).")
    notes = [matched.note, matched.note_on_reach()]
    if left_out["rejected"]:
        by_class = [] if isinstance(matched.target, Number) else [label]
        notes += _notes_on_uneven_rejections(summary, [*by_class, *map(name_key, by)])
    return Truth(head, label, matched.target, matched.values, left_out, [note for note in notes if note])


def _default_split(faces: FaceSet, names: SplitNames, *, is_training_set: bool) -> str:
    """The test split, else the only one. A test that is held out of `all` means something only to its own run."""
    if names.test and (is_training_set or not names.test_is_held_out):
        return names.test
    splits = list(faces.data.splits)
    if len(splits) > 1:
        raise InputError(f"Say which split to score with --split: {', '.join(splits)}.")
    return splits[0]


def _rejected_in(summary: Summary, splits: Sequence[str]) -> int:
    """An image that the dataset does not list was never part of a split."""
    counts = (summary.rejected.get(split, {}) for split in splits)
    return sum(count for of_split in counts for reason, count in of_split.items() if reason != NOT_LISTED)


def _note_on_unplaced(summary: Summary, held_out_from: Sequence[str]) -> str | None:
    """A rejected input of no known split could be of any, and one of a training split of a held-out part."""
    count = _rejected_in(summary, ["", *held_out_from])
    return f"The builder also rejected {count:,} inputs that might have belonged to this split." if count else None


def _notes_on_uneven_rejections(summary: Summary, labels: Sequence[str]) -> Iterator[str | None]:
    for name in dict.fromkeys(labels):
        lost = summary.rejected_classes.get(name, {})
        kept_by_split = summary.counts.get(name, {}).values()
        totals = {value: count + sum(kept[value] for kept in kept_by_split) for value, count in lost.items()}
        yield uneven_loss(f"Rejected in all splits, by {name}", lost, totals)
