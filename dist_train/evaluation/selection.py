"""Choosing the rows that a model is scored on, and accounting for all the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dist_train.config import CARVING
from dist_train.data.copies import Copies
from dist_train.data.index import FaceIndex, Rows
from dist_train.data.splitting.splits import HOLDOUT, Splits
from dist_train.evaluation import results
from dist_train.evaluation.matching import BETWEEN, UNMAPPED, label_for, match_classes, match_framing, training_framing
from dist_train.evaluation.settings import EvaluateSettings
from dist_train.models.store import SEEN, ModelMetadata, StoredModel
from dist_train.provenance.seen import SeenRecord, hashes_of
from dist_train.scores.audit import group_codes, uneven_loss
from dist_train.scores.outcomes import Column
from shards.errors import InputError
from shards.format import ShardSet
from shards.tables import name_key

Mask = NDArray[np.bool_]


class NothingToScore(InputError):
    """Every image of the split is left out."""


@dataclass
class Selection:
    """The rows of a split that have one of the model's classes."""

    index: FaceIndex
    rows: Rows
    truth: NDArray[np.int16]  # The model's class numbers.
    identities: NDArray[np.int64]  # An image of nobody known has a number of its own.
    zoom: float
    split: str
    is_own_test: bool  # Whether it is a split that the dataset brought, and that the run did not use.
    left_out: dict[str, int]
    notes: list[str]

    def only(self, wanted: Mask) -> "Selection":
        return replace(self, rows=self.rows[wanted], truth=self.truth[wanted], identities=self.identities[wanted])


class Overlap(NamedTuple):
    """What a selection has in common with what the model has seen."""

    is_seen: Mask  # The photo itself.
    is_known_person: Mask
    caveat: str | None  # Why there may be more.


def groups_of(data: ShardSet, labels: Sequence[str], rows: Rows) -> dict[str, Column]:
    indices = (FaceIndex(data, name) for name in labels)
    groups = {index.label: Column(index.classes, index.codes[rows]) for index in indices}
    if groups:
        group_codes(groups)  # Too many are refused before the model runs.
    return groups


def _splits_of_run(about: ModelMetadata, copies: Copies) -> Splits | None:
    """The rows that its run trained, validated and was tested on, if that was on this shard set."""
    data = copies.opened.data
    if data.fingerprint != about.data.fingerprint:
        return None
    carving = about.data.model_dump(include=CARVING)
    return Splits(FaceIndex(data, about.label), **carving, copies=copies, version=about.data.split_version)


def select(model: StoredModel, copies: Copies, settings: EvaluateSettings) -> Selection:
    about, opened = model.about, copies.opened
    data = opened.data
    index = FaceIndex(data, settings.label or label_for(about.label, about.classes, data))
    own = _splits_of_run(about, copies)
    splits = own or Splits(index)
    usual = splits.test_split if own or not splits.test_is_carved else None
    split = settings.split or usual or (next(iter(data.splits)) if len(data.splits) == 1 else None)
    if not split:
        raise InputError(f"Say which split to score with --split: {', '.join(data.splits)}.")
    everything = own.rows(split) if own else index.rows_in([split])
    rows = index.labelled(everything)
    class_map = Path(settings.class_map) if settings.class_map else None
    numbers = match_classes(dict(zip(index.classes, index.counts(rows), strict=True)), about.classes, class_map)
    zoom, framing_note = match_framing(training_framing(model), about.data.fingerprint, opened, settings.face_ratio)

    truth = numbers[index.codes[rows]]
    rejected = {name: sum(reasons.values()) for name, reasons in data.manifest.summary.rejected.items()}
    left_out = {
        "rejected": rejected.get(split, 0),
        "unlabelled": len(everything) - len(rows),
        "unmapped": int((truth == UNMAPPED).sum()),
        **({"between_ranges": int((truth == BETWEEN).sum())} if (numbers == BETWEEN).any() else {}),
    }
    notes = [framing_note]
    parents = [""] if split in data.splits else ["", *splits.train_splits]
    if unplaced := sum(rejected.get(name, 0) for name in parents):
        notes.append(f"The builder also rejected {unplaced:,} inputs that might have belonged to this split.")
    if left_out["rejected"]:
        notes += _uneven_rejections(data, [index.label, *map(name_key, settings.by)])
    hashes = hashes_of(index, rows)
    chosen = Selection(
        index=index,
        rows=rows,
        truth=truth,
        identities=np.where(hashes.identities != 0, hashes.identities, hashes.sources),
        zoom=zoom,
        split=split,
        is_own_test=split in data.splits and not (own and split in (*own.train_splits, own.val_split)),
        left_out=left_out,
        notes=[note for note in notes if note],
    ).only(truth >= 0)
    if not len(chosen.rows):
        raise NothingToScore(f"No image of {split} can be scored ({results.listed(left_out) or 'it is empty'}).")
    return chosen


def _uneven_rejections(data: ShardSet, labels: Sequence[str]) -> Iterator[str | None]:
    summary = data.manifest.summary
    for name in dict.fromkeys(labels):
        lost, kept = summary.rejected_classes.get(name, {}), summary.counts.get(name, {})
        totals = {value: count + sum(split[value] for split in kept.values()) for value, count in lost.items()}
        yield uneven_loss(f"Rejected in all splits, by {name}", lost, totals)


def overlap_with_seen(model: StoredModel, chosen: Selection, copies: Copies) -> Overlap:
    index, about = chosen.index, model.about
    seen, caveat = SeenRecord.of(model), None
    if not seen.is_complete:
        whose = "the model that this one started from" if len(seen.sources) else "the model"
        caveat = f"Overlap with the training images could not be checked, since {whose} came without its {SEEN}."
    elif not seen.knows_copies_in(index.data.fingerprint):
        caveat = "Overlap by re-saved copies could not be checked: the model's record knows only identical files."
    if not len(seen.sources) and (splits := _splits_of_run(about, copies)):
        seen = seen.with_rows(index, splits.used)
        caveat = f"{caveat} Those that its run took from this shard set are known from its splits."
    model_ratio = about.preprocessing.framing.face_ratio
    is_seen = seen.among(index, chosen.rows, copies, model_ratio and model_ratio * chosen.zoom)
    return Overlap(is_seen, np.isin(chosen.identities, seen.identities), caveat)


def account(chosen: Selection, overlap: Overlap, is_scored: Mask) -> dict[str, Any]:
    """What metrics.json says of the images that were not scored, and of those that flatter the model."""
    left_out = chosen.left_out | {"seen": int((~is_scored).sum())}
    listed = results.listed(left_out)
    if not is_scored.any():
        raise NothingToScore(f"No image of {chosen.split} can be scored ({listed}). Add --include-seen to score those.")
    notes = [f"Not scored: {listed}." if listed else "Every image of the split was scored.", *chosen.notes]
    if overlap.caveat:
        notes.append(overlap.caveat)
    if flattering := int((overlap.is_seen & is_scored).sum()):
        use = "validated" if chosen.split == HOLDOUT else "trained or validated"
        notes.append(f"The model {use} on {flattering:,} of the scored images, so the scores flatter it.")
    known = chosen.identities[overlap.is_known_person & is_scored]
    people = {"identities": len(np.unique(known)), "images": len(known)}
    if len(known):
        notes.append(
            "{images:,} scored images show {identities:,} identities that the model has seen.".format(**people)
        )
    return {
        "label": chosen.index.label,
        "split": chosen.split,
        "not_scored": left_out,
        "overlap_checked": not overlap.caveat,
        "identity_overlap": people,
        "data_fingerprint": chosen.index.data.fingerprint,
        "notes": notes,
    }
