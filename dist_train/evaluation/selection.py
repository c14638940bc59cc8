"""Choosing the rows of a shard set that a model can be scored on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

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
from dist_train.evaluation.matching import BETWEEN, UNMAPPED, label_for, match_classes
from dist_train.models.metadata import ModelMetadata
from dist_train.models.store import StoredModel
from dist_train.provenance.framing import training_framing
from dist_train.provenance.seen import NO_IDENTITY, hashes_of
from dist_train.scores.audit import uneven_loss
from shards.errors import InputError
from shards.format import Summary
from shards.reasons import NOT_LISTED
from shards.tables import name_key

Mask = NDArray[np.bool_]


class NothingToScore(InputError):
    """Every image of the split is left out."""


@dataclass
class Selection:
    """The rows of a split that have one of the model's classes, and an account of the others."""

    rows: Rows
    truth: NDArray[np.int16]  # The model's class numbers.
    sources: NDArray[np.int64]  # The hashes of the source files.
    identities: NDArray[np.int64]  # An image of nobody known has a number of its own.
    label: str
    split: str
    zoom: float
    is_own_test: bool  # Whether it is a split that the dataset brought, and that the run did not use.
    left_out: dict[str, int]  # By reason.
    notes: list[str]

    def only(self, wanted: Mask) -> "Selection":
        columns = {name: getattr(self, name)[wanted] for name in ("rows", "truth", "sources", "identities")}
        return replace(self, **columns)


def splits_of_run(metadata: ModelMetadata, faces: FaceSet) -> Splits | None:
    """The rows that a model's run trained, validated and was tested on, if that was on this shard set."""
    if faces.fingerprint != metadata.data.fingerprint:
        return None
    return Splits(faces, faces.label(metadata.label), metadata.data.split_settings(), metadata.data.split_version)


def select(model: StoredModel, faces: FaceSet, settings: EvaluateSettings) -> Selection:
    """Choose the split, match its classes and its framing to the model's, and count what that leaves out."""
    metadata = model.metadata
    label = faces.label(settings.label or label_for(metadata.label, metadata.classes, faces.data))
    run_splits = splits_of_run(metadata, faces)
    names = run_splits.names if run_splits else choose_splits(faces.data, label.name, SplitSettings())
    split = settings.split or _default_split(faces, names, is_training_set=run_splits is not None)
    all_rows = run_splits.rows(split) if run_splits else faces.index.rows_in([split])
    rows = label.known(all_rows)

    class_counts = dict(zip(label.classes, label.counts(rows), strict=True))
    matches = match_classes(class_counts, metadata.classes, Path(settings.class_map) if settings.class_map else None)
    truth = matches[label.codes[rows]]
    reframing = match_framing(training_framing(model), metadata.data.fingerprint, faces, settings.face_ratio)

    summary = faces.manifest.summary
    left_out = {
        "rejected": _rejected_in(summary, [split]),
        "unlabelled": len(all_rows) - len(rows),
        "unmapped": int((truth == UNMAPPED).sum()),
    }
    if (matches == BETWEEN).any():
        left_out["between_ranges"] = int((truth == BETWEEN).sum())
    if not (truth >= 0).any():
        raise NothingToScore(f"No image of {split} can be scored ({not_scored.listed(left_out) or 'it is empty'}).")

    is_datasets_own = split in faces.data.splits
    notes = [reframing.note, _note_on_unplaced(summary, [] if is_datasets_own else names.train)]
    if left_out["rejected"]:
        notes += _notes_on_uneven_rejections(summary, [label.name, *map(name_key, settings.by)])
    was_used_by_run = run_splits is not None and split in (*names.train, names.validation)
    hashes = hashes_of(faces.index, rows)
    return Selection(
        rows=rows,
        truth=truth,
        sources=hashes.sources,
        identities=np.where(hashes.identities == NO_IDENTITY, hashes.sources, hashes.identities),
        label=label.name,
        split=split,
        zoom=reframing.zoom,
        is_own_test=is_datasets_own and not was_used_by_run,
        left_out=left_out,
        notes=[note for note in notes if note],
    ).only(truth >= 0)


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
