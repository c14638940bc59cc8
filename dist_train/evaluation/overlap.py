"""What the selected images have in common with those that the model has seen, and how scores report it."""

from typing import NamedTuple

import numpy as np

from dist_train.data.faces import FaceSet
from dist_train.data.splitting.names import HOLDOUT
from dist_train.evaluation import not_scored
from dist_train.evaluation.selection import Mask, NothingToScore, Selection, Truth, splits_of_run
from dist_train.models.store import SEEN, StoredModel
from dist_train.provenance.seen import SeenRecord
from dist_train.scores.types import Account, IdentityOverlap


class Overlap(NamedTuple):
    """For each selected row, whether the model has seen it."""

    is_seen: Mask  # The photo itself, or a copy of it.
    is_known_person: Mask
    caveat: str | None  # Why there may be more.


def find_overlap(model: StoredModel, selection: Selection, faces: FaceSet) -> Overlap:
    record = SeenRecord.of(model)
    caveat = _caveat(record, faces.fingerprint)
    run_splits = None if len(record.sources) else splits_of_run(model.metadata, faces)
    if run_splits:
        record = record.with_rows(faces.index, run_splits.used)
        caveat = f"{caveat} Those that its run took from this shard set are known from its splits."
    model_ratio = model.metadata.framing.face_ratio
    crop_ratio = model_ratio * selection.zoom if model_ratio else None
    is_seen = record.has_seen(faces, selection.rows, selection.sources, crop_ratio)
    return Overlap(is_seen, np.isin(selection.identities, record.identities), caveat)


def _caveat(record: SeenRecord, fingerprint: str) -> str | None:
    if not record.is_complete:
        whose = "the model that this one started from" if len(record.sources) else "the model"
        return f"Overlap with the training images could not be checked, since {whose} came without its {SEEN}."
    if not record.knows_copies_in(fingerprint):
        return "Overlap by re-saved copies could not be checked: the model's record knows only identical files."
    return None


def account_for(selection: Selection, truth: Truth, overlap: Overlap, may_be_scored: Mask) -> Account:
    """What one label's scores say of the images that were not scored, and of those that flatter the model."""
    is_scored = truth.is_known & may_be_scored
    left_out = truth.left_out | {"seen": int((truth.is_known & ~may_be_scored).sum())}
    listed = not_scored.listed(left_out)
    if not is_scored.any():
        raise NothingToScore(
            f"No image of {selection.split} can be scored ({listed}). Add --include-seen to score those."
        )
    notes = [f"Not scored: {listed}.", *truth.notes] if listed else list(truth.notes)
    if overlap.caveat:
        notes.append(overlap.caveat)

    flattering = int((overlap.is_seen & is_scored).sum())
    if flattering:
        use = "validated" if selection.split == HOLDOUT else "trained or validated"
        notes.append(f"The model {use} on {flattering:,} of the scored images, so the scores flatter it.")
    known_people = selection.identities[overlap.is_known_person & is_scored]
    people = IdentityOverlap(identities=len(np.unique(known_people)), images=len(known_people))
    if people.images:
        notes.append(f"{people.images:,} scored images show {people.identities:,} identities that the model has seen.")
    return Account(
        label=truth.label,
        split=selection.split,
        not_scored=left_out,
        overlap_checked=not overlap.caveat,
        identity_overlap=people,
        notes=notes,
    )
